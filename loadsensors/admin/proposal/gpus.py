"""The GPU probes for a cell, under the site's own names and with its way to count. No I/O."""

import re
from collections import Counter
from collections.abc import Iterator

from loadsensors.admin.casualties import GPU_WORD
from loadsensors.admin.proposal import abilities, draft
from loadsensors.admin.proposal.cell import Cell, Resource
from loadsensors.admin.proposal.draft import Setting
from loadsensors.admin.proposal.host import Host
from loadsensors.gpus.fitness import model_of
from loadsensors.gridengine import resource_maps
from loadsensors.gridengine.hosts import HostIndex
from loadsensors.gridengine.layout import amount
from loadsensors.text import plural, ranges

_COUNT = re.compile(r"(n|num|nv|nvidia|cuda)?_?(gpus?|cuda)_?(count|cards?|num)?", re.IGNORECASE)
_MODEL = re.compile(r"[ahpv]100s?|[bh]200|k80|t4|l4|[al]40s?|rtx_?\w+", re.IGNORECASE)
_NO_COUNT = re.compile(r"mem|ram|util|lic|core|share|mps|amd|rocm|intel", re.IGNORECASE)


def describe(cell: Cell, host: Host) -> Iterator[str]:
    yield _describe_host(host)
    counts = _counts(cell)
    for each in counts:
        kind = f" ({each.type}, for each {each.per})" * bool(each.type)
        yield f"The consumable {each.name}{kind} seems to count GPUs: {_sizes(each, cell)}."
    for each in cell.resources.values():
        if each.type == resource_maps.TYPE and each not in counts:
            yield f"The RSMAP {each.name} is left alone, since nothing says that its ids are GPUs."


def _describe_host(host: Host) -> str:
    if host.gpu_fault:
        return f"The GPUs of {host.name} cannot be listed: {host.gpu_fault}"
    models = Counter(gpu.model or "GPU" for gpu in host.gpus if not gpu.profile)
    listed = " and ".join(f"{count} x {model}" for model, count in models.items())
    return f"{host.name} has {listed or 'no NVIDIA GPU'}."


def probes(cell: Cell, host: Host, *, is_amd: bool = False) -> Iterator[Setting]:
    """One for each consumable that has hosts of its own."""
    counts = _counts(cell)
    if not counts:
        yield _new_probe(cell, host)
    served: set[str] = set()
    for at, resource in enumerate(counts):
        hosts = _hosts(resource, cell)
        if at and (not served or not hosts or hosts & served):
            continue
        served |= hosts
        rivals = [o for o in counts if o is not resource and not o.is_ours]
        rivals = [o for o in rivals if _hosts(o, cell) & hosts or (o.values and not hosts)]
        setting = _sites_probe(resource, [each.name for each in rivals], cell, host)
        setting.off = _doubt(resource, cell, host, is_amd)
        yield setting


def keep_sge_gpu(probe: Setting) -> None:
    assert isinstance(probe.value, list)
    if all(option.key != "assign" for option in probe.value):
        why = "Your scripts have SGE_GPU, so jobs go on finding their GPUs' numbers there."
        draft.add(probe, Setting("export", "SGE_GPU", [why]), Setting("visible_as", "index"))


def _counts(cell: Cell) -> list[Resource]:
    """The consumables that look like a number of GPUs, the likeliest first."""
    found = [each for each in cell.resources.values() if _is_count(each, cell)]
    return sorted(
        found, key=lambda r: (not r.values, not _COUNT.fullmatch(r.name), -len(r.values), r.name)
    )


def _is_count(resource: Resource, cell: Cell) -> bool:
    name, values = resource.name, resource.values.values()
    if resource.is_ours:
        return f"{name}_cc" in cell.resources
    if not resource.type and _COUNT.fullmatch(name) and any(own[:1].isdigit() for own in values):
        return True  # Without qconf, a lower load value hides that it is a consumable.
    if not resource.is_consumable or resource.type not in ("", "INT", "DOUBLE", resource_maps.TYPE):
        return False
    is_named = GPU_WORD.search(" ".join([name, *values])) or _MODEL.fullmatch(name)
    return bool(is_named) and not _NO_COUNT.search(name)


def _hosts(resource: Resource, cell: Cell) -> set[str]:
    """Without qconf, or with push, a host at 0 may only be full."""
    is_exact = cell.scene and f"{resource.name}_cc" not in cell.resources
    return {host for host, own in resource.values.items() if amount(own) or not is_exact}


def _new_probe(cell: Cell, host: Host) -> Setting:
    name = next((n for n in ("gpu", "gpus", "ngpus") if n not in cell.resources), "gpu_count")
    setting = draft.probe(name, f"qsub -l {name}=1. A host without GPUs reports 0.", kind="gpu")
    draft.add(setting, Setting("per", "job", off="Count a request once, and not for each slot:"))
    tags = [r.name for r in cell.resources.values() if GPU_WORD.search(r.name) and not r.is_ours]
    ways = [*tags, *(f"the queue {each}" for each in cell.queues if GPU_WORD.search(each))]
    _add_hooks(setting, name, ways, set(cell.exec_hosts), cell, host)
    if cell.exists and not cell.exec_hosts and not cell.scene:
        setting.off = "Left out, since the cell may have a name of its own for GPUs."
    return setting


