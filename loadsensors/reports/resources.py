"""The config's GPUs, devices, licences and pools, as `usage` names them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from loadsensors.cells.jobs import PoolNames
from loadsensors.config.model import Config
from loadsensors.probes.gpu import Gpu
from loadsensors.probes.licences import Licences
from loadsensors.usage.options import Recorded

Kind = Literal["gpus", "devices", "licences", "cells"]


@dataclass(frozen=True)
class Resource:
    name: str
    kind: Kind
    #: The complexes by which a job asks for it, each with the pattern of the models that it means.
    requests: dict[str, str] = field(default_factory=dict)


def of(config: Config) -> dict[str, Resource]:
    found = []
    for probe in config.inventories():
        requests = dict.fromkeys(probe.consumables, "")
        if isinstance(probe, Gpu):
            kinds = probe.models | {profile: profile for profile in probe.mig}
            requests |= {f"{probe.name}_{key.replace('+', '_')}": own for key, own in kinds.items()}
        found.append(
            Resource(probe.name, "gpus" if isinstance(probe, Gpu) else "devices", requests)
        )
    for licences in (each for each in config.probes.values() if isinstance(each, Licences)):
        found += (Resource(name, "licences", {name: ""}) for name in licences.features)
    for pool in config.cell_server.pools:
        found.append(Resource(pool, "cells", {pool: "", PoolNames(pool).host: ""}))
    return {resource.name: resource for resource in found}


def named_folders(config: Config) -> set[Path | None]:
    """None stands for the default."""
    return {probe.usage_dir for probe in config.probes.values() if isinstance(probe, Recorded)}
