"""The jobs that could start, as a probe sees them that must not wait long for qmaster."""

import re
from math import inf
from time import monotonic, time
from typing import NamedTuple

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client, parallel, qstat, requests
from loadsensors.gridengine.hosts import is_among
from loadsensors.gridengine.requests import PER_HOST, PER_JOB, JobDetails

ASK_EVERY = 15.0
VERDICT_LIFETIME = 300.0


class Pending(NamedTuple):
    details: JobDetails
    slots: int

    def need(self, name: str) -> float:
        """Of a consumable, for all its slots."""
        if not (request := self.details.requests.get(name)):
            return 0
        return request.amount * (1 if request.counted in (PER_JOB, PER_HOST) else self.slots)


class PendingJobs:
    def __init__(self, timeout: float, host: str | None = None) -> None:
        """`host` is None for what the whole cluster shares."""
        self._timeout, self._host = timeout, host
        self._verdicts: dict[int, tuple[float, bool]] = {}
        self._jobs: list[Pending] | None = None
        self._asked_at, self._took = -inf, 0.0

    def is_worth_waiting_for(self, job: Pending) -> bool:
        """Whether the scheduler would reserve for the job here, if it knew the true capacity."""
        number, now = job.details.number, monotonic()
        self._verdicts = {n: known for n, known in self._verdicts.items() if now < known[0]}
        if number not in self._verdicts:
            try:
                verdict = _could_reserve(job.details, self._host, self._timeout / 4)
            except GridEngineError:
                verdict = False
            self._verdicts[number] = now + VERDICT_LIFETIME, verdict
        return self._verdicts[number][1]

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


def _could_reserve(job: JobDetails, host: str | None, timeout: float) -> bool:
    # Son of Grid Engine shows its scheduler's settings only on an admin host.
    settings = client.run("qconf", "-ssconf", timeout=timeout).stdout
    if re.search(r"^max_reservation\s+0\s*$", settings, re.MULTILINE):
        return False
    if host and job.queues:
        hosts = client.hosts_with("-q", ",".join(job.queues), timeout=timeout)
        if not is_among(host, hosts):
            return False
    return bool(parallel.fits_empty_cluster(job.number, timeout))


def _ask(deadline: float) -> list[Pending]:
    rows = [row for row in qstat.jobs(states="p", timeout=deadline - monotonic()) if row.can_start]
    rows.sort(key=lambda row: (-row.standing, row.number))
    found = requests.of_jobs([row.number for row in rows], max(deadline - monotonic(), 0.01))
    jobs = (Pending(found[row.number], row.slots) for row in rows if row.number in found)
    return [job for job in jobs if job.details.not_before <= time()]
