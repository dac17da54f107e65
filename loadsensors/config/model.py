"""What a config says."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from loadsensors.gridengine.hosts import this_host
from loadsensors.logs import Level
from loadsensors.options import Doc
from loadsensors.probes.base import Probe, Site
from loadsensors.readings import Complex
from loadsensors.sampler.report import HEALTH_COMPLEXES


@dataclass(kw_only=True)
class Log:
    level: Annotated[Level, Doc("The least severe events to log.")] = "info"
    file: Annotated[
        Path | None, Doc("Append here. Default: syslog, and stderr for the services.")
    ] = None


@dataclass(kw_only=True)
class Config:
    #: None for the built-in default.
    path: Path | None

    probes: Annotated[
        dict[str, Probe], Doc("Each key is a complex's name, or the prefix of several.")
    ] = field(default_factory=dict)
    run_dir: Annotated[Path, Doc("Sockets and locks, in a subfolder named after the host.")] = Path(
        "/run/loadsensors"
    )
    log: Annotated[Log, Doc("What to log, and where.")] = field(default_factory=Log)

    @property
    def source(self) -> str:
        return str(self.path or "the built-in config")

    @property
    def site(self) -> Site:
        return Site(this_host(), self.run_dir)

    def complexes(self) -> list[Complex]:
        """Every complex that the cluster needs for this config."""
        own = [complex for probe in self.probes.values() for complex in probe.complexes()]
        return [*own, *HEALTH_COMPLEXES]
