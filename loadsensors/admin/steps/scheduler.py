from collections.abc import Iterator

from loadsensors.admin.journal import Record
from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Change, Step
from loadsensors.admin.waiting import Progress
from loadsensors.config import membership
from loadsensors.config.model import Config
from loadsensors.gridengine import overrides, priorities
from loadsensors.runtime import files

#: Each setting's value, as qconf prints it, and what any other does.
NEEDED = {
    "weight_urgency": ("0.000000", "urgency can outweigh the order"),
    "weight_priority": ("0.000000", "qsub -p can outweigh the order"),
    "weight_tickets_functional": ("0", "functional tickets disturb the order"),
    "weight_tickets_share": ("0", "share-tree tickets disturb the order"),
    "share_override_tickets": ("FALSE", "each scheduler run compares every job with every value"),
    "weight_ticket": ("1.000000", "tickets count for nothing"),
}
PRIORITY = Setting("scheduler", "weight_priority")


class Scheduler(Step):
    """For `promote`, lets our priorities count. For `replace`, lets only override tickets count."""

    key = "scheduler"
    title = "Scheduler, for quality of service"

    def wanted(self, config: Config) -> dict[Setting, str]:
        if not config.qos.is_used:
            return {}
        if config.qos.mode == "promote":
            return self._for_promotion(config)
        wanted = {Setting("scheduler", name): value for name, (value, _) in NEEDED.items()}
        if float(self.site_value(weight := Setting("scheduler", "weight_ticket")) or 0) > 0:
            del wanted[weight]  # With the other weights at 0, any will do.
        return {setting: value for setting, value in wanted.items() if self.scene.read(setting)}

    def notes(self, config: Config) -> Iterator[str]:
        if config.qos.is_used:
            membership.resolve(config, self.cluster)  # Wrong classes stop setup before it starts.
        changed = [change.setting.target for change in self.plan(config)]
        if config.qos.mode == "promote":
            if changed:
                yield (
                    "A promoted job's priority must outweigh tickets and urgency. Those keep "
                    "their say among all other jobs, where a user's qsub -p now counts for more."
                )
            if config.qos.is_used and (bar := priorities.bar_to_reserving(self.cluster)):
                yield f"Nothing is reserved for a large promoted job: {bar[0]}."
        elif any(name.startswith("weight") for name in changed):
            yield (
                "The qos policy takes the place of urgency, qsub -p and fair share. While "
                "`loadsensors qos serve` is not running, jobs start in the order of submission."
            )

    def without_ours(self, record: Record, current: str | None) -> str | None:
        return current

    def undo(self, config: Config | None, changes: list[Change], progress: Progress) -> None:
        # A server that was killed leaves its orders. One that runs takes them back as it stops.
        mode = config.qos.mode if config and config.qos.is_used else None
        is_left = mode != "replace" or priorities.Promotions().has_any
        if is_left and overrides.lock_path().exists() and not overrides.has_writer():
            with overrides.sole_writer():
                priorities.Promotions().take_back()
                if mode != "replace":
                    overrides.Issued().take_back()
                    files.remove_as_owner(overrides.lock_path())
        super().undo(config, changes, progress)

    def _for_promotion(self, config: Config) -> dict[Setting, str]:
        names = self.cluster.scheduler
        site = priorities.Weights.of({n: self.site_value(Setting("scheduler", n)) for n in names})
        least = site.least_for(config.qos.levels(site.has_fair_share))
        # Twice, so that a job stays ahead though its owner has lowered it somewhat.
        return {} if site.priority > least else {PRIORITY: f"{max(round(2 * least, 2), 0.01):f}"}
