"""What the pushing process does. It may wait for qconf, which the service itself never does."""

import selectors
import socket
import time
from math import inf
from time import monotonic

from msgspec import Struct

from loadsensors.claims.inbox import Inbox
from loadsensors.errors import GridEngineError
from loadsensors.gridengine import capacities, idle_calls, resource_maps
from loadsensors.gridengine.capacities import Key
from loadsensors.gridengine.wire import GLOBAL, LoadValue
from loadsensors.runtime.channel import Channel
from loadsensors.runtime.site import Site
from loadsensors.sampler.report import pusher_complex
from loadsensors.sampler.state import Push
from loadsensors.service import ended_jobs
from loadsensors.service.election import Election

LEAST_GAP = 0.1
#: So the service can tell an idle pusher from a hung one.
HEARTBEAT = 5.0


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
    def __init__(self, site: Site) -> None:
        self._host, self._inbox = site.host, Inbox(site)
        self._writer = capacities.Writer(LEAST_GAP)
        self._elections: dict[str, Election] = {}
        self._orders: list[ProbeCapacities] = []
        self._read_for: set[Key] = set()
        self._ended_jobs = ended_jobs.EndedJobs(site.host_dir)
        self._state, self._idle_gap = Push(), capacities.CHECK_EVERY

    def run(self, connection: socket.socket) -> None:
        channel = Channel(connection, list[ProbeCapacities])
        beat_at, selector = monotonic(), selectors.PollSelector()
        selector.register(connection, selectors.EVENT_READ)
        while True:
            has_news = (
                self._writer.differs(self._wanted(renew=False)) or not self._elections_known()
            )
            wait = max(self._writer.due_in(has_news, self._idle_gap), 0) if self._orders else inf
            look = ended_jobs.LOOK_EVERY if self._ended_jobs.awaited else HEARTBEAT
            if selector.select(min(wait, look)):
                self._take([self._orders, *channel.receive()][-1])
            elif wait <= look:
                self._state = self._sync()
                self._idle_gap, beat_at = self._next_idle_gap(), -inf
            if self._ended_jobs.have_arrived():
                self._writer.owe_trigger()
            if monotonic() >= beat_at + HEARTBEAT:
                channel.send(self._state)
                beat_at = monotonic()

    def _next_idle_gap(self) -> float:
        """An election needs a quick look, and so does a problem that somebody may be fixing."""
        if self._state.problem or any(order.is_global for order in self._orders):
            return capacities.CHECK_EVERY
        now = time.time()
        return idle_calls.latest_turn(self._host, now) + idle_calls.EVERY - now

    def _take(self, orders: list[ProbeCapacities]) -> None:
        self._orders = orders
        free = {name: count for order in orders for name, count in order.free.items()}
        offered = (each for order in orders for each in order.capacities if each.name in free)
        self._ended_jobs.note({name: int(float(text)) - free[name] for _, name, text in offered})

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
        if own := self._writer.held_on(self._host):
            self._inbox.fill(own)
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
