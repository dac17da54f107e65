"""The round that compares the ledger with qstat, and what jobs tell us between rounds."""

import asyncio
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from loadsensors.cells import cells_file, jobs
from loadsensors.cells.jobs import PoolNames
from loadsensors.cells.model import (
    TIME_TO_SUBMIT,
    Arrival,
    Ask,
    Attempt,
    Code,
    Ending,
    Lease,
    ReserveFor,
    Survivors,
)
from loadsensors.cellserver.jobs import lending, reservations
from loadsensors.cellserver.jobs.audit import Audit
from loadsensors.cellserver.jobs.job_leases import PROLOG_WAIT, JobLeases
from loadsensors.cellserver.jobs.mirror import Mirror
from loadsensors.cellserver.jobs.parking import Parking
from loadsensors.cellserver.jobs.snapshot import TIME_TO_ACCEPT, Snapshot, take
from loadsensors.cellserver.jobs.turns import Turns
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import terms
from loadsensors.cellserver.leases.tasks import LeaseTasks
from loadsensors.errors import Busy, Error, GridEngineError, NotFound, Refused, Unavailable
from loadsensors.gridengine import client, forks, queue_limits, requests, restarts
from loadsensors.gridengine.requests import JobDetails
from loadsensors.gridengine.reservations import Reservation, current
from loadsensors.gridengine.wire import granted_variable
from loadsensors.runtime import logs
from loadsensors.why import cell_job
from loadsensors.why.cell_job import OnLease

ROUND_EVERY = 2.0
LIMITS_EVERY = 10.0
RESERVATIONS_EVERY = 5.0
#: How often to read the requests of waiting cell jobs again, since qalter tells us nothing.
REQUESTS_EVERY = 30.0
#: While a job is about to end or to be pending again.
QUICK_ROUND = 0.1
LONGEST_ENDING = 5.0
LONGEST_AUDIT = 5.0
#: How long a qsub waits for its job's turn to reach qmaster. The JSV waits 2 s for us.
LONGEST_ARRIVAL = 1.5


