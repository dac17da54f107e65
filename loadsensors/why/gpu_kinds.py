"""Which hosts have GPUs of the kind that a job asks for. A host's load values may hide some."""

from collections.abc import Mapping
from contextlib import suppress

from loadsensors.errors import GridEngineError
from loadsensors.gpus import fitness
from loadsensors.gpus.devices import Device
from loadsensors.gpus.status import Status
from loadsensors.gridengine import packed
from loadsensors.gridengine.qhost import HostValues
from loadsensors.gridengine.requests import Request


def fitting(
    probe: str, requests: Mapping[str, Request], hosts: Mapping[str, HostValues]
) -> dict[str, int] | None:
    """By host, how many of its GPUs fit, free or not. None unless all hosts list theirs."""
    wishes = {
        fact: requests[name] for fact in ("model", "mem") if (name := f"{probe}_{fact}") in requests
    }
    found = {}
    for name, host in hosts.items():
        status = None
        with suppress(GridEngineError):
            status = packed.from_load_values(probe, host.values, Status)
        if not status and host.values.get(f"{probe}_total", "0") != "0":
            return None
        rows = {row.gpu: row for row in status.rows if ":" not in row.gpu} if status else {}
        gpus = [Device(row.gpu, model=row.model, memory=row.memory_total) for row in rows.values()]
        found[name] = sum(not fitness.objection(gpu, wishes, gpus) for gpu in gpus)
    return {name: count for name, count in found.items() if count} if wishes else None
