"""Amounts over time, on a grid of equal steps. So memory does not grow with the number of jobs."""

from array import array
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil

#: For one curve, and for all curves of one kind together.
MOST_STEPS, MOST_STEPS_IN_ALL = 150_000, 1_500_000
LEAST_STEP = 0.1


@dataclass(frozen=True)
class Period:
    since: float
    until: float
    steps: int = 1

    @classmethod
    def for_curves(cls, since: float, until: float, count: int) -> "Period":
        most = min(MOST_STEPS, MOST_STEPS_IN_ALL // max(count, 1))
        return cls(since, until, max(min(ceil((until - since) / LEAST_STEP), most), 1))

    @property
    def step(self) -> float:
        return (self.until - self.since) / self.steps


class Curve:
    def __init__(self, period: Period) -> None:
        self._since, self._per_second, self._steps = period.since, 1 / period.step, period.steps
        self._changes = array("d", bytes(8 * (period.steps + 1)))

    def add(self, start: float, end: float, amount: float) -> None:
        """A step counts if its middle is in between. `end` must not be after the period."""
        first = int((start - self._since) * self._per_second + 0.5)
        last = int((end - self._since) * self._per_second + 0.5)
        if last > 0:
            self._changes[first if first > 0 else 0] += amount
            self._changes[last] -= amount

    def absorb(self, other: "Curve") -> None:
        self._changes = array("d", map(float.__add__, self._changes, other._changes))

    def values(self) -> "array[float]":
        return array("d", accumulate(self._changes[: self._steps]))


def means(values: "array[float]", count: int) -> list[float]:
    """For a chart: so many points at most."""
    count = min(count, len(values))
    edges = [len(values) * at // count for at in range(count + 1)]
    return [max(sum(values[a:b]) / (b - a), 0) for a, b in pairwise(edges)]
