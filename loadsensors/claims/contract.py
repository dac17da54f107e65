"""The contract between whatever hands things out, and setup, doctor, the JSV and the hooks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from time import monotonic
from typing import ClassVar

from loadsensors.errors import Refused
from loadsensors.gridengine.requests import JobDetails
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.gridengine.submission import Submission
from loadsensors.readings import Complex

#: A hook has a minute in all.
LONGEST_WAIT = 50.0


@dataclass(frozen=True)
class SharedPool:
    """A server keeps its capacities, and only some hosts can reach it."""

    consumables: tuple[str, ...]
    hosts: tuple[str, ...]
    #: The BOOL complex that is true on those hosts.
    tag: str
    #: Complexes that need some value on `global`, for any request to differ from.
    free_texts: tuple[str, ...]
    #: A complex whose value on `global` lists the jobs that may start.
    turn: str


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a claimer needs of the cluster, beside the prolog and epilog."""

    #: The consumables whose ids it gives. It claims for each job that asks for one.
    gives: tuple[str, ...] = ()
    jsv: bool = False
    #: The hosts that must be able to ask qmaster about a job. None for all.
    hosts: tuple[str, ...] | None = None
    #: What setup should tell the administrator.
    advice: str = ""
    #: A variable that its `submit` sets on the other jobs that it claims for.
    mark: str | None = None
    #: If one of these globs finds a file, the prolog runs for every job, even before any sample.
    signs: tuple[str, ...] = ()
    #: For its own use, and not for requests.
    complexes: tuple[Complex, ...] = ()
    pools: Mapping[str, SharedPool] = field(default_factory=dict)


class Stage(IntEnum):
    """When a claimer is asked. What is cheapest to take back goes first."""

    #: It only looks, and has nothing to release.
    CHECK = 1
    #: It gives things of one host, and so also claims on the slave hosts of a parallel job.
    HOST = 2
    SERVER = 3


class Job:
    """A job that is starting or ending on this host."""

    def __init__(
        self, spool: ActiveJob, details: Callable[[], JobDetails], *, may_wait: bool = True
    ) -> None:
        self.spool, self.details = spool, details
        self.key, self.owner, self.host = spool.key, spool.owner, spool.host
        # The starter of a parallel job's task does its own waiting.
        self.came_at, self.may_wait = monotonic(), may_wait and not spool.is_parallel_task

    @property
    def time_left(self) -> float:
        """For which its claimers together may still make it wait."""
        return max(self.came_at + LONGEST_WAIT - monotonic(), 0)

    @property
    def slots(self) -> int:
        """On this host."""
        return self.details().slots_on(self.spool.task, self.host) or self.spool.slots_here

    @property
    def requests(self) -> dict[str, str]:
        """Its hard requests, as qmaster has them."""
        return self.details().request_texts

    def amount(self, name: str) -> int:
        """How many of a consumable the scheduler has booked for it here. It may ask qmaster."""
        if self.spool.requested is not None and name not in self.spool.requested:
            return 0
        asked = [request for own, request in self.details().scoped_requests if own == name]
        if not asked:
            return 0
        if not (share := self.details().share(name, self.spool)).is_whole:
            slots = f", with its {self.slots} slots on this host" * (self.slots > 1)
            raise Refused(f"{name}={asked[0].text} is not a whole number{slots}")
        return share.amount


@dataclass(frozen=True)
class Grant:
    #: By consumable. The job finds them in SGE_HGR_NAME.
    ids: Mapping[str, Sequence[str]] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)


class Claimer:
    """A probe's second role: it gives jobs what they asked for."""

    name: str
    #: The service may claim and release for it, having imported these modules. Not inherited: a
    #: site's code keeps the process that it was written for, outside the service's sandbox.
    service_imports: ClassVar[tuple[str, ...] | None] = None

    @property
    def stage(self) -> Stage:
        return Stage.SERVER if self.has_release else Stage.CHECK

    @property
    def has_release(self) -> bool:
        return type(self).release is not Claimer.release

    def needs(self) -> Needs | None:
        """None if its options say that it hands out nothing."""
        return Needs(gives=(self.name,))

    def submit(self, submission: Submission) -> None:
        """In the JSV, for every job: check or rewrite it. Raise Refused to reject it."""

    def is_needed_for(self, job: Job) -> bool:
        """Whether to call `claim`. It must be quick, and needs no answer from qmaster."""
        needs = self.needs() or Needs()
        if needs.mark and job.spool.environment().get(needs.mark):
            return True
        return not set(needs.gives).isdisjoint(job.spool.requested or ())

    def claim(self, job: Job) -> Grant | None:
        """In the prolog. Raise Busy to have the job wait, or Refused if it never can start.

        None if the job wants nothing of it.
        """
        raise NotImplementedError

    def release(self, job: Job, ids: Sequence[str]) -> None:
        """In the epilog, also after a claim that failed or was followed by one that did."""
