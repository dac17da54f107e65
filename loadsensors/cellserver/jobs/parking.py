"""Jobs in line. One that lost a race for its cells is held by us until its turn."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import inf
from operator import or_

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loadsensors.cells import jobs
from loadsensors.cells.model import Ask
from loadsensors.cells.picking import Wish
from loadsensors.cellserver.jobs import lending, parked_life
from loadsensors.cellserver.jobs.earmarks import Earmarks
from loadsensors.cellserver.jobs.line_order import LineOrder
from loadsensors.cellserver.jobs.parked_life import State
from loadsensors.cellserver.jobs.reservations import booking_id
from loadsensors.cellserver.jobs.snapshot import Snapshot, wishes
from loadsensors.cellserver.leases import calendar
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.errors import NotFound, Refused
from loadsensors.gridengine import client
from loadsensors.gridengine.requests import JobDetails

MEMO = "parked"


class Parked(Struct):
    pool: str
    ask: Ask
    owner: str
    submitted: float
    at: float
    #: Its `h_rt`.
    seconds: float | None = None
    reservation: int = 0


@dataclass
class _Spot:
    parked: Parked
    #: None once the pool has changed. The job's next claim will tell it so.
    pool: PoolState | None = None
    #: Also None once cells are reserved for it.
    place: Place | None = None
    state: State = State.HELD
    turn_since: float | None = None


class Parking:
    def __init__(
        self,
        rules: LeaseRules,
        pools: list[PoolState],
        stir: Callable[[], None],
        wake_scheduler: Callable[[], None],
    ) -> None:
        self._rules, self._stir, self._wake_scheduler = rules, stir, wake_scheduler
        self._earmarks = {pool: Earmarks(rules, pool) for pool in pools}
        self._spots: dict[str, _Spot] = {}
        self.order = LineOrder()
        for job, record in rules.ledger.memos(MEMO).items():
            try:
                self._enter(job, msgspec.json.decode(record, type=Parked))
            except (ValueError, msgspec.DecodeError) as error:
                rules.ledger.damage = f"was damaged ({error})"

    def reconfigure(self, pools: list[PoolState]) -> None:
        for earmarks in self._earmarks.values():
            earmarks.choose([], set())
        self._earmarks = {pool: Earmarks(self._rules, pool) for pool in pools}
        for job, spot in list(self._spots.items()):
            self._leave(job)
            self._enter(job, spot.parked)
            self._spots[job].state = spot.state

    def place_for(self, pool: PoolState, wish: Wish, details: JobDetails, job: str) -> Place:
        seconds = pool.longest_run(details.longest_run, details.queues)
        place = pool.place(wish, details.owner, seconds, self.order.submitted(details))
        place.rank, place.job = self.order.rank(details), job
        place.books_cells, place.yields = (
            jobs.books_cells(pool.name, details),
            _yields(pool, details),
        )
        place.booking = booking_id(pool, details.reservation)
        return place

    def is_holding(self, job: str) -> bool:
        return job in self._spots and self._spots[job].state is State.HELD

    def tasks(self, pool: PoolState) -> list[str]:
        """Those that are parked for this pool's cells."""
        return [job for job, spot in self._spots.items() if spot.pool is pool]

    def awaiting_hardware(self) -> list[tuple[str, PoolState, Place]]:
        """Those whose turn has come, in a pool whose `acquire` may still refuse them."""
        return [
            (job, spot.pool, spot.place)
            for job, spot in self._spots.items()
            if spot.turn_since and spot.pool and spot.pool.settings.acquire and spot.place
        ]

    def has_got_cells(self, job: str) -> None:
        if (spot := self._spots.get(job)) and spot.pool and spot.place:
            spot.pool.line.leave(spot.place)
            spot.place = None
            self._rules.changed(spot.pool)
            self._stir()

    async def park(self, job: str, pool: str, ask: Ask, details: JobDetails) -> None:
        """On disk before the hold, so that no hold of ours is ever forgotten."""
        parked = Parked(
            pool,
            ask,
            details.owner,
            self.order.submitted(details),
            at=inf,
            reservation=details.reservation,
        )
        seconds = self._rules.pool(pool).longest_run(details.longest_run, details.queues)
        parked.seconds = seconds if seconds < inf else None
        with self._rules.ledger.transaction():
            self._rules.ledger.set_memo(MEMO, job, replace(parked, at=self._rules.now()))
        self._leave(job)
        self._enter(job, parked, details)
        try:
            await asyncio.to_thread(client.call, "qhold", "-h", "s", job, timeout=20)
        finally:
            parked.at = self._rules.now()
            self._stir()

    def started(self, job: str) -> None:
        self._forget(job)
        for earmarks in self._earmarks.values():
            earmarks.dismiss(str(_number(job)))

    def follow(self, snapshot: Snapshot) -> list[str]:
        """Brings the line up to date, and returns the jobs whose holds should be lifted."""
        pools = {pool.name for pool in self._earmarks}
        pending = {job.number: job for _, job in snapshot.pending() if pools & job.requests.keys()}
        parked = set(map(_number, self._spots))
        taking_turns = {n for n, job in pending.items() for p in pools if jobs.takes_turns(p, job)}
        self.order.follow(snapshot, parked | pending.keys(), taking_turns - parked)
        turns: set[Place] = set()
        for pool in self._earmarks:
            for job in pool.reserved_for_jobs().intersection(self.tasks(pool)):
                self.has_got_cells(job)  # Perhaps before a restart.
            for job in filter(self._has_booking, self.tasks(pool)):
                self.has_got_cells(job)
            self._order_line(snapshot, pool)
            turns |= pool.in_turn()
        for spot in self._spots.values():
            has_turn = spot.place is None or spot.place in turns or spot.place.never
            spot.turn_since = (spot.turn_since or self._rules.now()) if has_turn else None
        return [job for job in list(self._spots) if self._is_due(job, snapshot)]

    def _has_booking(self, job: str) -> bool:
        """Whether its owner's booking of its cells has begun."""
        spot, parked = self._spots[job], self._spots[job].parked
        if not spot.pool or not spot.place or parked.reservation:
            return False
        return bool(lending.awaited(self._rules, spot.pool, parked.owner, parked.ask))

    async def lift(self, due: list[str]) -> None:
        spots = [self._spots[job] for job in due]
        done = await asyncio.to_thread(client.run, "qrls", "-h", "s", *due, timeout=20)
        for spot in spots if done.status == 0 else ():
            spot.state = State.LIFTED
        self._wake_scheduler()

    def _order_line(self, snapshot: Snapshot, pool: PoolState) -> None:
        wished, earmarks = dict(wishes(snapshot, pool.layout)), self._earmarks[pool]
        # Also of a job that has just been started, and has not claimed them yet.
        pool.wanted = reduce(or_, (wish.eligible for wish in wished.values() if wish.ask.ids), 0)
        own = {job: s.place for job, s in self._spots.items() if s.pool is pool and s.place}
        parked = {str(_number(job)) for job in own}
        counted = [
            (self.place_for(pool, wished[row.number], details, str(row.number)), details)
            for row, details in snapshot.pending()
            if row.number in wished and not jobs.takes_turns(pool.name, details)
            if (row.can_start or str(row.number) in parked) and details.not_before <= snapshot.at
        ]
        before = [(place, place.yields) for place in pool.line.places]
        for_any = [pair for pair in counted if not pair[0].wish.ask.ids and not pair[1].reservation]
        reserving = [place for place, details in for_any if details.reserves]
        earmarks.choose(
            [*(place for place, _ in counted if place.wish.ask.ids), *reserving], parked
        )
        self._note_reserving(pool, reserving)
        if pool.booked_away != (away := _booked_away(pool, [place for place, _ in for_any])):
            pool.booked_away = away
            self._rules.changed(pool)
        for job, place in own.items():
            place.rank = self.order.rank_of(_number(job))
            if details := snapshot.details.get(_number(job)):
                # Else it would have every job parked that the scheduler puts ahead of it.
                collects = earmarks.collects(str(details.number))
                place.books_cells = jobs.books_cells(pool.name, details)
                place.yields = _yields(pool, details) and not collects
        pool.line.reorder()
        if before != [(place, place.yields) for place in pool.line.places]:
            self._rules.changed(pool)

    def _note_reserving(self, pool: PoolState, places: list[Place]) -> None:
        most = max((place.wish.count for place in places), default=0)
        if pool.was_short or most != pool.most_reserved:
            self._rules.changed(pool)
        pool.most_reserved, pool.was_short = most, False
        if not most:
            pool.least_offered = inf

    def _is_due(self, job: str, snapshot: Snapshot) -> bool:
        spot = self._spots[job]
        if spot.parked.at == inf or snapshot.is_older_than(spot.parked.at):
            return False
        is_ready = not (
            spot.place and not spot.place.never and spot.pool and spot.pool.settings.acquire
        )
        turn_for = snapshot.at - spot.turn_since if spot.turn_since and is_ready else None
        state, is_due = parked_life.after(spot.state, snapshot.row(job), turn_for)
        if state is State.FORGOTTEN:
            self._forget(job)
        spot.state = state
        return is_due

    def _enter(self, job: str, parked: Parked, details: JobDetails | None = None) -> None:
        spot = self._spots[job] = _Spot(parked)
        since = self.order.remember(_number(job), parked.submitted)
        try:
            pool = self._rules.pool(parked.pool)
            wish = pool.layout.wish(parked.ask)
        except (NotFound, Refused):
            return
        place = pool.place(wish, parked.owner, parked.seconds or inf, since)
        place.rank, place.job = self.order.rank_of(_number(job)), job
        place.booking = booking_id(pool, parked.reservation)
        place.offered = () if pool.settings.offers else None
        place.yields = details is not None and _yields(pool, details)
        place.on_turn = lambda _: self._stir() if spot.state is State.HELD else None
        spot.pool, spot.place = pool, place
        pool.line.join(place)
        self._rules.changed(pool)

    def _forget(self, job: str) -> None:
        if job in self._spots:
            with self._rules.ledger.transaction():
                self._rules.ledger.set_memo(MEMO, job, None)
            self._leave(job)

    def _leave(self, job: str) -> None:
        spot = self._spots.pop(job, None)
        if spot and spot.pool and spot.place:
            spot.pool.line.leave(spot.place)
            self._rules.changed(spot.pool)


def _number(job: str) -> int:
    return int(job.partition(".")[0])


def _booked_away(pool: PoolState, waiting: list[Place]) -> int:
    """Jobs that are older than a booking take no turns, and would be sent to its cells."""
    servable = (place for place in waiting if pool.calendar and place.could_have(pool.usable))
    ends = [calendar.expected_end(pool.now(), place.seconds) for place in servable]
    bookings = pool.calendar.during(pool.now(), max(ends)) if ends else []
    own = (each for each in bookings if each.id not in pool.counted_bookings)
    return pool.layout.mask(cell for booking in own for cell in booking.cells)


def _yields(pool: PoolState, details: JobDetails) -> bool:
    return jobs.books_cells(pool.name, details) and not jobs.takes_turns(pool.name, details)
