"""All that takes time: standing in line, the hardware's commands, and expiry."""

import asyncio
import math
import os
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from loadsensors.cells.model import Ask, Code, Lease
from loadsensors.cells.picking import Wish
from loadsensors.cellserver.leases import bookings, site_commands
from loadsensors.cellserver.leases.clock import Clock, since_boot
from loadsensors.cellserver.leases.ledger import Retry
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules, log
from loadsensors.cellserver.leases.waiting import Visit, Waiting
from loadsensors.errors import Busy, CommandError, Error, Refused, Unavailable
from loadsensors.runtime import logs
from loadsensors.text import ranges
from loadsensors.why.cells import obstacles

T = TypeVar("T")

MOST_REFUSALS = 8
MOST_OFFERS_AT_ONCE = 8
TICK = 0.25
#: The line is walked again so often, for what only time changes, such as a booking's end.
LOOK_EVERY = 2.0
#: A gap between ticks this long means that the server was stopped, and nobody could renew.
PAUSE = 2.0
KEY_LIFETIME = 86400
#: How often to look whether a pool's stock has changed, for `usage`.
COUNT_EVERY = 5.0
MOST_PRUNED_AT_ONCE = 5000


class LeaseTasks:
    def __init__(self, rules: LeaseRules, clock: Clock) -> None:
        self.rules, self._clock = rules, clock
        self._tasks: set[asyncio.Task[Any]] = set()
        self._acquiring: dict[tuple[str, str], asyncio.Task[Lease | str]] = {}
        self._resetting: set[str] = set()
        self._stirred: set[PoolState] = set()
        self._ask_status: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._ask_offers: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        #: By pool, so that one pool's hung command keeps no other pool waiting.
        self._asking_offers: dict[str, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, MOST_OFFERS_AT_ONCE)
        )
        self._followers: dict[str, list[asyncio.Task[None]]] = {}
        #: The bookings that the site's commands are being asked about, or have just refused.
        self._beginning: set[str] = set()
        self.waiting = Waiting(rules)
        rules.listeners.append(self._stir)

    def start(self) -> None:
        self.spawn(self._tick())
        self.follow(self.rules.pools.values())
        for lease in self.rules.leases.values():
            if lease.state != "held":
                self._reset_soon(lease, interrupted=True)

    def follow(self, pools: Iterable[PoolState]) -> None:
        """Run their `status` and `offers`, as they are configured now."""
        for pool in pools:
            self.waiting.wake(pool.line.places)  # Their requests may mean other cells now.
            for task in self._followers.pop(pool.name, ()):
                task.cancel()
            commands = (
                (pool.settings.status, self._follow_status),
                (pool.settings.offers, self._follow_offers),
            )
            if self.rules.pools.get(pool.name) is pool:
                self._followers[pool.name] = [self.spawn(run(pool)) for has, run in commands if has]

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Error):
            # Half a server would stop expiring or mirroring. A fresh one has all from the ledger.
            logs.error("cell server failed", exc_info=error)
            os._exit(1)

    async def reserve(
        self,
        pool: PoolState,
        place: Place,
        terms: Lease,
        visit: Visit | None = None,
        wait: float = 0,
        retry: Retry | None = None,
    ) -> Lease:
        """Raises Busy if `place` does not get its turn within `wait` seconds of its coming."""
        key = terms.owner, retry.key if retry else ""
        tried, refusal, is_turn, layout = set[int](), "", True, pool.layout
        while True:
            if retry and (earlier := self.rules.earlier_try(terms.owner, retry)):
                return earlier
            if retry and key in self._acquiring:
                await asyncio.wait([self._acquiring[key]])
                continue
            if pool.settings.offers and is_turn and not tried:
                has_waited = place.offered is not None or bool(visit and visit.is_written)
                await self._ask_for(pool, place, may_fail=not has_waited)
                if retry and (key in self._acquiring or self.rules.earlier_try(terms.owner, retry)):
                    continue  # Its earlier try has been served meanwhile.
            if self.rules.pool(pool.name) is not pool:
                raise Unavailable(f"the pool {pool.name} has been set up anew; ask again")
            if pool.layout is not layout:  # The config has changed meanwhile.
                layout, place.wish, tried = pool.layout, pool.layout.wish(place.wish.ask), set()
                place.offered, is_turn = () if pool.settings.offers else None, True
                continue
            if visit:
                visit.require_present()
            if place.never:
                raise Refused(place.never)
            offer = place.best(pool.left_for(place), pool.wanted, at_once=True)
            if not offer or offer in tried or len(tried) == MOST_REFUSALS:
                if not visit or (left := place.since + wait - self.rules.now()) <= 0:
                    refused = f"the hardware manager refused {place.wish.text}: {refusal}"
                    raise Busy(refused if tried else obstacles(pool, place))
                if tried:
                    visit.step_in()
                    await asyncio.sleep(pool.settings.interval)
                else:
                    # A job in its prolog may also take earmarked cells, for which no turn comes.
                    await visit.stand(min(left, LOOK_EVERY) if place.job else left)
                is_turn = bool(tried or place.best(pool.left_for(place), at_once=True))
                tried = set()
                continue
            if visit:
                visit.step_out()
            lease = self.rules.take(pool, offer, terms, retry)
            if lease.state == "held":
                return lease
            # It goes on if the caller hangs up, whose retry then finds the lease.
            confirm = partial(self.rules.confirm, lease, retry)
            task = self._acquiring[key] = self.spawn(self._acquire(pool, lease, confirm))
            task.add_done_callback(lambda _: self._acquiring.pop(key, None))
            if isinstance(outcome := await asyncio.shield(task), Lease):
                return outcome
            tried, refusal = tried | {offer}, outcome

    async def offers(self, pool: PoolState, place: Place) -> Iterator[int]:
        """The sets that it could have now."""
        if pool.settings.offers:
            await self._ask_for(pool, place, may_fail=True)
        if place.never:
            raise Refused(place.never)
        free, booked = pool.left_for(), pool.booked_ahead() if place.offered is None else 0
        last = (each for each in place.offers(free) if each & booked) if booked else ()
        return chain(place.offers(free & ~booked), last)

    async def _ask_for(self, pool: PoolState, place: Place, may_fail: bool) -> None:
        """A failure gives nothing out, and ends no wait that has begun."""
        place.offered, trouble = place.offered or (), None
        try:
            async with self._asking_offers[pool.name]:
                layout, free = pool.layout, pool.free
                offered = await site_commands.offers(pool, place) if pool.settings.offers else None
                place.offered = offered if pool.layout is layout else ()
            place.never = None
            if place.offered:
                place.turned_down_at = -math.inf
            elif not place.eligible & pool.usable & ~(free & pool.free):
                place.turned_down_at = self.rules.now()
        except Refused as error:
            place.offered, place.never = (), str(error)
        except CommandError as error:
            place.offered, trouble = (), f"offers failed: {error}"
        self.rules.set_trouble(pool, Code.OFFERS_FAILED, trouble)
        if trouble and may_fail:
            raise Unavailable(trouble)

    async def ask_for_alike(self, pool: PoolState, first: Place) -> None:
        """One answer serves all in line who have this owner and this request."""
        request = first.owner, first.wish.text
        alike = [place for place in pool.line.places if (place.owner, place.wish.text) == request]
        before = [(place.offered, place.is_turned_down) for place in alike]
        await self._ask_for(pool, first, may_fail=False)
        for place in alike:
            place.offered, place.turned_down_at = first.offered, first.turned_down_at
            place.never = first.never
        self.waiting.wake(alike if first.never else ())
        if any(each != (first.offered, first.is_turned_down) for each in before):
            self.rules.changed(pool)

    async def _follow_offers(self, pool: PoolState) -> None:
        """For those in line, who get their turn only for what the site's server offers."""
        asked = self._ask_offers[pool.name]
        while True:
            asked.clear()
            firsts: dict[tuple[str, str], Place] = {}
            for place in pool.line.places:
                if place.offered is None or any(place.wish.offers(pool.free)):
                    firsts.setdefault((place.owner, place.wish.text), place)
            for place in firsts.values():
                await self.ask_for_alike(pool, place)
            await asyncio.sleep(TICK)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asked.wait(), pool.settings.interval)

    def _stir(self, pool: PoolState) -> None:
        if pool.settings.offers:
            self._ask_offers[pool.name].set()
        if pool not in self._stirred and (pool.line.places or pool.settings.release):
            self._stirred.add(pool)
            asyncio.get_running_loop().call_soon(self._attend, pool)

    def _attend(self, pool: PoolState) -> None:
        self._stirred.discard(pool)
        for place, offer, _, _ in pool.offered_turns():
            if offer and place.on_turn:
                place.on_turn(offer)
        for lease in self.rules.leases.values() if pool.settings.release else ():
            if lease.state == "releasing":
                self._reset_soon(lease)

    async def _acquire(
        self, pool: PoolState, lease: Lease, confirm: Callable[[str], Lease]
    ) -> Lease | str:
        """The lease, or the manager's refusal."""
        try:
            done = await site_commands.run(pool, pool.settings.acquire or ("true",), lease)
            if done.status == 0:
                pool.refusals.forget(pool.layout.mask(lease.cells))
                printed = done.stdout.rstrip()[: site_commands.MOST_ACQUIRED]
                return await self._persist(partial(confirm, printed))
            if done.status > 0:
                pool.refusals.add(pool.layout.mask(lease.cells), words := done.complaint())
                log("acquire refused", lease, reason=words)
                await self._persist(lambda: self.rules.drop(lease))
                return words
            reason = done.complaint()
        except CommandError as error:
            reason = str(error)
        log("acquire failed", lease, reason=reason)
        self._reset_soon(lease)  # It may have taken the cells before it died.
        raise Unavailable(f"the hardware manager failed: {reason}")

    def _reset_soon(self, lease: Lease, interrupted: bool = False) -> None:
        if lease.id not in self._resetting:
            self._resetting.add(lease.id)
            self.spawn(self._reset(lease, interrupted))

    async def _reset(self, lease: Lease, interrupted: bool) -> None:
        pool, fault = self.rules.pool_of(lease), None
        if pool and pool.settings.release:
            if interrupted:  # The command that a crashed server started may still be running.
                await asyncio.sleep(pool.settings.timeout)
            try:
                (await site_commands.run(pool, pool.settings.release, lease)).checked()
            except CommandError as error:
                fault = f"release failed: {error}"
                logs.error("cells drained", pool=lease.pool, lease=lease.id, reason=fault)
        await self._persist(lambda: self.rules.drop(lease, fault))
        self._resetting.discard(lease.id)
        if pool:
            self._ask_status[pool.name].set()

    async def _persist(self, write: Callable[[], T]) -> T:
        """For what has already happened to the hardware, and so must reach the disk some day."""
        while True:
            with suppress(Unavailable):
                return write()
            await asyncio.sleep(1)

    async def _follow_status(self, pool: PoolState) -> None:
        assert pool.settings.status
        asked, was_failing = self._ask_status[pool.name], False
        while True:
            asked.clear()
            try:
                done = (await site_commands.run(pool, pool.settings.status)).checked()
                kept_back, doubt = site_commands.parse_status(done.stdout), None
            except CommandError as error:
                kept_back, doubt = {}, f"status failed: {error}"
            if doubt and not was_failing:
                logs.error("no cell is given out", pool=pool.name, reason=doubt)
            was_failing = bool(doubt)
            if (kept_back, doubt) != (pool.kept_back, pool.doubts[Code.STATUS_FAILED]):
                pool.set_status(kept_back, doubt)
                self.rules.changed(pool)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asked.wait(), pool.settings.interval)

    def _begin_bookings(self) -> None:
        for booking in bookings.due(self.rules, self._clock.at_least()):
            pool = self.rules.pool(booking.pool)
            if not pool.settings.offers and not pool.settings.acquire:
                bookings.begin(self.rules, booking)
            elif booking.id not in self._beginning:
                self._beginning.add(booking.id)
                self.spawn(self._begin(pool, booking))
        asked = {
            self.rules.bookings[id].pool for id in self._beginning & self.rules.bookings.keys()
        }
        late = bookings.late(self.rules, self._clock.at_least())
        for pool in self.rules.pools.values():
            if pool.name not in asked:
                self.rules.set_trouble(pool, Code.BOOKING_LATE, late.get(pool.name))

    async def _begin(self, pool: PoolState, booking: Lease) -> None:
        """A booking that the site's server refuses is tried again after the pool's `interval`."""
        with suppress(Unavailable):
            if refusal := await self._refusal_of(pool, booking):
                late = f"the booking {booking.id} of {booking.owner} cannot begin: {refusal}"
                self.rules.set_trouble(pool, Code.BOOKING_LATE, late)
        await asyncio.sleep(pool.settings.interval)
        self._beginning.discard(booking.id)

    async def _refusal_of(self, pool: PoolState, booking: Lease) -> str | None:
        """Begins it, or returns why the site's server is against that."""
        if pool.settings.offers:
            cells, named = pool.layout.mask(booking.cells), ranges.fold(booking.cells)
            wish = Wish(len(booking.cells), cells, (cells,), False, named, Ask(ids=booking.cells))
            await self._ask_for(
                pool, place := pool.place(wish, booking.owner, booking.seconds), False
            )
            if not place.offered:
                return place.never or f"the site's server does not offer {named}"
        if booking not in bookings.due(self.rules, self._clock.at_least()):  # It took a while.
            return None
        if (lease := bookings.begin(self.rules, booking)).state == "held":
            return None
        outcome = await self._acquire(pool, lease, partial(self._confirm_booked, lease))
        return outcome if isinstance(outcome, str) else None

    def _confirm_booked(self, acquiring: Lease, acquired: str) -> Lease:
        booking = self.rules.bookings.get(acquiring.id)
        if booking and booking.cells == acquiring.cells:
            return bookings.confirm(self.rules, booking, acquiring, acquired)
        self._reset_soon(acquiring)  # It was cancelled meanwhile.
        return acquiring

    def _look_after_ledger(self) -> None:
        doubt = None
        with suppress(Unavailable):
            self.rules.ledger.check()
        if self.rules.ledger.damage:
            try:
                self.rules.replace_ledger()
            except Error as error:
                doubt = str(error)
        for pool in self.rules.pools.values():
            self.rules.set_doubt(pool, Code.LEDGER_UNUSABLE, doubt)

    def _count_stock(self) -> None:
        ledger = self.rules.ledger
        for pool in self.rules.pools.values():
            if (stock := pool.stock()) != ledger.latest_stock(pool.name):
                with ledger.transaction():
                    ledger.add_rows("stock", [(pool.name, self.rules.now(), *stock)])

    def _prune(self, now: float) -> bool:
        """Whether it got through. It does a little at a time, since all else waits meanwhile."""
        ledger, left = self.rules.ledger, MOST_PRUNED_AT_ONCE
        with ledger.transaction():
            ledger.forget_tries(before=now - KEY_LIFETIME)
            for pool in self.rules.pools.values():
                if keep := pool.settings.keep_history:
                    left -= ledger.forget_history(pool.name, now - keep, left)
                    ledger.forget_stock(pool.name, now - keep)
        return left > 0

    async def _tick(self) -> None:
        last = looked_at = since_boot()
        pruned_at = counted_at = -math.inf
        while True:
            await asyncio.sleep(TICK)
            now = since_boot()
            if now - last > PAUSE:
                self.rules.came_back()
            last = now
            try:
                self._look_after_ledger()
                if step := self._clock.step():
                    self.rules.follow_clock(step)
                    self._clock.follow(step)
                self.rules.expire()
                self._begin_bookings()
                if now - looked_at > LOOK_EVERY:
                    looked_at = now
                    for pool in self.rules.pools.values():
                        self._attend(pool)
                if now - pruned_at > KEY_LIFETIME / 24 and self._prune(self._clock.at_least()):
                    pruned_at = now
                if now - counted_at > COUNT_EVERY:
                    counted_at = now
                    self._count_stock()
            except Unavailable:
                self.rules.came_back()  # A full disk refuses renewals too.
