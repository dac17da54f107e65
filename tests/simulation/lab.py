"""One pool with its real server, its jobs' hooks, its outside users, and the hardware itself."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

from msgspec.structs import replace

from loadsensors.cells import jobs
from loadsensors.cells.model import Arrival, Ask, Attempt, Ending, Reserve, Survivors
from loadsensors.cells.picking import Layout
from loadsensors.cellserver.jobs.rounds import Rounds
from loadsensors.cellserver.leases import bookings
from loadsensors.cellserver.leases.clock import Clock
from loadsensors.cellserver.leases.ledger import Ledger, Retry
from loadsensors.cellserver.leases.rules import LeaseRules, terms
from loadsensors.cellserver.leases.tasks import LeaseTasks
from loadsensors.errors import Busy, Error, Unavailable
from loadsensors.runtime.commands import Finished
from tests.simulation.engine import Engine, Job

MARKS = {jobs.MARK: "1"}


@dataclass
class Request:
    """A task of a job, or an outside user's wait."""

    name: str
    owner: str
    wish: object
    seconds: float
    came: float
    #: It stands in the server's line, and does not depend on the scheduler's order.
    is_in_line: bool
    started: float | None = None
    ended: float | None = None
    cells: tuple = ()
    requeues: int = 0
    #: The kept lease or the booking that it takes turns on.
    lease: object = None


