"""What a probe that counts things out tells the scheduler under a consumable's own name.

The scheduler keeps a `-R y` reservation only while both the capacity and the load value are at
least the job's request. So the free count would end each reservation as soon as it is needed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from math import inf
from time import monotonic

from msgspec.structs import replace

from loadsensors.gridengine.dips import Dip
from loadsensors.gridengine.pending import Pending, PendingJobs
from loadsensors.readings import Reading


class Counts:
    def __init__(self, *, is_pushed: bool, may_use: Callable[[Pending], bool]) -> None:
        """`may_use` says whether a job could be given these things at all."""
        self.pending = PendingJobs()
        self._is_pushed, self._may_use = is_pushed, may_use
        self._dips: dict[str, Dip] = defaultdict(Dip)
        self._in_dip: set[str] = set()

    def told(self, reading: Reading, *, most: float = inf, is_trusted: bool = True) -> Reading:
        """`reading` has the free count, the capacity and the total.

        `most` is a lower `complex_values` than the total. Without `is_trusted`, the scheduler has
        been seen to count more than there is.
        """
        name, free = reading.name, int(reading.value)
        capacity = int(min(int(reading.capacity or 0), most))
        # While only jobs have any, the scheduler's own bookkeeping gives the free count.
        is_exact = is_trusted and capacity >= min(int(reading.total or 0), most)
        seen = capacity if is_exact or (self._is_pushed and is_trusted) else min(free, capacity)
        highest = self._dips[name].highest(capacity, monotonic())
        is_new_dip = highest > capacity and name not in self._in_dip
        if highest == capacity:
            self._in_dip.discard(name)
        if free and seen < highest:
            self._in_dip |= {name} if highest > capacity else set()
            jobs = filter(self._may_use, self.pending.get(fresh=is_new_dip) or ())
            if would_be_overtaken(jobs, name, free, range(seen + 1, highest + 1)):
                return replace(reading, value=0, capacity=0, ids=())
        if not is_trusted:
            return replace(reading, total=free)
        return replace(reading, value=max(capacity, free)) if is_exact else reading


def would_be_overtaken(jobs: Iterable[Pending], name: str, free: int, unreserved: range) -> bool:
    """Whether the next job in line has `-R y`, for an amount that the scheduler cannot reserve."""
    for job in jobs:
        if 0 < (need := job.need(name)) <= free:
            return False
        if job.details.reserves and need in unreserved:
            return True
    return False
