"""Metrics for each GPU, with its job and owner."""

from collections.abc import Iterable
from typing import Any

from loadsensors.gpus.status import Status
from loadsensors.gridengine import packed
from loadsensors.sampler.state import ProbeState

LABELS = ("probe", "gpu", "uuid", "model", "job", "owner")
FIGURES = {
    "utilisation": ("utilisation_percent", "How busy the whole GPU is."),
    "memory_used": ("memory_used_bytes", "Memory in use on the whole GPU."),
    "memory_total": ("memory_total_bytes", "The GPU's memory."),
    "idle": ("idle", "Whether its job has left it at 0% for idle_after."),
    "over_share": ("over_share", "Whether its job takes more than its share of the memory."),
}


def families(states: Iterable[ProbeState]) -> list[Any]:
    from prometheus_client.core import GaugeMetricFamily

    figures = {
        field: GaugeMetricFamily(f"loadsensors_gpu_{name}", meaning, labels=LABELS)
        for field, (name, meaning) in FIGURES.items()
    }
    info = GaugeMetricFamily("loadsensors_gpu_info", "A GPU's state.", labels=[*LABELS, "state"])
    for state in states:
        values = {value.name: value.text for value in state.values}
        status = packed.from_load_values(state.name, values, Status)
        for row in status.rows if status else ():
            labels = [state.name, *(getattr(row, name) or "" for name in LABELS[1:])]
            info.add_metric([*labels, row.state], 1)
            for field, family in figures.items():
                if (value := getattr(row, field)) is not None:
                    family.add_metric(labels, value)
    return [info, *figures.values()]
