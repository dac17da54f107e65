"""The sets that the site's `acquire` has refused lately, so that others get their turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

#: So long a refused set goes last, and so long nobody is woken for it.
MEMORY, REST = 600.0, 10.0
MOST = 1000


@dataclass(frozen=True)
class Refusal:
    at: float
    words: str


class Refusals:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._now = clock
        #: The oldest first.
        self._sets: dict[int, Refusal] = {}

    def add(self, cells: int, words: str) -> None:
        self.forget(cells)
        self._sets[cells] = Refusal(self._now(), words)
        if len(self._sets) > MOST:
            del self._sets[next(iter(self._sets))]

    def forget(self, cells: int) -> None:
        self._sets.pop(cells, None)

    def among(self, cells: int) -> dict[int, Refusal]:
        since = self._now() - MEMORY
        return {own: r for own, r in self._sets.items() if own & cells == own and r.at > since}

    def best_of(self, offers: Iterator[int], at_once: bool) -> int | None:
        now, oldest = self._now(), None
        for offer in offers:
            refusal = self._sets.get(offer)
            if not refusal or not 0 <= now - refusal.at <= MEMORY:  # The clock may step back.
                return offer
            if at_once or now - refusal.at > REST:
                oldest = min(oldest or (refusal.at, offer), (refusal.at, offer))
        return oldest[1] if oldest else None
