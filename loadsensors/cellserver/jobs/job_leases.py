"""The life of a job's leases: claimed by its prolog, and ended by its epilog or by its absence."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from loadsensors.cells import jobs
from loadsensors.cells.jobs import PoolNames
from loadsensors.cells.model import DEFAULT_SECONDS, Ask, Attempt, Code, Ending, JobRun, Lease
from loadsensors.cellserver.jobs import lending, reservations
from loadsensors.cellserver.jobs.parking import Parking
from loadsensors.cellserver.jobs.snapshot import Snapshot
from loadsensors.cellserver.jobs.turns import Turns
from loadsensors.cellserver.jobs.unused_turns import LONGEST_TURN
from loadsensors.cellserver.leases import life
from loadsensors.cellserver.leases.life import Event
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules, terms
from loadsensors.cellserver.leases.tasks import LeaseTasks
from loadsensors.cellserver.leases.waiting import Visit
from loadsensors.errors import Busy, Error, Refused, Unavailable
from loadsensors.gridengine.cluster import Cluster
from loadsensors.gridengine.hosts import is_among
from loadsensors.gridengine.requests import JobDetails

#: How long a host may leave us guessing whether a lost job's processes live on.
LONGEST_SILENCE = 90.0
REQUEUE_STATUS = 99
#: How long a job that has lost a race waits in its prolog, before it is requeued.
PROLOG_WAIT = 20.0
LOOK_EVERY = 0.1
#: The note of a lease that its job has not asked for by name.
AHEAD = "for a parked job"


class JobLeases:
    def __init__(
        self, tasks: LeaseTasks, turns: Mapping[PoolState, Turns], parking: Parking
    ) -> None:
        self._tasks, self._turns, self._parking = tasks, turns, parking
        self._pools = turns.keys()
        self._rules: LeaseRules = tasks.rules
        self._heard_at: dict[str, float] = {}
        #: Leases kept after a failure, with their jobs, until those have left qstat.
        self._kept: dict[str, str] = {}

    def of(self, job: str) -> list[Lease]:
        return [
            each for each in self._rules.leases.values() if each.job == job and each.state == "held"
        ]

    async def claim(
        self, job: str, attempt: Attempt, details: JobDetails, wait: float = 0, queue: str = ""
    ) -> list[Lease]:
        """All of the job's pools, or none. Raises Busy once the job is parked."""
        if jobs.is_for_other_pool(details, (pool.name for pool in self._pools)):
            raise Unavailable("it asks for a pool that the cell server's config does not have")
        for earlier in self.of(job):
            if earlier.run and earlier.run.attempt != attempt:
                self._rules.undergo(earlier, Event.NOT_RUNNING)
        until = self._rules.now() + wait
        try:
            leases = [
                await self._claim(p, job, attempt, details, until, queue) for p in list(self._pools)
            ]
        except Error:
            self.release(job, Ending(attempt, None))
            raise
        self._parking.started(job)
        for turns in self._turns.values():
            turns.started(job)
        return [self._as_given(lease, details) for lease in leases if lease]

    def _as_given(self, lease: Lease, details: JobDetails) -> Lease:
        """Of a booking that it has borrowed, a job gets only the cells that it named."""
        pool = self._rules.pool(lease.pool)
        ask = jobs.wanted(pool.name, pool.settings, details) if lease.is_lent else None
        if ask and (cells := lending.named(pool, ask)):
            return replace(lease, id=lease.id + lending.LOAN, cells=cells)
        return lease

    def release(self, job: str, ending: Ending, deleted: bool = False) -> None:
        for lease in self.of(job):
            if not lease.run or lease.run.attempt != ending.attempt:
                continue
            pool = self._rules.pools.get(lease.pool)
            keep = pool.settings.keep_failed if pool and not lease.is_lent else None
            if ending.exit_status in (None, REQUEUE_STATUS):
                self._rules.undergo(lease, Event.REQUEUED)
            elif ending.exit_status and keep and lease.cells and not deleted:
                self._kept[self._rules.keep(lease, keep, f"kept after job {job} failed").id] = job
            else:
                self._rules.undergo(lease, Event.FINISHED)

    async def reserve_ahead(self, job: str, pool: PoolState, place: Place) -> None:
        """The hardware may refuse a parked job again, so we ask it before the job is started."""
        with suppress(Error):
            wanted = replace(terms(place.owner, DEFAULT_SECONDS, AHEAD, job), for_job=True)
            await self._tasks.reserve(pool, place, wanted)
            self._parking.has_got_cells(job)

    def hear(self, lease: Lease, survivors: int) -> None:
        """A host's word on a lost job's processes."""
        if survivors:
            self._heard_at[lease.id] = time.monotonic()
        else:
            self._heard_at.pop(lease.id, None)
            self._rules.undergo(lease, Event.NO_SURVIVORS)

    def follow(self, snapshot: Snapshot) -> None:
        """Only leases older than the snapshot are judged by it."""
        self._bind_reserved(snapshot)
        self._free_rescheduled(snapshot)
        self._free_unused()
        for pool in self._pools:
            self._free_booked(pool)
            self._expect_reserved(snapshot, pool)
        now = time.monotonic()
        for lease in [each for each in self._rules.leases.values() if each.job]:
            row, run = snapshot.row(lease.job or ""), lease.run
            if snapshot.is_older_than(max(lease.since, run.at if run else 0)):
                continue
            if not row or row.is_pending:
                self._rules.undergo(lease, Event.NOT_RUNNING if row else Event.JOB_GONE)
            is_lost = run and life.after(lease, Event.NO_SURVIVORS)
            if is_lost and now - self._heard_at.setdefault(lease.id, now) > LONGEST_SILENCE:
                self._drain_lost(lease)

    async def _claim(
        self,
        pool: PoolState,
        job: str,
        attempt: Attempt,
        details: JobDetails,
        wait_until: float,
        queue: str,
    ) -> Lease | None:
        for lease in self.of(job):
            if lease.pool == pool.name and lease.run and lease.run.attempt == attempt:
                return lease  # The prolog did not hear our first answer.
            if lease.pool == pool.name and lease.note == AHEAD and not lease.run:
                self._drop_if_unfit(pool, lease, details)
        bound = (each.id for each in self.of(job) if each.pool == pool.name and not each.run)
        ask = next(bound, None) or jobs.wanted(pool.name, pool.settings, details)
        if ask is None:
            return None
        await _check_host(pool, attempt, details)
        pool.require_within_limits(details.owner, 0, details.longest_run)
        awaited = await self._await_lease(pool, ask, details, wait_until)
        count, now = jobs.counted(pool.name, details), self._rules.now()
        seconds = pool.longest_run(details.longest_run, details.queues)
        named = tuple(filter(None, map(PoolNames(pool.name).cell_of, details.requests)))
        run = JobRun(attempt, now, count, named, until=now + seconds if seconds < inf else None)
        run = replace(run, project=details.project or None, queue=queue or None)
        if isinstance(ask, str):
            return self._claim_reserved(pool, ask, job, run, details)
        place = self._parking.place_for(pool, pool.layout.wish(ask), details, job)
        if count != place.wish.count and not reservations.is_uncounted(pool, place.booking):
            raise Refused(f"{pool.name}={count} does not agree with the ids {place.wish.text}")
        if awaited:
            return self._rules.undergo(
                awaited, Event.BORROWED, job=job, booking=replace(run, borrowed=True)
            )
        is_counted = jobs.is_countable(pool.name, pool.settings, place.wish) and (
            place.books_cells or not ask.ids
        )
        place.is_dispatched = pool.in_force and (is_counted or jobs.takes_turns(pool.name, details))
        pool.require_within_limits(details.owner, place.wish.count, details.longest_run)
        try:
            wanted = replace(terms(details.owner, DEFAULT_SECONDS, job=job), booking=run)
            return await self._reserve(pool, place, wanted, wait_until)
        except Busy:
            await self._parking.park(job, pool.name, ask, details)
            raise

    async def _await_lease(
        self, pool: PoolState, ask: Ask | str, details: JobDetails, until: float
    ) -> Lease | None:
        """The lease that it takes turns on, once that is idle. It may be so in a moment."""
        seconds = pool.longest_run(details.longest_run, details.queues)
        while lease := lending.for_job(self._rules, pool, details, ask):
            if not (reason := lending.obstacle(pool, lease, lending.named(pool, ask), seconds)):
                return lease
            if isinstance(ask, str) and not jobs.takes_turns(pool.name, details):
                turn = PoolNames(pool.name).turn
                raise Refused(f"{reason}, and the job cannot wait without {turn}; submit it again")
            if self._rules.now() >= until:
                raise Busy(reason)
            await asyncio.sleep(LOOK_EVERY)
        return None

    async def _reserve(self, pool: PoolState, place: Place, wanted: Lease, until: float) -> Lease:
        try:
            return await self._tasks.reserve(pool, place, wanted)
        except Busy:
            if not place.is_dispatched:
                raise
        finally:
            if pool in self._turns:
                self._turns[pool].claim(place.job or "")
        # The cells may be about to come free, as after `qmod -rj`. The job waits ahead of all.
        place.rank, place.yields = 0, False
        visit = Visit(self._tasks.waiting, pool, place, None)
        try:
            return await self._tasks.reserve(pool, place, wanted, visit, until - place.since)
        finally:
            visit.step_out()

    def _drop_if_unfit(self, pool: PoolState, lease: Lease, details: JobDetails) -> None:
        """The job then gets other cells, or waits again. It must not be refused for our choice."""
        seconds = pool.longest_run(details.longest_run, details.queues)
        if (
            lending.booked_against(pool, lease, seconds)
            or pool.layout.mask(lease.cells) & ~pool.usable
        ):
            self._rules.give_back(lease, "requeued")

    def _claim_reserved(
        self, pool: PoolState, lease_id: str, job: str, run: JobRun, details: JobDetails
    ) -> Lease:
        lease = lending.owned(self._rules, pool, details.owner, lease_id)
        if lease.job not in (None, job):
            raise Refused(f"the lease {lease_id} already serves job {lease.job}")
        if unusable := pool.layout.cells(pool.layout.mask(lease.cells) & ~pool.usable):
            raise Refused(f"{unusable[0]} of the lease {lease_id} is out of service")
        if booked := lending.booked_against(pool, lease, (run.until or inf) - run.at):
            raise Refused(booked)
        is_uncounted = pool.has_quota and run.count < len(lease.cells)
        # A job that still takes turns is as the JSV left it, and only older than the quota.
        is_altered = not jobs.takes_turns(pool.name, details)
        if is_uncounted and is_altered and PoolNames(pool.name).note in details.marks:
            raise Refused(f"its -l list must keep {pool.name}={len(lease.cells)}, for the quotas")
        event = Event.BORROWED if lease.keep else Event.CLAIMED
        run = replace(run, reserved=True, borrowed=lease.keep)
        if not (claimed := self._rules.undergo(lease, event, job=job, booking=run)):
            raise Busy("an earlier try of this job may still be using its cells")
        return claimed

    def _bind_reserved(self, snapshot: Snapshot) -> None:
        """From now on the lease waits with its job, and ends with it."""
        for number, details in snapshot.details.items():
            task = snapshot.rows[number][0].tasks
            for pool in self._pools if details.marks and task.isdigit() else ():
                with suppress(Refused):
                    ask = jobs.wanted(pool.name, pool.settings, details)
                    lease = self._rules.leases.get(ask) if isinstance(ask, str) else None
                    seconds = pool.longest_run(details.longest_run, details.queues)
                    if (
                        lease
                        and not (lease.keep or lease.ending)
                        and (lease.pool, lease.owner) == (pool.name, details.owner)
                        and (lease.for_job or not lending.booked_against(pool, lease, seconds))
                    ):
                        self._rules.undergo(lease, Event.SUBMITTED, job=f"{number}.{task}")

    def _expect_reserved(self, snapshot: Snapshot, pool: PoolState) -> None:
        """A job that has its cells already still asks the scheduler for as many."""
        expected, by_name = {}, 0
        for lease in self._rules.leases.values():
            row = snapshot.row(lease.job) if lease.job and lease.pool == pool.name else None
            details = snapshot.details.get(row.number) if row else None
            if row and details and not lease.run and (row.can_start or not row.is_pending):
                expected[lease.id] = jobs.counted(pool.name, details)
                if jobs.books_cells(pool.name, details):
                    by_name |= pool.layout.mask(lease.cells)
        if (expected, by_name) != (pool.expected, pool.expected_by_name):
            pool.expected, pool.expected_by_name = expected, by_name
            self._rules.changed(pool)

    def _free_rescheduled(self, snapshot: Snapshot) -> None:
        """A job that was killed in order to run again would wait for its own kept cells."""
        for lease_id, job in list(self._kept.items()):
            lease, row = self._rules.leases.get(lease_id), snapshot.row(job)
            if not lease or (
                not snapshot.is_older_than(lease.since) and (not row or row.is_pending)
            ):
                del self._kept[lease_id]
                if lease and row and lease.state == "held":
                    self._rules.give_back(lease, "requeued")

    def _free_unused(self) -> None:
        """A parked job that leaves the cells unused that we took for it waits for other things."""
        for lease in [each for each in self._rules.leases.values() if each.note == AHEAD]:
            is_waiting = life.phase(lease) is life.Phase.WAITING
            if is_waiting and self._rules.now() - lease.since > 2 * LONGEST_TURN:
                self._rules.give_back(lease, "not running")

    def _free_booked(self, pool: PoolState) -> None:
        """Cells that were reserved for a job that has still not started give way to a booking."""
        for lease in pool.leases() if pool.calendar else ():
            is_waiting = life.phase(lease) is life.Phase.WAITING and lease.note != AHEAD
            if is_waiting and lending.booked_against(pool, lease, 0):
                self._rules.give_back(lease, "its job had not started when a booking began")

    def _drain_lost(self, lease: Lease) -> None:
        assert lease.run
        reason = f"job {lease.job} vanished, and {lease.run.attempt.host} cannot tell if it runs"
        self._rules.drain_for_fault(lease.pool, lease.cells, Code.JOB_VANISHED, reason)
        self._heard_at.pop(lease.id, None)
        self._rules.give_back(lease, "job vanished")


async def _check_host(pool: PoolState, attempt: Attempt, details: JobDetails) -> None:
    """qalter -l drops the request that keeps a job on the pool's hosts."""
    confining = PoolNames(pool.name).host
    if confining not in details.requests:
        hosts = await asyncio.to_thread(Cluster().resolve, pool.settings.hosts)
        if not is_among(attempt.host, hosts):
            raise Refused(f"this host cannot reach the cells; qalter -l must keep {confining}=true")
