"""Who held and who used each resource."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from loadsensors.errors import Refused
from loadsensors.reports.resources import Resource
from loadsensors.reports.spans import Span
from loadsensors.usage.store import Stock

#: What `--by` takes, with the field of a record that has it.
KEYS = {
    "user": "owner",
    "project": "project",
    "queue": "queue",
    "host": "host",
    "model": "models",
    "job": "job",
}
MOST_ROWS = 200_000

Row = dict[str, str | float | None]


def columns(by: str) -> list[str]:
    figures = "held_seconds used_seconds utilisation unused_seconds excess_seconds outside_seconds"
    return ["resource", by, *figures.split()]


@dataclass(slots=True)
class _Sums:
    held: float = 0.0
    measured: float = 0.0
    used: float = 0.0
    unused: float = 0.0
    excess: float = 0.0
    outside: float = 0.0


class Holders:
    def __init__(self, resources: dict[str, Resource], by: str, since: float, until: float) -> None:
        self._resources, self._by, self._since, self._until = resources, by, since, until
        self._sums: dict[tuple[str, str | None], _Sums] = {}

    def add_spans(self, spans: Iterable[Span]) -> None:
        known = self._sums
        key_of, is_by_model = attrgetter(KEYS[self._by]), self._by == "model"
        for use, start, end, share in spans:  # This runs millions of times.
            parts = is_by_model and use.models.items()
            for key, amount in parts or ((key_of(use) or None, use.amount),):
                own = known.get((use.resource, key)) or self._of(use.resource, key)
                own.held += (seconds := amount * (end - start))
                if share is not None:
                    own.measured += seconds
                    own.used += seconds * share
                    if use.peak_seats is not None:
                        own.unused += (amount - use.peak_seats) * (end - start)

    def add_stock(self, stock: Stock, ended: float) -> None:
        seconds = min(ended, self._until) - max(stock.at, self._since)
        if seconds > 0 and self._by == "user":
            for user, seats in stock.by_outsiders.items():
                self._of(stock.resource, user).outside += seats * seconds
            for user, seats in stock.beyond_requests.items():
                self._of(stock.resource, user).excess += seats * seconds

    def rows(self) -> Iterator[Row]:
        """In the config's order of resources, and then the largest first."""
        order = {name: at for at, name in enumerate(self._resources)}
        ranked = sorted(self._sums.items(), key=lambda each: (order[each[0][0]], -each[1].held))
        for (resource, key), own in ranked:
            is_licence = self._resources[resource].kind == "licences"
            use = (own.used, 100 * own.used / own.measured) if own.measured else (None, None)
            taken = (own.excess, own.outside) if is_licence and self._by == "user" else (None, None)
            figures = own.held, *use, own.unused if is_licence else None, *taken
            values = resource, key, *(figure and round(figure, 1) for figure in figures)
            yield dict(zip(columns(self._by), values, strict=True))

    def _of(self, resource: str, key: str | None) -> _Sums:
        if len(self._sums) >= MOST_ROWS:
            raise Refused(
                f"that would be over {MOST_ROWS:,} rows; narrow it with --since or --resource"
            )
        return self._sums.setdefault((resource, key), _Sums())
