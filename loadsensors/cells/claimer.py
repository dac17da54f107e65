"""The JSV's and the hooks' side of cells. The server talks to qmaster, so they need no rights."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

from loadsensors.cells import cells_file, jobs
from loadsensors.cells.jobs import PoolNames
from loadsensors.cells.model import Arrival, Ask, Attempt, Ending, Lease, PoolView, ReserveFor
from loadsensors.cells.picking import Layout, Wish
from loadsensors.cells.pools import Pool
from loadsensors.claims import Claimer, Grant, Job, Needs, SharedPool, Submission
from loadsensors.errors import Error, NotFound, Refused, Unavailable
from loadsensors.gridengine import processes, restarts
from loadsensors.gridengine.hosts import this_host
from loadsensors.gridengine.wire import granted_variable
from loadsensors.runtime import logs
from loadsensors.text import excerpt
from loadsensors.text.units import parse_seconds

if TYPE_CHECKING:
    from loadsensors.cells.transport import Transport

T = TypeVar("T")

LEASE = "LOADSENSORS_LEASE"
#: Two slow calls of the JSV at once block qstat.
JSV_TIMEOUT = 2.0
#: The site's `offers` and `acquire` run within it. qmaster gives a JSV 10 s.
RESERVE_TIMEOUT = 5.0
HOOK_TIMEOUT, HOOK_PATIENCE = 45.0, 3.0


@dataclass
class CellClaimer(Claimer):
    """For all pools at once, as the server gives all of a job's cells or none."""

    service_imports = ("loadsensors.cells.transport",)

    pools: Mapping[str, Pool]
    #: From a timeout and a patience.
    connect: Callable[[float, float], "Transport"]
    #: Why the config has no such pool, if that is a fault's doing.
    fault_of: Callable[[str], str | None]
    is_manager: Callable[[str], bool] = lambda _: False
    name: str = "cell_server"

    @cached_property
    def _layouts(self) -> dict[str, Layout]:
        return {name: Layout(name, pool) for name, pool in self.pools.items()}

    def needs(self) -> Needs | None:
        shared = {}
        for name, pool in self.pools.items():
            names = PoolNames(name)
            consumables = name, names.tasks, *map(names.cell, jobs.cells_with_consumables(pool))
            shared[name] = SharedPool(
                consumables, pool.hosts or (), names.host, names.free_texts, names.turn
            )
        needs = Needs(gives=tuple(shared), jsv=True, hosts=(), mark=jobs.MARK, pools=shared)
        return needs if shared else None

    def submit(self, submission: Submission) -> None:
        """A job for a pool that has left the config is rewritten too, so that it waits."""
        changes, server = (
            submission.variables,
            _Server(self.connect, submission, self._check_limits),
        )
        # `qsub -V` may have brought another job's.
        changes |= {jobs.MARK: None, LEASE: None, cells_file.VARIABLE: None}
        for names in map(PoolNames, dict.fromkeys([*self.pools, *submission.pools])):
            changes |= {granted_variable(names.pool): None, names.note: None}
            if names.is_among(submission.soft):
                raise Refused(f"{names.pool} cannot be a soft request")
            for hard in (
                own for own in submission.lists if names.is_among(own) or names.host in own
            ):
                if names.pool not in self.pools and (fault := self.fault_of(names.pool)):
                    raise Error(fault)
                if hard is submission.for_slaves:
                    raise Refused("cells belong to the whole job, not to its slave tasks")
                layout = self._layouts.get(names.pool)
                self._check_owner(names.pool, submission.owner)
                jobs.restore_lease(names, hard, submission.inherited.get(names.note, ""))
                note = jobs.rewrite(names.pool, layout, hard, submission.is_array, server)
                self._check_limits(names.pool, int(hard.get(names.pool, 0) or 0), submission)
                if hard is submission.for_master:
                    # OCS 9.1 never starts a job with two per-job consumables there.
                    dropped = names.cell(""), names.turn, names.tasks
                    for name in [name for name in hard if name.startswith(dropped)]:
                        del hard[name]
                changes |= {jobs.MARK: "1", names.note: note}
                if not note:
                    del changes[names.note]

    def claim(self, job: Job) -> Grant:
        """Raises Busy once the server has parked the job."""
        transport = self.connect(HOOK_TIMEOUT, HOOK_PATIENCE)
        restarted = job.spool.environment().get(restarts.VARIABLE, "")
        query = f"restarted={quote(restarted[:1])}&wait={job.time_left:.0f}&file=true"
        query += f"&queue={quote(job.spool.config.get('queue', ''))}"
        told = transport.call(
            "POST", f"/v1/jobs/{job.key}/claim?{query}", dict[str, str], _attempt(job)
        )
        content = told.pop(cells_file.VARIABLE, "")
        ours = {LEASE, restarts.VARIABLE, *map(granted_variable, self.pools)}
        for name, value in told.items():
            if value and not (name in ours and re.fullmatch(r"[\w. -]+", value, re.ASCII)):
                what = excerpt(name, 60)
                raise Error(f"the cell server set {what} to what no pool here could give")
        variables = {name: value for name, value in told.items() if name in ours}
        if content:
            path = job.spool.leave_private_note("cells", f"{content}\n".encode())
            variables[cells_file.VARIABLE] = str(path)
        return Grant(variables=variables)

    def release(self, job: Job, ids: Sequence[str]) -> None:
        given = job.spool.environment()
        cells = {pool: tuple(given.get(granted_variable(pool), "").split()) for pool in self.pools}
        ending = Ending(_attempt(job), job.spool.exit_status, given.get(LEASE, "")[:60], cells)
        try:
            transport = self.connect(HOOK_TIMEOUT, HOOK_PATIENCE)
            transport.call("POST", f"/v1/jobs/{job.key}/release", type(None), ending)
        except Error as error:  # The server will find out itself.
            logs.warning("cells not released", job=job.key, reason=str(error))

    def _check_owner(self, pool: str, owner: str) -> None:
        is_bound = pool in self.pools and not self.is_manager(owner)
        if is_bound and (reason := self.pools[pool].why_closed_to(owner, pool)):
            raise Refused(reason)

    def _check_limits(self, pool: str, count: int, submission: Submission) -> None:
        if pool in self.pools and not self.is_manager(submission.owner):
            self.pools[pool].limits.require(pool, count, _longest_run(submission) or math.inf)


