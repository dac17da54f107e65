"""Jobs whose request the scheduler cannot count, such as one for cells with an attribute.

Such a job stands in our line while it waits in the queue. The JSV has given it a request that
matches only while we list the job's number, so the scheduler starts it only in its turn. Nothing
is held, and so nothing stays held if the server dies.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import NamedTuple

from loadsensors.cells import jobs
from loadsensors.cells.jobs import PoolNames
from loadsensors.cells.model import Arrival, Ask, Lease
from loadsensors.cells.picking import Wish
from loadsensors.cellserver.jobs import lending
from loadsensors.cellserver.jobs.lease_turns import Borrower, LeaseTurns
from loadsensors.cellserver.jobs.parking import Parking
from loadsensors.cellserver.jobs.snapshot import LONGEST_PROLOG, TIME_TO_ACCEPT, Snapshot
from loadsensors.cellserver.jobs.unused_turns import UnusedTurns
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.errors import Refused
from loadsensors.gridengine.requests import JobDetails

#: Of the jobs that we list at once, and of one array's tasks. The list must stay under 1,000 bytes.
MOST_AT_ONCE = 100
#: All arrays share one consumable, so they take turns at it, for some seconds each. The times vary,
#: or an array that needs two pools might never have its turn in both at once.
ARRAY_SLICES = 1.0, 5.0


class Called(NamedTuple):
    """What the scheduler may start now."""

    jobs: frozenset[int] = frozenset()
    #: The capacity of POOL_tasks: the tasks that run, and those whose turn has come.
    tasks: int = 0
    #: The cells that are free for these jobs.
    cells: int = 0
    #: Of those, the ones that another job must not get by name.
    unnamed: int = 0
    #: What jobs that are about to borrow a lease ask of the scheduler: a count, and named cells.
    lent: int = 0
    lent_by_name: int = 0


@dataclass
class _Job:
    #: Jobs of one kind differ at most in which cells they name, and so wait for the same things.
    kind: Hashable
    is_array: bool
    reserves: bool = False
    places: list[Place] = field(default_factory=list)
    #: It waits on a lease, and so has no place in the pool's line.
    borrower: Borrower | None = None
    #: Tasks that need no turn: they have their cells already, or the prolog must refuse them.
    free_to_go: int = 0
    #: Until then qstat need not show it.
    expected_until: float = 0.0
    #: Since when others have had to wait behind it.
    in_the_way_since: float | None = None
    called_at: float = -inf


class Turns:
    """Those of one pool."""

    def __init__(self, rules: LeaseRules, pool: PoolState, parking: Parking) -> None:
        self._rules, self._pool, self._parking = rules, pool, parking
        self._jobs: dict[int, _Job] = {}
        self._unused, self._on_leases = UnusedTurns(), LeaseTurns(rules, pool)
        #: When each task's prolog came, until qstat no longer shows that start.
        self._claimed: dict[str, float] = {}
        #: The array that has POOL_tasks now, and until when.
        self._array: tuple[int | None, float] = None, -inf
        self._chance = Random(pool.name)
        self._last_called = Called()

    def arrive(self, arrival: Arrival, wish: Wish) -> Place:
        """Before qmaster has the job, since `qrsh` gives up after one run of the scheduler."""
        job, seconds = (
            self._expect(arrival),
            self._pool.longest_run(arrival.seconds, arrival.queues),
        )
        for _ in range(min(arrival.tasks, _most_places(wish)) or 1):
            self._join(arrival.number, job, self._pool.place(wish, arrival.owner, seconds))
        self._rules.changed(self._pool)
        return job.places[0]

    def arrive_at_lease(self, arrival: Arrival, lease: Lease) -> None:
        pool, now, number = self._pool, self._rules.now(), arrival.number
        cells, seconds = (
            lending.named(pool, arrival.ask),
            pool.longest_run(arrival.seconds, arrival.queues),
        )
        count = len(cells) or len(lease.cells) * pool.has_quota
        self._expect(arrival).borrower = Borrower(
            number, arrival.owner, lease.id, cells, seconds, now, now, number, count, bool(cells)
        )
        pool.borrowers = self._on_leases.as_shown(self._borrowers())
        self._rules.changed(pool)

    def turn_away(self, number: int) -> None:
        self._forget(number)
        self._rules.changed(self._pool)

    def _expect(self, arrival: Arrival) -> _Job:
        self._forget(arrival.number)
        job = self._jobs[arrival.number] = _Job(arrival.number, arrival.tasks > 1)
        job.expected_until = self._rules.now() + TIME_TO_ACCEPT
        return job

    def claim(self, task: str) -> None:
        """Its prolog speaks for it from now on."""
        job = self._jobs.get(int(task.partition(".")[0]))
        if job and task not in self._claimed and job.places:
            self._pool.line.leave(job.places.pop())
            self._rules.changed(self._pool)
        if job:
            self._claimed[task] = self._rules.now()

    def place_of(self, number: int) -> Place | None:
        return next(iter(self._jobs[number].places), None) if number in self._jobs else None

    def _borrowers(self) -> list[Borrower]:
        return [job.borrower for job in self._jobs.values() if job.borrower]

    def reserving(self) -> list[int]:
        return [number for number, job in self._jobs.items() if job.reserves and job.places]

    def clear(self) -> None:
        for number in list(self._jobs):
            self._forget(number)
        self._pool.borrowers = []

    def follow(self, snapshot: Snapshot) -> None:
        pool, before = self._pool, self._summary()
        self._follow_claims(snapshot)
        details_of_all = snapshot.details.values()
        awaited = {job.number: found for job in details_of_all if (found := self._awaited(job))}
        own = [j for j in details_of_all if j.number in awaited or jobs.takes_turns(pool.name, j)]
        for number in self._jobs.keys() - {details.number for details in own}:
            if number in snapshot.rows or snapshot.at > self._jobs[number].expected_until:
                self._forget(number)
        placed, with_cells = Counter[Hashable](), _by_job(pool.reserved_for_jobs())
        spoken_for = _by_job(
            {*self._claimed, *self._parking.tasks(pool), *pool.reserved_for_jobs()}
        )
        for details in sorted(own, key=self._parking.order.rank):
            waiting = _waiting_tasks(details, snapshot, spoken_for[details.number])
            job = self._job_for(details, snapshot)
            if details.number in awaited:
                lease, cells = awaited[details.number]
                self._put_on_lease(job, details, lease, cells, snapshot, waiting)
                continue
            wish, job.borrower = _wish_of(pool, details), None
            is_hopeless = not wish or any(place.never for place in job.places)
            job.free_to_go = len(with_cells[details.number]) + is_hopeless * min(
                waiting, MOST_AT_ONCE
            )
            # More of one kind than the pool could serve at once would only make the line slow.
            alike = job.kind, wish and wish.eligible
            count = min(waiting, _most_places(wish) - placed[alike]) if wish else 0
            placed[alike] += count
            self._give_places(job, details, wish, count)
        pool.line.reorder()
        self._follow_idle_cells()
        self._on_leases.follow(self._borrowers())
        pool.borrowers = self._on_leases.as_shown(self._borrowers())
        called = self.called()
        kinds = {job.kind: job.reserves for job in self._jobs.values() if job.places}
        in_turn = Counter(
            self._jobs[place.number].kind
            for place, offer, _, _ in pool.turns()
            if offer and place.number and place.number in called.jobs
        )
        self._unused.follow(kinds, in_turn, pool.settings.earmark_for, self._rules.now())
        for job in self._jobs.values():
            for place in job.places:
                place.stands_back = self._unused.stands_back(job.kind)
        pool.line.reorder()
        if before != self._summary() or called != self._last_called:
            self._last_called = called
            self._rules.changed(pool)

    def started(self, task: str) -> None:
        self.claim(task)
        if job := self._jobs.get(int(task.partition(".")[0])):
            self._unused.started(job.kind)
            if job.borrower:
                self._on_leases.started(job.borrower)

    def called(self) -> Called:
        pool, now, tasks = self._pool, self._rules.now(), Counter[int]()
        if not self._jobs:
            return Called()
        cells = unnamed = 0
        for place, offer, _, _ in pool.line.turns(
            pool.free & ~pool.still_booked, pool.usable, pool.wanted
        ):
            if offer and place.number in self._jobs and not place.is_dispatched:
                tasks[place.number] += 1
                cells |= offer
                unnamed |= 0 if place.books_cells else offer
        tasks.update({n: job.free_to_go for n, job in self._jobs.items() if job.free_to_go})
        borrowers = self._on_leases.called(self._borrowers())
        tasks.update(job.number for job in borrowers)
        array = self._array_in_turn([n for n in tasks if self._jobs[n].is_array], now)
        singles = [number for number in tasks if not self._jobs[number].is_array]
        running = sum(
            self._is_array(lease.job) and not lease.run.lost
            for lease in pool.job_leases.values()
            if lease.job and lease.run
        )
        listed = frozenset([*singles[: MOST_AT_ONCE - 1], *filter(None, [array])])
        borrowers = [job for job in borrowers if job.number in listed]
        return Called(
            listed,
            running + (tasks[array] if array else 0),
            cells,
            unnamed,
            lent=sum(job.count for job in borrowers),
            lent_by_name=pool.layout.mask(c for j in borrowers if j.books_cells for c in j.cells),
        )

    def _awaited(self, details: JobDetails) -> tuple[Lease, tuple[str, ...]] | None:
        """The lease that it waits on, and the cells that it names."""
        pool = self._pool
        with suppress(Refused):
            ask = jobs.wanted(pool.name, pool.settings, details) if details.marks else None
            if ask and (lease := lending.for_job(self._rules, pool, details, ask)):
                return lease, lending.named(pool, ask)
        return None

    def _put_on_lease(
        self,
        job: _Job,
        details: JobDetails,
        lease: Lease,
        cells: tuple[str, ...],
        snapshot: Snapshot,
        waiting: int,
    ) -> None:
        pool, rows, order = self._pool, snapshot.rows[details.number], self._parking.order
        self._take_places(job, 0)
        job.free_to_go, job.borrower = 0, None
        if not waiting and not any(row.is_pending for row in rows):
            return
        started = (f"{row.number}.{row.tasks}" for row in rows if not row.is_pending)
        job.borrower = Borrower(
            details.number,
            details.owner,
            lease.id,
            cells,
            pool.longest_run(details.longest_run, details.queues),
            order.submitted(details),
            order.rank(details),
            job.kind,
            count=jobs.counted(pool.name, details),
            books_cells=jobs.books_cells(pool.name, details),
            can_start=bool(waiting),
            is_starting=bool(waiting) and any(task not in self._claimed for task in started),
        )

    def _is_array(self, task: str) -> bool:
        job = self._jobs.get(int(task.partition(".")[0]))
        return job is not None and job.is_array

    def _array_in_turn(self, ready: list[int], now: float) -> int | None:
        array, until = self._array
        if array not in ready or now > until:
            array = min(ready, key=lambda number: self._jobs[number].called_at, default=None)
            self._array = array, now + self._chance.uniform(*ARRAY_SLICES)
            if array:
                self._jobs[array].called_at = now
        return array

    def _follow_claims(self, snapshot: Snapshot) -> None:
        for lease in self._pool.job_leases.values():  # Those from before a restart.
            if lease.job and lease.run:
                self._claimed.setdefault(lease.job, lease.run.at)
        for task, at in list(self._claimed.items()):
            row = snapshot.row(task)
            if not snapshot.is_older_than(at) and (not row or row.is_pending):
                del self._claimed[task]

    def _job_for(self, details: JobDetails, snapshot: Snapshot) -> _Job:
        job = self._jobs.setdefault(details.number, _Job(details.number, is_array=False))
        job.kind, job.reserves = _kind_of(self._pool, details, snapshot), details.reserves
        job.is_array = PoolNames(self._pool.name).tasks in details.requests
        return job

    def _give_places(self, job: _Job, details: JobDetails, wish: Wish | None, wanted: int) -> None:
        pool, number = self._pool, details.number
        seconds = pool.longest_run(details.longest_run, details.queues)
        if any((place.wish, place.seconds) != (wish, seconds) for place in job.places[:1]):
            self._take_places(job, 0)  # qalter has changed the job.
        self._take_places(job, wanted)
        while wish and len(job.places) < wanted:
            self._join(number, job, self._parking.place_for(pool, wish, details, str(number)))
        for place in job.places:
            place.rank = self._parking.order.rank(details)
            place.books_cells = jobs.books_cells(pool.name, details)

    def _take_places(self, job: _Job, but: int) -> None:
        while len(job.places) > but:
            self._pool.line.leave(job.places.pop())

    def _follow_idle_cells(self) -> None:
        """After `earmark_for` in the way of others, a job lets them pass for as long again."""
        pool, now = self._pool, self._rules.now()
        free, first_of_owner = pool.free, dict[str, Place]()
        for place, offer, left, _ in pool.turns():
            job = self._jobs.get(place.number or 0)
            if job and job.places and place is job.places[0]:
                is_first = first_of_owner.setdefault(place.owner, place) is place
                is_at_limit = is_first and pool.room(place) < place.wish.count
                if offer:
                    job.in_the_way_since = None
                elif job.in_the_way_since is None and (left != free or is_at_limit):
                    job.in_the_way_since = now
            free = left
        for job in self._jobs.values():
            terms = (now - (job.in_the_way_since or now)) // pool.settings.earmark_for
            for place in job.places:
                place.collects = terms % 2 == 0

    def _join(self, number: int, job: _Job, place: Place) -> None:
        place.job = str(number)
        if self._pool.settings.offers:
            place.offered = job.places[0].offered if job.places else ()
        job.places.append(place)
        self._pool.line.join(place)

    def _forget(self, number: int) -> None:
        for place in self._jobs.pop(number).places if number in self._jobs else ():
            self._pool.line.leave(place)

    def _summary(self) -> list[object]:
        places = self._pool.line.places
        return [*((p, p.collects, p.stands_back) for p in places), *self._pool.borrowers]


def _by_job(tasks: Iterable[str]) -> dict[int, list[int]]:
    found = defaultdict[int, list[int]](list)
    for number, _, task in (task.partition(".") for task in tasks):
        found[int(number)].append(int(task))
    return found


def _waiting_tasks(details: JobDetails, snapshot: Snapshot, left_out: list[int]) -> int:
    """Also those that the scheduler has started, and whose prolog has not come yet."""
    pending = starting = running = 0
    for row in snapshot.rows[details.number] if details.not_before <= snapshot.at else ():
        count = row.task_count - sum(map(row.covers, left_out))
        if row.can_start:
            pending += count
        elif not row.is_pending:
            starting += count if snapshot.at - row.since < LONGEST_PROLOG else 0
            running += 1
    room = max(details.most_tasks - running, 0) if details.most_tasks else pending
    return starting + min(pending, room)


def _wish_of(pool: PoolState, details: JobDetails) -> Wish | None:
    """None if it has a lease, or can never be served."""
    try:
        if not isinstance(ask := jobs.wanted(pool.name, pool.settings, details), Ask):
            return None
        wish = pool.layout.wish(ask)
        pool.require_within_limits(details.owner, wish.count, details.longest_run)
    except Refused:
        return None
    return wish


def _most_places(wish: Wish) -> int:
    """One more than fit at once, so that the next collects while the others start."""
    return min(wish.eligible.bit_count() // wish.count, MOST_AT_ONCE) + 1


def _kind_of(pool: PoolState, details: JobDetails, snapshot: Snapshot) -> Hashable:
    names, row = PoolNames(pool.name), snapshot.rows[details.number][0]
    requests = details.request_texts.items()
    shared = frozenset(
        each for each in requests if each[0] != names.turn and not names.cell_of(each[0])
    )
    return details.owner, row.project, row.slots, details.queues, details.reserves, shared
