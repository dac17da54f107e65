"""How a job asks for cells, and how the JSV rewrites that for the scheduler and the server."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from loadsensors import ranges
from loadsensors.cells.model import Ask
from loadsensors.cells.picking import Layout
from loadsensors.cells.pools import Pool
from loadsensors.errors import Refused
from loadsensors.gridengine import jsv
from loadsensors.readings import BOOL, STRING, Complex
from loadsensors.text import excerpt
from loadsensors.units import parse_integer

#: A consumable for each cell lets the scheduler do the queueing. More would slow it too much.
MOST_CELL_CONSUMABLES = 1000

Items = dict[str, str | None]


@dataclass(frozen=True)
class PoolNames:
    pool: str

    @property
    def ids(self) -> str:
        return f"{self.pool}_ids"

    @property
    def lease(self) -> str:
        return f"{self.pool}_lease"

    @property
    def host(self) -> str:
        return f"{self.pool}_host"

    def cell(self, cell: str) -> str:
        return f"{self.pool}.{cell}"

    def is_among(self, names: Iterable[str]) -> bool:
        return any(n in (self.pool, self.ids, self.lease) or self.cell_of(n) for n in names)

    def cell_of(self, name: str) -> str | None:
        return name[len(self.pool) + 1 :] if name.startswith(f"{self.pool}.") else None


def cells_with_consumables(pool: Pool) -> tuple[str, ...]:
    return pool.ids if len(pool.ids) <= MOST_CELL_CONSUMABLES else ()


def complexes(name: str, pool: Pool) -> Iterator[Complex]:
    """Besides the three of the pool's probe."""
    names = PoolNames(name)
    yield from (Complex(names.ids, STRING), Complex(names.lease, STRING), Complex(names.host, BOOL))
    for cell in cells_with_consumables(pool):
        yield Complex(names.cell(cell), consumable=True, per="job")


def wanted(
    pool: str, requests: Mapping[str, str | None], context: Mapping[str, str | None]
) -> Ask | str | None:
    """What a rewritten job is to get: some cells, a lease by its id, or nothing.

    Its owner may have changed the context since, so the server still checks all of it.
    """
    names = PoolNames(pool)
    if pool not in requests:
        return context.get(names.lease) if names.host in requests else None
    count = _count(pool, requests[pool])
    if not (ids := context.get(names.ids)):
        return Ask(count=count)
    return Ask(ids=(ids,))


def rewrite(layout: Layout, hard: Items, context: Items, is_array: bool) -> bool:
    """Changes `hard` and `context`, and says whether the job asks for this pool at all."""
    pool, names = layout.name, PoolNames(layout.name)
    by_hand = {cell: hard[name] for name in hard if (cell := names.cell_of(name)) is not None}
    if not by_hand and not hard.keys() & {pool, names.ids, names.lease, names.host}:
        return False
    # A string complex that stays on the job never matches, so the context carries its value.
    for name in (names.ids, names.lease):
        if name in hard:
            context[name] = hard.pop(name)
        elif names.host not in hard:  # Else we wrote it, and qresub has sent it again.
            context.pop(name, None)
    ids = layout.known([context[names.ids] or ""]) if names.ids in context else ()
    if by_hand and by_hand != dict.fromkeys(ids, "1"):
        raise Refused(f"ask for particular cells with -l {names.ids}=ID+ID")
    hard[names.host] = "true"
    if names.lease in context:
        if pool in hard or ids or is_array:
            raise Refused(f"{names.lease} serves one job, and goes without {pool} and {names.ids}")
    elif ids:
        layout.wish(Ask(ids=ids))
        if pool in hard and _count(pool, hard[pool]) != len(ids):
            raise Refused(f"{pool}={hard[pool]} does not agree with the {len(ids)} ids")
        hard[pool], context[names.ids] = str(len(ids)), ranges.fold(ids).replace(",", "+")
        each = dict.fromkeys(map(names.cell, ids), "1")
        # Without them the job may be parked, and is served all the same.
        if (
            cells_with_consumables(layout.pool)
            and len(jsv.format_list(hard | each)) < jsv.LONGEST_LIST
        ):
            hard |= each
    elif pool in hard:
        hard[pool] = str(layout.wish(Ask(count=_count(pool, hard[pool]))).count)
    return True


def _count(pool: str, text: str | None) -> int:
    try:
        return 1 if text in (None, "TRUE") else parse_integer(text or "")
    except ValueError:
        raise Refused(f"{pool}={excerpt(text or '', 40)} is not a whole number of cells") from None
