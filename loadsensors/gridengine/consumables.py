"""What jobs need of consumables, and whether that fits into what is left. No I/O."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from loadsensors.gridengine import patterns
from loadsensors.gridengine.hosts import short_name
from loadsensors.gridengine.qhost import HostValues
from loadsensors.gridengine.requests import MASTER, PER_HOST, PER_JOB, SLAVES, JobDetails, Request
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.text import units

#: A consumable in one place: its name, and a host or `global`.
Supply = tuple[str, str]
#: A job's hosts, each with its number of slots. The first has the master task.
Layout = Sequence[tuple[str, int]]
#: How much of a supply a job may take.
Room = Callable[[Supply], float]


@dataclass(frozen=True)
class Demand:
    """What one task of a job books."""

    slots: int
    requests: tuple[tuple[str, Request], ...]
    #: From `-l hostname=`.
    host_pattern: str = "*"

    @classmethod
    def of(cls, job: JobDetails, slots: int) -> "Demand":
        own = (each for each in job.scoped_requests if each[1].is_consumable and each[1].amount)
        return cls(slots, tuple(own), job.request_texts.get("hostname", "*"))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.requests))

    @property
    def can_be_overtaken(self) -> bool:
        """It needs several things at once, and a smaller job can take each as it comes free."""
        return self.slots > 1 or sum(request.amount for _, request in self.requests) > 1

    def only(self, name: str) -> "Demand":
        return replace(self, requests=tuple(each for each in self.requests if each[0] == name))

    def may_use(self, host: str) -> bool:
        """A host group is not resolved, and allows every host."""
        named, spellings = self.host_pattern.lower(), (host.lower(), short_name(host))
        return named == "*" or "@" in named or any(patterns.matches(named, s) for s in spellings)

    def on_host(self, slots: int, is_master: bool) -> Iterator[tuple[str, float]]:
        for name, request in self.requests:
            tasks = {MASTER: int(is_master), SLAVES: slots - is_master}.get(request.scope, slots)
            times = {PER_JOB: int(is_master), PER_HOST: 1}.get(request.counted, tasks)
            yield name, request.amount * min(times, tasks)


class Stock:
    """What is left of each consumable. One that only queues have is not known, and always fits."""

    def __init__(self, left: Mapping[Supply, float]) -> None:
        self.left = dict(left)
        self._shared = {name for name, place in left if place == GLOBAL}
        self._known = {name for name, _ in left}

    @classmethod
    def of(cls, hosts: Mapping[str, HostValues], names: Iterable[str]) -> "Stock":
        left = {}
        for name in names:
            for place in [GLOBAL] if name in hosts[GLOBAL].values else hosts:
                with suppress(KeyError, ValueError):
                    left[name, place] = parse_amount(hosts[place].values[name])
        return cls(left)

    def now(self, supply: Supply) -> float:
        return self.left.get(supply, 0)

    def is_shared(self, name: str) -> bool:
        return name in self._shared

    def booking(self, demand: Demand, layout: Layout) -> dict[Supply, float]:
        booked = defaultdict[Supply, float](float)
        for index, (host, slots) in enumerate(layout):
            for name, amount in demand.on_host(slots, is_master=index == 0):
                if name in self._known and amount:
                    booked[name, GLOBAL if name in self._shared else host] += amount
        return booked

    def take(self, demand: Demand, layout: Layout) -> None:
        for supply, amount in self.booking(demand, layout).items():
            self.left[supply] = self.now(supply) - amount

    def fit(self, demand: Demand, hosts: Sequence[str], room: Room, spread: bool) -> Layout | None:
        """The first host that has enough. With `spread`, several hosts may share the slots."""

        @cache
        def local(slots: int, is_master: bool) -> Iterable[tuple[str, float]]:
            needs = defaultdict[str, float](float)
            for name, amount in demand.on_host(slots, is_master):
                if amount and name in self._known and name not in self._shared:
                    needs[name] += amount
            return needs.items()

        def has_room(host: str, slots: int, is_master: bool) -> bool:
            return all(is_within(n, room((name, host))) for name, n in local(slots, is_master))

        def has_shared_room(layout: Layout) -> bool:
            booked = self.booking(demand, layout).items()
            return all(is_within(n, room(supply)) for supply, n in booked if supply[1] == GLOBAL)

        def most_slots(host: str, wanted: int, is_master: bool) -> int:
            def is_too_many(slots: int) -> bool:
                return not has_room(host, slots, is_master)

            return 0 if is_too_many(1) else bisect_left(range(1, wanted + 1), True, key=is_too_many)

        # No layout takes less of a shared consumable than one host does.
        if not hosts or not has_shared_room([(hosts[0], demand.slots)]):
            return None
        if whole := next((host for host in hosts if has_room(host, demand.slots, True)), None):
            return [(whole, demand.slots)]
        layout, missing = list[tuple[str, int]](), demand.slots
        for host in hosts if spread and demand.slots > 1 else ():
            if slots := most_slots(host, missing, is_master=not layout):
                layout.append((host, slots))
                if not (missing := missing - slots):
                    return layout if has_shared_room(layout) else None
        return None

    def lacking(self, demand: Demand, hosts: Sequence[str], room: Room, spread: bool) -> list[str]:
        """The consumables that keep a job from fitting."""
        if not hosts or self.fit(demand, hosts, room, spread):
            return []
        alone = [n for n in demand.names if not self.fit(demand.only(n), hosts, room, spread)]
        # Otherwise each can be had somewhere, but not on the same host.
        return alone or [name for name in demand.names if name in self._known - self._shared]


def is_within(amount: float, room: float) -> bool:
    # Grid Engine prints a size with three decimals, as in 8.535G.
    return amount * (0.999 if amount > units.MIB else 1) <= room + 1e-9


def parse_amount(text: str) -> float:
    """A number, a size or a time, for a caller that cannot read the complex's type."""
    if text.count(":") == 3:  # Open Cluster Scheduler's qhost puts days before a long time.
        days, _, rest = text.partition(":")
        return int(days) * 86400 + parse_amount(rest)
    if ":" in text:
        return units.parse_seconds(text)
    return units.parse_size(text) if text[-1:].isalpha() else units.parse_number(text)
