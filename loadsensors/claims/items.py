"""One thing of a host that a job can have, and the rule that says whether it is free. No I/O."""

from collections.abc import Iterable
from enum import Enum

from msgspec import Struct

from loadsensors.gridengine.processes import Process, is_within
from loadsensors.runtime.device_nodes import Node


class Item(Struct):
    id: str
    #: What is wrong with it.
    fault: str | None = None
    #: Who uses it, as the item itself shows. This matters only while no job has the item.
    used_by: str | None = None
    #: What could not be learned, and is needed to call it free.
    doubt: str | None = None
    #: A name that no other thing of the host ever has. Default: the probe and `id`.
    key: str | None = None
    #: Default: the probe's name.
    consumable: str | None = None
    #: The key of what it is a part of, and goes out of service with.
    parent: str | None = None
    #: What a job must open to use it.
    nodes: tuple[Node, ...] = ()
    #: Narrower consumables that it counts for as well.
    also: tuple[str, ...] = ()
    #: Another key by which a probe may list the same thing.
    alias: str | None = None

    @property
    def keys(self) -> list[str]:
        return [key for key in (self.key, self.alias) if key]

    def counts_for(self, consumable: str) -> bool:
        return consumable == self.consumable or consumable in self.also


class Holder(Struct, frozen=True):
    """The job that an item was given to."""

    job: str
    owner: str
    #: The job is gone, and these processes of it are not.
    survivors: tuple[Process, ...] = ()
    #: The consumable and id under which it was given.
    given_as: tuple[str, str] | None = None
    #: The consumables that the scheduler has booked for it. Default: the item's own.
    booked_as: tuple[str, ...] = ()
    #: The name of its cgroup.
    fence: str | None = None
    #: When it was given. 0 if its record does not say.
    since: float = 0.0
    #: The keys of all that the host had then.
    beside: tuple[str, ...] = ()
    project: str | None = None
    queue: str | None = None
    #: In execd's spool.
    folder: str = ""

    def has(self, process: Process) -> bool:
        """Whether the process is the job's. Without a fence, an unknown process counts as its."""
        if self.fence and process.name:
            return is_within(self.fence, process.cgroups)
        return process.user in (None, self.owner) and process.job in (None, self.job.split(".")[0])


class Outage(Struct, frozen=True):
    """Why an item is out of service until an administrator resumes it."""

    reason: str
    drained: bool
    since: int


class State(Enum):
    FREE = "free"
    ASSIGNED = "assigned"
    OUTSIDE = "busy"
    SICK = "sick"
    DRAINED = "drained"
    UNKNOWN = "unknown"
    SPLIT = "mig"
    SHARED = "shared"


class Verdict(Struct, frozen=True):
    item: Item
    holder: Holder | None
    state: State
    reason: str = ""
    #: An administrator should look at it.
    trouble: bool = False
    #: Its job has long left it unused.
    is_idle: bool = False

    def is_offered_as(self, consumable: str) -> bool:
        """The scheduler subtracts a job's item even if it is sick, so the capacity counts it."""
        if self.holder and not self.holder.survivors:
            return consumable in (self.holder.booked_as or [self.item.consumable])
        return self.state is State.FREE

    def __str__(self) -> str:
        holder = self.holder if self.state is State.ASSIGNED else None
        to = f" to job {holder.job} ({holder.owner})" if holder else ""
        return f"is {self.state.value}{to}{': ' if self.reason else ''}{self.reason}"


def judge(item: Item, holder: Holder | None, outage: Outage | None) -> Verdict:
    if outage and outage.drained:
        return Verdict(item, holder, State.DRAINED, outage.reason)
    if fault := outage.reason if outage else item.fault:
        return Verdict(item, holder, State.SICK, fault, trouble=True)
    if holder and holder.survivors:
        left = f"job {holder.job} is gone, and left {names(holder.survivors)}"
        return Verdict(item, holder, State.OUTSIDE, left, trouble=True)
    if holder:
        return Verdict(item, holder, State.ASSIGNED)
    if item.used_by:
        return Verdict(item, None, State.OUTSIDE, item.used_by)
    if item.doubt:
        return Verdict(item, None, State.UNKNOWN, item.doubt, trouble=True)
    return Verdict(item, None, State.FREE)


def in_doubt(verdict: Verdict, why: str) -> Verdict:
    is_free = verdict.state is State.FREE
    return Verdict(verdict.item, None, State.UNKNOWN, why, trouble=True) if is_free else verdict


def names(processes: Iterable[Process]) -> str:
    return ", ".join(map(str, processes))
