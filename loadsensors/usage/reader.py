"""Reads the store a month of a host at a time, so that its size does not matter to memory."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from math import inf
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from loadsensors.gridengine.wire import GLOBAL
from loadsensors.usage import store
from loadsensors.usage.store import RUNNING, STOCK, Row, Stock, Use
from loadsensors.usage.tally import all_out

#: A host that has not rewritten its running jobs for so long is taken to be down.
LONGEST_SILENCE = 600.0
#: A host that stays silent is out of service for so long, and then counts no more.
RETIRED_AFTER = 30 * 86400
MOST_DAMAGE_NAMED = 5

_Key = tuple[str, str, float]
_key: Callable[[Use], _Key] = attrgetter("resource", "job", "started")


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
        for name, place in self._places.items():
            running = _distinct(self._read(place.running, Use)) if with_running else {}
            later = set[_Key]()
            for month in sorted(place.uses, reverse=True):
                uses = self._read(place.uses[month], Use)
                if name == GLOBAL:
                    # Several hosts record a job. One that was down has an end that is too early.
                    uses = sorted((u for u in uses if _key(u) not in later), key=lambda u: u.ended)
                    later |= {_key(use) for use in uses if store.month(use.started) < month}
                distinct = _distinct(uses)
                running = {key: use for key, use in running.items() if key not in distinct}
                yield list(distinct.values())
            now = time.time()
            yield [
                _until(use, now) if now - use.ended < LONGEST_SILENCE else use
                for use in running.values()
            ]

    def stocks(self) -> Iterator[tuple[Stock, float]]:
        """Each with the moment at which it ended."""
        for name, place in self._places.items():
            latest: dict[tuple[str, str], tuple[Stock, Path]] = {}
            for stock, writer in self._stocks_of(place):
                before, earlier_writer = latest.get(
                    key := (stock.resource, stock.model), (None, None)
                )
                if before and stock.at < before.until and writer != earlier_writer:
                    is_failing = stock.out_of_service == stock.total
                    if is_failing and before.out_of_service < before.total:
                        continue  # Another host still reaches the licence server.
                if before:
                    yield before, min(before.until, stock.at)
                latest[key] = stock, writer
            for stock, _ in latest.values():
                yield stock, stock.until
                if name != GLOBAL:
                    yield replace(all_out(stock), at=stock.until), stock.until + RETIRED_AFTER

    def _stocks_of(self, place: _Place) -> Iterator[tuple[Stock, Path]]:
        """In order, each with the folder that it was written to."""
        for month in sorted(place.stocks):
            found: list[tuple[Stock, Path]] = []
            for path in place.stocks[month]:
                found += zip(self._read([path], Stock), repeat(path.parent))
            yield from sorted(found, key=lambda each: each[0].at)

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


def _distinct(uses: list[Use]) -> dict[_Key, Use]:
    return dict(zip(map(_key, uses), uses, strict=True))


def _until(use: Use, now: float) -> Use:
    """A running job, as if it had gone on as it was measured so far."""
    growth = (now - use.started) / max(use.ended - use.started, 1e-3)
    return replace(use, ended=now, measured=use.measured * growth, busy=use.busy * growth)
