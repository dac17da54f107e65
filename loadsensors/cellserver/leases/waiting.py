"""Outside users in line. One who sends an Idempotency-Key keeps the place over a restart."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from loadsensors.cells.model import Reserve
from loadsensors.cellserver.leases.ledger import Waiter
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules, new_id
from loadsensors.errors import Busy, NotFound, Refused, Unavailable

MOST_WAITERS, MOST_WAITERS_OF_A_USER = 5000, 200
#: After a restart, so long a place is kept for its caller to come back.
TIME_TO_RETURN = 15.0


class Waiting:
    def __init__(self, rules: LeaseRules) -> None:
        self._rules = rules
        self._absent: dict[tuple[str, str], tuple[PoolState, Place]] = {}
        #: The outside users' requests, by their places' ids.
        self._visits: dict[str, Visit] = {}
        #: The callers are then cut off, and have not hung up.
        self.is_stopping = False

    def restore(self) -> None:
        for waiter in self._rules.ledger.waiters():
            try:
                pool = self._rules.pool(waiter.pool)
                place = place_for(pool, waiter.owner, waiter.asked, waiter.since)
            except (NotFound, Refused):
                self._write(waiter.owner, waiter.key, None)
                continue
            self._absent[waiter.owner, waiter.key] = pool, place
            pool.line.join(place)
        asyncio.get_running_loop().call_later(TIME_TO_RETURN, self._give_up_on_absent)

    @contextmanager
    def visit(
        self, pool: PoolState, owner: str, asked: Reserve, key: str | None
    ) -> Iterator["Visit"]:
        place = place_for(pool, owner, asked)
        visit = Visit(
            self, pool, place, Waiter(owner, key, pool.name, asked, place.since) if key else None
        )
        if key and (absent := self._absent.pop((owner, key), None)):
            absent[0].line.leave(absent[1])
            self._rules.changed(absent[0])
            if absent[1].wish.text == place.wish.text:
                place.since, place.rank = absent[1].since, absent[1].rank
            visit.is_written = True
        place.id = new_id()
        self._visits[place.id] = visit
        try:
            yield visit
        finally:
            del self._visits[place.id]
            visit.step_out()
            if key:  # A caller that has lost its connection may be here again, with the same key.
                twins = (v for v in self._visits.values() if v.waiter and v.waiter.key == key)
                self.wake(twin.place for twin in twins)
            if key and visit.is_written and not self.is_stopping:
                self._write(owner, key, None)

    def wake(self, places: Iterable[Place]) -> None:
        """Has their requests look again, for a change that gives them no cells."""
        for place in places:
            if visit := self._visits.get(place.id or ""):
                visit.wake()

    def find(self, wait_id: str) -> "Visit":
        if wait_id not in self._visits:
            raise NotFound("that request is no longer in line")
        return self._visits[wait_id]

    def admit(self, visit: "Visit") -> None:
        pool, place = visit.pool, visit.place
        others = [each.owner for each in pool.line.places if not each.job]
        is_full = len(others) >= MOST_WAITERS or others.count(place.owner) >= MOST_WAITERS_OF_A_USER
        if is_full and not place.job:
            raise Unavailable(
                f"at most {MOST_WAITERS} may wait, and {MOST_WAITERS_OF_A_USER} of one user"
            )
        if visit.waiter and not visit.is_written:
            self._write(place.owner, visit.waiter.key, visit.waiter)
            visit.is_written = True
        pool.line.join(place)
        self._rules.changed(pool)

    def dismiss(self, pool: PoolState, place: Place) -> None:
        pool.line.leave(place)
        self._rules.changed(pool)

    def _give_up_on_absent(self) -> None:
        while self._absent:
            (owner, key), (pool, place) = self._absent.popitem()
            self.dismiss(pool, place)
            self._write(owner, key, None)

    def _write(self, owner: str, key: str, waiter: Waiter | None) -> None:
        with suppress(Unavailable), self._rules.ledger.transaction():  # It costs only the order.
            self._rules.ledger.set_waiter(owner, key, waiter)


class Visit:
    """One request's time at the server."""

    def __init__(
        self, waiting: Waiting, pool: PoolState, place: Place, waiter: Waiter | None
    ) -> None:
        self._waiting, self.pool, self.place, self.waiter = waiting, pool, place, waiter
        self.is_written = self._is_in_line = False
        self._turn = asyncio.Event()
        self._farewell: str | None = None
        place.on_turn = lambda _: self.wake()

    def wake(self) -> None:
        self._turn.set()

    def send_away(self, farewell: str) -> None:
        self._farewell = farewell
        self.step_out()
        self._turn.set()

    def require_present(self) -> None:
        if self._farewell:
            raise Busy(self._farewell)

    async def stand(self, seconds: float) -> None:
        """Until its turn comes, at most. It stays in line, so that nobody slips in."""
        self._turn.clear()
        self.step_in()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._turn.wait(), seconds)

    def step_in(self) -> None:
        self.require_present()
        if not self._is_in_line:
            self._waiting.admit(self)
            self._is_in_line = True

    def step_out(self) -> None:
        if self._is_in_line:
            self._is_in_line = False
            self._waiting.dismiss(self.pool, self.place)


def place_for(pool: PoolState, owner: str, asked: Reserve, since: float | None = None) -> Place:
    seconds = asked.seconds or pool.default_seconds(owner)
    place = pool.place(pool.layout.wish(asked), owner, seconds, since)
    if asked.for_job:
        place.seconds, seconds = pool.longest_run(asked.job_seconds), asked.job_seconds or 0
        place.is_for_job = True
    pool.require_within_limits(owner, place.wish.count, seconds)
    return place
