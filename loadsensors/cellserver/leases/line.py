"""Those who wait for cells. Nobody gets a cell that someone further ahead could use."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Protocol

from loadsensors.cells.picking import Wish

#: For so long a request keeps no cells, since our leases are not what the site's server minds.
TURNED_DOWN_FOR = 60.0


class Rules(Protocol):
    """What a place must ask of its pool."""

    now: Callable[[], float]

    def allowed(self, place: "Place") -> int:
        """The cells that no booking keeps from it."""

    def booked_ahead(self) -> int:
        """Cells on which a lease could not be renewed for long."""

    def room(self, place: "Place") -> float:
        """How many more cells its owner may have."""

    def best_of(self, offers: Iterator[int], at_once: bool) -> int | None:
        """The first that the hardware has not refused, or else one that is worth another try."""


@dataclass(eq=False)
class Place:
    rules: Rules
    wish: Wish
    owner: str
    since: float
    #: Lower goes first.
    rank: float
    #: How long it would keep the cells.
    seconds: float = inf
    job: str | None = None
    #: Of an outside user's wait.
    id: str | None = None
    #: Its cells are for a job that has yet to be submitted.
    is_for_job: bool = False
    #: The booking of the advance reservation that its job runs in.
    booking: str | None = None
    #: Called with cells that are free for it. It may take them at once, and leave the line.
    on_turn: Callable[[int], None] | None = None
    #: What the site's own server would accept, where the pool has one and it has been asked.
    offered: tuple[int, ...] | None = None
    #: When the site's server last offered it nothing, although all its cells were free.
    turned_down_at: float = -inf
    #: The scheduler orders it among the jobs that it counts, so it keeps nothing from those.
    yields: bool = False
    #: Until its turn comes, it keeps the free cells that it could use from those behind it.
    collects: bool = True
    #: It has left a turn unused, and so gets only the cells that nobody else wants.
    stands_back: bool = False
    #: The scheduler has started its job, on what we told it. Any free cells are then the job's.
    is_dispatched: bool = False
    #: Its job asks the scheduler for the consumable of each cell.
    books_cells: bool = False
    #: Why the site's server will never serve it, if that has said so.
    never: str | None = None

    @property
    def own_bookings(self) -> str:
        """The user whose bookings are not in its way. A job may name its owner's booked cells."""
        return self.owner if self.job and self.wish.ask.ids else ""

    @property
    def eligible(self) -> int:
        return self.wish.eligible & self.rules.allowed(self)

    @property
    def number(self) -> int | None:
        """Of its job."""
        return int(self.job.partition(".")[0]) if self.job else None

    @property
    def is_turned_down(self) -> bool:
        return bool(self.never) or self.rules.now() - self.turned_down_at < TURNED_DOWN_FOR

    def offers(self, free: int) -> Iterator[int]:
        free &= self.rules.allowed(self)
        if self.offered is None:
            return self.wish.offers(free)
        return (offer for offer in self.offered if offer & free == offer)

    def best(self, free: int, avoid: int = 0, *, at_once: bool = False) -> int | None:
        """`at_once` takes even a set that was refused a moment ago."""
        if self.rules.room(self) < self.wish.count:
            return None
        # The site's own order goes before our wish to spare cells.
        spared = free & ~avoid & ~self.rules.booked_ahead() if self.offered is None else free
        first = self.rules.best_of(self.offers(spared), False) if spared != free else None
        return first or self.rules.best_of(self.offers(free), at_once)

    def could_have(self, usable: int) -> bool:
        """Whether it is worth waiting for cells to come back."""
        if self.offered is None:
            return bool(self.best(usable))
        # The site's server offers only what is free now, so its silence says nothing of later.
        return not self.is_turned_down and any(self.wish.offers(usable & self.rules.allowed(self)))


class Turn(NamedTuple):
    place: Place
    #: The cells that it could have now.
    offer: int | None
    #: What is free for those behind it.
    left: int
    #: It has no offer, and keeps from those behind it each cell that it could use.
    is_collecting: bool


class _Answers:
    """What the rules have said during one walk. A long line has many places that are alike."""

    def __init__(self) -> None:
        self._allowed: dict[float | Place, int] = {}
        self._rooms: dict[tuple[str, float] | Place, float] = {}

    def suit(self, place: Place, cells: int) -> bool:
        """Whether the place could use any of these cells."""
        if not (cells := cells & place.wish.eligible):
            return False
        key: float | Place = place if place.job else place.seconds
        if key not in self._allowed:
            self._allowed[key] = place.rules.allowed(place)
        return bool(cells & self._allowed[key])

    def room(self, place: Place) -> float:
        key: tuple[str, float] | Place = place if place.job else (place.owner, place.seconds)
        if key not in self._rooms:
            self._rooms[key] = place.rules.room(place)
        return self._rooms[key]


@dataclass
class Line:
    places: list[Place] = field(default_factory=list)

    def join(self, place: Place) -> None:
        insort(self.places, place, key=_order)

    def for_counted_jobs(self) -> "Line":
        return Line([place for place in self.places if not place.yields])

    def reorder(self) -> None:
        self.places.sort(key=_order)

    def leave(self, place: Place) -> None:
        if place in self.places:
            self.places.remove(place)

    def turns(
        self, free: int, usable: int, avoid: int = 0, *, only_contenders: bool = False
    ) -> Iterator[Turn]:
        """Each place's, in order. `only_contenders` leaves out those that no free cell would suit.

        `usable` has the cells that are free or will be. A request that needs others, such as
        drained ones, may wait for weeks, and so keeps nothing from anybody. A request that would
        take its owner over the limit keeps nothing from other users.
        """
        promised, awaited, kept = Counter[str](), Counter[str](), 0
        answers, has_jobs = _Answers(), {place.owner for place in self.places if place.job}
        for place in list(self.places):
            # A place that waits under a limit also holds back its owner's jobs.
            if only_contenders and place.owner not in has_jobs and not answers.suit(place, free):
                continue
            room = answers.room(place) - promised[place.owner]
            # Else the owner's later and smaller jobs would always take the room under the limit.
            has_room = room - (awaited[place.owner] if place.job else 0) >= place.wish.count
            offer = place.best(free, avoid) if has_room and answers.suit(place, free) else None
            is_collecting = False
            if offer:
                free &= ~offer
                promised[place.owner] += place.wish.count
            elif place.collects and not place.stands_back:
                if room < inf and any(place.wish.offers(usable & place.eligible)):
                    awaited[place.owner] += place.wish.count
                if has_room and answers.suit(place, ~kept) and place.could_have(usable):
                    is_collecting, kept = True, kept | place.eligible
                    free &= ~kept
            yield Turn(place, offer, free, is_collecting)

    def earmarked(self, free: int, usable: int, avoid: int = 0) -> int:
        """The cells, free or not, that are kept for someone whose turn has not come."""
        kept = offered = 0
        for turn in self.turns(free, usable, avoid):
            offered |= turn.offer or 0
            kept |= turn.place.eligible if turn.is_collecting else 0
        return kept & ~offered

    def left_for(self, rank: float, free: int, usable: int, avoid: int = 0) -> int:
        for turn in self.turns(free, usable, avoid, only_contenders=True):
            if turn.place.rank >= rank or turn.place.stands_back or not free:
                break
            free = turn.left
        return free


def _order(place: Place) -> tuple[bool, float]:
    return place.stands_back, place.rank
