"""What the pushing process does. It may wait for qconf, which the service itself never does."""

import select
import socket
import time
from time import monotonic

from msgspec import Struct

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import capacities, resource_maps
from loadsensors.gridengine.capacities import Key
from loadsensors.gridengine.wire import GLOBAL, LoadValue
from loadsensors.runtime.channel import Channel
from loadsensors.sampler.report import pusher_complex
from loadsensors.sampler.state import Push
from loadsensors.service import ended_jobs
from loadsensors.service.election import Election

LEAST_GAP = 0.1


class ProbeCapacities(Struct):
    """The capacities of one probe."""

    probe: str
    is_global: bool
    healthy: bool
    capacities: list[LoadValue]
    #: By consumable, for one that the site has made an RSMAP.
    ids: dict[str, tuple[str, ...]]
    #: Only of a global probe.
    error: str = ""
    #: By consumable whose items have ids.
    free: dict[str, int] = {}


class Pushing:
    def __init__(self, host: str) -> None:
        self._host = host
        self._writer = capacities.Writer(LEAST_GAP)
        self._elections: dict[str, Election] = {}
        self._orders: list[ProbeCapacities] = []
        self._read_for: set[Key] = set()
        self._ended_jobs = ended_jobs.EndedJobs(host)

    def run(self, connection: socket.socket) -> None:
        channel = Channel(connection, list[ProbeCapacities])
        while True:
            has_news = (
                self._writer.differs(self._wanted(renew=False)) or not self._elections_known()
            )
            wait = max(self._writer.due_in(has_news), 0) if self._orders else None
            is_looking = (
                self._ended_jobs.awaited and wait is not None and wait > ended_jobs.LOOK_EVERY
            )
            timeout = ended_jobs.LOOK_EVERY if is_looking else wait
            if select.select([connection], [], [], timeout)[0]:
                self._take([self._orders, *channel.receive()][-1])
            elif not is_looking:
                channel.send(self._sync())
            elif self._ended_jobs.have_arrived():
                self._writer.owe_trigger()

    def _take(self, orders: list[ProbeCapacities]) -> None:
        self._orders = orders
        free = {name: count for order in orders for name, count in order.free.items()}
        offered = (each for order in orders for each in order.capacities if each.name in free)
        self._ended_jobs.note(
            free, {name: int(float(text)) - free[name] for _, name, text in offered}
        )

    def _sync(self) -> Push:
        shared = [order.probe for order in self._orders if order.is_global]
        try:
            self._read_maps()
            wanted = self._wanted(renew=True)
            watched = [host for host, _ in self._unreadable_maps()]
            self._writer.sync(wanted, also_read=watched + [GLOBAL] * bool(shared))
        except GridEngineError as error:
            self._elections.clear()  # Another host may take over meanwhile.
            return Push(problem=_with_cure(str(error), self._host))
        for probe in shared:
            stamp = self._writer.held.get(_stamp_key(probe))
            self._elections.setdefault(probe, Election(self._host)).observe(stamp, monotonic())
        standby = [
            p for p in shared if self._elections[p].holder and not self._elections[p].is_ours
        ]
        in_force = [key[1] for key, value in wanted.items() if self._writer.held.get(key) == value]
        problems = [*self._writer.refusals(wanted).values(), *self._unreadable_maps().values()]
        return Push(in_force=in_force, standby=standby, problem=next(iter(problems), None))

    def _keys(self) -> set[Key]:
        return {(host, name) for order in self._orders for host, name, _ in order.capacities}

    def _unreadable_maps(self) -> dict[Key, str]:
        return {
            (host, name): reason
            for host, name in sorted(self._keys())
            if (reason := resource_maps.why_unreadable(name, self._writer.held_on(host)))
        }

    def _read_maps(self) -> None:
        """A map's ids are the site's, and a count in its place would lose them."""
        keys = self._keys()
        has_map = any(resource_maps.is_map(name, self._writer.held_on(host)) for host, name in keys)
        if keys != self._read_for or (has_map and self._writer.differs(self._wanted(renew=False))):
            self._writer.read({host for host, _ in keys})
            self._read_for = keys

    def _elections_known(self) -> bool:
        return all(order.probe in self._elections for order in self._orders if order.is_global)

    def _wanted(self, renew: bool) -> dict[Key, str]:
        wanted = {}
        for order in self._orders:
            if order.is_global:
                election = self._elections.get(order.probe, Election(self._host))
                stamp = election.bid(order.healthy, monotonic(), time.time(), order.error)
                if not stamp:
                    continue
                if renew or not election.is_ours:
                    wanted[_stamp_key(order.probe)] = stamp
            for host, name, text in order.capacities:
                values = {name: text}
                if resource_maps.is_map(name, held := self._writer.held_on(host)):
                    values = resource_maps.offering(name, order.ids.get(name, ()), held)
                wanted |= {(host, own): value for own, value in values.items()}
        return wanted


def _stamp_key(probe: str) -> Key:
    return GLOBAL, pusher_complex(probe).name


def _with_cure(problem: str, host: str) -> str:
    if "admin host" in problem:
        return f"{problem}; make it one with: qconf -ah {host}"
    if "must be manager" in problem:
        return f"{problem}; run the service as a Grid Engine manager"
    return problem
