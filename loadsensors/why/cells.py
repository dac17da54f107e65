"""What keeps a request from its cells. The cell server says this to jobs and to outside users."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from loadsensors.cells.model import Code
from loadsensors.text import plural, ranges
from loadsensors.text.moments import when

if TYPE_CHECKING:
    from loadsensors.cells.picking import Wish
    from loadsensors.cellserver.leases.line import Place
    from loadsensors.cellserver.leases.pool_state import PoolState


def obstacles(pool: PoolState, place: Place) -> str:
    """Why it cannot have its cells now, in words."""
    wish = place.wish
    if pool.doubt:
        return f"the state of the pool {pool.name} is unknown: {pool.doubt}"
    if pool.room(place) < wish.count:
        return pool.over_limit(place.owner)
    if any(wish.offers(pool.free)) and not any(wish.offers(pool.free & pool.allowed(place))):
        asked = wish.eligible & pool.free
        if bookings := pool.bookings_against(place, asked):
            cure = "give the job an h_rt" if place.job or place.is_for_job else "ask for a lease"
            return f"{pool.calendar.describe(bookings, asked)}; {cure} that ends before that"
    elif any(wish.offers(pool.free)) and not any(place.offers(pool.free)):
        return (
            pool.troubles.get(Code.OFFERS_FAILED)
            or f"the site's server offers no free set of {wish.text}"
        )
    elif any(place.offers(pool.free)) and not place.best(pool.free):
        return f"the hardware manager has refused every free set of {wish.text}"
    if any(wish.offers(pool.free)):
        return _came_first(pool, place)
    if wish.eligible.bit_count() > wish.count and wish.eligible & pool.usable:
        return f"{wish.text} cannot be had: {(pool.free & wish.eligible).bit_count()} are free"
    return situations(pool, wish.eligible & ~pool.free)


def obstacles_then(pool: PoolState, wish: Wish, start: float, end: float) -> str:
    """Why it cannot be booked for that time."""
    bookable = pool.bookable(start, end)
    bookings = pool.calendar.during(start, end, wish.eligible)
    told = [pool.calendar.describe(bookings, wish.eligible)] if bookings else []
    if wish.eligible.bit_count() > wish.count:
        told.insert(0, f"{(bookable & wish.eligible).bit_count()} are free then")
    elif taken := wish.eligible & ~bookable & ~pool.calendar.kept(start, end):
        told.append(situations(pool, taken))
    return "; ".join(told)


def situations(pool: PoolState, cells: int) -> str:
    alike: dict[str, list[str]] = {}
    for name in pool.layout.cells(cells):
        alike.setdefault(_situation(pool, name), []).append(name)
    told = [
        f"{ranges.fold(names)} {'is' if len(names) == 1 else 'are'} {situation}"
        for situation, names in list(alike.items())[:10]
    ]
    return "; ".join(told + ["and more"] * (len(alike) > 10))


def latest_turn(pool: PoolState, place: Place | None) -> str:
    """Only a request that keeps its cells from everybody behind it can be given a time."""
    if not place or place.yields or place.stands_back or not place.collects:
        return "No start time is known: later jobs may get these cells first."
    ahead = [each for each in _rivals(pool, place) if each.rank < place.rank]
    own = [lease for lease in pool.leases() if pool.layout.mask(lease.cells) & place.wish.eligible]
    ends = max((lease.latest_end for lease in own), default=inf)
    latest = max(ends, pool.now()) + sum(each.seconds for each in ahead)
    is_ours_to_say = not (pool.settings.offers or pool.settings.limits.cells or pool.calendar)
    if latest == inf or not is_ours_to_say or place.wish.eligible & ~pool.usable:
        return "No start time is known: not all that is in its way has a known end."
    return f"Its cells should be free for it by {when(latest + 60)}, unless a lease is renewed."


def _rivals(pool: PoolState, place: Place) -> list[Place]:
    others = (each for each in pool.line.places if not place.job or each.number != place.number)
    return [each for each in others if each.wish.eligible & place.wish.eligible]


def _came_first(pool: PoolState, place: Place) -> str:
    rivals = [each for each in _rivals(pool, place) if each is not place]
    ahead = [each for each in rivals if each.rank < place.rank] or rivals
    if not ahead:
        return "the free cells are kept for a booking, or for its owner's earlier jobs"
    first = f"job {ahead[0].number} ({ahead[0].owner})" if ahead[0].job else ahead[0].owner
    count = len({each.number or id(each) for each in ahead})
    return f"{plural(count, 'request')} came first for {place.wish.text}, headed by {first}"


def _situation(pool: PoolState, name: str) -> str:
    cell, lease = pool.cell(name), pool.holders.get(name) or pool.leased_elsewhere.get(name)
    if not lease or cell.state != "leased":
        return cell.state + (f" ({cell.reason})" if cell.reason else "")
    is_jobs = lease.job and not lease.is_lent
    holder = f"job {lease.job} ({lease.owner})" if is_jobs else lease.owner
    if lease.latest_end == inf:
        until = "until a job without a time limit ends" if lease.run else "until its job has run"
    else:
        until = f"until {when(lease.latest_end)}" + " at the latest" * bool(lease.run)
    drain = f", and then {cell.after_lease} ({cell.reason})" if cell.after_lease else ""
    return f"leased to {holder} since {when(lease.since)}, {until}{drain}"
