import re
from collections.abc import Iterator
from pathlib import Path

from loadsensors.admin.installation import configurable, launcher
from loadsensors.admin.journal import Record
from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Step
from loadsensors.admin.steps.pools import shared_pools
from loadsensors.config.model import Config
from loadsensors.gridengine import install
from loadsensors.gridengine.objects import is_none
from loadsensors.gridengine.wire import GLOBAL

JSV = "loadsensors-jsv"
URL = Setting("conf", GLOBAL, "jsv_url")
NOTES = Setting("file", "loadsensors.jsv.v1")


class Jsv(Step):
    key = "jsv"
    title = "Job submission verifier"

    def wanted(self, config: Config) -> dict[Setting, str]:
        if not any(each.jsv for each in config.needs()):
            return {}
        user, _ = _site_jsv(self)
        return {URL: f"{user}{launcher(JSV)}"}

    def notes(self, config: Config) -> Iterator[str]:
        if self.plan(config) and is_none(self.scene.read(URL)):
            allowed = self.cluster.configurations[GLOBAL].get("jsv_allowed_mod")
            yield (
                f"With any JSV set, qalter may change only what jsv_allowed_mod lists ({allowed}). "
                "That binds managers too. The shipped list refuses qalter -l, -v, -q and -js."
            )
            if (
                admin := install.admin_user()
            ) != "root" and self.cluster.fork.can_exit_as_jsv_starts:
                yield (
                    "With any JSV set, a job that arrives while root starts sge_qmaster can make "
                    f"it exit (Son of Grid Engine 8.1.9). Start sge_qmaster as {admin} instead."
                )

    def without_ours(self, record: Record, current: str | None) -> str | None:
        return record.before if current and current.endswith(JSV) else current


class JsvNotes(Step):
    """A jsv_url takes no arguments, so ours reads them from a file."""

    key = "jsv-notes"
    title = "The JSV's settings"

    def wanted(self, config: Config) -> dict[Setting, str]:
        if not any(each.jsv for each in config.needs()) or not config.path:
            return {}
        _, own = _site_jsv(self)
        notes = [
            f"config={configurable(config.path)}",
            *(f"pool={p}" for p in shared_pools(config)),
        ]
        notes += ["turns=yes"] if shared_pools(config) else []
        notes += [f"next={configurable(Path(own))}"] if own else []
        return {NOTES: " ".join(notes)}


def _site_jsv(step: Step) -> tuple[str, str]:
    """`USER@` if it names one, and the path."""
    url = Jsv(step.scene).site_value(URL) or "none"
    parts = re.fullmatch(r"(?:script:)?([^/@]+@)?(.*)", url)
    assert parts
    return parts[1] or "", "" if is_none(url) or url.endswith(JSV) else parts[2]
