"""The one module that calls NVML. No error here turns into "idle"."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import byref
from pathlib import Path
from time import monotonic, time
from typing import Any

import pynvml
from msgspec.structs import replace

from loadsensors.errors import ProbeError
from loadsensors.gpus.devices import Device
from loadsensors.gridengine.processes import Process, identify

PCI_DEVICES = Path("/sys/bus/pci/devices")
#: Modes and error counters are slow to ask for, and seldom change.
INSPECT_EVERY = 2.0
MOST_EVENTS = 1000

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_NO_SUCH_FEATURE = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_UNANSWERED = (*_NO_SUCH_FEATURE, pynvml.NVML_ERROR_NO_PERMISSION)
#: By nvmlDeviceGpuRecoveryAction_t. 0 means that the GPU needs nothing.
_RECOVERY_ACTIONS = {
    1: "a reset of the GPU",
    2: "a reboot",
    3: "an end to peer-to-peer traffic",
    4: "a drain and a reset of the GPU",
}


class Driver:
    def __init__(self) -> None:
        self._is_open = False
        self._inspect_at = 0.0
        self._known: dict[str, tuple[Any, Device]] = {}
        #: What never changes of each whole GPU, by index.
        self._identities: dict[int, tuple[Any, Device]] = {}
        self._without_fabric: set[str | None] = set()
        self._processes: dict[int, Process] = {}
        self._events: Any = None
        self._listening: set[str] = set()

    def open(self) -> None:
        """Without persistence mode, this can take half a minute."""
        if not self._is_open:
            pynvml.nvmlInit()
            self._is_open = True

    def try_to_open(self) -> None:
        with suppress(pynvml.NVMLError):  # A survey will say why.
            self.open()

    def branch(self) -> int:
        """570 for the driver 570.86.15, and 0 if it will not tell."""
        with suppress(pynvml.NVMLError, ValueError):
            return int(pynvml.nvmlSystemGetDriverVersion().partition(".")[0])
        return 0

    def survey(self) -> list[Device]:
        """Every GPU and MIG instance as it is now. Empty on a host without NVIDIA hardware."""
        try:
            if monotonic() >= self._inspect_at:
                self._known = {device.index: (h, device) for h, device in self._inspect_all()}
                self._inspect_at = monotonic() + INSPECT_EVERY
        except pynvml.NVMLError as error:
            raise ProbeError(f"NVML: {error}") from None
        devices = [self._with_use(handle, device) for handle, device in self._known.values()]
        for device in (each for each in devices if each.is_lost and not each.profile):
            self._identities.pop(int(device.index), None)  # It may come back as another.
        seen = {process.pid for device in devices for process in device.processes}
        self._processes = {pid: each for pid, each in self._processes.items() if pid in seen}
        return devices

    def utilisations(self) -> dict[str, int]:
        """By index. NVML has none for a GPU that is split, or for its instances."""
        found = {}
        for index, (handle, device) in self._known.items():
            with suppress(pynvml.NVMLError):
                if handle and not device.split and not device.profile:
                    found[index] = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
        return found

    def utilisations_by_process(self, index: str, whole: int | None) -> dict[int, float] | None:
        """The mean of the last two seconds. None if the driver does not tell."""
        since = int((time() - 2) * 1e6)
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self._known[index][0], since)
        except pynvml.NVMLError as error:
            # It has no sample of an idle process. Of a busy GPU's processes it should have some.
            return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND and whole == 0 else None
        percents: dict[int, list[int]] = {}
        for sample in samples:
            percents.setdefault(sample.pid, []).append(sample.smUtil)
        return {pid: sum(own) / len(own) for pid, own in percents.items()}

    def xids(self) -> list[tuple[str, int]]:
        """The UUID and number of each XID error since the last call, which starts listening."""
        whole = {d.uuid: h for h, d in self._known.values() if h and d.uuid and not d.profile}
        found = []
        with suppress(pynvml.NVMLError):  # Timeout, when there are no more.
            self._events = self._events or pynvml.nvmlEventSetCreate()
            for uuid in whole.keys() - self._listening:
                with suppress(pynvml.NVMLError):  # Some GPUs have no events.
                    kind = pynvml.nvmlEventTypeXidCriticalError
                    self._listening.add(uuid)
                    pynvml.nvmlDeviceRegisterEvents(whole[uuid], kind, self._events)
            for _ in range(MOST_EVENTS):
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                # By its handle, since a GPU that has just fallen off the bus answers nothing.
                at = bytes(event.device)
                for uuid in (uuid for uuid, handle in whole.items() if bytes(handle) == at):
                    struck = self._instances_in(uuid, event.gpuInstanceId) or [uuid]
                    found += [(each, event.eventData) for each in struck]
        return found

    def _instances_in(self, gpu: str, gpu_instance: int) -> list[str]:
        own = (device for _, device in self._known.values() if device.parent == gpu)
        return [
            each.uuid for each in own if each.uuid and each.slice and each.slice[0] == gpu_instance
        ]

    def distance(self, one: str, other: str) -> int:
        """0 over NVLink, else the level at which their PCIe paths meet, up to across sockets."""
        handles = self._known[one][0], self._known[other][0]
        with suppress(pynvml.NVMLError):
            link = pynvml.nvmlDeviceGetP2PStatus(*handles, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            if link == pynvml.NVML_P2P_STATUS_OK:
                return 0
        with suppress(pynvml.NVMLError):
            return 1 + int(pynvml.nvmlDeviceGetTopologyCommonAncestor(*handles))
        return 1 + int(pynvml.NVML_TOPOLOGY_SYSTEM)

    def close(self) -> None:
        if self._events:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._events)
        if self._is_open:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
        self._is_open, self._inspect_at, self._events = False, 0.0, None
        self._known, self._identities, self._listening = {}, {}, set()

    def _inspect_all(self) -> Iterator[tuple[Any, Device]]:
        try:
            self.open()
        except pynvml.NVMLError as error:
            if error.value in _NO_DRIVER and not _has_nvidia_hardware():
                return
            raise
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle, device = self._inspect(index)
            yield handle, device
            if handle and device.split:
                yield from _instances(handle, device)

    def _inspect(self, index: int) -> tuple[Any, Device]:
        if index not in self._identities:
            try:
                self._identities[index] = _identify(index)
            except pynvml.NVMLError as error:
                # A GPU that falls off the bus keeps the identity that we knew it by.
                _, known = self._known.get(str(index), (None, Device(str(index))))
                known = replace(known, fault=None, doubt=None, used=None, processes=())
                return None, _failed(known, "cannot identify it", error)
        handle, identity = self._identities[index]
        device = replace(identity)
        try:
            device.fault = _memory_fault(handle)
            _judge_recovery_action(handle, device)
            _judge_compute_mode(handle, device)
            mig = _optional(pynvml.nvmlDeviceGetMigMode, handle, absent=_NO_SUCH_FEATURE)
            device.split = bool(mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
            if device.uuid not in self._without_fabric and not _judge_fabric(handle, device):
                self._without_fabric.add(device.uuid)
        except pynvml.NVMLError as error:
            _failed(device, "cannot tell its mode", error)
        return handle, device

    def _with_use(self, handle: Any, known: Device) -> Device:
        """`known` keeps the last use that was read in full, until the next inspection."""
        device = replace(known)
        if handle is None or device.split:
            return device
        try:
            if memory := _memory(handle):
                device.memory, device.used = memory.total, memory.used
        except pynvml.NVMLError as error:
            _failed(device, "cannot read its memory use", error)
        # A process that comes or goes takes memory with it.
        if device.used is not None and device.used == known.used and not device.is_numa_node:
            return device
        found: dict[int, int | None] = {}
        for kind in ("Compute", "Graphics", "MPSCompute"):
            try:
                found |= {each.pid: each.usedGpuMemory for each in _processes(kind, handle)}
            except pynvml.NVMLError as error:
                if kind != "MPSCompute" or error.value not in _NO_SUCH_FEATURE:
                    _failed(device, "cannot list its processes", error)
        for pid in found.keys() - self._processes.keys():
            self._processes[pid] = identify(pid)
        device.processes = tuple(replace(self._processes[pid], memory=found[pid]) for pid in found)
        known.memory, known.processes = device.memory, device.processes
        known.used = (
            device.used if (device.fault, device.doubt) == (known.fault, known.doubt) else None
        )
        return device


def _identify(index: int) -> tuple[Any, Device]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    device = Device(str(index), pynvml.nvmlDeviceGetUUID(handle))
    with suppress(UnicodeDecodeError):
        device.model = _optional(pynvml.nvmlDeviceGetName, handle)
    device.capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    device.minor = _optional(pynvml.nvmlDeviceGetMinorNumber, handle)
    with suppress(pynvml.NVMLError):  # It fails on every GPU whose memory the driver manages.
        device.is_numa_node = pynvml.nvmlDeviceGetNumaNodeId(handle) >= 0
    return handle, device


def _instances(parent_handle: Any, parent: Device) -> Iterator[tuple[Any, Device]]:
    """One that cannot be read is not offered. Its GPU's faults are its own too."""
    with suppress(pynvml.NVMLError):
        for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent_handle)):
            with suppress(pynvml.NVMLError, UnicodeDecodeError):  # An empty slot is NotFound.
                handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent_handle, slot)
                instance = replace(parent, index=f"{parent.index}:{slot}", split=False)
                instance.uuid, instance.parent = pynvml.nvmlDeviceGetUUID(handle), parent.uuid
                instance.profile = pynvml.nvmlDeviceGetName(handle).rpartition(" ")[2]
                instance.slice = (
                    pynvml.nvmlDeviceGetGpuInstanceId(handle),
                    pynvml.nvmlDeviceGetComputeInstanceId(handle),
                )
                yield handle, instance


