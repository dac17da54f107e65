"""What keeps a request from its cells. The cell server says this to jobs and to outside users."""

from __future__ import annotations

import time
from math import inf
from typing import TYPE_CHECKING

from loadsensors.cells.model import Cell, Code
from loadsensors.text import plural, ranges

if TYPE_CHECKING:
    from loadsensors.cellserver.leases.line import Place
    from loadsensors.cellserver.leases.pool_state import PoolState


def obstacles(pool: PoolState, place: Place, now: float) -> str:
    """Why it cannot have its cells now, in words."""
    wish = place.wish
    if pool.doubt:
        return f"the state of the pool {pool.name} is unknown: {pool.doubt}"
    if pool.room(place) < wish.count:
        return pool.over_limit(place.owner)
    if any(wish.offers(pool.free)) and not any(wish.offers(pool.free & pool.allowed(place))):
        if bookings := pool.calendar.during(now, now + place.seconds, wish.eligible & pool.free):
            cure = "ask for a lease that ends"
            if place.job or place.seconds == inf:  # Reserved cells may wait for their job.
                cure = "submit it with plain qsub, no cells_now, and an h_rt that ends"
            return f"{pool.calendar.describe(bookings)}; {cure} before that"
    elif any(wish.offers(pool.free)) and not any(place.offers(pool.free)):
        return (
            pool.troubles.get(Code.OFFERS_FAILED)
            or f"the site's server offers no free set of {wish.text}"
        )
    elif any(place.offers(pool.free)) and not place.best(pool.free):
        return f"the hardware manager has refused every free set of {wish.text}"
    if any(wish.offers(pool.free)):
        return f"{plural(len(pool.line.places), 'request')} came first for {wish.text}"
    if wish.eligible.bit_count() > wish.count and wish.eligible & pool.usable:
        return f"{wish.text} cannot be had: {(pool.free & wish.eligible).bit_count()} are free"
    alike: dict[str, list[str]] = {}
    for name in pool.layout.cells(wish.eligible & ~pool.free):
        alike.setdefault(_situation(pool.cell(name)), []).append(name)
    told = [
        f"{ranges.fold(cells)} {'is' if len(cells) == 1 else 'are'} {situation}"
        for situation, cells in list(alike.items())[:10]
    ]
    return "; ".join(told + ["and more"] * (len(alike) > 10))


def _situation(cell: Cell) -> str:
    if cell.state != "leased":
        return cell.state + (f" ({cell.reason})" if cell.reason else "")
    holder = f"job {cell.job} ({cell.owner})" if cell.job else cell.owner
    today = time.time() - (cell.since or 0) < 20 * 3600
    since = time.strftime("%H:%M %Z" if today else "%Y-%m-%d %H:%M %Z", time.localtime(cell.since))
    return f"leased to {holder} since {since}"
