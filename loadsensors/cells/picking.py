"""Which cells would do for a request. A set of cells is an int, with a bit for each cell.

Neighbours have neighbouring bits, and an unused bit stands wherever the numbering breaks off,
so a run of ones is a run of cells.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_
from urllib.parse import unquote

from msgspec.structs import replace

from loadsensors.cells import conditions
from loadsensors.cells.model import Ask
from loadsensors.cells.pools import Pool
from loadsensors.errors import Refused
from loadsensors.text import excerpt, plural, ranges, suggest

MOST_REMEMBERED = 256


@dataclass(frozen=True)
class Wish:
    """A request that its pool can meet when enough is free."""

    count: int
    #: Every cell that it might get.
    eligible: int
    #: If only certain combinations will do.
    choices: tuple[int, ...] | None
    contiguous: bool
    text: str
    ask: Ask

    @property
    def is_exact(self) -> bool:
        """Whether it names its cells, by their ids or as one set."""
        return self.ask.count is None and self.eligible.bit_count() == self.count

    def among(self, sets: Iterable[int]) -> tuple[int, ...]:
        """Those that would do, in their order."""
        return tuple(
            each for each in sets if each.bit_count() == self.count and any(self.offers(each))
        )

    def offers(self, free: int) -> Iterator[int]:
        """The sets that would do, those that leave the longest runs free first."""
        free &= self.eligible
        if self.choices is not None:
            return (choice for choice in self.choices if choice & free == choice)
        if free.bit_count() < self.count:
            return iter(())
        found = re.finditer("1+", format(free, "b")[::-1])
        runs = sorted((run.end() - run.start(), run.start()) for run in found)
        if self.contiguous:
            return self._windows(runs)
        shifts = range(min(self.count, free.bit_count() - self.count + 1))
        return (offer for shift in shifts for offer in self._fragments(runs, shift))

    def _windows(self, runs: list[tuple[int, int]]) -> Iterator[int]:
        window = (1 << self.count) - 1
        # Side by side first, so that the next try after a refusal shares no cell with the last.
        for shift in range(self.count):
            for length, start in runs:
                for at in range(start + shift, start + length - self.count + 1, self.count):
                    yield window << at

    def _fragments(self, runs: list[tuple[int, int]], skip: int) -> Iterator[int]:
        offer, missing = 0, self.count
        for length, start in runs:
            skipped = min(length, skip)
            length, start, skip = length - skipped, start + skipped, skip - skipped
            while length:
                taken = min(length, missing)
                offer |= ((1 << taken) - 1) << start
                length, start, missing = length - taken, start + taken, missing - taken
                if not missing:
                    yield offer
                    offer, missing = 0, self.count


class Layout:
    def __init__(self, name: str, pool: Pool) -> None:
        self.name, self.pool = name, pool
        self.attributes = pool.attributes_by_cell()
        self._bits: dict[str, int] = {}
        bit, follower = 0, None
        for cell in pool.ids:
            stem, number = _numbered(cell)
            # Ids without numbers are neighbours in the order written.
            place = (stem, number) if stem != cell else ("", -1)
            bit += 1 if place == follower else 2
            self._bits[cell], follower = bit, (stem, number + 1) if stem != cell else place
        self._cells = {bit: cell for cell, bit in self._bits.items()}
        self.all = self.mask(pool.ids)
        self._sets = {name: self.mask(cells) for name, cells in pool.sets.items()}
        self._sets_of_size: dict[int, list[int]] = {}
        for each in self._sets.values():
            self._sets_of_size.setdefault(each.bit_count(), []).append(each)
        self._having: dict[str, dict[str, list[str]]] = {}
        for cell, values in self.attributes.items():
            for key, value in values.items():
                self._having.setdefault(key, {}).setdefault(value, []).append(cell)
        # Requests repeat, and working one out takes time with the size of the pool.
        self._wishes = lru_cache(MOST_REMEMBERED)(self._wish_for)

    def mask(self, cells: Iterable[str]) -> int:
        """Cells that have left the pool have no bit."""
        bits = [self._bits[cell] for cell in cells if cell in self._bits]
        lowest = min(bits, default=0)
        digits = bytearray(b"0" * (max(bits, default=0) - lowest + 1))
        for bit in bits:
            digits[lowest - bit - 1] = ord("1")
        return int(digits, 2) << lowest

    def cells(self, mask: int) -> tuple[str, ...]:
        lowest = max((mask & -mask).bit_length() - 1, 0)
        ones = re.finditer("1", format(mask >> lowest, "b")[::-1])
        return tuple(self._cells[lowest + one.start()] for one in ones)

    def known(self, written: Iterable[str]) -> tuple[str, ...]:
        cells = expand(written)
        for cell in cells:
            if cell not in self._bits:
                raise Refused(f"{cell} is not a cell of the pool {self.name}{self._nearest(cell)}")
        return cells

    def has_sets(self, written: str) -> bool:
        names = (name.strip() for name in written.split("|"))
        return not written or written in self._sets or all(name in self._sets for name in names)

    def wish(self, ask: Ask) -> Wish:
        """Raises Refused for a request that could not be met even with every cell free."""
        if ask.count is None or ask.ids is not None or ask.set is not None:
            return self._wish(ask)
        return self._wishes(ask.count, tuple(ask.where.items()), ask.contiguous)

    def _wish_for(self, count: int, where: tuple[tuple[str, str], ...], contiguous: bool) -> Wish:
        return self._wish(Ask(count=count, where=dict(where), contiguous=contiguous))

    def _wish(self, ask: Ask) -> Wish:
        if [ask.count, ask.ids, ask.set].count(None) != 2:
            raise Refused("ask for one of: a count, ids, or a set")
        ask = replace(ask, where={key: self._unescaped(key, v) for key, v in ask.where.items()})
        eligible = self._matching(ask.where)
        where = "".join(f" with {each}" for each in conditions.spell(ask.where))
        contiguous = self.pool.contiguous or ask.contiguous
        if ask.set is not None and "|" in ask.set and ask.set not in self._sets:
            return self._any_of_sets(ask, eligible, where)
        if ask.count is None:
            exact = self._exact(ask)
            if contiguous and ask.set is None and not _is_run(exact):
                raise Refused(f"the cells of the pool {self.name} must be neighbours")
            if stray := self.cells(exact & ~eligible):
                raise Refused(f"{stray[0]} is not a cell{where}")
            return Wish(
                exact.bit_count(),
                exact,
                (exact,),
                False,
                ask.set or excerpt(",".join(ask.ids or ())),
                ask,
            )
        if ask.count < 1:
            raise Refused(f"ask for 1 cell or more, not {ask.count}")
        kind = "neighbouring cell" if contiguous and ask.count > 1 else "cell"
        text, choices = plural(ask.count, kind) + where, None
        if self._sets:
            choices = tuple(
                each
                for each in self._sets_of_size.get(ask.count, ())
                if each & eligible == each and (not ask.contiguous or _is_run(each))
            )
            eligible = reduce(or_, choices, 0)
        wish = Wish(ask.count, eligible, choices, contiguous, text, ask)
        if not any(wish.offers(self.all)):
            sizes = ", ".join(map(str, sorted(self._sets_of_size)))
            has = f"sets of {sizes}" if sizes else plural(eligible.bit_count(), "cell") + where
            raise Refused(f"the pool {self.name} can never give {text}: it has {has}")
        return wish

    def _any_of_sets(self, ask: Ask, eligible: int, where: str) -> Wish:
        names = dict.fromkeys(name.strip() for name in (ask.set or "").split("|"))
        sets, text = list(map(self._set, names)), excerpt(" or ".join(names))
        if len(sizes := {cells.bit_count() for cells in sets}) > 1:
            raise Refused(f"{text}: these sets must all have the same number of cells")
        if not (choices := tuple(cells for cells in sets if cells & eligible == cells)):
            raise Refused(f"{text}: none of these sets has only cells{where}")
        return Wish(sizes.pop(), reduce(or_, choices), choices, False, text + where, ask)

    def _set(self, name: str) -> int:
        if name not in self._sets:
            hint = suggest(name, self._sets)
            raise Refused(f'the pool {self.name} has no set "{excerpt(name, 60)}"{hint}')
        return self._sets[name]

    def _exact(self, ask: Ask) -> int:
        if ask.set is not None:
            return self._set(ask.set)
        exact = self.mask(self.known(ask.ids or ()))
        if self._sets and exact not in self._sets.values():
            names = excerpt(", ".join(self._sets))
            raise Refused(f"the pool {self.name} is leased only in these sets: {names}")
        return exact

    def _unescaped(self, key: str, value: str) -> str:
        """As the user meant it, for messages and for the site's `offers`."""
        values = self._having.get(key, {})
        if value in values:
            return value
        return unquote(value) if unquote(value) in values else value.replace("%3A", ":")

    def _matching(self, where: dict[str, str]) -> int:
        eligible = self.all
        for key, value in where.items():
            if key not in self._having:
                raise Refused(
                    f'no cell has an attribute "{excerpt(key, 60)}"{suggest(key, self._having)}'
                )
            values = conditions.matching(key, value, having := self._having[key])
            eligible &= self.mask(cell for own in values for cell in having[own])
        return eligible

    def _nearest(self, cell: str) -> str:
        stem, number = _numbered(cell.lower())
        distances = (
            (abs(own_number - number), own)
            for own in self._bits
            for own_stem, own_number in [_numbered(own.lower())]
            if stem in (own_stem, "")
        )
        if nearest := min(distances, default=None):
            return f' (did you mean "{nearest[1]}"?)'
        alike = [own for own in self._bits if _numbered(own)[1] == number][:1000]
        return suggest(cell, alike) or f"; it has ids such as {self.pool.ids[0]}"


def expand(written: Iterable[str]) -> tuple[str, ...]:
    text = " ".join(written)
    try:
        cells = ranges.expand(text)
    except ValueError as error:
        raise Refused(f'{error}, in "{excerpt(text, 60)}"') from None
    if not cells:
        raise Refused("name at least one cell")
    return cells


def _is_run(cells: int) -> bool:
    return "0" not in format(cells, "b").strip("0")


def _numbered(cell: str) -> tuple[str, int]:
    stem = cell.rstrip("0123456789")
    return stem, int(cell[len(stem) :] or 0)
