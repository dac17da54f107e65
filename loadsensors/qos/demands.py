"""What the jobs that are due need of consumables. qmaster is asked about each job only rarely."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from loadsensors.gridengine import qhost, requests
from loadsensors.gridengine.consumables import Demand, Stock
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.qos.policy import Job

#: No event reports a `qalter -l` or `qalter -R`, so a job is read again after this time.
LIFETIME = 60.0


class Known(NamedTuple):
    demand: Demand
    #: It has `-R y`.
    reserves: bool


class Shortages:
    """Which jobs a consumable holds back, as one job after another takes its share."""

    def __init__(self, demands: Mapping[int, Demand], stock: Stock, hosts: Iterable[str]) -> None:
        self._demands, self._stock, self._hosts = demands, stock, list(hosts)
        # A backlog has many jobs that are alike.
        self._lacking: dict[Demand, list[str]] = {}

    def lacking(self, number: int) -> list[str]:
        if not (demand := self._demands.get(number)) or not demand.requests:
            return []
        if demand not in self._lacking:
            hosts = list(filter(demand.may_use, self._hosts))
            self._lacking[demand] = self._stock.lacking(demand, hosts, self._stock.now, spread=True)
        return self._lacking[demand]

    def take(self, number: int, tasks: int) -> None:
        if not (demand := self._demands.get(number)) or not demand.requests:
            return
        hosts = list(filter(demand.may_use, self._hosts))
        for _ in range(tasks):
            if not (layout := self._stock.fit(demand, hosts, self._stock.now, spread=True)):
                break
            self._stock.take(demand, layout)
        # What was lacking is still lacking.
        self._lacking = {demand: names for demand, names in self._lacking.items() if names}


class Demands:
    def __init__(self) -> None:
        self._known: dict[int, Known] = {}
        self._cleared = -math.inf

    def keep_only(self, numbers: Collection[int]) -> None:
        if time.monotonic() - self._cleared > LIFETIME:
            numbers, self._cleared = (), time.monotonic()
        self._known = {number: job for number, job in self._known.items() if number in numbers}

    def of(self, slots: Mapping[int, int], again: Collection[int] = ()) -> dict[int, Known]:
        """`slots` has the jobs, by number. A job that has ended is left out."""
        for number in again:
            self._known.pop(number, None)
        for number, job in requests.of_jobs(sorted(slots.keys() - self._known.keys())).items():
            self._known[number] = Known(Demand.of(job, slots[number]), job.reserves)
        # `qalter -pe` changes the slots, which each cycle knows afresh.
        return {
            number: Known(replace(known.demand, slots=slots[number]), known.reserves)
            for number in slots
            if (known := self._known.get(number))
        }

    def shortages(self, jobs: Iterable[Job]) -> Shortages:
        demands = {n: job.demand for n, job in self.of({j.number: j.slots for j in jobs}).items()}
        if not (names := sorted({name for demand in demands.values() for name in demand.names})):
            return Shortages({}, Stock({}), ())
        found = qhost.values(names)
        hosts = (name for name, host in found.items() if name != GLOBAL and host.takes_jobs)
        return Shortages(demands, Stock.of(found, names), hosts)
