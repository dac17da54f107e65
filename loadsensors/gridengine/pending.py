"""The jobs that could start, as a probe sees them that must not wait long for qmaster."""

from math import inf
from time import monotonic, time
from typing import NamedTuple

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import qstat, requests
from loadsensors.gridengine.requests import PER_HOST, PER_JOB, JobDetails

#: For each of two calls, within a probe's own timeout of 5 s.
TIMEOUT = 1.5
ASK_EVERY = 15.0


class Pending(NamedTuple):
    details: JobDetails
    slots: int

    def need(self, name: str) -> float:
        """Of a consumable, for all its slots."""
        if not (request := self.details.requests.get(name)):
            return 0
        return request.amount * (1 if request.counted in (PER_JOB, PER_HOST) else self.slots)


class PendingJobs:
    def __init__(self) -> None:
        self._jobs: list[Pending] | None = None
        self._good_until = -inf

    def get(self, *, fresh: bool = False) -> list[Pending] | None:
        """In the scheduler's order. None if qmaster does not say."""
        if fresh or monotonic() > self._good_until:
            began = monotonic()
            try:
                self._jobs = _ask()
            except GridEngineError:
                self._jobs = None
            # A long queue is asked for less often, so that it takes little of qmaster's time.
            self._good_until = monotonic() + max(ASK_EVERY, 40 * (monotonic() - began))
        return self._jobs


def _ask() -> list[Pending]:
    rows = [row for row in qstat.jobs(states="p", timeout=TIMEOUT) if row.can_start]
    rows.sort(key=lambda row: (-row.standing, row.number))
    found = requests.of_jobs([row.number for row in rows], TIMEOUT)
    jobs = (Pending(found[row.number], row.slots) for row in rows if row.number in found)
    return [job for job in jobs if job.details.not_before <= time()]
