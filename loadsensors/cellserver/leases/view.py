"""All of a pool, as its clients see it."""

from collections.abc import Iterator
from functools import cache, reduce
from itertools import islice
from operator import or_

from loadsensors.cells.model import PoolView, Waiting
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.why.cells import obstacles

#: For so many at the head of the line, we work out all that is in their way.
MOST_EXPLAINED = 20


def of(pool: PoolState) -> PoolView:
    view = pool.summary()
    # A cell that has left the config stays in sight until its lease ends.
    cells = {name: pool.cell(name) for name in dict.fromkeys([*pool.settings.ids, *pool.holders])}
    for name, owner in _kept(pool):
        cells[name].kept_for = owner
        view.kept += 1
    view.cells, view.leases = list(cells.values()), [lease.public for lease in pool.leases()]
    view.waiting, view.bookings = [*_waiting(pool), *pool.borrowers], list(pool.calendar)
    return view


def _kept(pool: PoolState) -> Iterator[tuple[str, str]]:
    """The free cells that a newcomer could not have, and for whom they are."""
    free = pool.free
    for place, _, left, _ in pool.turns():
        if place.stands_back:
            return
        yield from ((name, place.owner) for name in pool.layout.cells(free & ~left))
        if not (free := left):
            return


def _waiting(pool: PoolState) -> Iterator[Waiting]:
    # Sets of waiters are ints, with a bit for each place. A long line has few distinct wishes.
    cells_in, by_wish, by_cell = cache(pool.layout.cells), dict[int, int](), dict[str, int]()
    for at, place in enumerate(pool.line.places):
        by_wish[place.wish.eligible] = by_wish.get(place.wish.eligible, 0) | 1 << at
    for eligible, waiters in by_wish.items():
        for name in cells_in(eligible):
            by_cell[name] = by_cell.get(name, 0) | waiters
    rivals = {each: reduce(or_, map(by_cell.__getitem__, cells_in(each)), 0) for each in by_wish}
    has_turn = {turn.place: bool(turn.offer) for turn in islice(pool.turns(), MOST_EXPLAINED)}
    for at, place in enumerate(pool.line.places):
        ahead = (rivals[place.wish.eligible] & (1 << at) - 1).bit_count()
        yield Waiting(
            owner=place.owner,
            wants=place.wish.text,
            since=place.since,
            job=place.job,
            place=ahead + 1,
            id=place.id,
            reason=_reason(pool, place, has_turn.get(place)),
        )


def _reason(pool: PoolState, place: Place, has_turn: bool | None) -> str | None:
    if has_turn is None:
        return pool.over_limit(place.owner) if pool.room(place) < place.wish.count else None
    if has_turn:
        return "its cells are free, and it waits for the scheduler" if place.job else None
    return place.never or obstacles(pool, place) or None
