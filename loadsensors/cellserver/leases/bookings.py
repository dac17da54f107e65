"""A booking's life: it is made, and then begins as a lease, is cancelled, or lapses."""

from collections.abc import Collection, Iterable
from itertools import chain

from msgspec.structs import replace

from loadsensors.cells.model import MOST_SECONDS, Lease
from loadsensors.cells.picking import Wish
from loadsensors.cellserver.leases import calendar
from loadsensors.cellserver.leases.ledger import Retry
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules, log, new_id
from loadsensors.errors import Busy, NotFound, Refused
from loadsensors.text.units import format_duration
from loadsensors.why.cells import obstacles_then, situations

MOST_OF_A_USER = 200
#: The lease before a booking may take a moment to end.
LATE_AFTER = 5.0


def book(
    rules: LeaseRules,
    pool: PoolState,
    wish: Wish,
    terms: Lease,
    start: float,
    retry: Retry | None = None,
    offered: Iterable[int] = (),
) -> Lease:
    """`terms` gives the owner, note and seconds, and may give the id.

    The sets that the site's server has `offered` for now are the likeliest to be offered then.
    """
    owner, end = terms.owner, start + terms.seconds
    require_within_limits(pool, owner, wish.count, start, terms.seconds)
    bookable = pool.bookable(start, end)
    idle = bookable & pool.left_for() & ~pool.wanted  # These cannot be late.
    likely = (cells for cells in offered if cells & bookable == cells)
    if not (offer := next(chain(likely, wish.offers(idle), wish.offers(bookable)), None)):
        raise Busy(f"{wish.text} cannot be had then: {obstacles_then(pool, wish, start, end)}")
    own = {"id": terms.id or new_id(), "pool": pool.name, "cells": pool.layout.cells(offer)}
    booking = replace(terms, **own, state="booked", since=start, expires=end, was_booked=True)
    rules.change([], [booking], lambda: rules.ledger.add_try(retry, booking) if retry else None)
    log("booked", booking, start=round(start), seconds=terms.seconds)
    return booking


def require_within_limits(
    pool: PoolState, owner: str, count: int, start: float, seconds: float
) -> None:
    if start > pool.now() + MOST_SECONDS:
        raise Refused("a booking may begin a year ahead at most")
    ahead = pool.settings.limits.ahead
    if ahead and start > pool.now() + ahead and not pool.is_exempt(owner):
        limit = f"{format_duration(ahead)} ahead at most"
        raise Refused(f"a booking in the pool {pool.name} may begin {limit} (limits.ahead)")
    if sum(each.owner == owner for each in pool.calendar.counting_for(owner)) >= MOST_OF_A_USER:
        raise Refused(f"a user may have {MOST_OF_A_USER} bookings at most")
    pool.require_within_limits(owner, count, seconds)
    if pool.room_of(owner, start, start + seconds) < count:
        raise Busy(f"at that time, {pool.over_limit(owner)}")


def cancel(
    rules: LeaseRules, booking: Lease, why: str, cells: Collection[str] | None = None
) -> None:
    if strays := sorted(set(cells or ()).difference(booking.cells)):
        raise NotFound(f"{strays[0]} is not in the booking {booking.id}")
    kept = tuple(cell for cell in booking.cells if cells and cell not in cells)
    rules.change([booking], [replace(booking, cells=kept)] if kept else [])
    if not kept:
        rules.endings.add(booking.id, rules.now(), why)
    log("booking ended", replace(booking, cells=tuple(cells or booking.cells)), outcome=why)


def due(rules: LeaseRules, now: float) -> list[Lease]:
    """Those that can begin now. One whose cells are late waits for them, until its own end."""
    found = []
    for booking in [each for each in rules.bookings.values() if each.since <= now]:
        pool = rules.pools.get(booking.pool)
        cells = pool.layout.mask(booking.cells) if pool else 0
        if booking.latest_end <= now:
            cancel(rules, booking, "over")
        elif booking.id.startswith(calendar.RESERVATION) or booking.id in rules.leases:
            continue
        elif pool and (gone := set(booking.cells).difference(pool.layout.cells(cells))):
            cancel(rules, booking, "left the config", gone)
        elif pool and (cells & pool.free).bit_count() == len(booking.cells):
            found.append(booking)
    return found


def late(rules: LeaseRules, now: float) -> dict[str, str]:
    """By pool, what is in the way of a booking that should have begun."""
    found: dict[str, str] = {}
    for booking in rules.bookings.values():
        pool = rules.pools.get(booking.pool)
        if (
            not pool
            or booking.since > now - LATE_AFTER
            or booking.id.startswith(calendar.RESERVATION)
        ):
            continue
        if booking.id not in rules.leases and (
            taken := pool.layout.mask(booking.cells) & ~pool.free
        ):
            about = f"the booking {booking.id} of {booking.owner}"
            found.setdefault(pool.name, f"{about} cannot begin: {situations(pool, taken)}")
    return found


def begin(rules: LeaseRules, booking: Lease) -> Lease:
    """Where the hardware has a say, the booking stays until `acquire` has agreed."""
    lease = replace(booking, state="acquiring", since=rules.now())
    if not rules.pool(booking.pool).settings.acquire:
        return confirm(rules, booking, None)
    rules.change([], [lease])
    return lease


def confirm(
    rules: LeaseRules, booking: Lease, acquiring: Lease | None, acquired: str = ""
) -> Lease:
    held = replace(booking, state="held", since=rules.now(), was_booked=True, acquired=acquired)
    rules.change([booking, *filter(None, [acquiring])], [held])
    log("leased", held, booked=round(booking.since))
    return held
