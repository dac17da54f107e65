"""A GPU as the driver shows it."""

from msgspec import Struct

from loadsensors.gridengine.processes import Process


class Device(Struct):
    """A whole GPU, or a MIG instance, whose index is `GPU:INSTANCE`."""

    index: str
    uuid: str | None = None
    model: str | None = None
    memory: int | None = None
    capability: tuple[int, int] | None = None
    #: It is split into MIG instances, and cannot be used whole.
    split: bool = False
    #: For an instance: its profile, such as `1g.10gb`, and its GPU's UUID.
    profile: str | None = None
    parent: str | None = None
    #: For an instance: the ids of its GPU instance and its compute instance.
    slice: tuple[int, int] | None = None
    #: Of its /dev/nvidiaN, which need not be its index.
    minor: int | None = None
    #: None if it has no memory of its own.
    used: int | None = None
    processes: tuple[Process, ...] = ()
    #: What is wrong with the hardware.
    fault: str | None = None
    #: What could not be learned, and is needed to call it free.
    doubt: str | None = None
    #: The driver fails on it.
    is_lost: bool = False
    #: Its compute mode lets in one process at a time.
    is_exclusive: bool = False
    #: The driver says when it needs a reset, as drivers do from R570.
    has_recovery_action: bool = False
    #: Its memory is a NUMA node, as on GH200. Linux keeps such memory after a process ends.
    is_numa_node: bool = False
    #: In percent.
    utilisation: int | None = None
    #: The same by process id. It is read only for a GPU that jobs share.
    by_process: dict[int, float] | None = None
