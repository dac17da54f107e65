"""Which Grid Engine this is."""

import re
from dataclasses import dataclass

from loadsensors.gridengine import client
from loadsensors.text import excerpt

NAMES = {
    "SGE": "Son of Grid Engine",
    "daimh": "daimh/sge",
    "OCS": "Open Cluster Scheduler",
    "GCS": "Gridware Cluster Scheduler",
    "UGE": "Univa Grid Engine",
    "AGE": "Altair Grid Engine",
    "OGS/GE": "Open Grid Scheduler",
    "GE": "Sun Grid Engine",
}
TESTED = (("SGE", "8.1.9"), ("OCS", "9.0.13"), ("OCS", "9.1.4"), ("daimh", "05d828f"))
#: Open Cluster Scheduler answers from a copy of its data, by default up to a second behind.
LONGEST_LAG = 3.0


@dataclass(frozen=True)
class Fork:
    #: Empty if we cannot read the version line. `version` is then that line.
    label: str
    version: str

    def __str__(self) -> str:
        if not self.label:
            return f'an unknown Grid Engine ("{self.version}")'
        is_suns = self.label == "SGE" and self.version < "8"
        return f"{NAMES.get('GE' if is_suns else self.label, self.label)} {self.version}"

    @property
    def is_tested(self) -> bool:
        return (self.label, self.version) in TESTED

    @property
    def can_exit_as_jsv_starts(self) -> bool:
        """If root started its qmaster."""
        return self.label not in ("OCS", "GCS")

    @property
    def reserves_behind_endless_jobs(self) -> bool:
        """Whether `-R y` has an effect while jobs run whose duration is INFINITY."""
        return self.label in ("OCS", "GCS")

    @property
    def lag(self) -> float:
        """How long qstat may take to show what another user, or the scheduler, has done."""
        return LONGEST_LAG if self.label in ("OCS", "GCS") or self.label not in NAMES else 0

    @property
    def counts_per_host(self) -> bool:
        """Whether a consumable can be HOST."""
        return self.label in ("OCS", "GCS", "UGE", "AGE")


def installed() -> Fork:
    done = client.run("qconf", "-help")
    return parse(done.stdout or done.stderr)


def parse(usage: str) -> Fork:
    """Each client's usage starts with a line such as `OCS 9.0.13 (BUILD)`."""
    line = usage.strip().partition("\n")[0]
    # daimh/sge prints its number of commits, and then what `git describe` said at the build.
    if built := re.fullmatch(r"SGE r\d*\.(?:\S*-g)?(\S*)\s*", line):
        return Fork("daimh", built[1] or "without a version")
    if named := re.match(r"([^\s:]+)\s+(\d\S*)", line):
        return Fork(named[1], named[2])
    return Fork("", excerpt(line, 80))
