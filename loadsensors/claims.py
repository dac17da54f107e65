"""Giving a starting job what it asked for. The prolog and the service both do it."""

from collections.abc import Iterable

from loadsensors.config.model import Config
from loadsensors.errors import Error, Refused
from loadsensors.gridengine.requests import JobDetails
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.gridengine.wire import granted_variable
from loadsensors.probes.gpu import Gpu
from loadsensors.sampler.worker import Placement


def gpu_probes(config: Config) -> list[Gpu]:
    """The ones that assign GPUs on this host."""
    probes = []
    for probe in config.gpu_assigners():
        excuse = Placement(probe).excuse()
        if excuse and excuse.error:
            raise Error(excuse.error)
        if not excuse and isinstance(probe, Gpu):
            probes.append(probe)
    return probes


def claim_gpus(probes: list[Gpu], job: ActiveJob, details: JobDetails) -> dict[str, str]:
    """The job's variables. A job that asked for no GPU sees none."""
    demands = {}
    for name, profile in (each for probe in probes for each in probe.consumables.items()):
        request = details.requests.get(name)
        if request and not request.amount.is_integer():
            raise Refused(f"{name}={request.text} is not a whole number of GPUs")
        count = request.on_host(job.slots_here, not job.is_parallel_task) if request else 0
        demands[name] = profile, count
    if any(count for _, count in demands.values()):
        return probes[0].gpus.claim(job, demands)
    return no_gpus(demands)


def no_gpus(complexes: Iterable[str]) -> dict[str, str]:
    return dict.fromkeys(["CUDA_VISIBLE_DEVICES", *map(granted_variable, complexes)], "")
