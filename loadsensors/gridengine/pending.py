"""The jobs that could start, as a probe sees them that must not wait long for qmaster."""

from math import inf
from time import monotonic, time
from typing import NamedTuple

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import qstat, requests
from loadsensors.gridengine.requests import PER_HOST, PER_JOB, JobDetails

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
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._jobs: list[Pending] | None = None
        self._asked_at, self._took = -inf, 0.0

    def get(self, *, fresh: bool = False) -> list[Pending] | None:
        """In the scheduler's order. None if qmaster does not say."""
        # A long queue is asked for less often, so that it takes little of qmaster's time.
        pause = 2 * self._took if fresh else max(ASK_EVERY, 40 * self._took)
        if (began := monotonic()) >= self._asked_at + pause:
            try:
                self._jobs = _ask(began + self._timeout)
            except GridEngineError:
                self._jobs = None
            self._asked_at, self._took = began, monotonic() - began
        return self._jobs


def _ask(deadline: float) -> list[Pending]:
    rows = [row for row in qstat.jobs(states="p", timeout=deadline - monotonic()) if row.can_start]
    rows.sort(key=lambda row: (-row.standing, row.number))
    found = requests.of_jobs([row.number for row in rows], max(deadline - monotonic(), 0.01))
    jobs = (Pending(found[row.number], row.slots) for row in rows if row.number in found)
    return [job for job in jobs if job.details.not_before <= time()]
