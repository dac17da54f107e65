"""Asks qmaster for the scene around a waiting job. Any user on a submit host may ask all this."""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client, qhost, qstat, requests, reservations, verdicts
from loadsensors.gridengine.cluster import Cluster
from loadsensors.gridengine.consumables import Demand, Layout, Stock, parse_amount
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.quotas import Limit
from loadsensors.gridengine.requests import JobDetails, Request
from loadsensors.gridengine.wire import GLOBAL, is_host_name
from loadsensors.why.scene import SLOTS, AdvanceReservation, Job, Running, Scene, Scheduler

_ONE_SLOT = SLOTS, Request("1", 1, requests.PER_SLOT)
#: Each is a call of qselect. A job beyond them is taken to run on any host.
MOST_SELECTIONS = 20


def in_line(rows: Sequence[Row]) -> list[Row]:
    """The jobs that can start, as the scheduler last ranked them. It needs `qstat -pri`."""
    waiting = (row for row in rows if row.can_start)
    return sorted(waiting, key=lambda row: (-row.standing, row.since, row.number))


def around(
    details: JobDetails, rows: Sequence[Row], hosts: Collection[str], tags: Collection[str]
) -> Scene:
    """The job may use `hosts`. `tags` are the complexes that confine other jobs to some hosts."""
    now, line = time.time(), in_line(rows)
    place = next(index for index, row in enumerate(line) if row.number == details.number)
    started = [row for row in rows if not row.is_pending]
    known = requests.of_jobs(sorted({row.number for row in (*started, *line[:place])}), timeout=60)
    waiting = [
        (job, row)
        for row in line[:place]
        if (job := known.get(row.number)) and job.not_before <= now and not job.reservation
    ]
    consumables = {
        name: request
        for job in (details, *(job for job, _ in waiting))
        for name, request in job.scoped_requests
        if request.is_consumable
    }
    found = qhost.values([SLOTS, *consumables])
    usable = {name: host for name, host in found.items() if name != GLOBAL and host.takes_jobs}
    slots = {
        (SLOTS, name): min(host.free_slots, float(host.values.get(SLOTS, math.inf)))
        for name, host in usable.items()
    }
    selections = _Selections(list(usable), tags)
    return Scene(
        now,
        _job(details, line[place], [host for host in usable if host in hosts]),
        Stock(Stock.of(found, consumables).left | slots),
        list(_running(started, known)),
        [_job(job, row, selections.hosts_for(job)) for job, row in waiting],
        [_advance(each, consumables) for each in reservations.current({}).values()],
        _scheduler(),
        verdicts.of_job(details.number),
    )


def hosts_under(limit: Limit, job: JobDetails) -> set[str]:
    """The hosts on which a limit covers every queue that the job may use."""

    def queues(pattern: str, *filters: str) -> set[str]:
        named = [pattern.format(each) for name in filters for each in limit.filters.get(name, ())]
        return set(client.queues_with("-q", ",".join(named))) if named else set()

    hosts = limit.filters.get("hosts", ())
    # `hosts {*}` lists a limit for each host, and those need no call.
    if limit.filters.keys().isdisjoint({"queues", "xqueues", "xhosts"}) and all(
        map(is_host_name, hosts)
    ):
        return set(hosts)
    own = set(client.queues_with("-q", ",".join(job.queues) or "*"))
    covered = own - queues("{}", "xqueues") - queues("*@{}", "xhosts")
    covered &= queues("{}", "queues") if "queues" in limit.filters else own
    covered &= queues("*@{}", "hosts") if hosts else own
    return {q.partition("@")[2] for q in covered} - {q.partition("@")[2] for q in own - covered}


class _Selections:
    def __init__(self, hosts: list[str], tags: Collection[str]) -> None:
        self._hosts, self._tags = hosts, tags
        self._selected: dict[tuple[str, ...], set[str]] = {}
        self._found: dict[tuple[str, ...], list[str]] = {}

    def hosts_for(self, job: JobDetails) -> list[str]:
        asked = ",".join(f"{n}={text}" for n, text in job.request_texts.items() if n in self._tags)
        options = ("-q", ",".join(job.queues)) * bool(job.queues) + ("-l", asked) * bool(asked)
        if options and options not in self._selected and len(self._selected) < MOST_SELECTIONS:
            self._selected[options] = set(self._hosts)
            with suppress(GridEngineError):  # The job may name a queue that is gone.
                self._selected[options] = set(client.hosts_with(*options))
        demand = Demand.of(job, 1)
        if (key := (demand.host_pattern, *options)) not in self._found:
            allowed = self._selected.get(options, set(self._hosts))
            self._found[key] = [h for h in self._hosts if h in allowed and demand.may_use(h)]
        return self._found[key]


def _job(details: JobDetails, row: Row, hosts: Sequence[str] = ()) -> Job:
    demand = Demand.of(details, row.slots)
    demand = replace(demand, requests=(*demand.requests, _ONE_SLOT))
    about = details.longest_run, details.reserves, hosts, row.task_count
    return Job(details.number, details.owner, demand, *about)


def _running(rows: Sequence[Row], known: Mapping[int, JobDetails]) -> Iterator[Running]:
    parts: dict[tuple[int, str], list[tuple[str, int]]] = {}
    # The plain list has only a parallel job's master host.
    for part in qstat.jobs("-f", "-ne", states="rs") if any(r.slots > 1 for r in rows) else ():
        parts.setdefault((part.number, part.tasks), []).append((part.host or "", part.slots))
    for row in rows:
        if details := known.get(row.number):
            layout: Layout = parts.get((row.number, row.tasks), [(row.host or "", row.slots)])
            layout = sorted(layout, key=lambda part: part[0] != row.host)
            yield Running(_job(details, row), row.since, layout, bool(details.reservation))


def _advance(held: reservations.Reservation, like: Mapping[str, Request]) -> AdvanceReservation:
    """qrstat does not say how a consumable is counted, so that comes from a job's request."""
    asked = [_ONE_SLOT]
    for name in held.requests.keys() & like.keys():
        with suppress(ValueError):
            text = held.requests[name]
            asked.append((name, Request(text, parse_amount(text), like[name].counted)))
    demand = Demand(sum(slots for _, slots in held.slots), tuple(asked))
    return AdvanceReservation(held.number, held.owner, held.start, held.end, demand, held.slots)


def _scheduler() -> Scheduler:
    cluster = Cluster()
    try:
        settings = cluster.scheduler
    except GridEngineError:  # Son of Grid Engine tells only admin hosts.
        return Scheduler()
    duration = math.inf
    with suppress(ValueError):
        duration = parse_amount(settings.get("default_duration", ""))
    behind_endless = cluster.fork.reserves_behind_endless_jobs
    return Scheduler(settings.get("max_reservation", "0") != "0", duration, behind_endless)
