"""Checks a live cluster against a config. Each finding has its cure."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from loadsensors import ranges
from loadsensors.admin import installation, setup
from loadsensors.admin.step import Scene
from loadsensors.admin.steps.capacities import Capacities, needs
from loadsensors.admin.steps.complexes import Complexes
from loadsensors.cells.client import Client
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, Error
from loadsensors.gridengine import install, qhost
from loadsensors.gridengine.hosts import HostIndex, same_host, short_name
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.sampler import report
from loadsensors.sampler.state import NO_SERVICE
from loadsensors.text import excerpt, suggest
from loadsensors.units import format_duration

RUN_SETUP = "loadsensors setup --apply"
START_SERVICE = "systemctl start loadsensors"
#: Stamps are renewed every 21 s; the rest allows for clocks that differ.
STALE_STAMP = 120


@dataclass(frozen=True)
class Finding:
    problem: str
    cure: str
    #: Findings that differ only in their host are shown as one.
    hosts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{ranges.fold(self.hosts)}: {self.problem}" if self.hosts else self.problem


class Patient:
    def __init__(self, config: Config) -> None:
        self.config, self.scene = config, Scene()
        self.cluster = self.scene.cluster

    @cached_property
    def up(self) -> set[str]:
        return {host for host, found in qhost.values([report.FAILING]).items() if found.up}

    def reported(self, host: str, name: str) -> str | None:
        known = host in self.up and host in self.cluster.hosts
        return self.cluster.hosts[host].load_values.get(name) if known else None


def examine(config: Config) -> list[Finding]:
    patient = Patient(config)
    merged: dict[tuple[str, str], tuple[str, ...]] = {}
    for finding in (finding for check in CHECKS for finding in check(patient)):
        key = finding.problem, finding.cure
        merged[key] = merged.get(key, ()) + finding.hosts
    return [Finding(*key, hosts) for key, hosts in merged.items()]


def _install(patient: Patient) -> Iterator[Finding]:
    yield from (Finding(*problem) for problem in installation.config_problems(patient.config))
    if why := installation.admin_cannot_run():
        yield Finding(
            f"the admin user {install.admin_user()} cannot run this install: {why}",
            "install where every user can read it, with a Python that every user can run",
        )


def _complexes(patient: Patient) -> Iterator[Finding]:
    step = Complexes(patient.scene)
    if conflicts := list(step.conflicts(patient.config)):
        yield from (
            Finding(each, "correct it with qconf -mc, or rename ours") for each in conflicts
        )
        return
    changes = step.plan(patient.config)
    if undefined := [change.setting.target for change in changes if change.old is None]:
        yield Finding(f"undefined complexes: {excerpt(', '.join(undefined))}", RUN_SETUP)
    for change in (change for change in changes if change.old is not None):
        name = change.setting.target
        yield Finding(f'the complex {name} is "{change.old}", not "{change.new}"', RUN_SETUP)


def _other_steps(patient: Patient) -> Iterator[Finding]:
    for step in (step for step in setup.STEPS if step not in (Complexes, Capacities)):
        try:
            lines = list(setup.diff(step(patient.scene).plan(patient.config)))
        except ConfigError as error:
            yield Finding(str(error), "correct the config")
            continue
        if missing := [line[2:] for line in lines if line[0] == "+"]:
            yield Finding(f"not set up: {excerpt('; '.join(missing), 300)}", RUN_SETUP)


def _host_names(patient: Patient) -> Iterator[Finding]:
    cluster, here = patient.cluster, patient.config.site.host
    known = [*cluster.exec_hosts, *cluster.admin_hosts]
    index = HostIndex(known)
    for probe in patient.config.probes.values():
        for name in probe.hosts or ():
            if not name.startswith("@") and not index.find(name):
                cure = "correct the name" + suggest(name, known[:1000])
                yield Finding(
                    f"named by probes.{probe.name}, and unknown to qmaster", cure, (name,)
                )
    for host in known:
        if short_name(host) == short_name(here) and not same_host(host, here):
            yield Finding(
                f"this host calls itself {here}, and qmaster calls it {host}",
                "make /etc/hosts agree with qmaster, or list both names in host_aliases",
            )


def _reports(patient: Patient) -> Iterator[Finding]:
    for host in patient.cluster.exec_hosts:
        if host not in patient.up:
            yield Finding("its execd does not report", "start sge_execd there", (host,))
        elif patient.reported(host, report.FAILING) is None:
            cure = (
                "run `loadsensors report` there. The install must be at the same path, and "
                "the lines must start with a name that qmaster knows for the host"
            )
            yield Finding("no values from loadsensors", cure, (host,))
        elif reason := patient.reported(host, report.REASON):
            yield Finding(f"failing: {reason}", "run `loadsensors probe NAME` there", (host,))


def _gpus(patient: Patient) -> Iterator[Finding]:
    cure = "see `loadsensors gpus` there; end the process, or repair the GPU and `gpus resume` it"
    for probe in (probe for probe in patient.config.probes.values() if probe.kind == "gpu"):
        for host in patient.cluster.exec_hosts:
            if trouble := patient.reported(host, f"{probe.name}_trouble"):
                yield Finding(trouble, cure, (host,))


def _cells(patient: Patient) -> Iterator[Finding]:
    server = patient.config.cell_server
    for name, pool in server.pools.items():
        try:
            view = Client(server.url, name, timeout=5, patience=0).pool()
        except Error as error:
            yield Finding(str(error), "systemctl restart loadsensors-cells, on the server's host")
            continue
        if view.total != len(pool.ids):
            yield Finding(
                f"the server's pool {name} is not the config's", "restart the cell server"
            )
        if view.problem:
            cure = f"for Grid Engine: {RUN_SETUP}, and qconf -ah the server's host"
            yield Finding(f"pool {name}: {view.problem}", cure)
        for lease in view.lost:
            host = (lease.booking.attempt.host,) if lease.booking else ()
            problem = f"job {lease.job} vanished, and may still use {ranges.fold(lease.cells)}"
            yield Finding(problem, "end its processes; the cells then come back", host)
        for cell in view.cells:
            # An administrator's own drains end in [their name], and are no problem.
            if cell.state == "drained" and not str(cell.reason).endswith("]"):
                cure = "check them, then: loadsensors cells resume IDS"
                yield Finding(f"drained: {cell.reason}", cure, (cell.id,))


def _capacities(patient: Patient) -> Iterator[Finding]:
    for need in needs(patient.config, patient.cluster):
        name, held = need.complex.name, patient.scene.read(need.setting)
        size, host = need.size(patient.cluster), (need.host,)
        pushing = need.pushed and (
            need.host == GLOBAL or patient.reported(need.host, report.PUSH) == report.PUSH_OK
        )
        if held is None:
            cure = f"{RUN_SETUP}, once the probe works there or has a `capacity`"
            yield Finding(f"{name} has no complex_values, so it limits nothing", cure, host)
        elif size is not None and not pushing and not need.is_about(held, size):
            cure = f"qconf -mattr exechost complex_values {name}={size} HOST"
            problem = f"capacity drift: complex_values has {name}={held}, and there are {size}"
            yield Finding(problem, START_SERVICE if need.pushed else cure, host)


def _pushers(patient: Patient) -> Iterator[Finding]:
    for host in patient.cluster.exec_hosts:
        status = patient.reported(host, report.PUSH)
        if status == NO_SERVICE.problem:
            yield Finding("nothing pushes: the service is not running", START_SERVICE, (host,))
        elif status not in (None, report.PUSH_OK):
            cure = RUN_SETUP if "admin host" in str(status) else "see: journalctl -u loadsensors"
            yield Finding(f"cannot push: {status}", cure, (host,))


def _global_probes(patient: Patient) -> Iterator[Finding]:
    for probe in (p for p in patient.config.probes.values() if p.scope == "global"):
        hosts = patient.cluster.resolve(probe.hosts)
        if probe.push:
            stamps = patient.cluster.hosts[GLOBAL].complex_values
            _, _, when = stamps.get(report.pusher_complex(probe.name).name, "").partition("@")
            age = time.time() - int(when.partition("@")[0]) if when[:1].isdigit() else None
            if age is None or age > STALE_STAMP:
                since = f" for {format_duration(age)}" if age else ""
                yield Finding(
                    f"nothing has pushed {probe.name}{since}", START_SERVICE, tuple(hosts)
                )
        elif len(hosts) > 1:
            yield Finding(
                f"each reports the global probe {probe.name}, and the last change wins",
                "name one host under `hosts`, or add `push: true` so that one is elected",
                tuple(hosts),
            )
        elif not set(hosts) & set(patient.cluster.exec_hosts):
            problem = f"no execd runs here, so {probe.name} is never reported"
            yield Finding(problem, "name an exec host, or add `push: true`", tuple(hosts))


CHECKS: tuple[Callable[[Patient], Iterable[Finding]], ...] = (
    _install,
    _complexes,
    _other_steps,
    _host_names,
    _reports,
    _gpus,
    _cells,
    _capacities,
    _pushers,
    _global_probes,
)
