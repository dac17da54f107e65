"""For each resource and model: how much there was, and what became of it."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct

from loadsensors.gpus.fitness import is_like
from loadsensors.reports import curves, waits
from loadsensors.reports.curves import Curve, Period
from loadsensors.reports.resources import Kind, Resource
from loadsensors.reports.spans import Span
from loadsensors.reports.waits import Waits, Wish
from loadsensors.usage.store import Stock

POINTS = 120
#: Sums of many fractions are not exact.
NOTHING = 1e-4


class Total(Struct, kw_only=True):
    """docs/usage.md explains the fields. None is unknown."""

    resource: str
    kind: Kind
    model: str | None
    count: float | None
    held_seconds: float
    used_seconds: float | None
    held_share: float | None
    used_share: float | None
    peak: float
    full_seconds: float | None
    out_of_service_seconds: float | None
    out_of_service_share: float | None
    outside_seconds: float | None
    wait_median: float | None
    wait_p95: float | None
    waiting: int | None
    longest_waiting: float | None
    unused_seconds: float | None = None
    excess_seconds: float | None = None
    outside_by_user: dict[str, float] | None = None


@dataclass
class Course:
    """The means of equal parts of the period."""

    total: list[float]
    held: list[float]
    used: list[float]
    outside: list[float]
    out_of_service: list[float]


class _Figures:
    """Of one resource and model."""

    def __init__(self, period: Period) -> None:
        self.curves = [Curve(period) for _ in range(5)]
        self.total, self.held, self.used, self.outside, self.out = self.curves
        self.held_seconds = self.measured_seconds = self.used_seconds = self.largest = 0.0
        self.unused_seconds = self.excess_seconds = self.exhausted_seconds = 0.0
        self.by_outsiders: dict[str, float] = {}

    def absorb(self, other: "_Figures") -> None:
        for own, theirs in zip(self.curves, other.curves, strict=True):
            own.absorb(theirs)
        self.held_seconds += other.held_seconds
        self.measured_seconds += other.measured_seconds
        self.used_seconds += other.used_seconds
        self.largest = max(self.largest, other.largest)


class Totals:
    def __init__(self, resources: dict[str, Resource], period: Period) -> None:
        self._resources, self._period = resources, period
        self._figures: dict[tuple[str, str], _Figures] = {}

    def add_spans(self, spans: Iterable[Span]) -> None:
        known = self._figures
        for use, start, end, share in spans:  # This runs millions of times.
            for model, amount in use.models.items() or (("", use.amount),):
                own = known.get((use.resource, model)) or self._of(use.resource, model)
                own.held.add(start, end, amount)
                own.held_seconds += (seconds := amount * (end - start))
                if amount > own.largest:
                    own.largest = amount
                if share is not None:
                    own.used.add(start, end, amount * share)
                    own.measured_seconds += seconds
                    own.used_seconds += seconds * share
                    if use.peak_seats is not None:
                        own.unused_seconds += (amount - use.peak_seats) * (end - start)

    def add_stock(self, stock: Stock, ended: float) -> None:
        start, end = max(stock.at, self._period.since), min(ended, self._period.until)
        if end <= start or not stock.total:
            return
        own = self._of(stock.resource, stock.model)
        own.total.add(start, end, stock.total)
        own.out.add(start, end, stock.out_of_service)
        own.outside.add(start, end, stock.outside)
        own.exhausted_seconds += (end - start) * stock.is_exhausted
        own.excess_seconds += (end - start) * sum(stock.beyond_requests.values())
        for user, seats in stock.by_outsiders.items():
            own.by_outsiders[user] = own.by_outsiders.get(user, 0) + seats * (end - start)

    def results(self, waited: Waits) -> Iterator[tuple[Total, Course]]:
        """A resource with several models has a row for them all, and then one for each."""
        for name, resource in self._resources.items():
            models = {
                model: own for (at, model), own in sorted(self._figures.items()) if at == name
            }
            if len(models) != 1:
                whole = _Figures(self._period)
                for figures in models.values():
                    whole.absorb(figures)
                yield self._result(resource, None, whole, waited, is_whole=True)
            for model, figures in models.items():
                label = model or ("not recorded" if len(models) > 1 else None)
                yield self._result(resource, label, figures, waited, is_whole=len(models) == 1)

    def _of(self, resource: str, model: str) -> _Figures:
        if (resource, model) not in self._figures:
            self._figures[resource, model] = _Figures(self._period)
        return self._figures[resource, model]

    def _result(
        self, resource: Resource, model: str | None, own: _Figures, waited: Waits, *, is_whole: bool
    ) -> tuple[Total, Course]:
        def is_for_it(wish: Wish) -> bool:
            name, pattern = wish
            return name == resource.name and (
                is_whole or bool(pattern and is_like(pattern, model or ""))
            )

        values = [curve.values() for curve in own.curves]
        total, held, _, outside, out = values
        step, is_licence = self._period.step, resource.kind == "licences"
        offered, counted = sum(total) * step, sum(each > NOTHING for each in total) * step
        # What was held before anything was counted has no whole to be a share of.
        uncounted = sum(h for t, h in zip(total, held, strict=True) if t <= NOTHING) * step
        steps = zip(total, held, outside, out, strict=True)
        full = sum(t > NOTHING < h + o and h + o + x > t - NOTHING for t, h, o, x in steps) * step
        held_share = min(max(own.held_seconds - uncounted, 0) / offered, 1) if counted else None
        use = own.used_seconds / own.measured_seconds if own.measured_seconds else None
        past = sum(
            (counts for wish, counts in waited.past.items() if is_for_it(wish)), Counter[float]()
        )
        present = [(tasks, since) for wish, tasks, since in waited.present if is_for_it(wish)]
        result = Total(
            resource=resource.name,
            kind=resource.kind,
            model=model,
            count=round(offered / counted, 2) if counted else None,
            held_seconds=round(own.held_seconds, 1),
            used_seconds=None if use is None else round(own.used_seconds, 1),
            held_share=None if held_share is None else round(held_share, 4),
            used_share=None if held_share is None or use is None else round(held_share * use, 4),
            peak=round(max(max(held), own.largest), 2),
            full_seconds=round(own.exhausted_seconds if is_licence else full, 1)
            if counted
            else None,
            out_of_service_seconds=round(max(sum(out), 0) * step, 1) if counted else None,
            out_of_service_share=round(max(sum(out), 0) * step / offered, 4) if counted else None,
            outside_seconds=round(max(sum(outside), 0) * step, 1) if counted else None,
            wait_median=waits.quantile(past, 0.5),
            wait_p95=waits.quantile(past, 0.95),
            waiting=sum(tasks for tasks, _ in present) if present or waited.knows_present else None,
            longest_waiting=round(time.time() - min(since for _, since in present))
            if present
            else None,
        )
        if is_licence:
            result.unused_seconds = round(own.unused_seconds, 1)
            result.excess_seconds = round(own.excess_seconds, 1)
            by_user = sorted(own.by_outsiders.items(), key=lambda each: -each[1])
            result.outside_by_user = {user: round(seconds, 1) for user, seconds in by_user}
        return result, Course(*(curves.means(each, POINTS) for each in values))
