"""Whether GPUs are what a job has asked for, and can use."""

import re
from collections.abc import Mapping, Sequence

from loadsensors.errors import Busy, Refused
from loadsensors.gpus.devices import Device
from loadsensors.gridengine import patterns
from loadsensors.gridengine.requests import Request
from loadsensors.gridengine.wire import requestable
from loadsensors.text.units import format_size

#: From this driver on, a process sees a compute instance of each GPU instance, not one in all.
SEVERAL_INSTANCES = 570


def model_of(device: Device) -> str:
    return requestable(device.model or "") or "unknown"


def models_of(devices: Sequence[Device]) -> str:
    return "+".join(sorted({model_of(device) for device in devices if device.model}))


def capability_of(device: Device) -> float:
    return float("{}.{}".format(*device.capability or (0, 0)))


def objection(device: Device, wishes: Mapping[str, Request], host: Sequence[Device]) -> str | None:
    """`wishes` has the job's requests for `model`, `mem` and `cc`."""
    if device.is_lost:
        return None  # It is not free anyway, and may fit once it is back.
    model, memory, capability = map(wishes.get, ("model", "mem", "cc"))
    if model and not patterns.matches(model.text, model_of(device)):
        # A pattern may describe a host's mix of models, and no one GPU.
        is_for_host = bool({"+", "&"} & set(model.text))
        is_for_host &= not any(patterns.matches(model.text, model_of(each)) for each in host)
        if not (is_for_host and patterns.matches(model.text, models_of(host))):
            return f"is a {model_of(device)}"
    if memory and not device.profile and (device.memory or 0) < memory.amount:
        return f"has {format_size(device.memory or 0)}"
    if capability and capability_of(device) < capability.amount:
        return f"has compute capability {capability_of(device)}"
    return None


def check_instances(given: Sequence[Device], tasks: int, driver: int) -> None:
    """Each task of a parallel job is a process, and can use an instance of its own."""
    if len(given) <= tasks or not any(device.profile for device in given):
        return
    if driver < SEVERAL_INSTANCES:
        raise Refused(
            f"before driver R{SEVERAL_INSTANCES}, a process that has a MIG instance sees nothing "
            f"else, and this job asks for {len(given)} devices: ask for one for each slot"
        )
    if tasks == 1 and len({gpu_instance_of(device) for device in given}) < len(given):
        raise Busy("the free MIG instances share a GPU instance, and a process would see only one")


def gpu_instance_of(device: Device) -> object:
    return (device.parent, device.slice[0]) if device.slice else device.uuid


def is_like(pattern: str, model: str) -> bool:
    """It may be written as nvidia-smi shows the model, with spaces."""
    return patterns.matches(re.sub(r"(?<=[\w*]) +(?=[\w*])", "_", pattern).lower(), model.lower())
