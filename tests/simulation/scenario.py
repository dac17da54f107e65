"""A seed's pool, workload and faults, and the promises that each run must keep."""

import asyncio
import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from loadsensors.cells.pools import Limits, Pool
from tests.simulation import virtual_time
from tests.simulation.lab import Lab

IDS = tuple(f"c{number:02}" for number in range(1, 13))
BOARDS = {"c[01-04]": {"board": "a"}, "c[05-12]": {"board": "b"}}
KINDS = {
    "plain": {},
    "limits": {"limits": Limits(cells=6)},
    "offers": {"offers": ("offers",)},
    "contiguous": {"contiguous": True},
    "acquire": {"acquire": ("acquire",)},
}
USERS = "alice", "bob", "carol"
ARRIVALS = 150
LONGEST_USE = 12
#: The manual's bound: the longest remaining lease, and so many seconds more.
SLACK = 20
#: What each job that waits for something else can add: its unused turn, and the rounds around it.
UNUSED_TURN = 35
#: An outage adds its own length, and this.
RECOVERY = 45


@dataclass
class Outcome:
    kind: str
    starts: int
    requeues: int
    #: Each request with its start and its cells.
    trace: list
    steps: int = 0


def simulate(seed):
    """Raises AssertionError if a promise is broken."""

    async def main():
        rng = random.Random(seed)
        kind = list(KINDS)[seed % len(KINDS)]
        pool = Pool(ids=IDS, hosts=("node1",), attributes=BOARDS, **KINDS[kind])
        lab = Lab(Path(folder), pool, rng)
        with lab.wired():
            await lab.start_server()
            scenario = Scenario(lab, rng, kind)
            playing = lab.spawn(scenario.play())
            await asyncio.wait([playing, lab.failure], return_when=asyncio.FIRST_COMPLETED)
            (lab.failure if lab.failure.done() else playing).result()
        requests = lab.requests.values()
        trace = [(request.name, request.started, request.cells) for request in requests]
        return Outcome(kind, len(requests), sum(request.requeues for request in requests), trace)

    with tempfile.TemporaryDirectory() as folder:
        outcome, steps = virtual_time.run(main)
    outcome.steps = steps
    return outcome


