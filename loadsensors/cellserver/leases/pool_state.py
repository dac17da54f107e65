"""One pool's cells as they are now. It mirrors the ledger, and does no I/O."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from math import inf, nextafter

from loadsensors.cells.cells_file import Given
from loadsensors.cells.model import (
    DEFAULT_SECONDS,
    Cell,
    CellState,
    Code,
    Lease,
    LimitsView,
    PoolView,
    Waiting,
)
from loadsensors.cells.picking import Layout, Wish
from loadsensors.cellserver.leases.calendar import Calendar, expected_end
from loadsensors.cellserver.leases.ledger import Drained
from loadsensors.cellserver.leases.line import Line, Place, Turn
from loadsensors.cellserver.leases.refusals import Refusals
from loadsensors.errors import Forbidden, Refused

#: People write h_rt=99999:00:00 for "no limit".
ENDLESS = 10 * 365 * 86400


class PoolState:
    def __init__(
        self,
        layout: Layout,
        clock: Callable[[], float] = time.time,
        is_exempt: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.layout, self.name, self.settings = layout, layout.name, layout.pool
        self.now, self.is_exempt = clock, is_exempt
        self.calendar, self.refusals = Calendar(layout), Refusals(clock)
        self._cells_of_user = Counter[str]()
        # From the clock, so that a restarted server repeats no version.
        self.version = time.time_ns() // 1000
        self.line = Line()
        self.holders: dict[str, Lease] = {}
        self.drains: dict[str, Drained] = {}
        #: What the site's `status` command keeps back, with its words.
        self.kept_back: dict[str, tuple[CellState, str]] = {}
        #: Why no cell is known to be free.
        self.doubts = {Code.STATUS_FAILED: "no status yet" if layout.pool.status else None}
        #: Cells that are leased under the pool that they were moved from.
        self.leased_elsewhere: dict[str, Lease] = {}
        #: Cells of running jobs that the ledger does not know, each with its job.
        self.unrecorded: dict[str, str] = {}
        #: Cells that pending jobs name. Picks keep away from them if they can.
        self.wanted = 0
        #: Cells of jobs that are ending. A turn that needs one would only let other jobs slip in.
        self.still_booked = 0
        #: Booked cells that the scheduler would count for a waiting job that cannot have them.
        self.booked_away = 0
        #: The most cells that a waiting job with `-R y` asks for.
        self.most_reserved = 0
        #: The least that the scheduler has been offered since such jobs began to wait. Son of Grid
        #: Engine never again reserves for a request that was once over the capacity.
        self.least_offered = inf
        #: The capacity has been too low for such a job since the last round.
        self.was_short = False
        self.in_force = self.is_default = False
        #: The `h_rt` of each queue on the pool's hosts.
        self.queue_limits: dict[str, float] = {}
        #: The bookings of advance reservations whose cells the scheduler subtracts by itself.
        self.counted_bookings: set[str] = set()
        #: The jobs that wait for their turn on a lease or a booking.
        self.borrowers: list[Waiting] = []
        self.has_quota = bool(layout.pool.hosts)
        #: What an administrator should know. Cells are given out all the same.
        self.troubles: dict[Code, str | None] = {}
        #: The leases of running jobs, and of lost ones.
        self.job_leases: dict[str, Lease] = {}
        #: By lease, how many the scheduler will book for a job that has reserved them.
        self.expected: dict[str, int] = {}
        #: Those of these cells that the job also asks for by name.
        self.expected_by_name = 0
        self._leased = self._drained = self._busy = self._broken = self._withheld = 0

    @property
    def doubt(self) -> str | None:
        return next(filter(None, self.doubts.values()), None)

    @property
    def free(self) -> int:
        return 0 if self.doubt else self.usable & ~(self._leased | self._busy | self._withheld)

    @property
    def usable(self) -> int:
        return self.layout.all & ~self._drained & ~self._broken

    @property
    def earmarked(self) -> int:
        free = self.free & ~self.still_booked
        return self.line.for_counted_jobs().earmarked(free, self.usable, self.wanted)

    @property
    def is_named_job_due(self) -> bool:
        """Whether a job that has collected named cells could start now."""
        turns = self._offered(self.line.for_counted_jobs(), self.free & ~self.still_booked)
        return any(turn.place.books_cells for turn in turns)

    def turns(self) -> Iterator[Turn]:
        return self.line.turns(self.free, self.usable, self.wanted)

    def offered_turns(self) -> Iterator[Turn]:
        return self._offered(self.line, self.free)

    def _offered(self, line: Line, free: int) -> Iterator[Turn]:
        turns = line.turns(free, self.usable, self.wanted, only_contenders=True)
        return (turn for turn in turns if turn.offer)

    def in_turn(self) -> set[Place]:
        """Those whose cells are free for them, unless the scheduler prefers another job."""
        lines = self.line, self.line.for_counted_jobs()
        return {turn.place for line in lines for turn in self._offered(line, self.free)}

    def place(self, wish: Wish, owner: str, seconds: float, since: float | None = None) -> Place:
        since = since or self.now()
        return Place(self, wish, owner, since, rank=since, seconds=seconds)

    def allowed(self, place: Place) -> int:
        if not self.calendar:
            return self.layout.all
        now = self.now()
        kept = self.calendar.kept_from_now(
            now, expected_end(now, place.seconds), place.own_bookings
        )
        return self.calendar.cells_of(place.booking) or self.layout.all & ~kept

    def bookings_against(self, place: Place, cells: int) -> list[Lease]:
        now = self.now()
        return self.calendar.during(
            now, expected_end(now, place.seconds), cells, place.own_bookings
        )

    def longest_run(self, own_limit: float | None, queues: Collection[str] = ()) -> float:
        """Of a job: its own `h_rt`, or the longest of the queues that it may go to."""
        if own_limit and own_limit < ENDLESS:
            return own_limit
        patterns = [queue.partition("@")[0] or "*" for queue in queues] or ["*"]
        limits = self.queue_limits.items()
        own = (limit for name, limit in limits if any(fnmatchcase(name, p) for p in patterns))
        return longest if (longest := max(own, default=inf)) < ENDLESS else inf

    def default_seconds(self, user: str) -> float:
        term = None if self.is_exempt(user) else self.settings.limits.term
        return min(term or inf, DEFAULT_SECONDS)

    def booked_ahead(self) -> int:
        return self.calendar.kept_from_now(self.now(), inf) if self.calendar else 0

    def room(self, place: Place) -> float:
        if not self.settings.limits.cells or self.calendar.cells_of(place.booking):
            return inf
        named = self.layout.cells(place.wish.eligible) if place.own_bookings else ()
        return self.room_of(place.owner, self.now(), expected_end(self.now(), place.seconds), named)

    def room_of(self, user: str, start: float, end: float, besides: Collection[str] = ()) -> float:
        """How many more cells the user may have in that time. Those `besides` do not count."""
        if not self.settings.limits.cells or self.is_exempt(user):
            return inf
        bookings = self.calendar.counting_for(user)
        booked = [each for each in bookings if each.since < end and start < each.latest_end]
        if not booked and start <= self.now():
            return self.settings.limits.cells - self._cells_of_user[user]
        # A lease that is overdue counts until it has really ended.
        soon = nextafter(self.now(), inf)
        own = (each for each in self.leases() if user in each.counts_for)
        spans = [(start, max(each.latest_end, soon), each.cells) for each in own]
        spans += [(max(each.since, start), each.latest_end, each.cells) for each in booked]
        return self.settings.limits.cells - _most_at_once(spans, besides)

    def best_of(self, offers: Iterator[int], at_once: bool) -> int | None:
        return self.refusals.best_of(offers, at_once)

    def bookable(self, start: float, end: float) -> int:
        holders = (*self.holders.items(), *self.leased_elsewhere.items())
        taken = [
            *(cell for cell, lease in holders if _lasts_beyond(lease, start)),
            *self.unrecorded,
        ]
        return self.usable & ~self.layout.mask(taken) & ~self.calendar.kept(start, end)

    def why_closed_to(self, user: str) -> str | None:
        return None if self.is_exempt(user) else self.settings.why_closed_to(user, self.name)

    def require_open_to(self, user: str) -> None:
        if reason := self.why_closed_to(user):
            raise Forbidden(reason)

    def require_within_limits(self, user: str, count: int, seconds: float) -> None:
        if user and (reason := self.why_closed_to(user)):
            raise Refused(reason)
        if not self.is_exempt(user):
            self.settings.limits.require(self.name, count, seconds)

    def over_limit(self, user: str) -> str:
        return f"{user} would be over {self.settings.limits.of_cells(self.name)}"

    def reconfigure(self, layout: Layout) -> None:
        """Cells have other bits now. A request that can never be met any more gets no turn."""
        self.layout, self.settings, bookings = layout, layout.pool, list(self.calendar)
        self.calendar, self.refusals = Calendar(layout), Refusals(self.now)
        for booking in bookings:
            self.calendar.add(booking)
        self._leased, self._drained = layout.mask(self.holders), layout.mask(self.drains)
        self.wanted = self.still_booked = self.expected_by_name = self.booked_away = 0
        self.troubles.pop(Code.OFFERS_FAILED, None)
        self.withhold()
        self.set_status({}, "no status yet" if layout.pool.status else None)
        for place in self.line.places:
            place.offered, place.never = () if layout.pool.offers else None, None
            try:
                place.wish = layout.wish(place.wish.ask)
            except Refused:
                place.wish = replace(place.wish, eligible=0, choices=())

    def left_for(self, place: Place | None = None) -> int:
        """By default, for someone who comes now."""
        if place and place.is_dispatched:
            # The offers do not overlap, so their sum is their union.
            others = sum(
                turn.offer or 0 for turn in self.turns() if turn.place.number != place.number
            )
            choices = self.free & ~others & ~self.earmarked, self.free & ~others
            return next((cells for cells in choices if place.best(cells, at_once=True)), self.free)
        line = self.line.for_counted_jobs() if place and place.yields else self.line
        return line.left_for(place.rank if place else inf, self.free, self.usable, self.wanted)

    def add(self, lease: Lease) -> None:
        if lease.state == "booked":
            self.calendar.add(lease)
            return
        self._cells_of_user.update(dict.fromkeys(lease.counts_for, len(lease.cells)))
        self.holders.update(dict.fromkeys(lease.cells, lease))
        if lease.state == "held" and lease.run:
            self.job_leases[lease.id] = lease
        self._leased |= self.layout.mask(lease.cells)

    def remove(self, lease: Lease) -> None:
        if lease.state == "booked":
            self.calendar.remove(lease)
            return
        self._cells_of_user.subtract(dict.fromkeys(lease.counts_for, len(lease.cells)))
        for cell in lease.cells:
            del self.holders[cell]
        self.job_leases.pop(lease.id, None)
        self.expected.pop(lease.id, None)
        self._leased &= ~self.layout.mask(lease.cells)

    def set_drained(self, cell: str, drained: Drained | None) -> None:
        if drained:
            self.drains[cell] = drained
            self._drained |= self.layout.mask([cell])
        else:
            self.drains.pop(cell, None)
            self._drained &= ~self.layout.mask([cell])

    def withhold(self) -> None:
        """Call this after a change to `leased_elsewhere` or `unrecorded`."""
        self._withheld = self.layout.mask([*self.leased_elsewhere, *self.unrecorded])

    def set_status(self, kept_back: dict[str, tuple[CellState, str]], doubt: str | None) -> None:
        self.kept_back, self.doubts[Code.STATUS_FAILED] = kept_back, doubt
        self._busy = self.layout.mask(kept_back)
        self._broken = self.layout.mask(c for c, said in kept_back.items() if said[0] == "broken")

    def stock(self) -> tuple[int, int, int]:
        """How many cells there are. Of those without a lease: how many are out of service, and how
        many the site's `status` calls busy."""
        unleased = self.layout.all & ~self._leased
        out = unleased if self.doubt else unleased & ~self.usable
        return len(self.settings.ids), out.bit_count(), (unleased & ~out & self._busy).bit_count()

    def summary(self) -> PoolView:
        said = (*self.doubts.items(), *self.troubles.items())
        problems = {code.value: problem for code, problem in said if problem}
        leases = {lease.id: lease for lease in self.leased_elsewhere.values()} | self.job_leases
        return PoolView(
            name=self.name,
            version=self.version,
            total=len(self.settings.ids),
            free=self.free.bit_count(),
            booked=len(self.calendar),
            is_default=self.is_default,
            users=self.settings.users,
            limits=LimitsView(**vars(self.settings.limits)),
            has_jobs=bool(self.settings.hosts),
            in_force=self.in_force,
            has_quota=self.has_quota,
            lost=[each.public for each in leases.values() if each.run and each.run.lost],
            problem=next(iter(problems.values()), None),
            problems=problems,
        )

    def leases(self) -> list[Lease]:
        return list({lease.id: lease for lease in self.holders.values()}.values())

    def given(self, lease: Lease) -> Given:
        cells = {cell: self.layout.attributes.get(cell, {}) for cell in lease.cells}
        return Given(lease.id, cells, lease.acquired)

    def reserved_for_jobs(self) -> set[str]:
        """The tasks that wait to start, and have their cells already."""
        held = (lease for lease in self.holders.values() if lease.state == "held")
        return {lease.job for lease in held if lease.job and not lease.run}

    def cell(self, name: str) -> Cell:
        cell = Cell(id=name, state="free", attributes=self.layout.attributes.get(name, {}))
        if drained := self.drains.get(name):
            cell.state, cell.reason, cell.since = "drained", drained.reason, drained.since
            cell.code = drained.code
        if lease := self.holders.get(name) or self.leased_elsewhere.get(name):
            cell.state = "resetting" if lease.state == "releasing" else "leased"
            cell.lease, cell.owner, cell.job = lease.id, lease.owner, lease.job
            cell.since, cell.note = lease.since, lease.note or None
            said, words = self.kept_back.get(name, ("", ""))
            if drained:
                cell.after_lease = "drained"
            elif said == "broken":
                cell.after_lease, cell.reason = "broken", words
        elif not drained and name in self.unrecorded:
            cell.state, cell.reason = "busy", f"job {self.unrecorded[name]} has it"
        elif not drained and (self.doubt or name in self.kept_back):
            cell.state, cell.reason = (
                ("unknown", self.doubt) if self.doubt else self.kept_back[name]
            )
        return cell


def _most_at_once(
    spans: list[tuple[float, float, tuple[str, ...]]], besides: Collection[str]
) -> int:
    """How many different cells there are at the worst moment. A span has a start and an end."""
    changes = sorted(
        (at, step, cells)
        for start, end, cells in spans
        if start < end
        for at, step in ((start, 1), (end, -1))
    )
    uses, most, besides = dict[str, int](), 0, set(besides)
    for _, step, cells in changes:
        for cell in cells:
            if cell not in besides and (count := uses.pop(cell, 0) + step):
                uses[cell] = count
        most = max(most, len(uses))
    return most


def _lasts_beyond(lease: Lease, moment: float) -> bool:
    return lease.state != "releasing" and lease.latest_end > moment
