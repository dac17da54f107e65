"""Jobs that have waited long for named cells. They stand in line without being parked, so that
outside users and smaller jobs stop overtaking them."""

from collections.abc import Iterable
from dataclasses import dataclass

from loadsensors.cellserver.book import Book
from loadsensors.cellserver.line import Place
from loadsensors.cellserver.stock import Stock

#: How long a job waits before it earmarks its cells, or lets the next one earmark others.
PATIENCE = 10.0
#: A job that leaves its free cells unused for this long waits for something else.
LONGEST_TURN = 30.0
REST = 60.0


@dataclass
class _Senior:
    place: Place
    since: float
    turn_since: float | None = None


class Seniors:
    """Those of one pool, by their job numbers."""

    def __init__(self, book: Book, stock: Stock) -> None:
        self._book, self._stock = book, stock
        self._chosen: dict[str, _Senior] = {}
        self._resting: dict[str, float] = {}

    def collects(self, job: str) -> bool:
        """Whether the job keeps cells even from other jobs that name them."""
        return job in self._chosen and self._chosen[job].place.wish.count > 1

    def choose(self, pending: Iterable[Place], parked: set[str]) -> None:
        """A parked job is in line already, and needs no second place."""
        now, stock = self._book.now(), self._stock
        self._let_lapse(now)
        waiting = (p for p in pending if now - p.since > PATIENCE and p.job not in self._resting)
        chosen = self._pick(sorted(waiting, key=lambda place: place.rank), now)
        for job in self._chosen.keys() - chosen.keys():
            self.dismiss(job)
        for job, fresh in chosen.items():
            place = self._chosen.setdefault(job, _Senior(fresh, now)).place
            place.rank, place.yields = fresh.rank, fresh.yields and not self.collects(job)
            if (place in stock.line.places) == (job in parked):
                (stock.line.leave if job in parked else stock.line.join)(place)
                self._book.changed(stock)

    def dismiss(self, job: str) -> None:
        if senior := self._chosen.pop(job, None):
            self._stock.line.leave(senior.place)
            self._book.changed(self._stock)

    def _pick(self, waiting: list[Place], now: float) -> dict[str, Place]:
        """The first, and the first for several cells. While that one is stuck, the next too."""
        possible = [place for place in waiting if place.best(self._stock.usable)]
        picked, taken = possible[:1], 0
        for place in (each for each in possible if each.wish.count > 1):
            if not place.wish.eligible & taken:
                picked.append(place)
                taken |= place.wish.eligible
                senior = self._chosen.get(place.job or "")
                if not senior or now - senior.since < PATIENCE:
                    break
        return {place.job or "": place for place in picked}

    def _let_lapse(self, now: float) -> None:
        term = self._stock.pool.earmark_for
        self._resting = {job: until for job, until in self._resting.items() if until > now}
        for job, senior in self._chosen.items():
            has_turn = senior.place.best(self._stock.left_for(senior.place))
            senior.turn_since = (senior.turn_since or now) if has_turn else None
            if now - (senior.turn_since or now) > LONGEST_TURN:
                self._resting[job] = now + REST
            elif not has_turn and now - senior.since > term:
                self._resting[job] = now + term