def _sites_probe(resource: Resource, rivals: list[str], cell: Cell, host: Host) -> Setting:
    name, hosts = resource.name, _hosts(resource, cell)
    setting = draft.probe(name, f"Under your own name: qsub -l {name}=1", kind="gpu")
    if hosts:
        draft.add(setting, Setting("hosts", ranges.fold(hosts), ["Add each new GPU host here."]))
    if resource.per:
        said = f"As your complex counts: once for each {resource.per}."
        draft.add(setting, Setting("per", resource.per, [said]))
    else:
        setting.comments.append("Setup keeps the way in which it counts.")
    if not HostIndex(hosts).find(host.name):
        setting.comments.append(
            f"The GPUs were not seen from {host.name}. They must be NVIDIA's, and as many as "
            f"{name} says. Compare with `loadsensors probe gpu` on a GPU host."
        )
    if amount(resource.default):
        rivals = [*rivals, f"the default {resource.default} of {name}"]
    is_limited = 0 < _booked_here(resource, cell, host) < _cards(host)
    _add_hooks(setting, name, rivals, hosts or set(cell.exec_hosts), cell, host, is_limited)
    for option in setting.value if isinstance(setting.value, list) else ():
        if option.key == "fence" and resource.type == resource_maps.TYPE:
            option.off = option.off or (
                "Left out, since CUDA numbers a fenced job's GPUs from 0. That would break a "
                f"script which sets CUDA_VISIBLE_DEVICES from SGE_HGR_{name}."
            )
    return setting


def _add_hooks(
    setting: Setting,
    name: str,
    other_ways: list[str],
    hosts: set[str],
    cell: Cell,
    host: Host,
    is_limited: bool = False,
) -> None:
    """`other_ways` are those by which today's jobs get GPUs without asking for `name`."""
    if profiles := sorted({gpu.profile for gpu in host.gpus if gpu.profile}):
        asked = f"{name}_{profiles[0].replace('+', '_')}"
        draft.add(setting, Setting("mig", tuple(profiles), [f"qsub -l {asked}=1"]))
    if (
        len(models := sorted({model_of(gpu) for gpu in host.gpus if gpu.model and not gpu.profile}))
        > 1
    ):
        keys = {re.sub(r"\W+", "_", each.removeprefix("NVIDIA_")).lower(): each for each in models}
        why = (
            f"{host.name} has mixed GPUs. With this, a job that asks for one model waits in the "
            "queue, and is not requeued. It is left out, since it needs a server JSV."
        )
        draft.add(setting, Setting("models", keys, off=why))
    fence, push = abilities.fence(cell, host, hosts), abilities.push(cell, host)
    if is_limited:
        push.off = f"Left out, since it would offer the GPUs that you keep back on {host.name}."
    if other_ways:
        why = (
            f"This only counts, because jobs seem to get GPUs through {', '.join(other_ways)}. "
            f"Remove the line once every GPU job asks for {name}: others will then see no GPU."
        )
        draft.add(setting, Setting("assign", False, [why]))
        fence.off = push.off = "Left out, since it needs `assign`."
    draft.add(setting, fence, push)


def _doubt(resource: Resource, cell: Cell, host: Host, is_amd: bool) -> str | None:
    """Why the probe would stop jobs that run today."""
    name, booked, cards = resource.name, _booked_here(resource, cell, host), _cards(host)
    if is_amd:
        return "Left out, since your scripts are for AMD's GPUs. Those need `kind: devices`."
    if booked and not cards and not host.gpu_fault:
        return f"Left out, since {host.name} has {name}={booked:g} and no NVIDIA GPU."
    if booked > cards > 0:
        return (
            f"Left out, since {host.name} has {name}={booked:g} on {plural(cards, 'GPU')}, and "
            "each job would get GPUs of its own. To let jobs share a GPU, see `shares`."
        )
    if f"{name}_model" in cell.resources and f"{name}_troubles" not in cell.resources:
        return (
            f"Left out, since the probe would put the driver's names into your {name}_model. "
            "Rename that complex first."
        )
    return None


def _booked_here(resource: Resource, cell: Cell, host: Host) -> float:
    if f"{resource.name}_cc" in cell.resources or not cell.scene:
        return 0  # The value is not the site's own count.
    return amount(resource.values.get(HostIndex(resource.values).find(host.name) or "", ""))


def _cards(host: Host) -> int:
    return sum(not gpu.profile for gpu in host.gpus)


def _sizes(resource: Resource, cell: Cell) -> str:
    alike: dict[float, list[str]] = {}
    if not (hosts := _hosts(resource, cell)):
        return "no exec host has a capacity for it"
    if not cell.scene:
        return f"on {ranges.fold(hosts)}"
    for host in hosts:
        alike.setdefault(amount(resource.values[host]), []).append(host)
    return ", ".join(f"{size:g} on {ranges.fold(alike[size])}" for size in sorted(alike))
