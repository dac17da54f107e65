"""What a probe that counts things out tells the scheduler under a consumable's own name.

The scheduler keeps a `-R y` reservation only while both the capacity and the load value are at
least the job's request. So the free count would end each reservation as soon as it is needed.
Son of Grid Engine then never reserves for that job again, not even when the count is back.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf
from time import monotonic

from msgspec.structs import replace

from loadsensors.gridengine.dips import Dip
from loadsensors.gridengine.pending import Pending, PendingJobs
from loadsensors.readings import Reading

#: After offering nothing for so long, we let other jobs pass for as long again.
LONGEST_PAUSE = 3600.0


@dataclass
class _Count:
    dip: Dip = field(default_factory=Dip)
    capacity: int = 0
    #: After a device is unplugged or seats expire, `complex_values` still has this many.
    highest_total: int = 0
    #: The most that the scheduler could reserve, by what we last told it.
    reservable: int = 0
    #: The job for which we offer nothing, and since when.
    awaited: tuple[int, float] = 0, 0.0


@dataclass
class Counts:
    pending: PendingJobs
    is_pushed: bool
    #: The prolog makes a job wait for what the scheduler has wrongly taken for free.
    is_checked: bool = True
    #: Whether a job could be given these things at all.
    may_use: Callable[[Pending], bool] = bool
    _counts: dict[str, _Count] = field(default_factory=lambda: defaultdict(_Count))

    def told(
        self,
        reading: Reading,
        *,
        counted: float | None = None,
        most: float = inf,
        missing: int = 0,
        is_trusted: bool = True,
        is_disturbed: bool = True,
    ) -> Reading:
        """`reading` has the free count, the capacity and the total.

        `counted` is what `complex_values` has, by default the highest total. `most` is a limit of
        the site's, and `missing` things have left the total.
        Without `is_trusted`, the scheduler has been seen to count more than there is. Without
        `is_disturbed`, the capacity moves only as jobs come and go.
        """
        count, free = self._counts[reading.name], int(reading.value)
        capacity = int(min(int(reading.capacity or 0), most))
        count.highest_total = max(count.highest_total, int(reading.total or 0) + missing)
        has_fallen, count.capacity = capacity < count.capacity, capacity
        lately = count.dip.highest(capacity, monotonic())
        if not is_trusted:
            plain, reservable = replace(reading, total=free), min(free, capacity)
        elif capacity >= (min(count.highest_total, most) if counted is None else counted):
            # Only jobs have any, so the scheduler's own bookkeeping gives the free count.
            plain, reservable = replace(reading, value=max(capacity, free)), capacity
        else:
            plain, reservable = reading, capacity if self.is_pushed else min(free, capacity)

        need = None
        if reservable < lately and (is_disturbed or not is_trusted):
            jobs = filter(self.may_use, self.pending.get(fresh=has_fallen) or ())
            job = next_reservation(jobs, reading.name, free, range(reservable + 1, lately + 1))
            if job and (capacity < lately or self._goes_on_waiting(count, job)):
                need = job.need(reading.name)
        if not need:
            count.reservable = reservable
            return plain
        would_start = need <= free + lately - capacity
        if (
            self.is_checked
            and is_trusted
            and capacity < lately <= count.reservable
            and not would_start
        ):
            # The scheduler does not hear of the dip, and its reservation keeps the other jobs off.
            return replace(reading, value=lately, capacity=lately)
        count.reservable = 0  # We keep the other jobs off ourselves.
        return replace(reading, value=0, capacity=0, ids=())

    def _goes_on_waiting(self, count: _Count, job: Pending) -> bool:
        """Beyond a dip we keep things idle only for a job that can use them, and not for ever."""
        if count.awaited[0] != job.details.number:
            count.awaited = job.details.number, monotonic()
        is_resting = (monotonic() - count.awaited[1]) // LONGEST_PAUSE % 2
        return not is_resting and self.pending.is_worth_waiting_for(job)


def next_reservation(
    jobs: Iterable[Pending], name: str, free: int, amounts: range
) -> Pending | None:
    """The next job in line, if it has `-R y` and asks for one of the amounts."""
    for job in jobs:
        if 0 < (need := job.need(name)) <= free:
            return None
        if job.details.reserves and need in amounts:
            return job
    return None
