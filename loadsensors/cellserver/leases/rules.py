"""The rules of leases. Each change goes to disk first, and to memory only if that worked."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from loadsensors.cells.model import Code, Lease
from loadsensors.cells.picking import Layout
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.leases import calendar, life, recovery
from loadsensors.cellserver.leases.endings import Endings
from loadsensors.cellserver.leases.ledger import Drained, Ledger, Retry
from loadsensors.cellserver.leases.life import Event, Phase
from loadsensors.cellserver.leases.moved_cells import Moves
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.errors import Busy, NotFound, Refused, Unavailable
from loadsensors.runtime import logs
from loadsensors.text import excerpt, ranges, suggest

#: After the server was away, each holder has this long to renew, or its own term if shorter.
GRACE = 300.0
SHARED_IDS = "shared ids"


class LeaseRules:
    def __init__(
        self,
        ledger: Ledger,
        pools: Mapping[str, Pool],
        clock: Callable[[], float] = time.time,
        unreadable: Collection[str] = (),
    ) -> None:
        self.ledger, self.now = ledger, clock
        #: Who is not bound by a pool's limits.
        self.is_exempt: Callable[[str], bool] = lambda _: False
        self.pools: dict[str, PoolState] = {}
        #: Also those of pools that have left the config.
        self.leases: dict[str, Lease] = {}
        self.bookings: dict[str, Lease] = {}
        self.listeners: list[Callable[[PoolState], None]] = []
        self.endings = Endings()
        self._back_at = clock()
        self._remember([], ledger.leases())
        self.configure(pools, unreadable)

    def configure(
        self, pools: Mapping[str, Pool], unreadable: Collection[str] = ()
    ) -> list[PoolState]:
        """Returns the pools that are new, other than they were, or gone."""
        memos = self.ledger.memos(SHARED_IDS).items()
        shared = {pair: msgspec.json.decode(cells, type=list[str]) for pair, cells in memos}
        self._moves = Moves(pools, unreadable, shared)
        touched = [self.pools.pop(name) for name in self.pools.keys() - pools.keys()]
        for name, settings in pools.items():
            if name not in self.pools:
                pool = PoolState(
                    Layout(name, settings), self.now, lambda user: self.is_exempt(user)
                )
                for lease in (*self.leases.values(), *self.bookings.values()):
                    if lease.pool == name:
                        pool.add(lease)
                touched.append(self.pools.setdefault(name, pool))
            elif self.pools[name].settings != settings:
                self.pools[name].reconfigure(Layout(name, settings))
                touched.append(self.pools[name])
        self._read_drains()
        self._withhold_moved_cells()
        with suppress(Unavailable):  # Their cells are withheld all the same.
            self._carry_moved_leases()
            for pair, cells in self._moves.shared.items():
                if len(cells) > len(shared.get(pair, ())):
                    with self.ledger.transaction():
                        self.ledger.set_memo(SHARED_IDS, pair, sorted(cells))
        for pool in touched:
            self.changed(pool)
        return touched

    def set_default_pool(self, name: str | None) -> None:
        for pool in self.pools.values():
            if pool.is_default != (pool.name == name):
                pool.is_default = pool.name == name
                self.changed(pool)

    def pool(self, pool: str) -> PoolState:
        if pool not in self.pools:
            raise NotFound(f'there is no pool "{excerpt(pool, 60)}"{suggest(pool, self.pools)}')
        return self.pools[pool]

    def pool_of(self, lease: Lease) -> PoolState | None:
        """Its own, or the one that its cells have moved to."""
        return self.pools.get((self._moves.carried(lease) or lease).pool)

    def held(self, lease_id: str) -> Lease:
        lease = self.leases.get(lease_id)
        if not lease or lease.state != "held":
            fate = self.endings.describe(lease_id)
            raise NotFound(f'there is no lease "{excerpt(lease_id, 60)}"; {fate}')
        return lease

    def held_or_booked(self, lease_id: str) -> Lease:
        return self.bookings.get(lease_id) or self.held(lease_id)

    def earlier_try(self, owner: str, retry: Retry) -> Lease | None:
        earlier = self.ledger.earlier_try(owner, retry.key)
        if earlier and earlier[0] != retry.request:
            raise Refused("this Idempotency-Key was used for another request")
        return self.held_or_booked(earlier[1]) if earlier else None

    def take(self, pool: PoolState, cells: int, terms: Lease, retry: Retry | None = None) -> Lease:
        """`terms` gives the owner, note, seconds and job. The hardware may still refuse."""
        assert cells & pool.free == cells
        lease = replace(terms, id=new_id(), pool=pool.name, cells=pool.layout.cells(cells))
        if not pool.settings.acquire:
            return self.confirm(lease, retry)
        now = self.now()
        expires = None if lease.job else now + lease.seconds  # So that bookings can tell.
        self.change([], [lease := replace(lease, state="acquiring", since=now, expires=expires)])
        return lease

    def confirm(self, lease: Lease, retry: Retry | None = None, acquired: str = "") -> Lease:
        now = self.now()
        expires = None if lease.job else now + lease.seconds
        if expires and lease.expires and self._bookings_within(lease, expires):
            expires = lease.expires
        held = replace(lease, state="held", since=now, expires=expires, acquired=acquired)

        def note_retry() -> None:
            if retry:
                self.ledger.add_try(retry, held)

        self.change([lease] if lease.id in self.leases else [], [held], note_retry)
        log("leased", held)
        return held

    def renew(self, lease: Lease, seconds: float | None, *, by_manager: bool = False) -> Lease:
        if lease.ending:
            raise NotFound(
                f"the lease {lease.id} was {lease.ending}, and ends with job {lease.job}"
            )
        if lease.job and not lease.is_lent:
            return lease  # It lasts as long as its job.
        expires = self.now() + (seconds := seconds or lease.seconds)
        if expires > (lease.expires or 0):
            if not by_manager and lease.pool in self.pools:
                self.pools[lease.pool].require_within_limits(lease.owner, 0, expires - lease.since)
            self._require_no_booking(lease, expires, by_manager)
        given_by = lease.given_by if by_manager else None
        renewed = replace(lease, seconds=seconds, expires=expires, given_by=given_by)
        self.change([lease], [renewed])
        return renewed

    def _require_no_booking(self, lease: Lease, until: float, by_manager: bool) -> None:
        if bookings := self._bookings_within(lease, until):
            own = self.pools[lease.pool]
            booked = own.calendar.describe(bookings, own.layout.mask(lease.cells))
            raise Busy(f"{booked}; renew it for less")
        pool = self.pools.get(lease.pool)
        if (
            pool
            and not by_manager
            and pool.calendar
            and pool.room_of(lease.owner, self.now(), until)
            < min(0, pool.room_of(lease.owner, self.now(), lease.latest_end))
        ):
            raise Busy(f"with a booking, {pool.over_limit(lease.owner)}")

    def _bookings_within(self, lease: Lease, until: float) -> list[Lease]:
        if not (pool := self.pools.get(lease.pool)) or not pool.calendar:
            return []
        return pool.calendar.during(self.now(), until, pool.layout.mask(lease.cells))

    def transfer(self, lease: Lease, user: str, *, by_manager: bool = False) -> Lease:
        if lease.is_lent:
            raise Busy(f"job {lease.job} is running on the lease {lease.id}")
        if lease.job or lease.for_job or lease.id.startswith(calendar.RESERVATION):
            raise Refused(f"the lease {lease.id} is Grid Engine's, and goes with its job")
        if user == lease.owner:
            return lease
        since, pool = max(lease.since, self.now()), self.pools.get(lease.pool)
        if pool and not by_manager:
            pool.require_within_limits(user, len(lease.cells), lease.latest_end - since)
            has_room = pool.room_of(user, since, lease.latest_end) >= len(lease.cells)
            if not has_room and user not in lease.counts_for:
                raise Busy(pool.over_limit(user))

        def note_history() -> None:
            if lease.state == "held":
                self.ledger.add_history(lease, lease.cells, since, f"transferred to {user}")

        # Else a user could park cells with root, or with any account that never looks.
        given_by = lease.given_by if by_manager else lease.owner
        moved = replace(lease, owner=user, since=since, given_by=given_by, recorded=None)
        self.change([lease], [moved], note_history)
        log("lease transferred", moved, previous=lease.owner)
        return moved

    def undergo(self, lease: Lease, event: Event, **changes: object) -> Lease | None:
        """The lease as it is then, or None if the event ended it or does not apply to it."""
        phase = life.after(lease, event)
        if phase is Phase.ENDED:
            self.give_back(lease, event.value)
        if phase in (Phase.ENDED, None):
            return None
        if phase is Phase.HELD:
            return self._change_hands(lease, event, job=None, booking=None)
        if phase is Phase.LENT:
            return self._change_hands(lease, event, **changes)
        if lease.run:
            changes["booking"] = None if phase is Phase.WAITING else replace(lease.run, lost=True)
        expires = lease.expires if lease.is_lent else None
        self.change([lease], [changed := replace(lease, expires=expires, given_by=None, **changes)])
        return changed

    def _change_hands(self, lease: Lease, event: Event, **changes: object) -> Lease:
        """Between its owner and a job. The history gets a row for the time of each."""
        now = self.now()
        changed = replace(lease, recorded=now, given_by=None, **changes)
        self.change(
            [lease],
            [changed],
            lambda: self.ledger.add_history(lease, lease.cells, now, event.value),
        )
        log("lease lent" if changed.job else "lease returned", changed if changed.job else lease)
        return changed

    def release(self, lease: Lease, outcome: str, cells: Collection[str] | None = None) -> None:
        """At its owner's wish, or a manager's. A job that has borrowed it may finish first."""
        if not lease.is_lent:
            self.give_back(lease, outcome, cells, early=True)
        elif cells is not None and set(cells) != set(lease.cells):
            raise Busy(
                f"job {lease.job} is running on the lease {lease.id}; "
                "release all of the lease, or wait until the job has ended"
            )
        elif not lease.ending:
            self.change([lease], [replace(lease, ending=outcome, expires=self.now())])
            self.endings.add(lease.id, self.now(), outcome)
            log("lease ends with its job", lease, outcome=outcome)

    def give_back(
        self,
        lease: Lease,
        outcome: str,
        cells: Collection[str] | None = None,
        *,
        early: bool = False,
    ) -> None:
        """Where the pool resets its cells, they stay taken, as `releasing`, until that is done."""
        gone = set(lease.cells if cells is None else cells)
        if strays := sorted(gone.difference(lease.cells)):
            raise NotFound(f"{strays[0]} is not in the lease {lease.id}")
        back = tuple(cell for cell in lease.cells if cell in gone)
        kept = tuple(cell for cell in lease.cells if cell not in gone)
        # The scheduler goes on counting a job's cells, so its lease must outlast the last one.
        stays = kept or (early and lease.run and lease.run.count)
        after = [replace(lease, cells=kept)] if stays else []
        if back and (pool := self.pool_of(lease)) and pool.settings.release:
            own_id = f"{lease.id}.{new_id()}" if stays else lease.id
            after.append(replace(lease, id=own_id, cells=back, state="releasing"))
        self.change(
            [lease], after, lambda: self.ledger.add_history(lease, back, self.now(), outcome)
        )
        if not stays:
            self.endings.add(lease.id, self.now(), outcome)
        log("lease ended", replace(lease, cells=back), outcome=outcome)

    def keep(self, lease: Lease, seconds: float, note: str) -> Lease:
        """A failed job's cells become its owner's own lease."""
        now = self.now()
        begins = (booking.since for booking in self._bookings_within(lease, now + seconds))
        seconds = max(min([now + seconds, *begins]) - now, 0.001)
        kept = replace(
            terms(lease.owner, seconds, note),
            id=new_id(),
            pool=lease.pool,
            cells=lease.cells,
            since=now,
            expires=now + seconds,
            acquired=lease.acquired,
        )
        self.change(
            [lease], [kept], lambda: self.ledger.add_history(lease, lease.cells, now, "failed")
        )
        log("leased", kept, after_job=lease.job)
        return kept

    def drop(self, lease: Lease, fault: str | None = None) -> None:
        """End a lease that is not held. A fault drains its cells, in the same step."""
        cells = self._in_service(lease.pool, lease.cells) if fault else []
        drained = Drained(fault or "", self.now(), Code.RELEASE_FAILED.value)
        self._drain(lease.pool, cells, drained, [lease])

    def drain(self, pool: PoolState, cells: Collection[str], reason: str) -> None:
        self._drain(pool.name, cells, Drained(reason, self.now(), Code.ADMINISTRATOR.value))

    def drain_for_fault(self, pool: str, cells: Iterable[str], code: Code, reason: str) -> None:
        """An earlier drain keeps its reason."""
        logs.error("cells drained", pool=pool, reason=reason)
        self._drain(pool, self._in_service(pool, cells), Drained(reason, self.now(), code.value))

    def _in_service(self, pool: str, cells: Iterable[str]) -> list[str]:
        drains = self.pools[pool].drains if pool in self.pools else {}
        return [cell for cell in cells if cell not in drains]

    def resume(self, pool: PoolState, cells: Collection[str]) -> None:
        self._drain(pool.name, cells, None)

    def replace_ledger(self) -> None:
        """Our memory has every lease, but a disk that loses data needs an administrator's look."""
        pools, old = self.pools.values(), self.ledger
        settings = {pool.name: pool.settings for pool in pools}
        drains = [(pool.name, *each) for pool in pools for each in pool.drains.items()]
        leases = [*self.leases.values(), *self.bookings.values()]
        self.ledger = recovery.replace(old.path, old, str(old.damage), settings, leases, drains)
        self._read_drains()
        for pool in pools:
            self.changed(pool)

    def set_doubt(self, pool: PoolState, code: Code, doubt: str | None) -> None:
        if pool.doubts.get(code) != doubt:
            if doubt:
                logs.error("no cell is given out", pool=pool.name, reason=doubt)
            pool.doubts[code] = doubt
            self.changed(pool)

    def set_trouble(self, pool: PoolState, code: Code, trouble: str | None) -> None:
        if (before := pool.troubles.get(code)) != trouble:
            if not before:
                logs.error("pool in trouble", pool=pool.name, reason=trouble)
            pool.troubles[code] = trouble
            self.changed(pool)

    def came_back(self) -> None:
        """Nobody could renew while the server was away."""
        self._back_at = self.now()

    def expire(self) -> None:
        now = self.now()
        for lease in list(self.leases.values()):
            grace_ends = self._back_at + min(lease.seconds, GRACE)
            if lease.ending and life.phase(lease) is Phase.HELD:
                self.give_back(lease, lease.ending)
            elif lease.expires is not None and now > max(lease.expires, grace_ends):
                self.undergo(lease, Event.EXPIRED)
            elif lease.job and self._is_over_term(lease, now):
                self.undergo(lease, Event.OVER_TERM)

    def _is_over_term(self, lease: Lease, now: float) -> bool:
        term = self.pools[lease.pool].settings.limits.term if lease.pool in self.pools else None
        return bool(term and now > lease.since + term and not self.is_exempt(lease.owner))

    def follow_clock(self, step: float) -> None:
        """The clock was set. A lease keeps the time that it had left, and a booking its date."""
        held = [lease for lease in self.leases.values() if lease.state == "held"]
        self.change(held, [_shifted(lease, step) for lease in held])
        self._back_at += step
        for place in (place for pool in self.pools.values() for place in pool.line.places):
            if not place.job:  # A job's times are qmaster's.
                place.since, place.rank = place.since + step, place.rank + step
        logs.warning("the clock was set", seconds=round(step))

    def change(
        self, before: list[Lease], after: list[Lease], also: Callable[[], None] | None = None
    ) -> None:
        """Replace leases in one transaction, in which `also` may write too."""
        with self.ledger.transaction():
            for lease in before:
                self.ledger.remove(lease)
            for lease in after:
                self.ledger.add(lease)
            if also:
                also()
        self._remember(before, after)
        if any(pool.leased_elsewhere for pool in self.pools.values()):
            self._withhold_moved_cells()
        for pool in {lease.pool for lease in (*before, *after)} & self.pools.keys():
            self.changed(self.pools[pool])

    def changed(self, pool: PoolState) -> None:
        """Listeners must only take note, and act later."""
        pool.version += 1
        for listener in self.listeners:
            listener(pool)

    def _read_drains(self) -> None:
        """A drain follows its cell into another pool."""
        found: dict[str, dict[str, Drained]] = {name: {} for name in self.pools}
        for name, cell, drained in self.ledger.drains():
            found.get(name, {})[cell] = drained
            for home in self._moves.homes(name, cell):
                found[home].setdefault(cell, drained)
        for name, pool in self.pools.items():
            if found[name] != pool.drains:
                for cell, _ in found[name].items() ^ pool.drains.items():
                    pool.set_drained(cell, found[name].get(cell))
                self.changed(pool)

    def _withhold_moved_cells(self) -> None:
        found = self._moves.leased_elsewhere(self.leases.values())
        for name, pool in self.pools.items():
            if pool.leased_elsewhere != found.get(name, {}):
                pool.leased_elsewhere = found.get(name, {})
                pool.withhold()
                self.changed(pool)

    def _carry_moved_leases(self) -> None:
        for lease in (*self.leases.values(), *self.bookings.values()):
            # A site's command that is running knows the lease as it was.
            is_settled = self.leases.get(lease.id, lease).state in ("held", "booked")
            if not is_settled or not (moved := self._moves.carried(lease)):
                continue
            is_taken = any(cell in self.pools[moved.pool].holders for cell in lease.cells)
            if lease.state == "booked" or not is_taken:
                self.change([lease], [moved])
                log("lease moved", moved, previous=lease.pool)

    def _drain(
        self,
        pool: str,
        cells: Collection[str],
        drained: Drained | None,
        ending: list[Lease] | None = None,
    ) -> None:
        def write() -> None:
            for cell in cells:
                self.ledger.set_drained(pool, cell, drained)
            for former, cell, _ in self.ledger.drains() if cells else ():
                has_moved = cell in cells and pool in self._moves.homes(former, cell)
                if has_moved and former not in self._moves.unreadable:
                    self.ledger.set_drained(former, cell, None)

        self.change(ending or [], [], write)
        if cells:
            self._read_drains()
            why = {"reason": drained.reason} if drained else {}
            logs.info(
                "drained" if drained else "resumed", pool=pool, cells=ranges.fold(cells), **why
            )

    def _remember(self, before: Iterable[Lease], after: Iterable[Lease]) -> None:
        for lease in before:
            del (self.bookings if lease.state == "booked" else self.leases)[lease.id]
            if lease.pool in self.pools:
                self.pools[lease.pool].remove(lease)
        for lease in after:
            (self.bookings if lease.state == "booked" else self.leases)[lease.id] = lease
            if lease.pool in self.pools:
                self.pools[lease.pool].add(lease)


def _shifted(lease: Lease, step: float) -> Lease:
    if run := lease.run:
        run = replace(run, at=run.at + step, until=run.until and run.until + step)
    expires, recorded = (moment and moment + step for moment in (lease.expires, lease.recorded))
    return replace(lease, since=lease.since + step, expires=expires, recorded=recorded, booking=run)


def log(event: str, lease: Lease, **more: object) -> None:
    about = {"owner": lease.owner, "cells": ranges.fold(lease.cells)} | (
        {"job": lease.job} if lease.job else {}
    )
    logs.info(event, pool=lease.pool, lease=lease.id, **about, **more)


def new_id() -> str:
    """Never used twice, so that a late clean-up cannot free someone else's lease."""
    return os.urandom(6).hex()


def terms(owner: str, seconds: float, note: str = "", job: str | None = None) -> Lease:
    return Lease(
        id="",
        pool="",
        cells=(),
        owner=owner,
        note=note,
        since=0,
        expires=None,
        seconds=seconds,
        job=job,
    )
