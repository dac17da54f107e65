"""What a config says."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

from loadsensors.cells import jobs
from loadsensors.cells.claimer import CellClaimer
from loadsensors.cells.pools import Pool
from loadsensors.claims import Claimer, Inventory, Needs
from loadsensors.config.cell_server import CellServer
from loadsensors.config.qos import Qos
from loadsensors.config.sections import Faults
from loadsensors.config.source import RUN_DIR, STATE_DIR
from loadsensors.config.tags import Tag
from loadsensors.gridengine.hosts import this_host
from loadsensors.options import Doc, Parse
from loadsensors.probes.base import Probe
from loadsensors.readings import Complex
from loadsensors.runtime import files
from loadsensors.runtime.logs import Level
from loadsensors.runtime.site import Site
from loadsensors.runtime.sockets import parse_address
from loadsensors.sampler.report import (
    FENCE_COMPLEX,
    HEALTH_COMPLEXES,
    PROLOG_COMPLEX,
    PUSH_COMPLEX,
    pusher_complex,
)
from loadsensors.sampler.state import Origin

SET_STATE_DIR = "set state_dir to a folder on a disk, stop our services, and move the files there"


@dataclass(kw_only=True)
class Log:
    level: Annotated[Level, Doc("The least severe events to log.")] = "info"
    file: Annotated[
        Path | None, Doc("Append here. Default: syslog, and stderr for the services.")
    ] = None


@dataclass(kw_only=True)
class Service:
    metrics: Annotated[
        Annotated[tuple[str, int], Parse(parse_address, "HOST:PORT")] | None,
        Doc("Where to serve Prometheus metrics. Default: nowhere."),
    ] = None


@dataclass(kw_only=True)
class Config:
    #: None for the built-in default.
    path: Path | None
    #: Of the file's bytes.
    checksum: int = field(default=0, compare=False)
    #: A part with a fault is left out, or is an earlier config's.
    faults: Faults = field(default_factory=Faults)
    #: The probes whose `per` is written out, and so must not give way to a site's own complex.
    says_per: set[str] = field(default_factory=set)

    probes: Annotated[
        dict[str, Probe], Doc("Each key is a complex's name, or the prefix of several.")
    ] = field(default_factory=dict)
    close_on_alarm: Annotated[
        bool, Doc("Have `setup` close a host to new jobs while a `critical` probe fails there.")
    ] = False
    tags: Annotated[dict[str, Tag], Doc("Abstract resources on queues and hosts.")] = field(
        default_factory=dict
    )
    cell_server: Annotated[CellServer, Doc("Pools of shared hardware.")] = field(
        default_factory=CellServer
    )
    qos: Annotated[Qos, Doc("Classes of jobs, and how soon each should start.")] = field(
        default_factory=Qos
    )
    service: Annotated[Service, Doc("For `loadsensors serve`.")] = field(default_factory=Service)
    run_dir: Annotated[Path, Doc("Sockets and locks, in a subfolder named after the host.")] = (
        RUN_DIR
    )
    state_dir: Annotated[
        Path | None,
        Doc("What outlasts a reboot. Default: /var/lib/loadsensors, or a `run_dir` that is set."),
    ] = None
    log: Annotated[Log, Doc("What to log, and where.")] = field(default_factory=Log)

    @property
    def source(self) -> str:
        return str(self.path or "the built-in config")

    @property
    def origin(self) -> Origin:
        return Origin(self.source, self.checksum)

    @property
    def site(self) -> Site:
        state_dir = self.state_dir or (STATE_DIR if self.run_dir == RUN_DIR else None)
        return Site(this_host(), self.run_dir, state_dir)

    def fall_back_on(self, earlier: "Config") -> None:
        """Takes each part that has a fault from `earlier`."""
        for key in ("tags", "cell_server", "qos", "service", "log"):
            if self.faults.covering(key):
                setattr(self, key, getattr(earlier, key))
        pools = earlier.cell_server.pools
        for name in (name for name in pools if self.faults.covering("cell_server", "pools", name)):
            self.cell_server.pools[name] = pools[name]
        taken = {complex.name for probe in self.probes.values() for complex in probe.complexes()}
        for name, probe in earlier.probes.items():
            part = ("cell_server", "pools", name) if name in pools else ("probes", name)
            if self.faults.covering(*part) and taken.isdisjoint(c.name for c in probe.complexes()):
                self.probes.setdefault(name, probe)

    def pool_names(self) -> list[str]:
        """Also of those with a fault."""
        faulty = (part[2] for part in self.faults if part[:2] == ("cell_server", "pools"))
        return [*self.cell_server.pools, *faulty]

    def unreadable_pools(self) -> list[str]:
        return [name for name in self.pool_names() if name not in self.cell_server.pools]

    def state_warning(self) -> str | None:
        """With `run_dir` set and `state_dir` not, what must outlast a reboot is in `run_dir`."""
        stored = ["the drains of GPUs and devices"] * any(
            isinstance(probe, Inventory) for probe in self.probes.values()
        ) + ["the ledger of cells"] * bool(self.cell_server.pools and not self.cell_server.database)
        if self.site.state_dir or not stored or not files.is_in_memory(self.run_dir):
            return None
        return f"a reboot loses {' and '.join(stored)}, since run_dir ({self.run_dir}) is a tmpfs"

    def job_pools(self) -> dict[str, Pool]:
        return {name: pool for name, pool in self.cell_server.pools.items() if pool.hosts}

    def claimers(self) -> list[Claimer]:
        """The cell server's is there even without pools, for jobs that ask for a former one."""
        fault_of = partial(self.faults.covering, "cell_server", "pools")
        cells = CellClaimer(
            self.job_pools(), self.cell_server.transport, fault_of, self.cell_server.is_manager
        )
        return [*(p for p in self.probes.values() if isinstance(p, Claimer) and p.needs()), cells]

    def needs(self) -> list[Needs]:
        """With any, the cluster needs the hooks."""
        return [needs for claimer in self.claimers() if (needs := claimer.needs())]

    def inventories(self) -> list[Inventory]:
        return [each for each in self.claimers() if isinstance(each, Inventory)]

    def fenced(self) -> list[str]:
        return [each.name for each in self.inventories() if each.fence]

    def complexes(self) -> list[Complex]:
        """Every complex that the cluster needs for this config."""
        own = [complex for probe in self.probes.values() for complex in probe.complexes()]
        own += [c for name, pool in self.job_pools().items() for c in jobs.complexes(name, pool)]
        tags = [tag.define(name) for name, tag in self.tags.items()]
        pushed = [probe for probe in self.probes.values() if probe.push]
        stamps = [pusher_complex(probe.name) for probe in pushed if probe.scope == "global"]
        states = [PUSH_COMPLEX] * bool(pushed) + [PROLOG_COMPLEX] * bool(self.needs())
        states += [complex for each in self.needs() for complex in each.complexes]
        states += [FENCE_COMPLEX] * bool(self.fenced())
        return [*own, *tags, *HEALTH_COMPLEXES, *states, *stamps]
