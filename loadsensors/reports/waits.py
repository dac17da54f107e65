"""How long jobs waited, by Grid Engine's accounting, and what waits now."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from loadsensors.errors import GridEngineError, describe
from loadsensors.gridengine import accounting, qstat, workload
from loadsensors.reports.resources import Resource

#: A resource, and the pattern of the models that were asked for, if any.
Wish = tuple[str, str]
#: Longer waits are kept in three digits, so that there are few different ones.
EXACT_UP_TO = 1000


@dataclass
class Waits:
    #: How many tasks waited for each number of seconds.
    past: dict[Wish, Counter[float]] = field(default_factory=dict)
    #: How many tasks wait, and since when the oldest has.
    present: list[tuple[Wish, int, float]] = field(default_factory=list)
    knows_present: bool = False
    gaps: list[str] = field(default_factory=list)


def read(resources: list[Resource], since: float, until: float) -> Waits:
    waits = Waits()
    try:
        waits.past = _past(resources, since, until, waits.gaps)
    except (GridEngineError, OSError) as error:
        waits.gaps.append(
            f"waits are unknown, since the accounting cannot be read: {describe(error)}"
        )
    try:
        for row in (each for each in qstat.jobs("-r", states="p") if each.can_start):
            waits.present += [
                (wish, row.task_count, row.since) for wish in _wishes(resources, row.requests)
            ]
        waits.knows_present = True
    except GridEngineError as error:
        waits.gaps.append(f"the waiting jobs are unknown: {error}")
    return waits


def quantile(counts: Counter[float], share: float) -> float | None:
    left = share * counts.total()
    for seconds in sorted(counts):
        if (left := left - counts[seconds]) <= 0:
            return seconds
    return None


def _past(
    resources: list[Resource], since: float, until: float, gaps: list[str]
) -> dict[Wish, Counter[float]]:
    found = defaultdict[Wish, Counter[float]](Counter)

    @lru_cache(10_000)
    def counters(category: str) -> list[Counter[float]]:
        own, scoped = workload.hard_requests(category)
        return [found[wish] for wish in _wishes(resources, dict.fromkeys(scoped, "") | own)]

    paths, damaged = [path for path in accounting.files() if path.exists()], 0
    if not paths:
        gaps.append(f"no waits are known, since there is no {accounting.files()[0]}")
    for path in paths:
        for category, wait in accounting.waits(path, since, until, [r.name for r in resources]):
            damaged += wait < 0
            seconds = round(wait) if wait < EXACT_UP_TO else round(wait, 3 - len(str(int(wait))))
            for counts in counters(category):
                counts[seconds] += 1
    if damaged:
        gaps.append(f"damaged lines of the accounting are left out: {damaged:,}")
    return dict(found)


def _wishes(resources: Iterable[Resource], requests: Mapping[str, str]) -> Iterator[Wish]:
    for resource in resources:
        asked = [name for name in resource.requests if requests.get(name, "0") != "0"]
        if asked:
            patterns = (resource.requests[name] for name in asked)
            yield (
                resource.name,
                next(filter(None, patterns), requests.get(f"{resource.name}_model", "")),
            )