class Lab:
    def __init__(self, folder, pool, rng, slots=1000):
        self.pool, self.layout, self.rng = pool, Layout("cells", pool), rng
        self.engine = Engine(slots, lambda task: self.spawn(self._run_task(task)))
        self.requests, self.booked, self.kept = {}, [], []
        #: Who really uses each cell, which is what the server is judged by.
        self.users = {}
        #: What the site's `acquire` refuses.
        self.cold = set()
        self._path, self._numbers = folder / "cells.db", itertools.count(1)
        self._own_tasks, self._running, self.server = set(), {}, None
        self.failure = asyncio.get_running_loop().create_future()

    @contextmanager
    def wired(self):
        """Stands in for the programs that the server starts, and for its threads."""
        engine = self.engine
        stand_ins = {
            "asyncio.to_thread": self._in_thread,
            "os._exit": lambda _: None,
            "loadsensors.runtime.logs.info": lambda *_, **__: None,
            "loadsensors.runtime.logs.error": self._log_error,
            "loadsensors.gridengine.qstat.jobs": engine.qstat,
            "loadsensors.gridengine.requests.of_jobs": engine.details,
            "loadsensors.gridengine.client.run": engine.run,
            "loadsensors.gridengine.client.limited_by_quotas": set,
            "loadsensors.gridengine.queue_limits.by_tag": lambda _: {},
            "loadsensors.cellserver.jobs.rounds.current": dict,
            "loadsensors.cellserver.leases.site_commands.run": self._site_command,
        }
        with ExitStack() as stack:
            for name, stand_in in stand_ins.items():
                stack.enter_context(patch(name, stand_in))
            stack.callback(self.kill_server)
            self.spawn(engine.schedule())
            self.spawn(self._tell_of_survivors())
            yield

    def spawn(self, work):
        self._own_tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(lambda _: task.cancelled() or self._fail(task.exception()))
        return task

    # The server

    async def start_server(self):
        ledger = Ledger(self._path)
        ledger._db.execute("PRAGMA synchronous = OFF")  # No power fails here.
        clock = Clock(time.time, time.monotonic)
        tasks = LeaseTasks(rules := LeaseRules(ledger, {"cells": self.pool}, clock), clock)
        rounds = Rounds(tasks)
        await rounds.audit()
        tasks.waiting.restore()
        tasks.start()
        rounds.start()
        self.server = SimpleNamespace(
            rules=rules, tasks=tasks, rounds=rounds, pool=rules.pool("cells")
        )

    def kill_server(self):
        if server := self.server:
            self.server, server.tasks.waiting.is_stopping = None, True
            server.rules.listeners.clear()
            server.rules.ledger.close()
            server.tasks.spawn = lambda work: work.close()
            for task in server.tasks._tasks:
                task.remove_done_callback(server.tasks._finished)
                task.cancel()

    async def _ask(self, request):
        """A request to the server, which fails if that is down or dies meanwhile."""
        if self.server:
            await asyncio.wait([task := self.server.tasks.spawn(request(self.server))])
            if not task.cancelled():
                return task.result()
        raise Unavailable("no answer from the cell server")

    # Users

    async def qsub(self, owner, text, seconds, tasks=1, is_stuck=False):
        """`text` is a -l list. The JSV's own rules rewrite it."""
        hard = dict(pair.split("=", 1) for pair in text.split(","))
        job = Job(next(self._numbers), owner, hard, dict(MARKS), is_stuck)
        wishes = []
        asking = SimpleNamespace(
            turn_requests=lambda _, wish: wishes.append(wish) or {}, reserved=lambda *_: None
        )
        job.marks[jobs.PoolNames("cells").note] = jobs.rewrite(
            "cells", self.layout, hard, False, asking
        )
        (wish,) = wishes
        arrival = Arrival(job.number, owner, wish.ask, float(hard.get("h_rt", 0)) or None, tasks)
        try:
            takes_turns = await self._ask(lambda server: server.rounds.arrive(server.pool, arrival))
        except Unavailable:
            takes_turns = not jobs.is_countable("cells", self.pool, wish)
        if takes_turns:
            hard["cells_turn"] = jobs.turn_request(job.number)
            hard |= {"cells_tasks": "1"} if tasks > 1 else {}
        self.engine.add(job, tasks)
        is_in_line = takes_turns or bool(wish.ask.ids and wish.count > 1)
        for task in () if is_stuck else job.tasks.values():
            self.requests[task.key] = Request(
                task.key, owner, wish, seconds, time.time(), is_in_line
            )
        return job.number

    async def qsub_on(self, lease, seconds, tasks, by_ids):
        """A job of the lease's owner. qsub fails while the server is down, and is repeated."""
        hard = {"cells_host": "true", "h_rt": str(int(seconds) + 3)}
        ask = Ask(ids=lease.cells) if by_ids else lease.id
        if by_ids:
            hard |= {"cells": str(len(lease.cells))} | {f"cells.{c}": "1" for c in lease.cells}
        note = jobs.IDS + "+".join(lease.cells) if by_ids else jobs.LEASE + lease.id
        job = Job(next(self._numbers), lease.owner, hard, MARKS | {"LOADSENSORS_ASK_cells": note})
        arrival = Arrival(job.number, lease.owner, ask, float(hard["h_rt"]), tasks)
        assert await self._persist(lambda server: server.rounds.arrive(server.pool, arrival))
        hard["cells_turn"] = jobs.turn_request(job.number)
        hard |= {"cells_tasks": "1"} if tasks > 1 else {}
        self.engine.add(job, tasks)
        wish = self.layout.wish(Ask(ids=lease.cells))
        own = [
            Request(task.key, lease.owner, wish, seconds, time.time(), False, lease=lease)
            for task in job.tasks.values()
        ]
        self.requests |= {request.name: request for request in own}
        return own

    async def keep(self, owner, count, ahead):
        """As `cells reserve --keep`, with --wait or with --from."""
        asked, name = Reserve(count=count, seconds=10**4, wait=10**5), f"kept by {owner}"
        wanted, retry = replace(terms(owner, 10**4), keep=True), Retry(name, b"")

        async def reserve(server):
            if ahead:
                wish, start = server.pool.layout.wish(asked), time.time() + ahead
                return bookings.book(server.rules, server.pool, wish, wanted, start)
            with server.tasks.waiting.visit(server.pool, owner, asked, name) as visit:
                return await server.tasks.reserve(
                    server.pool, visit.place, wanted, visit, asked.wait, retry
                )

        with suppress(Busy):
            return await self._persist(reserve)

    async def release(self, lease):
        await self._persist(lambda server: _give_back(server, lease.id))

    async def wait_outside(self, owner, seconds, **ask):
        """As `cells reserve --wait`, which asks again after an outage."""
        name, asked = (
            f"outside {len(self.requests)}",
            Reserve(**ask, seconds=seconds + 5, wait=10**5),
        )
        request = Request(name, owner, self.layout.wish(asked), seconds, time.time(), True)
        self.requests[name] = request

        async def reserve(server):
            with server.tasks.waiting.visit(server.pool, owner, asked, name) as visit:
                wanted, retry = terms(owner, asked.seconds), SimpleNamespace(key=name, request=b"")
                return await server.tasks.reserve(
                    server.pool, visit.place, wanted, visit, asked.wait, retry
                )

        lease = await self._persist(reserve)
        await self._use(request, lease.cells)
        await self.release(lease)

    async def book(self, owner, ahead, seconds, **ask):
        async def book(server):
            wish = server.pool.layout.wish(Ask(**ask))
            return bookings.book(
                server.rules, server.pool, wish, terms(owner, seconds), time.time() + ahead
            )

        with suppress(Busy, Unavailable):
            self.booked.append(await self._ask(book))

    def reschedule(self):
        """`qmod -rj`. qmaster frees the job's consumables before its epilog has run."""
        if self._running and not self.engine.is_down:
            self._running.pop(self.rng.choice(sorted(self._running))).set()

    # Hosts and hardware

    async def _run_task(self, task):
        request, rng = self.requests[task.key], self.rng
        attempt = Attempt("node1", f"{next(self._numbers)}.1", f"/spool/{task.key}", 0)
        await asyncio.sleep(rng.uniform(0.03, 0.3))
        status = None
        try:
            told = await self._ask(lambda server: server.rounds.claim(task.key, attempt))
        except (Busy, Unavailable) as error:
            request.requeues += isinstance(error, Busy)
        else:
            killed = self._running[task.key] = asyncio.Event()
            status = await self._use(request, told["SGE_HGR_cells"].split(), killed, task)
            if not killed.is_set():
                del self._running[task.key]
        with suppress(Error):
            await self._ask(lambda server: server.rounds.release(task.key, Ending(attempt, status)))
        await asyncio.sleep(rng.uniform(0, 1))  # execd looks for ended jobs once a second.
        while self.engine.is_down:
            await asyncio.sleep(1)
        if status is None:
            self.engine.requeue(task)
        elif status == 0:
            self.engine.remove(task)

    async def _use(self, request, cells, killed=None, task=None):
        """Checks what was given, and keeps it for a while. Returns the job's exit status."""
        assert any(request.wish.offers(self.layout.mask(cells))), f"{request} got {cells}"
        assert not (twice := self.users.keys() & cells), f"{request} got {twice} of {self.users}"
        self.users |= dict.fromkeys(cells, request)
        held = Counter(user.owner for user in self.users.values())[request.owner]
        assert held <= (self.pool.limits.cells or held), f"{request.owner} has {held} cells"
        request.started, request.cells = request.started or time.time(), tuple(cells)
        self._check_bookings(request)
        for lease in (each for each in self.kept if set(each.cells) & set(cells)):
            is_before = time.time() + request.seconds <= lease.since
            assert lease.owner == request.owner or is_before, f"{request} got cells of {lease}"
        status = 0
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for((killed or asyncio.Event()).wait(), request.seconds)
            status, task.job.tasks[task.index] = 137, type(task)(task.job, task.index, 0)
            self.engine.requeue(task.job.tasks[task.index])
            await asyncio.sleep(self.rng.uniform(0, 2))
        self.users = {cell: user for cell, user in self.users.items() if cell not in cells}
        request.ended = time.time() if status == 0 else None
        return status

    def _check_bookings(self, request):
        for booking in (each for each in self.booked if set(each.cells) & set(request.cells)):
            is_clear = (
                time.time() + request.seconds <= booking.since or booking.expires <= time.time()
            )
            assert is_clear, f"{request} runs into {booking}"

    async def _tell_of_survivors(self):
        """As the pool's probe on the host does."""

        async def tell(server):
            for lease in server.pool.summary().lost:
                left = sum(user.name == lease.job for user in self.users.values())
                server.rounds.hear(lease.id, Survivors(lease.run.attempt, left))

        while True:
            await asyncio.sleep(2)
            with suppress(Error):
                await self._ask(tell)

    async def _site_command(self, pool, command, lease=None, **told):
        """Its `offers` knows only what is idle now, and takes only neighbours."""
        await asyncio.sleep(self.rng.uniform(0.01, 0.1))
        if command == pool.settings.acquire:
            return Finished(command, int(bool(self.cold & set(lease.cells))), "", "cold")
        ids, count = self.pool.ids, int(told["LOADSENSORS_COUNT"])
        runs = (
            [told["LOADSENSORS_IDS"].split()]
            if told["LOADSENSORS_IDS"]
            else [ids[at : at + count] for at in range(len(ids) - count + 1)]
        )
        idle = (" ".join(run) for run in runs if self.users.keys().isdisjoint(run))
        return Finished(command, 0, "\n".join(idle), "")

    async def _persist(self, request):
        while True:
            with suppress(Unavailable):
                return await self._ask(request)
            await asyncio.sleep(1)

    async def _in_thread(self, function, *arguments, **options):
        """The answer is a little old when it arrives."""
        await asyncio.sleep(self.rng.uniform(0.005, 0.03))
        result = function(*arguments, **options)
        await asyncio.sleep(self.rng.uniform(0.005, 0.03))
        return result

    def _log_error(self, _, exc_info=None, **__):
        self._fail(exc_info)

    def _fail(self, error):
        if error and not self.failure.done():
            self.failure.set_exception(error)


async def _give_back(server, lease_id):
    if lease := server.rules.leases.get(lease_id):
        server.rules.release(lease, "released")
    elif booking := server.rules.bookings.get(lease_id):
        bookings.cancel(server.rules, booking, "released")
