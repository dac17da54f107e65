"""How a job asks for cells, and how the JSV rewrites that for the scheduler and the server."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from loadsensors.cells import conditions, picking
from loadsensors.cells.model import Ask
from loadsensors.cells.picking import Layout, Wish
from loadsensors.cells.pools import Pool
from loadsensors.errors import Refused
from loadsensors.gridengine.requests import JobDetails
from loadsensors.gridengine.wire import variable_suffix
from loadsensors.readings import BOOL, STRING, Complex, ValueType
from loadsensors.text import excerpt, ranges
from loadsensors.text.units import parse_integer, parse_truth

#: A consumable for each cell lets the scheduler do the queueing. More would slow it too much.
MOST_CELL_CONSUMABLES = 1000

#: The most of a request list that they may fill.
MOST_CELL_BYTES = 6000
#: Set on each job that the JSV has rewritten, so that the prolog can pass every other at once.
MARK = "LOADSENSORS_CELLS"
#: With a pool's name: which of its cells the job gets. The context would be the natural place,
#: but Grid Engine cannot read back every context that it has written.
NOTE = "LOADSENSORS_ASK_"
ANY, IDS, SETS, LEASE = "any", "ids:", "sets:", "lease:"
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
    def where(self) -> str:
        return f"{self.pool}_where"

    @property
    def set(self) -> str:
        return f"{self.pool}_set"

    @property
    def now(self) -> str:
        return f"{self.pool}_now"

    @property
    def host(self) -> str:
        return f"{self.pool}_host"

    @property
    def turn(self) -> str:
        """Its value on `global` lists the jobs whose turn has come."""
        return f"{self.pool}_turn"

    @property
    def tasks(self) -> str:
        """A consumable, which limits how many tasks of an array start in one turn."""
        return f"{self.pool}_tasks"

    @property
    def note(self) -> str:
        return NOTE + variable_suffix(self.pool)

    @property
    def free_texts(self) -> tuple[str, ...]:
        return self.ids, self.set, self.where

    def cell(self, cell: str) -> str:
        return f"{self.pool}.{cell}"

    def is_among(self, names: Iterable[str]) -> bool:
        own = self.pool, self.ids, self.lease, self.where, self.set, self.now
        return any(n in (*own, self.turn, self.tasks) or self.cell_of(n) for n in names)

    def cell_of(self, name: str) -> str | None:
        return name[len(self.pool) + 1 :] if name.startswith(f"{self.pool}.") else None


def cells_with_consumables(pool: Pool) -> tuple[str, ...]:
    return pool.ids if len(pool.ids) <= MOST_CELL_CONSUMABLES else ()


def complexes(name: str, pool: Pool) -> Iterator[Complex]:
    """Besides the three of the pool's probe."""
    names = PoolNames(name)
    yield from (Complex(names.lease, STRING), Complex(names.host, BOOL), Complex(names.now, BOOL))
    # These stay on a job or an advance reservation. They differ from global's value, and so match.
    yield from (Complex(own, STRING, relation="!=") for own in names.free_texts)
    yield Complex(names.turn, ValueType.RESTRING)
    yield Complex(names.tasks, consumable=True, per="job")
    for cell in cells_with_consumables(pool):
        yield Complex(names.cell(cell), consumable=True, per="job")


def is_countable(name: str, pool: Pool, wish: Wish) -> bool:
    """Whether consumables alone tell the scheduler when such a job can have its cells."""
    if pool.limits.cells or pool.offers:
        return False
    if wish.ask.ids:
        return _books_each(name, pool, wish.count)
    return not (wish.ask.where or pool.sets or (wish.contiguous and wish.count > 1))


def books_cells(name: str, job: JobDetails) -> bool:
    """Whether it asks the scheduler for the consumable of each cell."""
    return any(map(PoolNames(name).cell_of, job.requests))


def counted(name: str, job: JobDetails) -> int:
    """How many of the pool's count it asks the scheduler for."""
    return int(job.requests[name].amount) if name in job.requests else 0


def turn_request(number: int) -> str:
    """A pattern that matches `turn_value` while that lists the job."""
    return f"*+{number}+*"


def turn_value(numbers: Iterable[int]) -> str:
    return "".join(f"+{number}" for number in sorted(numbers)) + "+"


