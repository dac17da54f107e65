"""The variables that tell CUDA, and containers, which GPUs are a job's."""

import re
from collections.abc import Mapping, Sequence

from loadsensors.gpus.devices import Device

SITE_VARIABLES = "CUDA_VISIBLE_DEVICES", "SGE_GPU"


def variables(
    given: Sequence[Device], others: Sequence[Device], *, by_index: bool, fenced: bool
) -> dict[str, str]:
    uuids = ",".join(device.uuid or "" for device in given)
    numbers = _numbers(given, others, fenced) if by_index and given else None
    cuda = {"CUDA_VISIBLE_DEVICES": numbers or uuids}
    if numbers:
        cuda["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # NVML's order. CUDA's own is the fastest first.
    # These pass --cleanenv.
    inside = {
        f"{tool}ENV_{name}": cuda[name] for tool in ("APPTAINER", "SINGULARITY") for name in cuda
    }
    return cuda | inside | {"NVIDIA_VISIBLE_DEVICES": uuids}


def named_in(environment: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
    """Those that a site's own prolog, or a job's script, has made the job's."""
    words = {w for name in SITE_VARIABLES for w in re.split(r"[\s,]+", environment.get(name, ""))}
    # CUDA's own order is the fastest first, so numbers mean little among different models.
    is_ordered = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    has_numbers = is_ordered or len({device.model for device in devices}) == 1
    prefixes = tuple(word for word in words if word.startswith(("GPU-", "MIG-")))
    return [
        device
        for device in devices
        if (has_numbers and device.index in words) or (device.uuid or "").startswith(prefixes)
    ]


def _numbers(given: Sequence[Device], others: Sequence[Device], fenced: bool) -> str | None:
    """As CUDA will count them, or None if that is not certain."""
    if any(device.profile for device in given):
        return None
    if fenced:
        return ",".join(map(str, range(len(given))))
    # CUDA leaves out a GPU that is lost, and moves one that is split.
    last = max(int(device.index) for device in given)
    if any(
        each.split or (each.is_lost and int(each.index) < last)
        for each in others
        if not each.profile
    ):
        return None
    return ",".join(device.index for device in given)
