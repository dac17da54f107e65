"""A GPU as the driver shows it, and the rules that say whether it is free."""

from enum import Enum

from msgspec import Struct

from loadsensors.units import format_size


class GpuProcess(Struct, frozen=True):
    pid: int
    #: None for a process in another PID namespace.
    name: str | None
    user: str | None
    memory: int | None

    def __str__(self) -> str:
        about = [f"pid {self.pid}", self.user, format_size(self.memory) if self.memory else None]
        return f"{self.name or 'a process'} ({', '.join(filter(None, about))})"


class Device(Struct):
    index: str
    uuid: str | None = None
    model: str | None = None
    memory: int | None = None
    capability: tuple[int, int] | None = None
    #: It is split into MIG instances, and cannot be used whole.
    split: bool = False
    used: int = 0
    processes: tuple[GpuProcess, ...] = ()
    #: What is wrong with the hardware.
    fault: str | None = None
    #: What could not be learned, and is needed to call it free.
    doubt: str | None = None


class State(Enum):
    FREE = "free"
    OUTSIDE = "busy"
    SICK = "sick"
    UNKNOWN = "unknown"
    SPLIT = "mig"


class Rules(Struct, frozen=True):
    busy_memory: int
    ignored_processes: tuple[str, ...]


class Verdict(Struct, frozen=True):
    device: Device
    state: State
    reason: str = ""


def judge(device: Device, rules: Rules) -> Verdict:
    if device.fault:
        return Verdict(device, State.SICK, device.fault)
    if device.split:
        return Verdict(device, State.SPLIT, "split into MIG instances")
    if use := _use(device, rules):
        return Verdict(device, State.OUTSIDE, use)
    if device.doubt:
        return Verdict(device, State.UNKNOWN, device.doubt)
    return Verdict(device, State.FREE)


def _use(device: Device, rules: Rules) -> str | None:
    if users := [each for each in device.processes if each.name not in rules.ignored_processes]:
        return ", ".join(map(str, users))
    if device.used > rules.busy_memory:
        by = ", ".join(map(str, device.processes)) or "a process that cannot be seen from here"
        return f"{format_size(device.used)} in use by {by}"
    return None