@dataclass
class _Server:
    """As the JSV asks it."""

    connect: Callable[[float, float], "Transport"]
    job: Submission
    check_limits: Callable[[str, int, Submission], None]
    #: By pool. Open Cluster Scheduler sends a job's list twice, under two names.
    leases: dict[str, str] = field(default_factory=dict)
    takes_turns: dict[str, bool] = field(default_factory=dict)

    def lease_requests(self, pool: str, lease_id: str) -> jobs.Items:
        job, names = self.job, PoolNames(pool)
        if not re.fullmatch(r"\w{1,60}", lease_id, re.ASCII):
            raise Refused(f'"{excerpt(lease_id, 60)}" is not the id of a lease')
        lease = self._call("GET", f"/v1/leases/{lease_id}", Lease)
        if job.is_array and not lease.keep:
            raise Refused(f"{names.lease} serves one job, unless the lease was made with --keep")
        # A resource quota set must see the cells. The scheduler then offers them to each job ahead.
        has_quota = self._call("GET", f"/v1/pools/{lease.pool}?cells=false", PoolView).has_quota
        requests: jobs.Items = {pool: str(len(lease.cells))} if has_quota else {}
        if lease.keep or lease.state == "booked":
            if lease.owner != job.owner:
                raise Refused(f"the lease {lease_id} is {lease.owner}'s")
            self._require_turns(names, lease_id)
        if (lease.keep or lease.was_booked or lease.state == "booked") and self._can_take_turns:
            requests |= self._turn_requests(pool, lease_id, if_in_doubt=True)
        return requests

    def reserve(self, pool: str, ask: Ask) -> str:
        if pool not in self.leases:
            asked = ReserveFor(self.job.owner, ask, _longest_run(self.job), self.job.queues)
            target = f"/v1/pools/{pool}/submissions"
            self.leases[pool] = self._call("POST", target, Lease, asked, RESERVE_TIMEOUT).id
        return self.leases[pool]

    def turn_requests(self, layout: Layout, wish: Wish) -> jobs.Items:
        if not self._can_take_turns:
            return {}
        # Before the server hears of the job, or a refused job would stand in line for a moment.
        self.check_limits(layout.name, wish.count, self.job)
        is_countable = jobs.is_countable(layout.name, layout.pool, wish)
        return self._turn_requests(layout.name, wish.ask, if_in_doubt=not is_countable)

    def reserved(self, pool: str, ask: Ask) -> Collection[str] | None:
        if not self.job.reservation:
            return None
        target = f"/v1/pools/{pool}/reservations/{self.job.reservation}"
        try:
            return self._call("POST", target, list[str], ask)
        except NotFound:  # qmaster will say that there is none, or the server is an earlier one.
            return None
        except Unavailable:
            if ask.ids:  # It might wait for ever.
                raise
            return None

    @property
    def _can_take_turns(self) -> bool:
        # A job in an advance reservation sees only the values from when that was made.
        return bool(self.job.has_turns and self.job.number and not self.job.reservation)

    def _require_turns(self, names: PoolNames, lease_id: str) -> None:
        cannot = f"the job cannot wait for its turn on the lease {lease_id}"
        if self.job.reservation or names.host in (self.job.for_master or ()):
            raise Refused(f"{cannot} with -ar, or in the scope of its master task")
        if not self.job.has_turns:
            raise Refused(f"{cannot} until an administrator runs `loadsensors setup --apply`")

    def _turn_requests(self, pool: str, ask: Ask | str, if_in_doubt: bool) -> jobs.Items:
        job, names = self.job, PoolNames(pool)
        if pool not in self.takes_turns:
            self.takes_turns[pool] = self._announce(pool, ask, if_in_doubt)
        if not self.takes_turns[pool]:
            return {}
        requests: jobs.Items = {names.turn: jobs.turn_request(job.number)}
        return requests | {names.tasks: "1"} if job.tasks > 1 else requests

    def _announce(self, pool: str, ask: Ask | str, if_in_doubt: bool) -> bool:
        """Whether the job must take turns. Only the server knows of bookings."""
        job = self.job
        arrival = Arrival(job.number, job.owner, ask, _longest_run(job), job.tasks, job.queues)
        try:
            return self._call("POST", f"/v1/pools/{pool}/arrivals", bool, arrival)
        except NotFound:  # A server of an earlier release would never give it a turn.
            return False
        except Refused:
            raise
        except Error:
            return if_in_doubt

    def _call(
        self,
        method: str,
        target: str,
        answer: type[T],
        body: object = None,
        timeout: float = JSV_TIMEOUT,
    ) -> T:
        with closing(self.connect(timeout, 0)) as transport:
            return transport.call(method, target, answer, body)


def _longest_run(submission: Submission) -> float | None:
    with suppress(ValueError):
        seconds = parse_seconds(submission.requests.get("h_rt") or "")
        return seconds if seconds < math.inf else None
    return None


def _attempt(job: Job) -> Attempt:
    spool = job.spool
    shepherd = f"{spool.shepherd}.{processes.start_time(spool.shepherd)}"
    return Attempt(this_host(), shepherd, str(spool.folder), spool.group)
