"""The one module that calls NVML. No error here turns into "idle"."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import psutil
import pynvml
from msgspec.structs import replace

from loadsensors.errors import ProbeError
from loadsensors.gpus.devices import Device, GpuProcess

PCI_DEVICES = Path("/sys/bus/pci/devices")
#: Names, modes and error counters are slow to ask for, and seldom change.
INSPECT_EVERY = 2.0

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_NO_SUCH_FEATURE = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_UNANSWERED = (*_NO_SUCH_FEATURE, pynvml.NVML_ERROR_NO_PERMISSION)


class Driver:
    def __init__(self) -> None:
        self._is_open = False
        self._inspect_at = 0.0
        self._known: list[tuple[Any, Device]] = []
        self._owners: dict[int, tuple[str | None, str | None]] = {}

    def survey(self) -> list[Device]:
        """Every GPU as it is now. None on a host without NVIDIA hardware."""
        try:
            if monotonic() >= self._inspect_at:
                self._known = self._inspect_all()
                self._inspect_at = monotonic() + INSPECT_EVERY
        except pynvml.NVMLError as error:
            raise ProbeError(f"NVML: {error}") from None
        devices = [self._with_use(handle, device) for handle, device in self._known]
        seen = {process.pid for device in devices for process in device.processes}
        self._owners = {pid: owner for pid, owner in self._owners.items() if pid in seen}
        return devices

    def _inspect_all(self) -> list[tuple[Any, Device]]:
        if not self._is_open:
            try:
                pynvml.nvmlInit()
            except pynvml.NVMLError as error:
                if error.value in _NO_DRIVER and not _has_nvidia_hardware():
                    return []
                raise
            self._is_open = True
        return [self._inspect(index) for index in range(pynvml.nvmlDeviceGetCount())]

    def _inspect(self, index: int) -> tuple[Any, Device]:
        # A GPU that falls off the bus keeps the identity that we knew it by.
        known = next((d for _, d in self._known if d.index == str(index)), Device(str(index)))
        device = replace(known, fault=None, doubt=None)
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            device.uuid = pynvml.nvmlDeviceGetUUID(handle)
        except pynvml.NVMLError as error:
            return None, _failed(device, "cannot identify it", error)
        try:
            with suppress(UnicodeDecodeError):
                device.model = _optional(pynvml.nvmlDeviceGetName, handle)
            device.capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
            device.fault = _memory_fault(handle)
            mig = _optional(pynvml.nvmlDeviceGetMigMode, handle, absent=_NO_SUCH_FEATURE)
            device.split = bool(mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
        except pynvml.NVMLError as error:
            _failed(device, "cannot tell whether MIG is on", error)
        return handle, device

    def _with_use(self, handle: Any, known: Device) -> Device:
        device = replace(known)
        if handle is None or device.split:
            return device
        try:
            # A GPU that shares the host's memory has no figure, and is judged by its processes.
            absent = (pynvml.NVML_ERROR_NOT_SUPPORTED,)
            if memory := _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, absent=absent):
                known.memory = device.memory = memory.total
                device.used = memory.used
        except pynvml.NVMLError as error:
            _failed(device, "cannot read its memory use", error)
        found: dict[int, int | None] = {}
        for kind in ("Compute", "Graphics"):
            try:
                found |= {each.pid: each.usedGpuMemory for each in _processes(kind, handle)}
            except pynvml.NVMLError as error:
                _failed(device, "cannot list its processes", error)
        device.processes = tuple(GpuProcess(pid, *self._owner(pid), found[pid]) for pid in found)
        return device

    def _owner(self, pid: int) -> tuple[str | None, str | None]:
        if pid not in self._owners:
            try:
                process = psutil.Process(pid)
                self._owners[pid] = process.name(), process.username()
            except (psutil.Error, ValueError):
                self._owners[pid] = None, None
        return self._owners[pid]


def _optional(call: Callable[..., Any], *arguments: Any, absent: Any = _UNANSWERED) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in absent:
            return None
        raise


def _failed(device: Device, what: str, error: Any) -> Device:
    if error.value in _UNANSWERED:
        device.doubt = f"{what}: {error}"
    else:
        device.fault = device.fault or f"NVML: {error}"
    return device


def _processes(kind: str, handle: Any) -> Any:
    try:
        return getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v3")(handle)
    except pynvml.NVMLError as error:
        older = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v2", None)
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND or not older:
            raise
        return older(handle)  # Drivers before 510.


def _memory_fault(handle: Any) -> str | None:
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if errors := _optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected):
        return f"uncorrected ECC errors ({errors}); reset the GPU"
    *_, pending, failed = _optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0)
    if failed:
        return "a row remap failed; the GPU needs replacing"
    return "a row remap is pending; reset the GPU" if pending else None


def _has_nvidia_hardware() -> bool:
    return any(
        vendor.read_text().strip() == "0x10de"
        and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