def _memory(handle: Any) -> Any:
    """None for a GPU that shares the host's memory."""
    absent = (*_NO_SUCH_FEATURE, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    get = pynvml.nvmlDeviceGetMemoryInfo
    # The older call counts the driver's reserve, which can be a gigabyte, as used.
    newer = _optional(get, handle, pynvml.nvmlMemory_v2, absent=absent)
    return newer or _optional(get, handle, absent=(pynvml.NVML_ERROR_NOT_SUPPORTED,))


def _judge_fabric(handle: Any, device: Device) -> bool:
    """Whether it has NVSwitches. Until it has joined them, every CUDA program fails."""
    absent = (*_NO_SUCH_FEATURE, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    for call, fabric in (
        (pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfoV_t()),
        (pynvml.nvmlDeviceGetGpuFabricInfo, pynvml.c_nvmlGpuFabricInfo_t()),
    ):
        if _optional(call, handle, byref(fabric), absent=absent) is None:
            continue
        if fabric.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
            return False
        if fabric.state != pynvml.NVML_GPU_FABRIC_STATE_COMPLETED:
            device.doubt = "it has not joined the NVLink fabric; see nvidia-fabricmanager"
        elif fabric.status:
            device.doubt = f"it could not join the NVLink fabric (NVML status {fabric.status})"
        return True
    return False


def _judge_recovery_action(handle: Any, device: Device) -> None:
    wanted = [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]
    fields, action = _optional(pynvml.nvmlDeviceGetFieldValues, handle, wanted), 0
    if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS:
        device.has_recovery_action, action = True, fields[0].value.uiVal
    try:
        pynvml.nvmlDeviceGetUtilizationRates(handle)
    except pynvml.NVMLError as error:  # On some GPUs, only this call reports it.
        action = action or int(error.value == pynvml.NVML_ERROR_RESET_REQUIRED)
    if action and not device.fault:
        needed = _RECOVERY_ACTIONS.get(action, f"recovery action {action}; see nvidia-smi -q")
        device.fault = f"the driver asks for {needed}"


def _judge_compute_mode(handle: Any, device: Device) -> None:
    mode = _optional(pynvml.nvmlDeviceGetComputeMode, handle)
    device.is_exclusive = mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        device.fault = device.fault or "its compute mode is PROHIBITED; see nvidia-smi -c"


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
        device.fault, device.is_lost = device.fault or f"NVML: {error}", True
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
    if pending:
        return "a row remap is pending; reset the GPU"
    if _optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
        return "a page retirement is pending; reset the GPU"
    return None


def _has_nvidia_hardware() -> bool:
    return any(
        vendor.read_text().strip() == "0x10de"
        and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