def takes_turns(name: str, job: JobDetails) -> bool:
    """Whether the scheduler leaves the job alone until the cell server gives it a turn."""
    request = job.requests.get(PoolNames(name).turn)
    return request is not None and request.text == turn_request(job.number)


def wanted(name: str, pool: Pool, job: JobDetails) -> Ask | str | None:
    """What a job is to get: some cells, a lease by its id, or nothing.

    qalter skips the JSV, so the requests and the note may each have changed or gone.
    """
    names, requests = PoolNames(name), job.request_texts
    if stuck := requests.keys() & {names.ids, names.lease, names.set, names.now}:
        raise Refused(f"{min(stuck)} cannot be set with qalter; submit the job again")
    note = _note(names, job)
    if note.startswith(LEASE):
        return note.removeprefix(LEASE)
    ask = asked_in(names, requests)
    if not ask and job.reservation and names.host in requests and note.startswith(IDS):
        return Ask(ids=(note.removeprefix(IDS),))  # Its reservation has no count to ask for.
    if not ask or ask.ids or names.host not in requests:
        return ask
    if not job.marks.get(MARK) and not _books_each(name, pool, ask.count or 0):
        raise Refused("qalter -v has dropped the note of which cells it wants; submit it again")
    if note.startswith(SETS):
        return Ask(set=note.removeprefix(SETS), where=ask.where)
    return Ask(ids=(note.removeprefix(IDS),)) if note.startswith(IDS) else ask


def asked_in(names: PoolNames, requests: Mapping[str, str | None]) -> Ask | None:
    """What the consumables among these requests say."""
    if named := tuple(filter(None, map(names.cell_of, requests))):
        return Ask(ids=named)
    if names.pool not in requests:
        return None
    return Ask(count=_count(names.pool, requests[names.pool]), where=_where(names, requests))


def is_for_other_pool(job: JobDetails, pools: Iterable[str]) -> bool:
    """Whether the JSV rewrote it for a pool that is not among these."""
    known = list(map(PoolNames, pools))
    if notes := {name for name in job.marks if name.startswith(NOTE)}:
        return not notes <= {names.note for names in known}
    asks = (each.is_among(job.requests) or each.host in job.requests for each in known)
    return not any(asks) and bool(job.marks.get(MARK))


def _note(names: PoolNames, job: JobDetails) -> str:
    if names.note in job.marks:
        return job.marks[names.note]
    # The first release's JSV used the context, and its jobs may still be waiting.
    if names.host in job.requests and names.pool not in job.requests and names.lease in job.context:
        return LEASE + job.context[names.lease]
    return IDS + ids if (ids := job.context.get(names.ids)) else ANY


class Server(Protocol):
    """What a rewrite needs to ask of the cell server."""

    def lease_requests(self, pool: str, lease_id: str) -> Items:
        """What a job on this lease asks of the scheduler: a turn, or a count for the quotas."""

    def reserve(self, pool: str, ask: Ask) -> str:
        """The lease's id."""

    def turn_requests(self, layout: Layout, wish: Wish) -> Items:
        """What keeps the job in the queue until its turn, if it needs that."""

    def reserved(self, pool: str, ask: Ask) -> Collection[str] | None:
        """The consumables of the job's advance reservation, if it has one."""