class Rounds:
    def __init__(self, tasks: LeaseTasks) -> None:
        self._tasks, self._rules = tasks, tasks.rules
        self._asking_hosts, self._reading_reservations = asyncio.Lock(), asyncio.Lock()
        self._pools = [pool for pool in self._rules.pools.values() if pool.settings.hosts]
        self._stirred = asyncio.Event()
        self._turns: dict[PoolState, Turns] = {}
        self._mirror = Mirror(self._rules, self._turns)
        self._parking = Parking(
            self._rules, self._pools, self._stirred.set, self._mirror.wake_scheduler
        )
        self._turns |= {pool: Turns(self._rules, pool, self._parking) for pool in self._pools}
        self._leases = JobLeases(tasks, self._turns, self._parking)
        #: The parked jobs for which the site's `acquire` runs.
        self._acquiring: dict[str, asyncio.Task[None]] = {}
        self._audits = {pool: Audit(self._rules, pool) for pool in self._pools}
        self._reservations: dict[int, Reservation] = {}
        #: The jobs with `-R y` whose turn has come.
        self._reserving: set[int] = set()
        self._is_running = False
        self._snapshot = Snapshot()
        self._requests_read_at = time.monotonic()
        self._one_round = asyncio.Lock()
        #: When each job's epilog ran, and what it had. We wake the scheduler once qmaster knows.
        self._ending: dict[str, tuple[float, list[Lease]]] = {}

    async def audit(self) -> None:
        """Before anybody can ask for a cell."""
        with suppress(Error, asyncio.TimeoutError):
            if self._pools:
                await asyncio.wait_for(self._catch_up(), LONGEST_AUDIT)
        for audit in self._audits.values():
            with suppress(Unavailable):
                audit.note_silence()

    def start(self) -> None:
        if self._pools and not self._is_running:
            self._is_running = True
            self._tasks.spawn(self._follow_reservations())
            self._tasks.spawn(self._mirror.run())
            self._tasks.spawn(self._go_round())
            self._tasks.spawn(self._follow_limits())

    def reconfigure(self) -> None:
        self._pools[:] = [pool for pool in self._rules.pools.values() if pool.settings.hosts]
        for pool in self._audits.keys() - self._pools:
            del self._audits[pool]
            self._rules.set_doubt(pool, Code.UNRECORDED_JOBS, None)
        for pool in self._pools - self._audits.keys():
            self._audits[pool] = Audit(self._rules, pool)
            self._audits[pool].note_silence()
        self._parking.reconfigure(self._pools)
        for pool in self._turns.keys() - self._pools:
            self._turns.pop(pool).clear()
        for pool in self._pools:
            self._turns.setdefault(pool, Turns(self._rules, pool, self._parking))
        self._stirred.set()
        self.start()

    async def _follow_reservations(self) -> None:
        while True:
            with suppress(GridEngineError, Unavailable):  # The round tells of that.
                await self._read_reservations()
            await asyncio.sleep(RESERVATIONS_EVERY)

    async def _read_reservations(self) -> None:
        async with self._reading_reservations:  # An older answer must not follow a newer one.
            self._reservations = await asyncio.to_thread(current, self._reservations)
            for pool in self._pools:
                reservations.follow(self._rules, pool, self._reservations)

    async def _follow_limits(self) -> None:
        while True:
            with suppress(GridEngineError):  # The round tells of that.
                limited = await asyncio.to_thread(client.limited_by_quotas)
                for pool in self._pools:
                    if pool.has_quota != (pool.name in limited):
                        pool.has_quota = pool.name in limited
                        self._rules.changed(pool)
                tags = {pool: PoolNames(pool.name).host for pool in self._pools}
                limits = await asyncio.to_thread(queue_limits.by_tag, list(tags.values()))
                for pool, tag in tags.items():
                    pool.queue_limits = limits.get(tag, {})
            await asyncio.sleep(LIMITS_EVERY)

    async def _go_round(self) -> None:
        failing = False
        while True:
            self._stirred.clear()
            began = time.monotonic()
            try:
                await self._round()
                failing = False
            except Error as error:  # Unknown takes no lease away.
                if not failing:
                    logs.error("cannot compare the ledger with qstat", reason=str(error))
                failing = True
            # On a large cluster qstat is slow, and gets at most a third of qmaster's time from us.
            await asyncio.sleep(max(QUICK_ROUND, 2 * (time.monotonic() - began)))
            if failing or not self._ending:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), ROUND_EVERY)

    async def _round(self, unless_newer_than: float | None = None) -> None:
        async with self._one_round:
            if unless_newer_than and self._snapshot.at > unless_newer_than:
                return
            snapshot = self._snapshot = await take(self._snapshot, self._stale_jobs())
            for job, (since, _) in list(self._ending.items()):
                row = snapshot.row(job)
                if not row or row.is_pending or abs(snapshot.at - since) > LONGEST_ENDING:
                    del self._ending[job]
                    if snapshot.pending():
                        self._mirror.wake_scheduler()
            for audit in self._audits.values():
                audit.follow(snapshot, time.monotonic())
            self._note_ending_jobs()
            self._leases.follow(snapshot)
            due = self._parking.follow(snapshot)
            for turns in self._turns.values():
                turns.follow(snapshot)
            self._reserve_for_parked()
            await self._renew_reservations()
            if due:
                await self._parking.lift(due)

    async def _renew_reservations(self) -> None:
        """Son of Grid Engine gave up reserving slots for these jobs while it was not their turn."""
        called = {
            number
            for pool, turns in self._turns.items()
            for number in turns.reserving()
            if self._mirror.has_called(pool, number)
        }
        new, self._reserving = sorted(called - self._reserving), called
        for rows in filter(None, map(self._snapshot.rows.get, new)):
            # The scheduler looks at a renamed job anew, and the shipped jsv_allowed_mod has -N.
            renaming = "qalter", "-N", rows[0].name, str(rows[0].number)
            await asyncio.to_thread(client.run, *renaming, timeout=20)

    def _stale_jobs(self) -> set[int]:
        if time.monotonic() - self._requests_read_at < REQUESTS_EVERY:
            return set()
        self._requests_read_at, names = time.monotonic(), {pool.name for pool in self._pools}
        return {job.number for _, job in self._snapshot.pending() if names & job.requests.keys()}

    def _reserve_for_parked(self) -> None:
        self._acquiring = {job: task for job, task in self._acquiring.items() if not task.done()}
        for job, pool, place in self._parking.awaiting_hardware():
            if job not in self._acquiring:
                self._acquiring[job] = self._tasks.spawn(
                    self._leases.reserve_ahead(job, pool, place)
                )

    def _note_ending_jobs(self) -> None:
        ending = (self._snapshot.details.get(int(job.partition(".")[0])) for job in self._ending)
        names = [name for details in ending if details for name in details.requests]
        leases = [lease for _, own in self._ending.values() for lease in own]
        for pool in self._pools:
            named = filter(None, map(PoolNames(pool.name).cell_of, names))
            had = (cell for lease in leases if lease.pool == pool.name for cell in lease.cells)
            cells = pool.layout.mask([*named, *had])
            if cells != pool.still_booked:
                pool.still_booked = cells
                self._rules.changed(pool)

    async def _catch_up(self) -> None:
        try:
            await asyncio.shield(self._tasks.spawn(self._round(unless_newer_than=time.time())))
        except GridEngineError as error:
            raise Unavailable(str(error)) from None

    async def arrive(self, pool: PoolState, arrival: Arrival) -> bool:
        """Whether a job that is being submitted must take turns."""
        turns, ask, place = self._turns.get(pool), arrival.ask, None
        if not turns:
            return False
        if lease := lending.awaited(self._rules, pool, arrival.owner, ask):
            turns.arrive_at_lease(arrival, lease)
        elif isinstance(ask, str):
            return False
        else:
            wish = pool.layout.wish(ask)
            # The scheduler would give a counted job what we offer for the jobs on these leases.
            lends = (each.was_booked or (each.keep and pool.has_quota) for each in pool.leases())
            if jobs.is_countable(pool.name, pool.settings, wish) and not (
                pool.calendar or any(lends)
            ):
                return False
            place = turns.arrive(arrival, wish)

        async def call_if_free() -> None:
            if place and pool.settings.offers:
                await asyncio.shield(self._tasks.spawn(self._tasks.ask_for_alike(pool, place)))
            number = arrival.number
            while number in turns.called().jobs and not self._mirror.has_called(pool, number):
                await asyncio.sleep(0.01)

        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(call_if_free(), LONGEST_ARRIVAL if pool.in_force else 0)
        if place and place.never:
            turns.turn_away(arrival.number)
            raise Refused(place.never)
        return True

    async def admit_to_reservation(self, pool: PoolState, number: int, ask: Ask) -> list[str]:
        """The consumables that a job in this advance reservation may ask for."""
        if number not in self._reservations:
            await asyncio.shield(self._tasks.spawn(self._read_reservations()))
        if number not in self._reservations:
            raise NotFound(f"there is no advance reservation {number}")
        return reservations.admit(self._rules, pool, self._reservations[number], ask)

    async def claim(
        self,
        job: str,
        attempt: Attempt,
        restarted: str = "",
        wait: float = PROLOG_WAIT,
        queue: str = "",
    ) -> dict[str, str]:
        """The job's variables, with the content of its cells file in place of the path.

        `restarted` is what Grid Engine has told the job.
        """
        for audit in self._audits.values():
            audit.excuse(job)
        variables = {granted_variable(pool.name): "" for pool in self._pools}
        try:
            # Or the next round might still see it pending, and take it for lost.
            details = await asyncio.to_thread(requests.of_starting, job, attempt.host)
            # A prolog that hangs up must not leave a job half parked.
            leases = await asyncio.shield(
                self._tasks.spawn(self._leases.claim(job, attempt, details, wait, queue))
            )
            if restarted:  # The prolog of an earlier release would not take the variable.
                variables |= await asyncio.to_thread(restarts.correction, job, details)
        except GridEngineError as error:
            raise Unavailable(str(error)) from None
        except Error as error:
            if isinstance(error, Busy):
                logs.info("job parked", job=job, reason=str(error))
            await asyncio.to_thread(restarts.note_requeue, job, restarted, error)
            raise
        for lease in leases:
            variables |= {
                granted_variable(lease.pool): " ".join(lease.cells),
                "LOADSENSORS_LEASE": lease.id,
            }
        if leases:
            given = {lease.pool: self._rules.pool(lease.pool).given(lease) for lease in leases}
            content = cells_file.CellsFile(cells_file.FORMAT, given)
            variables[cells_file.VARIABLE] = msgspec.json.encode(content).decode()
        return variables

    async def release(self, job: str, ending: Ending) -> None:
        if ending.exit_status and any(pool.settings.keep_failed for pool in self._pools):
            with suppress(Unavailable):  # Only qmaster knows a qdel from a failure.
                await self._catch_up()
        for audit in self._audits.values():
            audit.ended(job, ending)
        row, had = self._snapshot.row(job), self._leases.of(job)
        self._leases.release(job, ending, deleted=row is not None and "d" in row.state)
        # Waking the scheduler for a job that it cannot start would only make it spin.
        if ending.exit_status is not None or self._parking.is_holding(job):
            self._ending[job] = time.time(), had
            self._note_ending_jobs()
        self._stirred.set()

    def hear(self, lease_id: str, told: Survivors) -> None:
        lease = self._rules.held(lease_id)
        if lease.run and lease.run.lost and lease.run.attempt == told.attempt:
            self._leases.hear(lease, told.count)

    async def reserve_now(self, pool: PoolState, asked: ReserveFor) -> Lease:
        """The JSV never hears what becomes of the job, and may even hang up."""

        async def reserve() -> Lease:
            seconds = pool.longest_run(asked.seconds, asked.queues)
            place = pool.place(pool.layout.wish(asked.ask), asked.owner, seconds)
            place.is_for_job = True
            pool.require_within_limits(asked.owner, place.wish.count, asked.seconds or 0)
            wanted = replace(terms(asked.owner, TIME_TO_SUBMIT), for_job=True)
            lease = await self._tasks.reserve(pool, place, wanted)
            self._tasks.spawn(look_for_job(lease.id))
            return lease

        async def look_for_job(lease_id: str) -> None:
            await asyncio.sleep(TIME_TO_ACCEPT)
            await self.submitted(lease_id)

        return await asyncio.shield(self._tasks.spawn(reserve()))

    async def submitted(self, lease_id: str) -> None:
        """qsub has returned. A lease that no job names goes back."""
        asked_at = time.time()
        if self._pools:
            await self._catch_up()
        if self._pools and not self._rules.held(lease_id).job:
            lag = (await asyncio.to_thread(forks.installed)).lag
            while self._snapshot.at < asked_at + lag and not self._rules.held(lease_id).job:
                await asyncio.sleep(QUICK_ROUND)
                await self._catch_up()
        if not (lease := self._rules.held(lease_id)).job:
            self._rules.give_back(lease, "not submitted")

    def _on_lease(self, pool: PoolState, details: JobDetails, ask: Ask | str) -> OnLease | None:
        """Raises Refused if the job names a lease that it can never have."""
        if isinstance(ask, str):
            lending.owned(self._rules, pool, details.owner, ask)
        if not (lease := lending.for_job(self._rules, pool, details, ask)):
            return None
        seconds = pool.longest_run(details.longest_run, details.queues)
        return OnLease(lease, lending.obstacle(pool, lease, lending.named(pool, ask), seconds))

    async def explain(self, number: int) -> list[str]:
        if not self._pools:
            raise NotFound("no pool of this cell server has `hosts`, so it knows of no jobs")
        # Anyone may ask, so what is a second old will do.
        if time.time() - self._snapshot.at > 1 or number not in self._snapshot.details:
            await asyncio.sleep(QUICK_ROUND)
            await self._catch_up()
        lines = cell_job.explain(number, self._snapshot, self._turns, self._parking, self._on_lease)
        if pools := cell_job.awaited_pools(number, self._snapshot, self._pools):
            async with self._asking_hosts:
                lines += await asyncio.to_thread(cell_job.on_hosts, number, pools)
        return lines
