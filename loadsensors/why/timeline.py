"""What is free at each time, if every job runs for as long as it may. No I/O."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from loadsensors.gridengine.consumables import Layout, Room, Supply
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.why.scene import AdvanceReservation, Job, Scene

#: The scheduler adds this to each job's h_rt, as its DURATION_OFFSET.
MARGIN = 60
#: A job without a limit. It is finite, since such a job must still end after an older one.
ENDLESS = 1e10
#: So many times are tried one by one. Later gaps between reservations may be missed.
TRIED_IN_TURN = 8


@dataclass(frozen=True)
class Booking:
    holder: Job | AdvanceReservation
    start: float
    end: float
    amounts: Mapping[Supply, float]
    is_running: bool = False


class _Steps:
    """How much of one supply is free from each time on."""

    def __init__(self, free: float) -> None:
        self.times, self._free = [-math.inf], [free]

    def least(self, start: float, end: float) -> float:
        return min(self._free[bisect_right(self.times, start) - 1 : bisect_left(self.times, end)])

    def add(self, start: float, end: float, amount: float) -> None:
        first, last = self._step_at(start), self._step_at(end)
        self._free[first:last] = [free + amount for free in self._free[first:last]]

    def _step_at(self, time: float) -> int:
        index = bisect_left(self.times, time)
        if self.times[index : index + 1] != [time]:
            self.times.insert(index, time)
            self._free.insert(index, self._free[index - 1])
        return index


class Timeline:
    """It starts with the running jobs and the advance reservations."""

    def __init__(self, scene: Scene, default_duration: float) -> None:
        self._stock, self._now, self._default = scene.stock, scene.now, default_duration
        self._capacity = dict(scene.stock.left)
        self._bookings: list[Booking] = []
        for task in scene.running:
            amounts = scene.stock.booking(task.job.demand, task.layout)
            for supply, amount in amounts.items():
                self._capacity[supply] = self.capacity(supply) + amount
            if not task.is_in_reservation:
                end = max(task.started + self.duration(task.job), scene.now + MARGIN)
                self._bookings.append(Booking(task.job, scene.now, end, amounts, is_running=True))
        for held in scene.advance_reservations:
            amounts = scene.stock.booking(held.demand, held.layout)
            self._bookings.append(Booking(held, held.start, held.end, amounts))
        self._steps = {supply: _Steps(amount) for supply, amount in self._capacity.items()}
        for booking in self._bookings:
            self._debit(booking)

    def duration(self, job: Job) -> float:
        return min(self._default if job.h_rt == math.inf else job.h_rt, ENDLESS) + MARGIN

    def is_beyond_sight(self, time: float) -> bool:
        return time > self._now + ENDLESS / 2

    def capacity(self, supply: Supply) -> float:
        """What would be free if every job ended."""
        return self._capacity.get(supply, 0)

    def room(self, job: Job, start: float) -> Room:
        """What stays free for the whole of the job's run."""
        end = start + self.duration(job)
        return lambda supply: self._steps[supply].least(start, end) if supply in self._steps else 0

    def needs_several_hosts(self, job: Job) -> bool:
        """We cannot read a parallel environment's rule. One host is the longer wait."""
        return not self._stock.fit(job.demand, job.hosts, self.capacity, spread=False)

    def earliest(self, job: Job, since: float) -> Booking | None:
        """None for a job that would not fit even if every job ended."""
        spread = self.needs_several_hosts(job)

        def layout_at(start: float) -> Layout | None:
            return self._stock.fit(job.demand, job.hosts, self.room(job, start), spread)

        steps = (self._steps[supply] for supply in _supplies(job) if supply in self._steps)
        times = sorted({since, *(time for each in steps for time in each.times if time > since)})
        index = next((i for i, time in enumerate(times[:TRIED_IN_TURN]) if layout_at(time)), None)
        if index is None:
            first = min(TRIED_IN_TURN, len(times))
            index = bisect_left(times, True, first, key=lambda time: bool(layout_at(time)))
        if index == len(times) or not (layout := layout_at(start := times[index])):
            return None
        return Booking(
            job, start, start + self.duration(job), self._stock.booking(job.demand, layout)
        )

    def lacking_for_ever(self, job: Job) -> list[str]:
        """What the job still lacks when only the jobs without a limit are left."""
        room = self.room(job, self._now + ENDLESS / 2)
        return self._stock.lacking(job.demand, job.hosts, room, self.needs_several_hosts(job))

    def book(self, booking: Booking) -> None:
        self._bookings.append(booking)
        self._debit(booking)

    def touching(self, job: Job, names: list[str]) -> Iterator[tuple[Booking, list[str]]]:
        """The bookings that hold any of `names` where the job could use it, each with which."""
        wanted = {supply for supply in _supplies(job) if supply[0] in names}
        for booking in self._bookings:
            if shared := sorted({name for name, _ in wanted.intersection(booking.amounts)}):
                yield booking, shared

    def _debit(self, booking: Booking) -> None:
        for supply, amount in booking.amounts.items():
            if supply in self._steps:
                self._steps[supply].add(booking.start, booking.end, -amount)


def _supplies(job: Job) -> Iterator[Supply]:
    return ((name, place) for name in job.demand.names for place in (GLOBAL, *job.hosts))