def rewrite(
    name: str, layout: Layout | None, hard: Items, is_array: bool, server: Server
) -> str | None:
    """Changes `hard`, and returns the job's note, or None if the one that it has must stay.

    There is no layout for a pool that has left the config.
    """
    names = PoolNames(name)
    is_resubmitted = names.host in hard  # We wrote that, and qresub has sent it again.
    hard[names.host] = "true"
    for own in (names.turn, names.tasks):
        hard.pop(own, None)

    # A string complex that stays on the job never matches.
    is_now = names.now in hard and _is_true(names.now, hard.pop(names.now))
    if names.lease in hard:
        lease = hard.pop(names.lease) or ""
        if names.is_among(hard) or is_now:
            raise Refused(f"{names.lease} goes without {name} and {names.ids}")
        return _with_lease(name, hard, lease, server)
    if where := _where(names, hard):
        # A colon would shift the columns of Son of Grid Engine's accounting.
        hard[names.where] = "+".join(conditions.spell(where)).replace(":", "%3A")
    sets = _take_sets(names, layout, hard, where)
    ids = _named(names, layout, hard, is_resubmitted)
    if not (ids or sets or where or is_now or name in hard):
        return ANY

    named = sets.count if sets else len(ids)
    count = _count(name, hard[name]) if name in hard else named or 1
    ask = sets.ask if sets else Ask(ids=ids or None, count=None if ids else count, where=where)
    wish = layout.wish(ask) if layout else None
    if named and count != named:
        raise Refused(f"{name}={hard[name]} does not agree with the {named} ids")
    if is_now:
        if is_array:
            raise Refused(f"{names.now} serves one job, and not an array")
        for each in [each for each in hard if names.is_among([each])]:
            del hard[each]
        return _with_lease(name, hard, server.reserve(name, ask), server)
    hard[name] = str(count)
    if layout and wish:
        hard |= server.turn_requests(layout, wish)
    if layout and _books_each(name, layout.pool, count):
        hard |= dict.fromkeys(map(names.cell, ids), "1")
    if layout and (reserved := server.reserved(name, ask)) is not None:
        # The scheduler never starts a job that asks for a consumable which was not reserved.
        for own in {name, *map(names.cell, ids)}.difference(reserved):
            hard.pop(own, None)
    if sets:
        return f"{SETS}{sets.ask.set}"
    if not ids:
        return None if is_resubmitted else ANY
    return IDS + ranges.fold(ids).replace(",", "+")


def restore_lease(names: PoolNames, hard: Items, note: str) -> None:
    """qresub sends a job as we rewrote it. One that took turns on a lease names that again."""
    if names.turn in hard and note.startswith(LEASE):
        hard.pop(names.pool, None)
        hard.setdefault(names.lease, note.removeprefix(LEASE))


def _with_lease(pool: str, hard: Items, lease: str, server: Server) -> str:
    hard |= server.lease_requests(pool, lease)
    return LEASE + lease


def _take_sets(
    names: PoolNames, layout: Layout | None, hard: Items, where: dict[str, str]
) -> Wish | None:
    """Takes a choice between several sets off the job. A single set is turned into its ids."""
    if names.set not in hard:
        return None
    if names.ids in hard or not layout:
        raise Refused(f"{names.set} needs a pool with sets, and goes without {names.ids}")
    wish = layout.wish(Ask(set=hard.pop(names.set) or "", where=where))
    if wish.is_exact:
        hard[names.ids] = ranges.fold(layout.cells(wish.eligible))
    return None if wish.is_exact else wish


def _named(
    names: PoolNames, layout: Layout | None, hard: Items, is_resubmitted: bool
) -> tuple[str, ...]:
    """Takes the requests that name cells off the job."""
    by_hand = {cell: hard[each] for each in hard if (cell := names.cell_of(each)) is not None}
    written = [hard.pop(names.ids) or ""] if names.ids in hard else [*by_hand] * is_resubmitted
    ids = (layout.known if layout else picking.expand)(written) if written else ()
    if by_hand and by_hand != dict.fromkeys(ids, "1"):
        raise Refused(f"ask for particular cells with -l {names.ids}=ID+ID")
    return ids


def _where(names: PoolNames, requests: Mapping[str, str | None]) -> dict[str, str]:
    if names.where not in requests:
        return {}
    try:
        return conditions.parse(conditions.split(requests[names.where] or "", "+", "=:"), "=:")
    except Refused as error:
        raise Refused(f"{names.where}: {error}") from None


def _is_true(name: str, text: str | None) -> bool:
    try:
        return parse_truth(text or "true")
    except ValueError:
        raise Refused(f"{name} is true or false") from None


def _books_each(name: str, pool: Pool, count: int) -> bool:
    """Whether a job that names so many cells asks for the consumable of each."""
    longest = max(cells_with_consumables(pool), key=len, default=None)
    return longest is not None and count * len(f"{name}.{longest}=1,") <= MOST_CELL_BYTES


def _count(pool: str, text: str | None) -> int:
    try:
        return 1 if text in (None, "TRUE") else parse_integer(text or "")
    except ValueError:
        raise Refused(f"{pool}={excerpt(text or '', 40)} is not a whole number of cells") from None
