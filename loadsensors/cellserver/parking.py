"""Jobs in line. One that lost a race is held by us until its turn; one that has waited long
for named cells stands in line without a hold, so that smaller jobs stop overtaking it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from loadsensors.cells import jobs
from loadsensors.cells.model import Ask
from loadsensors.cells.picking import Wish
from loadsensors.cellserver.book import Book
from loadsensors.cellserver.line import Place
from loadsensors.cellserver.queue import Snapshot
from loadsensors.cellserver.seniority import Seniority
from loadsensors.cellserver.stock import Stock
from loadsensors.errors import NotFound, Refused
from loadsensors.gridengine import client
from loadsensors.gridengine.requests import JobDetails

#: How long a job that names cells waits before it earmarks them.
PATIENCE = 10.0
#: A job that leaves its free cells unused for this long waits for something else.
LONGEST_TURN = 30.0
REST = 60.0
MEMO = "parked"


class Parked(Struct):
    pool: str
    ask: Ask
    owner: str
    submitted: float
    at: float


@dataclass
class _Spot:
    stock: Stock | None
    place: Place | None
    parked: Parked | None = None
    lifted: bool = False
    turn_since: float | None = None


def _number(job: str) -> int:
    return int(job.partition(".")[0])


class Parking:
    def __init__(
        self, book: Book, stir: Callable[[], None], wake_scheduler: Callable[[], None]
    ) -> None:
        self._book, self._stir, self._wake_scheduler = book, stir, wake_scheduler
        self._parked: dict[str, _Spot] = {}
        self._seniors: dict[tuple[str, int], _Spot] = {}
        self._resting: dict[int, float] = {}
        self.seniority = Seniority()
        for job, record in book.ledger.memos(MEMO).items():
            self._enter(job, msgspec.json.decode(record, type=Parked))

    def place_for(self, wish: Wish, details: JobDetails, job: str) -> Place:
        since, rank = self.seniority.submitted(details), self.seniority.rank(details)
        return Place(wish, details.owner, since, rank, job)

    def is_holding(self, job: str) -> bool:
        return job in self._parked and not self._parked[job].lifted

    async def park(self, job: str, pool: str, ask: Ask, details: JobDetails) -> None:
        """On disk before the hold, so that no hold of ours is ever forgotten."""
        parked = Parked(
            pool, ask, details.owner, self.seniority.submitted(details), at=float("inf")
        )
        with self._book.ledger.transaction():
            self._book.ledger.set_memo(
                MEMO, job, msgspec.structs.replace(parked, at=self._book.now())
            )
        self._leave(self._parked.get(job))
        self._enter(job, parked)
        try:
            await asyncio.to_thread(client.call, "qhold", "-h", "s", job, timeout=20)
        finally:
            parked.at = self._book.now()
            self._stir()

    def started(self, job: str) -> None:
        self._forget(job)
        for key in [key for key in self._seniors if key[1] == _number(job)]:
            self._leave(self._seniors.pop(key))

    def follow(self, snapshot: Snapshot, stocks: list[Stock]) -> list[str]:
        """Brings the line up to date, and returns the jobs whose holds should be lifted."""
        now = self._book.now()
        self._resting = {number: until for number, until in self._resting.items() if until > now}
        self._rank_again(snapshot, stocks)
        for stock in stocks:
            self._choose_seniors(snapshot, stock)
        turns = {
            place
            for stock in stocks
            for place, offer, _ in stock.line.turns(stock.free, stock.usable, stock.wanted)
            if offer
        }
        for spot in (*self._parked.values(), *self._seniors.values()):
            has_turn = spot.place is None or spot.place in turns
            spot.turn_since = (spot.turn_since or now) if has_turn else None
        for key, spot in list(self._seniors.items()):
            if now - (spot.turn_since or now) > LONGEST_TURN:
                self._resting[key[1]] = now + REST
                self._leave(self._seniors.pop(key))
        return [job for job in list(self._parked) if self._is_due(job, snapshot)]

    async def lift(self, due: list[str]) -> None:
        spots = {job: self._parked[job] for job in due}
        done = await asyncio.to_thread(client.run, "qrls", "-h", "s", *due, timeout=20)
        for spot in spots.values():
            spot.lifted |= done.status == 0
        self._wake_scheduler()

    def _rank_again(self, snapshot: Snapshot, stocks: list[Stock]) -> None:
        spots = *self._parked.values(), *self._seniors.values()
        places = {spot.place: _number(spot.place.job or "") for spot in spots if spot.place}
        pools = {stock.name for stock in stocks}
        pending = (row.number for row, job in snapshot.pending() if pools & job.requests.keys())
        self.seniority.follow(snapshot, {*places.values(), *pending})
        for place, number in places.items():
            place.rank = self.seniority.rank_of(number)
        for stock in stocks:
            if stock.line.reorder():
                self._book.changed(stock)

    def _is_due(self, job: str, snapshot: Snapshot) -> bool:
        spot, row = self._parked[job], snapshot.row(job)
        if not spot.parked or spot.parked.at >= snapshot.at:
            return False
        overdue = spot.lifted and snapshot.at - (spot.turn_since or snapshot.at) > LONGEST_TURN
        if row is None or overdue:
            self._forget(job)
            return False
        # A qrls that comes before the job is pending again is lost, so it is repeated.
        spot.lifted |= row.is_pending and "h" not in row.state
        return bool(spot.turn_since) and row.is_pending and "h" in row.state

    def _choose_seniors(self, snapshot: Snapshot, stock: Stock) -> None:
        named: dict[int, Place] = {}
        stock.wanted = 0
        for row, details in sorted(
            snapshot.pending(), key=lambda each: self.seniority.rank(each[1])
        ):
            try:
                ask = jobs.wanted(stock.name, details.request_texts, details.context)
                wish = stock.layout.wish(ask) if isinstance(ask, Ask) and ask.ids else None
            except Refused:
                continue
            stock.wanted |= wish.eligible if wish else 0
            waited_long = snapshot.at - self.seniority.submitted(details) > PATIENCE
            if wish and waited_long and row.can_start and row.number not in self._resting:
                place = self.place_for(wish, details, str(row.number))
                if place.best(stock.usable):
                    named[row.number] = place
        several = [number for number, place in named.items() if place.wish.count > 1]
        chosen = {(stock.name, number) for number in (*list(named)[:1], *several[:1])}
        for key in {key for key in self._seniors if key[0] == stock.name} - chosen:
            self._leave(self._seniors.pop(key))
        for key in chosen - self._seniors.keys():
            self._seniors[key] = self._join(_Spot(stock, named[key[1]]))

    def _enter(self, job: str, parked: Parked) -> None:
        try:
            stock = self._book.stock(parked.pool)
            since = self.seniority.remember(_number(job), parked.submitted)
            rank = self.seniority.rank_of(_number(job))
            place = Place(stock.layout.wish(parked.ask), parked.owner, since, rank, job)
        except (NotFound, Refused):  # The pool has changed. The job's next claim will tell it so.
            self._parked[job] = _Spot(None, None, parked)
            return
        spot = self._parked[job] = self._join(_Spot(stock, place, parked))
        place.on_turn = lambda _: None if spot.lifted else self._stir()

    def _forget(self, job: str) -> None:
        if job in self._parked:
            with self._book.ledger.transaction():
                self._book.ledger.set_memo(MEMO, job, None)
            self._leave(self._parked.pop(job))

    def _join(self, spot: _Spot) -> _Spot:
        assert spot.stock and spot.place
        spot.stock.line.join(spot.place)
        self._book.changed(spot.stock)
        return spot

    def _leave(self, spot: _Spot | None) -> None:
        if spot and spot.stock and spot.place:
            spot.stock.line.leave(spot.place)
            self._book.changed(spot.stock)
