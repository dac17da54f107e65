"""What every check of doctor's is given, and what it finds."""

from dataclasses import dataclass
from functools import cached_property

from loadsensors.admin.step import Scene
from loadsensors.config.model import Config
from loadsensors.gridengine import qhost
from loadsensors.sampler import report
from loadsensors.text import ranges

RUN_SETUP = "loadsensors setup --apply"
START_SERVICE = "systemctl start loadsensors"


@dataclass(frozen=True)
class Finding:
    problem: str
    cure: str
    #: Findings that differ only in their host are shown as one.
    hosts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{ranges.fold(self.hosts)}: {self.problem}" if self.hosts else self.problem


class Checkup:
    """The config, and the cluster as it is now."""

    def __init__(self, config: Config) -> None:
        self.config, self.scene = config, Scene()
        self.cluster = self.scene.cluster

    @cached_property
    def _heard(self) -> dict[str, qhost.HostValues]:
        return qhost.values([report.FAILING])

    @cached_property
    def up(self) -> set[str]:
        return {host for host, found in self._heard.items() if found.up}

    def reported(self, host: str, name: str) -> str | None:
        known = host in self.up and host in self.cluster.hosts
        return self.cluster.hosts[host].load_values.get(name) if known else None

    def is_closed(self, host: str) -> bool:
        return self._heard[host].is_in_alarm and self.reported(host, report.ALARM) != "0"
