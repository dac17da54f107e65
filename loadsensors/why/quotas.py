"""Which resource quotas hold a job back. No I/O."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from loadsensors.gridengine import quotas
from loadsensors.gridengine.consumables import Stock, Supply, is_within, parse_amount
from loadsensors.gridengine.quotas import Limit
from loadsensors.gridengine.requests import JobDetails
from loadsensors.gridengine.wire import GLOBAL, is_host_name
from loadsensors.text import ranges
from loadsensors.why.scene import Job, Scene

#: In the name of a supply that stands for a quota. No complex has a space in its name.
_UNDER = " under the quota "


@dataclass(frozen=True)
class Findings:
    lines: list[str] = field(default_factory=list)
    #: The limits whose users we know, so that we can tell when there is room again.
    counted: Sequence[Limit] = ()
    #: The hosts that the other limits keep the job from.
    closed: Collection[str] = ()

    def applied_to(self, scene: Scene) -> Scene:
        """The scene with each counted limit as one more consumable."""
        left = dict(scene.stock.left)
        for limit in (rules := {_supply(each)[0]: each for each in self.counted}).values():
            if (supply := _supply(limit))[1] != GLOBAL:
                left |= {(supply[0], host): math.inf for host in _all_hosts(scene)}
        left |= {_supply(limit): _room(limit) for limit in self.counted}

        def limited(job: Job) -> Job:
            more = [
                (name, request)
                for name, limit in rules.items()
                for own, request in job.demand.requests
                if own == limit.resource and _binds(limit, job)
            ]
            return replace(job, demand=replace(job.demand, requests=(*job.demand.requests, *more)))

        hosts = [host for host in scene.job.hosts if host not in self.closed]
        return replace(
            scene,
            job=replace(limited(scene.job), hosts=hosts),
            stock=Stock(left),
            running=[
                task if task.is_in_reservation else replace(task, job=limited(task.job))
                for task in scene.running
            ],
            in_front=list(map(limited, scene.in_front)),
        )


def is_quota(name: str) -> bool:
    return _UNDER in name


def on(job: JobDetails, limits: Iterable[Limit]) -> Iterator[Limit]:
    """The limits that apply to a job. qquota also lists rules that an earlier rule hides."""
    own, hiding = {"projects": job.project, "pes": job.pe}, dict[str, str]()
    for limit in limits:
        if any(name in limit.filters and not has for name, has in own.items()):
            continue
        if hiding.get(rule_set := limit.rule.partition("/")[0], limit.rule) != limit.rule:
            continue
        if not _is_local(limit):
            hiding[rule_set] = limit.rule
        with suppress(ValueError):  # A limit can also be on a string, such as arch.
            _room(limit)
            yield limit


def find(
    scene: Scene, limits: Sequence[Limit], hosts_under: Callable[[Limit], Collection[str]]
) -> Findings:
    """`hosts_under` gives the hosts on which a limit with `hosts` or `queues` binds the job."""
    job, verdict = scene.job, scene.verdict
    counted = [limit for limit in limits if _is_plain(limit, job) and _adds_up(limit, scene)]
    reached: dict[tuple[str, str, str, str], set[str]] = {}
    closed = set[str]()
    for limit in () if verdict.is_suitable else limits:
        if _has_room(limit, job, job.demand.slots):
            continue
        hosts = set(job.hosts).intersection(hosts_under(limit) if _is_local(limit) else job.hosts)
        # A parallel job may put its other slots on hosts that the limit does not cover.
        if hosts and (hosts == set(job.hosts) or not _has_room(limit, job, slots=1)):
            key = limit.rule, limit.resource, limit.most, limit.used
            reached.setdefault(key, set()).update(hosts if _is_local(limit) else ())
            if limit not in counted and hosts == set(job.hosts) and _adds_up(limit, scene):
                counted.append(limit)
            closed.update(() if limit in counted else hosts)
    lines = [
        f"{_holds(rule, hosts)}: it allows {resource}={most}, with {used} in use."
        for (rule, resource, most, used), hosts in reached.items()
    ]
    # A job that alone is over a limit shows only here, if nothing else uses the limit.
    named: dict[str, set[str]] = {}
    known = {limit.rule for limit in limits} if verdict.is_suitable is None else set()
    for rule, host in filter(None, map(quotas.named_in, verdict.reasons)):
        if rule not in known.union(key[0] for key in reached) and host in ("", *job.hosts):
            named.setdefault(rule, set()).update([host] if host else ())
            closed.update([host] if host else job.hosts)
    lines += [f"{_holds(rule, hosts)}." for rule, hosts in named.items()]
    return Findings(lines, counted, closed)


def _holds(rule: str, hosts: Collection[str]) -> str:
    where = f" on {ranges.fold(hosts)}" if hosts else ""
    return f"The resource quota {rule} holds the job back{where}"


def _is_local(limit: Limit) -> bool:
    return not limit.filters.keys().isdisjoint({"hosts", "xhosts", "queues", "xqueues"})


def _room(limit: Limit) -> float:
    return parse_amount(limit.most) - parse_amount(limit.used)


def _has_room(limit: Limit, job: Job, slots: int) -> bool:
    needed = sum(n for _, n in job.demand.only(limit.resource).on_host(slots, is_master=True))
    return not needed or is_within(needed, _room(limit))


def _supply(limit: Limit) -> Supply:
    hosts = limit.filters.get("hosts", ())
    place = hosts[0] if len(hosts) == 1 and is_host_name(hosts[0]) else GLOBAL
    return f"{limit.resource}{_UNDER}{limit.rule}", place


def _binds(limit: Limit, job: Job) -> bool:
    return not {job.owner, "*"}.isdisjoint(limit.filters.get("users", "*"))


def _all_hosts(scene: Scene) -> set[str]:
    return {place for _, place in scene.stock.left} - {GLOBAL}


def _is_plain(limit: Limit, job: Job) -> bool:
    """It binds the job everywhere, or on exactly one of its hosts."""
    is_on_host = limit.filters.keys() <= {"users", "hosts"} and _supply(limit)[1] in job.hosts
    return limit.resource in job.demand.names and (is_on_host or not _is_local(limit))


def _adds_up(limit: Limit, scene: Scene) -> bool:
    """Whether the running jobs that we take for its users add up to what is in use."""
    place = _supply(limit)[1]
    total = sum(
        amount
        for task in scene.running
        for index, (host, slots) in enumerate(task.layout)
        if place in (GLOBAL, host) and _binds(limit, task.job) and not task.is_in_reservation
        for name, amount in task.job.demand.on_host(slots, is_master=index == 0)
        if name == limit.resource
    )
    return math.isclose(total, parse_amount(limit.used), rel_tol=1e-3)
