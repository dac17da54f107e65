"""Of the jobs that wait on one lease, the scheduler hears of one at a time. No I/O."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from math import inf

from loadsensors.cells.model import Waiting
from loadsensors.cellserver.jobs import lending
from loadsensors.cellserver.jobs.unused_turns import LONGEST_TURN, REST
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.text import ranges


@dataclass(frozen=True)
class Borrower:
    """A job with tasks that have yet to start on a lease."""

    number: int
    owner: str
    lease: str
    #: Those of the lease's cells that it names, if it does not name the lease.
    cells: tuple[str, ...]
    seconds: float
    since: float
    rank: float
    #: Jobs of one kind wait for the same things, such as a slot in one queue.
    kind: Hashable
    #: What it asks of the scheduler: of the pool's count, and the consumable of each cell.
    count: int = 0
    books_cells: bool = False
    #: Else it is held, or waits for another job or for its date.
    can_start: bool = True
    #: The scheduler has started it, and its prolog has not come yet.
    is_starting: bool = False


class LeaseTurns:
    """Those of one pool."""

    def __init__(self, rules: LeaseRules, pool: PoolState) -> None:
        self._rules, self._pool = rules, pool
        #: By job. A turn is not taken back at once, since the scheduler may just be using it.
        self._called_since: dict[int, float] = {}
        #: When each kind of job last left a turn on each lease unused.
        self._passed_at: dict[tuple[str, Hashable], float] = {}

    def called(self, borrowers: Iterable[Borrower]) -> list[Borrower]:
        firsts: dict[str, Borrower] = {}
        for job in sorted(borrowers, key=self._order):
            lease = self._rules.leases.get(job.lease)
            if not lease or lease.job or job.lease in firsts or not job.can_start:
                continue
            # What such a job asks of the scheduler is on offer to other jobs too, during its turn.
            since_passed = self._rules.now() - self._passed_at.get((job.lease, job.kind), -inf)
            if job.count and since_passed < REST and not job.is_starting:
                continue
            if not lending.obstacle(self._pool, lease, job.cells, job.seconds):
                firsts[job.lease] = job
        return list(firsts.values())

    def follow(self, borrowers: list[Borrower]) -> None:
        now, earlier = self._rules.now(), self._called_since
        called, self._called_since = self.called(borrowers), {}
        for job in called:
            if now - (since := earlier.get(job.number, now)) <= LONGEST_TURN:
                self._called_since[job.number] = since
            else:
                self._passed_at[job.lease, job.kind] = now
        kinds = {(job.lease, job.kind) for job in borrowers}
        self._passed_at = {kind: at for kind, at in self._passed_at.items() if kind in kinds}

    def started(self, job: Borrower) -> None:
        self._called_since.pop(job.number, None)
        self._passed_at.pop((job.lease, job.kind), None)

    def as_shown(self, borrowers: Iterable[Borrower]) -> list[Waiting]:
        places, shown = Counter[str](), []
        for job in sorted(borrowers, key=lambda job: (not job.can_start, self._order(job))):
            places[job.lease] += 1
            shown.append(
                Waiting(
                    owner=job.owner,
                    wants=ranges.fold(job.cells) or f"lease {job.lease}",
                    since=job.since,
                    job=str(job.number),
                    place=places[job.lease],
                    lease=job.lease,
                    reason=self._reason(job, places[job.lease]),
                )
            )
        return shown

    def _reason(self, job: Borrower, place: int) -> str | None:
        if not (lease := self._rules.bookings.get(job.lease) or self._rules.leases.get(job.lease)):
            return None
        if not job.can_start:
            return "the job is held, or waits for another job or for its date"
        turn = "other jobs go first" if place > 1 else "it waits for the scheduler"
        return lending.obstacle(self._pool, lease, job.cells, job.seconds) or turn

    def _order(self, job: Borrower) -> tuple[bool, bool, float, float]:
        passed_at = self._passed_at.get((job.lease, job.kind), -inf)
        return not job.is_starting, job.number not in self._called_since, passed_at, job.rank
