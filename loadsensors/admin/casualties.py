"""The kinds of request that work today, and that would stop working under a config."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf

from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Scene
from loadsensors.admin.steps.capacities import needs
from loadsensors.claims import Inventory, Refused, Submission
from loadsensors.config.model import Config
from loadsensors.errors import GridEngineError, describe
from loadsensors.gridengine import accounting, jsv, layout, wire, workload
from loadsensors.gridengine.layout import Layout
from loadsensors.gridengine.objects import Fields
from loadsensors.gridengine.requests import Share
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.gridengine.workload import Job
from loadsensors.probes.devices import Devices
from loadsensors.probes.gpu import Gpu
from loadsensors.probes.licences import Licences
from loadsensors.readings import ValueType
from loadsensors.sampler.report import FENCE
from loadsensors.text import excerpt, plural, printable

TITLE = "Requests that would stop working"
#: In the name of a queue or a complex.
GPU_WORD = re.compile(r"gpu|cuda|nvidia", re.IGNORECASE)


def notes(config: Config, scene: Scene) -> list[str]:
    """Each kind with its count and an example. What cannot be read stops no setup."""
    rules, jobs, unread = Rules(config, scene, Layout(scene.cluster)), list[Job](), list[str]()
    if not rules.is_needed:
        return []
    try:
        jobs += workload.queued()
    except GridEngineError as error:
        unread.append(f"The jobs in the queue were not checked: {error}")
    for path in reversed(accounting.files()):
        try:
            with suppress(FileNotFoundError):
                jobs += workload.ended(path)
        except OSError as error:
            unread.append(f"Jobs that have ended were not checked: {describe(error)}")
    return list(map(printable, [*rules.summary(jobs), *unread]))


@dataclass
class _Kind:
    example: Job
    queued: set[int] = field(default_factory=set)
    ended: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        counts = (
            (self.queued, "in the queue"),
            (self.ended - self.queued, "in the recent accounting"),
        )
        seen = " and ".join(f"{plural(len(jobs), 'job')} {at}" for jobs, at in counts if jobs)
        job = self.example
        options = [f"-q {','.join(job.queues)}"] * bool(job.queues)
        options += [f"-pe {job.pe} {job.slots}"] * bool(job.pe)
        options += [f"-l {jsv.format_list(job.requests)}"] * bool(job.requests)
        asked = excerpt(" ".join(options), 120) or "no options"
        return f"{seen}, such as {job.number} ({job.owner}): {asked}"


class Rules:
    def __init__(self, config: Config, scene: Scene, cell: Layout) -> None:
        self._scene, self._cell, self._rows = scene, cell, scene.cluster.complexes.rows
        prolog = re.search(r" gives:(\S+)", scene.read(Setting("conf", GLOBAL, "prolog")) or "")
        #: What an earlier setup hands out has stopped working already, or works.
        known = set(prolog[1].split(":") if prolog else ())
        self._given = sorted({name for each in config.needs() for name in each.gives} - known)
        self._fenced = {
            each.name: self._hosts_of(each)
            for each in config.inventories()
            if each.fence and FENCE not in self._rows
        }
        self._gpus = [
            (each, hosts := self._hosts_of(each), self._gpu_queues(hosts))
            for each in config.inventories()
            if isinstance(each, Gpu) and (each.name not in known or each.name in self._fenced)
        ]
        self._gpu_names = {
            name for p in config.inventories() if isinstance(p, Gpu) for name in p.consumables
        }
        # A plug-in's `submit`, like that for cells, may reserve something.
        self._verifiers = [
            each
            for each in config.claimers()
            if type(each).submit in (Gpu.submit, Licences.submit)
            if (own := each.needs()) and own.jsv
        ]
        self._shrinking = dict(_shrinking(config, scene))

    @property
    def is_needed(self) -> bool:
        return any((self._given, self._fenced, self._verifiers, self._shrinking))

    def summary(self, jobs: Iterable[Job]) -> Iterator[str]:
        kinds: dict[str, _Kind] = {}
        judged: dict[object, list[str]] = {}
        for job in jobs:
            alike = (*job.requests.items(), job.scoped, job.slots, job.pe, job.queues, job.host)
            if alike not in judged:
                judged[alike] = list(self.objections(job))
            for objection in judged[alike]:
                kind = kinds.setdefault(objection, _Kind(job))
                (kind.ended if job.has_ended else kind.queued).add(job.number)
        for objection, kind in kinds.items():
            yield from (objection, f"  {kind}")

    def objections(self, job: Job) -> Iterator[str]:
        """Jobs of one kind get the same text."""
        yield from self._fractions(job)
        yield from self._rejections(job)
        yield from self._excesses(job)
        for probe, hosts, queues in self._gpus:
            yield from self._without_gpu(job, probe, hosts, queues)
            yield from self._models(job, probe)
        yield from self._tasks(job)

    def _fractions(self, job: Job) -> Iterator[str]:
        for name in filter(job.requests.__contains__, self._given):
            wholes = {Share.of(total).is_whole for total in self._totals(job, name)}
            if wholes == {False}:
                yield f"A request for {name} whose total on a host is not whole is refused."
            elif False in wholes:
                yield (
                    f"A fraction of {name} for each slot is refused if the job is spread over "
                    "hosts, and its total on one of them is not whole."
                )

    def _rejections(self, job: Job) -> Iterator[str]:
        for claimer in self._verifiers:
            try:
                claimer.submit(Submission({"l_hard": jsv.format_list(job.requests)}))
            except Refused as refusal:
                reason = re.sub(r"=[\d.]+", "=N", str(refusal))
                yield f"qsub rejects a request where {reason}."

    def _excesses(self, job: Job) -> Iterator[str]:
        for name in filter(job.requests.__contains__, self._shrinking):
            before, after, is_global = self._shrinking[name]
            least = min(self._totals(job, name, is_global), default=0)
            if after < least <= before:
                where = "the cluster" if is_global else "any host"
                yield f"A request for more {name} than {where} will offer never starts."

    def _without_gpu(
        self, job: Job, probe: Gpu, hosts: set[str], gpu_queues: set[str]
    ) -> Iterator[str]:
        is_elsewhere = job.host is not None and bool(hosts) and job.host not in hosts
        if is_elsewhere or any(self._amount(job, name) for name in job.names & self._gpu_names):
            return
        outcome = f"but not for {probe.name}, sees no GPU."
        for name in sorted(filter(GPU_WORD.search, job.names - self._gpu_names)):
            # Without a fence, a job that has ids of the site's RSMAP keeps its variables.
            keeps_own = self._scene.cluster.is_map(name) and not probe.fence
            if not keeps_own and job.requests.get(name, "").lower() not in ("0", "false"):
                yield f"A job that asks for {name}, {outcome}"
                return
        if (queues := self._queues_of(job)) and gpu_queues.issuperset(queues):
            yield f"A job that does not ask for {probe.name} sees no GPU, even in {queues[0]}."
        elif self._default(probe.name) and probe.name not in job.names and job.host:
            yield f"A job that has {probe.name} only by the complex's default sees no GPU."

    def _gpu_queues(self, hosts: set[str]) -> set[str]:
        """Those whose name says so, and those that have only GPU hosts while others do not."""
        queues = self._cell.queue_hosts
        pure = {name for name, own in queues.items() if own and hosts.issuperset(own)}
        is_mixed = any(own and name not in pure for name, own in queues.items())
        return {*filter(GPU_WORD.search, queues), *(pure if is_mixed else ())}

    def _queues_of(self, job: Job) -> list[str]:
        patterns = [each.partition("@")[0] or "*" for each in job.queues]
        return [q for q in self._cell.queue_hosts if any(fnmatchcase(q, p) for p in patterns)]

    def _models(self, job: Job, probe: Gpu) -> Iterator[str]:
        name = f"{probe.name}_model"
        is_sites = Setting("complex", name) not in self._scene.journal.records
        pattern = job.requests.get(name, "*")
        if is_sites and not pattern.startswith(("*", "NVIDIA_", "Tesla_", "Quadro_")):
            yield (
                f"{name} must match the driver's name for the GPU, such as NVIDIA_A100-SXM4-40GB. "
                "A request for another name never starts."
            )

    def _tasks(self, job: Job) -> Iterator[str]:
        if self._fenced and any(map(layout.controls_tasks, self._pes(job))):
            # The accounting names only the host of the master task.
            is_on_one = all(pe["allocation_rule"] == "$pe_slots" for pe in self._pes(job))
            is_elsewhere = all(own and job.host not in own for own in self._fenced.values())
            if not (is_on_one and job.host and is_elsewhere):
                yield (
                    "On a host with a fence, a task of `qrsh -inherit`, as MPI uses, fails unless "
                    "the service runs there: systemctl enable --now loadsensors"
                )

    def _totals(self, job: Job, name: str, is_global: bool = False) -> list[float]:
        """What the job may book on one of its hosts, or in the cluster."""
        amount = self._amount(job, name)
        if self._rows.get(name, {}).get("consumable") != "YES":
            return [amount]
        if is_global or not (pes := self._pes(job)):
            return [amount * job.slots]
        return [amount * slots for pe in pes for slots in _slots_on_a_host(pe, job.slots)]

    def _amount(self, job: Job, name: str) -> float:
        return _amount(job.requests.get(name, "1"), self._rows.get(name, {}))

    def _default(self, name: str) -> float:
        return layout.amount(self._rows.get(name, {}).get("default", "0"))

    def _pes(self, job: Job) -> list[Fields]:
        return self._cell.pes_like(job.pe) if job.pe else []

    def _hosts_of(self, probe: Inventory) -> set[str]:
        """Those that are known to have its things."""
        having = {h for h, own in self._cell.values_of(probe.name).items() if layout.amount(own)}
        named = set(self._scene.cluster.resolve(probe.hosts))
        return having & named or (named if probe.hosts else set())


def _shrinking(config: Config, scene: Scene) -> Iterator[tuple[str, tuple[float, float, bool]]]:
    """By consumable: the most on offer before and after, and whether that is the cluster's."""
    cluster, sizes = scene.cluster, dict[str, dict[str, str | None]]()
    for need in needs(config, cluster):
        probe, size = config.probes.get(need.complex.name), need.size(cluster)
        if isinstance(probe, Devices) and probe.ids and not probe.host_variants:
            size = str(len(probe.ids))
        sizes.setdefault(need.complex.name, {})[need.host] = size
    sizes |= {name: {GLOBAL: str(len(pool.ids))} for name, pool in config.job_pools().items()}
    for name, ours in sizes.items():
        if row := cluster.complexes.rows.get(name):
            hosts = [GLOBAL] if GLOBAL in ours else cluster.exec_hosts
            now = {h: own for h in hosts if (own := cluster.hosts[h].complex_values.get(name))}
            then = now | {host: size or now.get(host) for host, size in ours.items()}
            before = max((_amount(own, row) for own in now.values()), default=inf)
            after = max(_amount(own, row) if own else inf for own in then.values())
            if after < before:
                yield name, (before, after, GLOBAL in ours)


def _amount(text: str, row: Mapping[str, str]) -> float:
    """A bare `-l gpu` is stored as TRUE."""
    kind = ValueType.MEMORY if row.get("type") == "MEMORY" else ValueType.DOUBLE
    with suppress(ValueError):
        return wire.parse_amount(text, kind)
    return layout.amount(text) or float(text.upper() == "TRUE")


def _slots_on_a_host(pe: Fields, slots: int) -> Iterable[int]:
    rule = pe["allocation_rule"]
    if rule == "$pe_slots":
        return [slots]
    return [int(rule)] if rule.isdigit() else range(1, slots + 1)
