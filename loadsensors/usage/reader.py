"""Reads the store a month of a host at a time, so that its size does not matter to memory."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from msgspec.structs import replace

from loadsensors.usage import store
from loadsensors.usage.store import RUNNING, STOCK, Row, Stock, Use

#: A host that has not rewritten its running jobs for so long is taken to be down.
LONGEST_SILENCE = 600.0
MOST_DAMAGE_NAMED = 5


@dataclass
class _Place:
    """The files of one host, or those of `global`, which several hosts may write."""

    uses: dict[str, list[Path]] = field(default_factory=dict)
    stocks: dict[str, list[Path]] = field(default_factory=dict)
    running: list[Path] = field(default_factory=list)


class Reader:
    def __init__(
        self, folders: Iterable[Path], since: float = 0, *, only_gpus: bool = False
    ) -> None:
        self.damaged_count, self.damaged = 0, list[str]()
        #: Hears the size of each file that has been read.
        self.on_progress: Callable[[int], None] = lambda _: None
        self._places: dict[str, _Place] = {}
        self._sizes: dict[Path, int] = {}
        for folder in folders:
            for path in (
                *folder.glob("*/*.jsonl"),
                *(() if only_gpus else folder.glob("*/*/*.jsonl")),
            ):
                place = self._places.setdefault(path.relative_to(folder).parts[0], _Place())
                month = path.stem.removeprefix(STOCK)
                if path.name == RUNNING:
                    place.running.append(path)
                # What there was at `since` may have been written on the day before.
                elif month[:1].isdigit() and month >= store.month(since - 86400):
                    by_month = place.uses if month == path.stem else place.stocks
                    by_month.setdefault(month, []).append(path)
                    self._sizes[path] = path.stat().st_size

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def beginning(self) -> float:
        """About when the records begin."""
        places = self._places.values()
        first = min((month for p in places for month in (*p.uses, *p.stocks)), default="")
        starts = [inf]
        for place in places:
            for path in (*place.uses.get(first, ()), *place.running):
                starts += (use.started for use in store.read(path, Use, lambda _: None))
            for path in place.stocks.get(first, ()):
                starts += (stock.at for stock in store.read(path, Stock, lambda _: None))
        return min(starts)

    def uses(self, *, with_running: bool) -> Iterator[list[Use]]:
        """In batches. A host that crashes as it writes a record writes it again."""
        for place in self._places.values():
            running = _distinct(self._read(place.running, Use)) if with_running else {}
            for month in sorted(place.uses):
                distinct = _distinct(self._read(place.uses[month], Use))
                running = {key: use for key, use in running.items() if key not in distinct}
                yield list(distinct.values())
            now = time.time()
            yield [
                _until(use, now) if now - use.ended < LONGEST_SILENCE else use
                for use in running.values()
            ]

    def stocks(self) -> Iterator[tuple[Stock, float]]:
        """Each with the moment at which it ended."""
        for place in self._places.values():
            latest: dict[tuple[str, str], Stock] = {}
            for month in sorted(place.stocks):
                for stock in sorted(self._read(place.stocks[month], Stock), key=lambda s: s.at):
                    if before := latest.get(key := (stock.resource, stock.model)):
                        yield before, min(before.until, stock.at)
                    latest[key] = stock
            yield from ((stock, stock.until) for stock in latest.values())

    def _read(self, paths: list[Path], kind: type[Row]) -> list[Row]:
        rows = [row for path in paths for row in store.read(path, kind, self._note_damage)]
        self.on_progress(sum(self._sizes.get(path, 0) for path in paths))
        return rows

    def _note_damage(self, place: str) -> None:
        self.damaged_count += 1
        self.damaged += [place] * (len(self.damaged) < MOST_DAMAGE_NAMED)

    def complaints(self) -> Iterator[str]:
        yield from (f"{place} is damaged, and is left out" for place in self.damaged)
        if self.damaged_count > len(self.damaged):
            yield f"{self.damaged_count:,} damaged lines are left out in all"


def _distinct(uses: list[Use]) -> dict[tuple[str, str, float], Use]:
    return {(use.resource, use.job, use.started): use for use in uses}


def _until(use: Use, now: float) -> Use:
    """A running job, as if it had gone on as it was measured so far."""
    growth = (now - use.started) / max(use.ended - use.started, 1e-3)
    return replace(use, ended=now, measured=use.measured * growth, busy=use.busy * growth)
