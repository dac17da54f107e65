"""What the cell's jobs ask for: those in the queue, and those that ended lately."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from loadsensors.gridengine import accounting, qstat, requests
from loadsensors.text.units import MIB

DAYS = 30
#: About 25,000 lines. Some sites have never rotated their accounting file.
MOST_BYTES = 8 * MIB


@dataclass(frozen=True)
class Job:
    number: int
    owner: str
    #: Its hard requests, without those of `qsub -scope master` and `-scope slave`.
    requests: dict[str, str]
    #: The names in those two.
    scoped: frozenset[str] = frozenset()
    #: If it waits with a range of slots, as qstat shows them.
    slots: int = 1
    #: If it has not ended, this may be a pattern.
    pe: str = ""
    #: Where it ran, or else the queues that it asks for.
    queues: tuple[str, ...] = ()
    #: Of its master task. None while it waits.
    host: str | None = None
    has_ended: bool = field(default=False, kw_only=True)

    @property
    def names(self) -> set[str]:
        """Of all that it asks for."""
        return self.requests.keys() | self.scoped


def queued() -> Iterator[Job]:
    """Each waiting or running job, once."""
    rows = {row.number: row for row in qstat.jobs()}
    for number, job in requests.of_jobs(sorted(rows)).items():
        own = {n: r.text for n, r in job.scoped_requests if r.scope == requests.WHOLE_JOB}
        scoped, row = frozenset(job.requests.keys() - own.keys()), rows[number]
        yield Job(number, job.owner, own, scoped, row.slots, job.pe, job.queues, row.host)


def ended(path: Path) -> Iterator[Job]:
    """The tasks in an accounting file that ran in the last DAYS days, the newest first."""
    since = time.time() - DAYS * 86400
    for line in reversed(accounting.last_lines(path, MOST_BYTES)):
        with suppress(ValueError):  # qmaster may be writing the last line.
            attempt = accounting.parse(line)
            if attempt.started > since and not attempt.is_subtask:
                queue, host, pe, slots, category = accounting.placement(line)
                asked = attempt.number, attempt.owner, *hard_requests(category)
                yield Job(*asked, slots, pe, (queue,), host, has_ended=True)


def hard_requests(category: str) -> tuple[dict[str, str], frozenset[str]]:
    """From text such as `-q all.q -l gpu=1,h_rt=60 -soft -l arch=x -pe smp 4`."""
    own, scoped, is_hard, scope = dict[str, str](), set[str](), True, "global"
    for option, value in re.findall(r"(?:^| )-(\w+)(?: ([^ -]\S*))?", category):
        if option in ("hard", "soft"):
            is_hard = option == "hard"
        elif option == "scope":
            scope = value
        elif option == "l" and is_hard:
            pairs = dict(item.partition("=")[::2] for item in value.split(","))
            own |= pairs if scope == "global" else {}
            scoped |= pairs.keys()
    return own, frozenset(scoped - own.keys())
