from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated

from loadsensors.gpus.devices import Device, Rules, State, Verdict, judge
from loadsensors.gpus.nvml import Driver
from loadsensors.gridengine.wire import requestable
from loadsensors.options import Doc, Size
from loadsensors.probes.base import Probe
from loadsensors.readings import (
    DOUBLE,
    MEMORY,
    Complex,
    Fault,
    Per,
    Reading,
    ValueType,
    counted_complexes,
    counted_readings,
)
from loadsensors.units import GIB


class Gpu(Probe, kind="gpu", interval="250ms"):
    """Free NVIDIA GPUs: NAME, NAME_free, NAME_total, NAME_model, NAME_mem and NAME_cc."""

    per: Annotated[Per, Doc("Whether a request counts for each slot or once.")] = "slot"
    busy_memory: Annotated[
        Size, Doc("A GPU with more than this in use is busy, even if it shows no process.")
    ] = GIB
    ignore_processes: Annotated[
        tuple[str, ...], Doc("Names of processes that do not make a GPU busy.")
    ] = ("Xorg", "X", "Xwayland", "nvidia-cuda-mps-server", "nvidia-cuda-mps-control")

    _devices: list[Device] | None = None
    _readings: Sequence[Reading | Fault] = ()

    @cached_property
    def _driver(self) -> Driver:
        return Driver()

    def complexes(self) -> list[Complex]:
        return [
            *counted_complexes(self.name, self.per),
            Complex(f"{self.name}_model", ValueType.RESTRING),
            Complex(f"{self.name}_mem", MEMORY),
            Complex(f"{self.name}_cc", DOUBLE),
        ]

    def sample(self) -> Sequence[Reading | Fault]:
        devices = self._driver.survey()
        if devices != self._devices:
            self._devices, self._readings = devices, list(self._read(self._judge(devices)))
        return self._readings

    def _judge(self, devices: list[Device]) -> list[Verdict]:
        rules = Rules(self.busy_memory, self.ignore_processes)
        return [judge(device, rules) for device in devices]

    def _read(self, verdicts: list[Verdict]) -> Iterator[Reading | Fault]:
        whole = [verdict for verdict in verdicts if not verdict.device.split]
        free = sum(verdict.state is State.FREE for verdict in whole)
        yield from counted_readings(self.name, free=free, capacity=free, total=len(whole))
        if whole and all(verdict.state in (State.SICK, State.UNKNOWN) for verdict in whole):
            yield Fault(f"no GPU is usable: {whole[0].reason}")

        # Of mixed GPUs report the least, since a job may get any of them.
        devices = [verdict.device for verdict in whole]
        if models := {device.model for device in devices if device.model}:
            names = sorted(filter(None, map(requestable, models)))
            yield Reading(f"{self.name}_model", "+".join(names) or "unknown")
        if sizes := [device.memory for device in devices if device.memory]:
            yield Reading(f"{self.name}_mem", min(sizes))
        if capabilities := [device.capability for device in devices if device.capability]:
            yield Reading(f"{self.name}_cc", "{}.{}".format(*min(capabilities)))

    def explain(self) -> Iterator[str]:
        if self._devices == []:
            yield "this host has no NVIDIA GPU"
        for verdict in self._judge(self._devices or []):
            device, why = verdict.device, f": {verdict.reason}" if verdict.reason else ""
            yield f"GPU {device.index} ({device.uuid or 'no UUID'}) is {verdict.state.value}{why}"