class Scenario:
    def __init__(self, lab, rng, kind):
        self._lab, self._rng, self._kind = lab, rng, kind
        #: Spans of time, each with the seconds by which it may delay a request.
        self._excuses = []
        #: The same, for the cells that a kept lease withholds from everybody but its own jobs.
        self._kept = []

    async def play(self):
        lab, rng = self._lab, self._rng
        faults = rng.sample(self._faults(), rng.choice([0, 0, 1, 2]))
        running = [lab.spawn(self._later(rng.uniform(0, ARRIVALS), fault)) for fault in faults]
        if rng.random() < 0.5:
            running.append(lab.spawn(self._later(rng.uniform(0, ARRIVALS), self._work_on_lease)))
        if rng.random() < 0.5:  # A long array, which has its two cells to itself.
            await lab.qsub("dave", "cells_ids=c11+c12,h_rt=9", rng.uniform(2, 4), tasks=30)
            usable = IDS[:10]
        else:
            usable = IDS
        end = time.time() + ARRIVALS
        while time.time() < end:
            await asyncio.sleep(rng.expovariate(0.4))
            await self._arrive(usable)
        await asyncio.gather(*running)
        for _ in range(3000):
            if all(request.ended for request in lab.requests.values()):
                break
            await asyncio.sleep(1)
        self._judge()
        await asyncio.sleep(LONGEST_USE)
        left = [lease for lease in lab.server.pool.leases() if lease.owner != "booker"]
        assert not left, f"leases outlive their users: {left}"

    async def _arrive(self, usable):
        lab, rng = self._lab, self._rng
        owner, seconds = rng.choice(USERS), rng.uniform(1, LONGEST_USE)
        count = rng.choice([1, 1, 1, 1, 1, 1, 2, 2, 3, 6])
        first = rng.randrange(len(usable) - count + 1)
        ids, chance = usable[first : first + count], rng.random()
        if chance < 0.15:
            ask = {"ids": ids} if rng.random() < 0.5 else {"count": count}
            lab.spawn(lab.wait_outside(owner, seconds, **ask))
            return
        if chance < 0.6:
            text = f"cells_ids={'+'.join(ids)}"
        elif chance < 0.8:
            text = f"cells={min(count, 4)},cells_where=board:{rng.choice('ab')}"
        else:
            text = f"cells={count}"
        tasks = rng.choice([1] * 7 + [4])
        await lab.qsub(owner, f"{text},h_rt={int(seconds) + 3}", seconds, tasks)

    async def _work_on_lease(self):
        """One job after another on a kept lease, or on a booking that has yet to begin."""
        lab, rng, came = self._lab, self._rng, time.time()
        ahead = rng.choice([0, rng.uniform(20, 40)])
        if not (lease := await lab.keep("fred", rng.randint(1, 3), ahead)):
            return
        lab.kept.append(lease)
        own = []
        for _ in range(rng.randint(2, 5)):
            by_ids = bool(ahead) and rng.random() < 0.3
            own += await lab.qsub_on(lease, rng.uniform(0.1, 6), rng.choice([1, 1, 3]), by_ids)
            await asyncio.sleep(rng.uniform(0, 15))
        for _ in range(3000):
            if all(request.ended for request in own):
                break
            await asyncio.sleep(0.5)
        lab.kept.remove(lease)
        await lab.release(lease)
        self._kept.append((came, time.time(), time.time() - came + LONGEST_USE))

    # Faults

    def _faults(self):
        faults = [self._crash, self._lose_qmaster, self._reschedule, self._book, self._get_stuck]
        return faults + [self._go_cold] * 3 * (self._kind == "acquire")

    async def _later(self, seconds, fault):
        await asyncio.sleep(seconds)
        await fault()

    def _excuse(self, seconds, lasting=None):
        self._excuses.append((time.time(), time.time() + (lasting or seconds), seconds))

    async def _crash(self):
        self._excuse((seconds := self._rng.uniform(0.1, 20)) + RECOVERY)
        self._lab.kill_server()
        await asyncio.sleep(seconds)
        await self._lab.start_server()

    async def _lose_qmaster(self):
        self._excuse((seconds := self._rng.uniform(1, 30)) + RECOVERY)
        self._lab.engine.is_down = True
        await asyncio.sleep(seconds)
        self._lab.engine.is_down = False

    async def _reschedule(self):
        for _ in range(4):
            self._excuse(RECOVERY)
            self._lab.reschedule()
            await asyncio.sleep(self._rng.uniform(1, 10))

    async def _book(self):
        ahead, seconds = self._rng.uniform(20, 60), self._rng.uniform(5, 30)
        self._excuse(ahead + seconds)
        await self._lab.book("booker", ahead, seconds, count=self._rng.randint(1, 4))

    async def _get_stuck(self):
        """A job whose cells come, and whose slot never does."""
        self._excuse(UNUSED_TURN + LONGEST_USE + SLACK, lasting=10**6)
        await self._lab.qsub("erin", "cells=3,cells_where=board:a,h_rt=9", 1, is_stuck=True)

    async def _go_cold(self):
        self._excuse((seconds := self._rng.uniform(5, 90)) + RECOVERY)
        self._lab.cold |= set(cells := self._rng.sample(IDS, 6))
        await asyncio.sleep(seconds)
        self._lab.cold -= set(cells)

    # Promises

    def _judge(self):
        requests = list(self._lab.requests.values())
        for request in requests:
            assert request.ended, f"never served: {request}"
            assert request.requeues <= 2, f"requeued more than twice: {request}"
        for request in (each for each in requests if each.is_in_line):
            # It is the first in line once all older requests that compete with it have started.
            # Grid Engine's submit times are whole seconds.
            older = requests[: requests.index(request)]
            older += [
                each
                for each in requests
                if int(each.came) == int(request.came) and each.started < request.started
            ]
            starts = (each.started for each in older if self._compete(each, request))
            first_at = max([request.came, *starts])
            excused = _excused([*self._excuses, *self._kept], first_at, request)
            # Under a limit, it first waits for its owner's other leases, and then for its cells.
            bound = LONGEST_USE * (1 + (self._kind == "limits")) + SLACK + excused
            waited = request.started - first_at
            assert waited <= bound, (
                f"starved: {waited:.0f} s as the first, not {bound:.0f}: {request}"
            )

        on_lease = [each for each in requests if each.lease]
        for request in on_lease:
            ends = (each.ended for each in on_lease if each.ended <= request.ended - 0.01)
            idle_since = max([request.came, request.lease.since, *ends])
            bound = SLACK + _excused(self._excuses, idle_since, request)
            assert request.started - idle_since <= bound, f"its lease stood idle: {request}"

    def _compete(self, one, other):
        is_limited = self._kind == "limits" and one.owner == other.owner
        return is_limited or one.wish.eligible & other.wish.eligible


def _excused(spans, first_at, request):
    """The seconds by which these spans of time may have delayed it."""
    own = (seconds for start, end, seconds in spans if start < request.started and first_at < end)
    return sum(own)
