"""Which of a feature's seats in use are Grid Engine jobs' own, and which are outside use."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from loadsensors.gridengine.hosts import is_among, short_name
from loadsensors.gridengine.qstat import Row
from loadsensors.licences.status import Checkout, Supply
from loadsensors.readings import Per
from loadsensors.runtime import collector


@dataclass(eq=False)
class RunningTask:
    """A task that runs or is suspended."""

    key: str
    owner: str
    started: float
    slots: int = 0
    hosts: list[str] = field(default_factory=list)
    requests: dict[str, str] = field(default_factory=dict)
    #: What is booked, where its requests alone do not tell.
    totals: Mapping[str, int] | None = None
    project: str | None = None
    queue: str | None = None


@dataclass
class Tally:
    supply: Supply
    #: What the scheduler has booked for each job, the oldest first.
    booked: dict[RunningTask, int]
    #: How much of that each has checked out.
    taken: Counter[RunningTask] = field(default_factory=Counter)
    strangers: list[Checkout] = field(default_factory=list)

    @property
    def outside(self) -> int:
        """Also reservations, and seats for which the server printed no line."""
        listed = sum(checkout.seats for checkout in self.strangers)
        return min(self.supply.used, max(self.supply.used - self.taken.total(), listed))

    def capacity(self, keep: int) -> int:
        return max(self.supply.issued - keep - self.outside, 0)

    def without_seats(self, keep: int) -> list[RunningTask]:
        """The jobs that would be denied, if the oldest check out first."""
        left, short = self.capacity(keep) - self.taken.total(), []
        for job, seats in self.booked.items():
            left -= (missing := seats - self.taken[job])
            if missing and left < 0:
                short.append(job)
        return short


class Jobs:
    @collector.paused()
    def __init__(self, rows: Iterable[Row], counted_at: float) -> None:
        """`rows` are of `qstat -f -r`, asked after the licence server, which was at `counted_at`.

        A job that ended between the two leaves its seats looking like outside use, and one that
        started between them can have none of the seats that were seen. Both err low.
        """
        self._counted_at = counted_at
        jobs: dict[str, RunningTask] = {}
        for row in sorted(rows, key=lambda row: (row.since, row.number)):
            if row.host:
                key = f"{row.number}.{row.tasks}"
                job = jobs.setdefault(
                    key,
                    RunningTask(
                        key,
                        row.owner,
                        row.since,
                        totals=row.totals,
                        project=row.project,
                        queue=row.queue,
                    ),
                )
                job.slots += row.slots
                job.hosts.append(row.host)
                job.requests |= row.requests
        self._asking: dict[str, list[RunningTask]] = {}
        for job in jobs.values():
            for name in job.totals or job.requests:
                self._asking.setdefault(name, []).append(job)
        self._by_place = _by_place(jobs.values())

    def booked(self, names: Sequence[str], per: Per) -> dict[RunningTask, int]:
        """The oldest first."""
        booked: dict[RunningTask, int] = {}
        for name in names:
            for job in self._asking.get(name, ()):
                booked[job] = booked.get(job, 0) + _seats(job, name, per)
        return dict(sorted(booked.items(), key=lambda each: each[0].started))

    def tally(self, names: Sequence[str], per: Per, supply: Supply) -> Tally:
        """`names` are the complexes by which jobs ask for `supply`."""
        tally = Tally(supply, asking := self.booked(names, per))
        # A job with one host has no other place to find its seats, so it is served first.
        early = (job for job in asking if job.started <= self._counted_at)
        unfilled = _by_place(sorted(early, key=lambda job: len(job.hosts) > 1)[::-1])
        for checkout in self._without_shared(supply, asking):
            left, jobs = checkout.seats, unfilled.get(_place(checkout), [])
            while left and jobs and is_among(checkout.host, (job := jobs[-1]).hosts):
                tally.taken[job] += (seats := min(left, tally.booked[job] - tally.taken[job]))
                left -= seats
                if tally.taken[job] == tally.booked[job]:
                    jobs.pop()
            if left:
                tally.strangers.append(checkout._replace(seats=left))
        return tally

    def _without_shared(
        self, supply: Supply, booked: Mapping[RunningTask, int]
    ) -> Iterator[Checkout]:
        """A seat that is shared has a line for each process, and the server's count is the truth.

        Where it is unclear whose lines share, it is the jobs', which leaves the most outside.
        """
        if (surplus := sum(each.seats for each in supply.checkouts) - supply.used) <= 0:
            yield from supply.checkouts
            return
        alike: dict[RunningTask | tuple[str, str], list[Checkout]] = {}
        for checkout in supply.checkouts:
            job = next((each for each in self.beside(checkout) if each in booked), None)
            alike.setdefault(job or _place(checkout), []).append(checkout)

        def excess(key: RunningTask | tuple[str, str]) -> float:
            return (
                sum(each.seats for each in alike[key]) - booked[key]
                if isinstance(key, RunningTask)
                else inf
            )

        for key in sorted(alike, key=excess):
            largest, *others = sorted(alike[key], key=lambda each: -each.seats)
            yield largest
            for checkout in others:
                surplus -= (shared := min(checkout.seats, surplus))
                if shared < checkout.seats:
                    yield checkout._replace(seats=checkout.seats - shared)

    def beside(self, checkout: Checkout) -> list[RunningTask]:
        """The jobs that the checkout's user has on its host."""
        jobs = self._by_place.get(_place(checkout), ())
        return [job for job in jobs if is_among(checkout.host, job.hosts)]


def _place(checkout: Checkout) -> tuple[str, str]:
    return checkout.user, short_name(checkout.host)


def _by_place(jobs: Iterable[RunningTask]) -> dict[tuple[str, str], list[RunningTask]]:
    places: dict[tuple[str, str], list[RunningTask]] = {}
    for job in jobs:
        for host in set(map(short_name, job.hosts)):
            places.setdefault((job.owner, host), []).append(job)
    return places


def _seats(job: RunningTask, name: str, per: Per) -> int:
    """As Grid Engine books it: a bare `-l matlab` is 1, and a fraction is rounded down."""
    if job.totals:
        return job.totals[name]
    text = job.requests[name]
    try:
        each = 1 if text.upper() == "TRUE" else max(int(float(text)), 0)
    except (ValueError, OverflowError):
        return 0
    return each * {"slot": job.slots, "host": len(set(job.hosts)), "job": 1}[per]
