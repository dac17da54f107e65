"""A licence probe's findings, in words."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from loadsensors.gridengine.complexes import BUILT_IN
from loadsensors.gridengine.wire import KEYWORDS
from loadsensors.licences.matching import Jobs, RunningTask, Tally
from loadsensors.licences.status import Status
from loadsensors.text import excerpt

MOST_NAMES = 30
_RESERVED = BUILT_IN | KEYWORDS
_NEEDS_NO_QUOTES = re.compile(r"(?!null$)\w[\w.-]*", re.IGNORECASE)


def of_tally(tally: Tally, jobs: Jobs) -> Iterator[str]:
    supply, outside = tally.supply, tally.outside
    yield f"{supply.issued} issued, {supply.used - outside} used by jobs, {outside} used outside"
    users: Counter[str] = Counter()
    for checkout in tally.strangers:
        users[excerpt(checkout.label or f"{checkout.user}@{checkout.host}", 80)] += checkout.seats
    for user, count in users.most_common(MOST_NAMES):
        yield f"  outside: {count} by {user}"
    if len(users) > MOST_NAMES:
        yield f"  outside: and by {len(users) - MOST_NAMES} others"
    if outside > users.total():
        yield f"  outside: {outside - users.total()} reserved, or not listed by the server"
    beside: Counter[tuple[RunningTask, ...]] = Counter()
    for checkout in tally.strangers[:1000]:
        beside[tuple(jobs.beside(checkout))] += checkout.seats
    for own, seats in [each for each in beside.items() if each[0]][:MOST_NAMES]:
        asked = sum(tally.booked.get(job, 0) for job in own) or "none"
        if len(own) == 1:
            yield (
                f"  job {own[0].key} of {own[0].owner} asked for {asked}, "
                f"and its owner has {seats} more on its host"
            )
        else:
            keys = excerpt(", ".join(job.key for job in own), 100)
            yield (
                f"  the jobs {keys} of {own[0].owner} asked for {asked} in all, and their owner "
                f"has {seats} more on their host; the server does not say which job has them"
            )


def as_config(status: Status) -> Iterator[str]:
    """Lines to paste under the probe."""
    yield "features:" if status.features else "the server is up, and has no features"
    taken, first_of = set[str](), dict[str, str]()
    for feature, supplies in status.features.items():
        name = re.sub(r"^(?![a-z])", "lic_", re.sub(r"[^a-z0-9_]", "_", feature.lower()))
        while name in _RESERVED or taken & {name, f"{name}_free", f"{name}_total"}:
            name = f"lic_{name}"
        taken |= {name, f"{name}_free", f"{name}_total"}
        written = feature if _NEEDS_NO_QUOTES.fullmatch(feature) else json.dumps(feature)
        if all(supply.error for supply in supplies):
            yield f"  # {name}: {written}  # {supplies[0].error}"
        elif (group := supplies[0].group) and first_of.setdefault(group, name) != name:
            yield f"  # {name}: {written}  # draws on the seats of {first_of[group]}"
        else:
            total = status.total(feature)
            counts = "uncounted" if total.uncounted else f"{total.used} of {total.issued} in use"
            yield f"  {name}: {written}  # {counts}"
