"""What qmaster last said about the jobs."""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from loadsensors.cells import jobs
from loadsensors.cells.model import Ask
from loadsensors.cells.picking import Layout, Wish
from loadsensors.errors import Refused
from loadsensors.gridengine import qstat, requests
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.requests import JobDetails

#: Grid Engine kills a prolog after so long.
LONGEST_PROLOG = 120.0
#: From the JSV's answer until qmaster has the job, or never will.
TIME_TO_ACCEPT = 3.0


@dataclass(frozen=True)
class Snapshot:
    #: When we began to ask. It says nothing about what happened after that.
    at: float = 0.0
    rows: dict[int, list[Row]] = field(default_factory=dict)
    details: dict[int, JobDetails] = field(default_factory=dict)

    def is_older_than(self, moment: float) -> bool:
        """A moment that lies ahead was noted before the clock was set back, and so is old."""
        return self.at <= moment <= time.time()

    def row(self, job: str) -> Row | None:
        number, task = map(int, job.split("."))
        return next((row for row in self.rows.get(number, ()) if row.covers(task)), None)

    def pending(self) -> list[tuple[Row, JobDetails]]:
        found = (row for rows in self.rows.values() for row in rows if row.is_pending)
        return [(row, self.details[row.number]) for row in found if row.number in self.details]


async def take(earlier: Snapshot, stale: Collection[int] = ()) -> Snapshot:
    """Details are fetched for new jobs, and for the `stale`. A claim reads its own job's again."""

    def ask() -> Snapshot:
        at, rows = time.time(), dict[int, list[Row]]()
        for row in qstat.jobs("-ext", "-pri"):
            rows.setdefault(row.number, []).append(row)
        known = {n: job for n, job in earlier.details.items() if n in rows and n not in stale}
        return Snapshot(at, rows, known | requests.of_jobs([n for n in rows if n not in known]))

    return await asyncio.to_thread(ask)


def wishes(snapshot: Snapshot, layout: Layout) -> Iterator[tuple[int, Wish]]:
    """Of each job that asks for cells which it could get."""
    for number, details in snapshot.details.items():
        with suppress(Refused):
            if isinstance(ask := jobs.wanted(layout.name, layout.pool, details), Ask):
                yield number, layout.wish(ask)
