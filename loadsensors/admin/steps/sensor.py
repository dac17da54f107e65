from pathlib import PurePath

from loadsensors.admin.installation import launcher
from loadsensors.admin.journal import Record
from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Step
from loadsensors.config.model import Config
from loadsensors.gridengine.objects import is_none

AGENT = "loadsensors-agent"


class Sensor(Step):
    key = "sensor"
    title = "Load sensor"

    def wanted(self, config: Config) -> dict[Setting, str]:
        # A host's own load_sensor replaces the global one, so each needs ours too.
        return {
            Setting("conf", host, "load_sensor"): ",".join(
                [*_others(fields["load_sensor"]), str(launcher(AGENT))]
            )
            for host, fields in self.cluster.configurations.items()
            if "load_sensor" in fields
        }

    def without_ours(self, record: Record, current: str | None) -> str | None:
        return current and (",".join(_others(current)) or "none")


def _others(sensors: str) -> list[str]:
    paths = [] if is_none(sensors) else sensors.replace(",", " ").split()
    return [path for path in paths if PurePath(path).name != AGENT]
