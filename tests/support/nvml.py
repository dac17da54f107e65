"""Pretend GPUs for the real pynvml: a stand-in libnvidia-ml.so.1 (nvml.c) and its controls.

    nvml = FakeNvml(directory)
    nvml.host(gpus=4).gpus[0].start_process(1234)
    subprocess.run(command, env={**os.environ, **nvml.env})

The library maps the file that these classes write, so running processes see a change at once.
`fail`, `hang` and `crash` take a name from CALLS or GROUPS.
"""

import ctypes
import functools
import mmap
import re
import subprocess
import tempfile
import uuid
from ctypes import c_char, c_int32, c_uint32, c_uint64
from pathlib import Path

import pynvml

# In the order of the enum in nvml.c.
CALLS = (
    "init",
    "shutdown",
    "count",
    "handle",
    "uuid",
    "name",
    "memory_v1",
    "memory_v2",
    "capability",
    "compute_v2",
    "compute_v3",
    "graphics_v2",
    "graphics_v3",
    "ecc",
    "remapped_rows",
    "mig_mode",
    "mig_count",
    "mig_handle",
    "p2p",
    "topology",
    "event_create",
    "event_free",
    "event_register",
    "event_wait",
    "minor",
    "compute_mode",
    "fabric",
    "mps",
    "instance_id",
    "driver_version",
    "utilisation",
    "fields",
    "retired_pages",
    "numa_node",
    "process_utilisation",
)
GROUPS = {
    "memory": ("memory_v1", "memory_v2"),
    "compute": ("compute_v2", "compute_v3"),
    "graphics": ("graphics_v2", "graphics_v3"),
    "processes": ("compute_v2", "compute_v3", "graphics_v2", "graphics_v3"),
}
DRIVER_RESERVE = 500 * 2**20

_MAX_GPUS, _MAX_INSTANCES, _MAX_PROCESSES, _MAX_XIDS = 16, 7, 64, 256
_HANG, _CRASH = -1, -2
_NOT_AVAILABLE = 2**64 - 1


class _Process(ctypes.Structure):
    _fields_ = (
        ("live", c_uint32),
        ("pid", c_uint32),
        ("kind", c_uint32),
        ("utilisation", c_uint32),
        ("memory", c_uint64),
    )


class _Device(ctypes.Structure):
    _fields_ = (
        ("present", c_uint32),
        ("gpu_instance", c_uint32),
        ("compute_instance", c_uint32),
        ("lost", c_int32),
        ("faults", c_int32 * len(CALLS)),
        ("uuid", c_char * 96),
        ("name", c_char * 96),
        ("memory", c_uint64),
        ("reserved", c_uint64),
        ("used", c_uint64),
        ("processes", _Process * _MAX_PROCESSES),
    )


class _Gpu(ctypes.Structure):
    _fields_ = (
        ("devices", _Device * (1 + _MAX_INSTANCES)),
        ("ecc_errors", c_uint64),
        ("major", c_uint32),
        ("minor", c_uint32),
        ("remap_failed", c_uint32),
        ("remap_pending", c_uint32),
        ("mig", c_uint32),
        ("node", c_uint32),
        ("compute_mode", c_uint32),
        ("fabric_state", c_uint32),
        ("fabric_status", c_uint32),
        ("utilisation", c_uint32),
        ("recovery_action", c_uint32),
        ("retirement_pending", c_uint32),
        ("numa_node", c_uint32),
        ("nvlink", c_uint32 * _MAX_GPUS),
        ("level", c_uint32 * _MAX_GPUS),
        ("xid_count", c_uint32),
        ("xids", c_uint32 * _MAX_XIDS),
        ("xid_instances", c_uint32 * _MAX_XIDS),
    )


class _State(ctypes.Structure):
    _fields_ = (
        ("changes", c_uint32),
        ("count", c_uint32),
        ("chatter", c_uint32),
        ("branch", c_uint32),
        ("init_ms", c_uint32),
        ("calls", c_uint32),
        ("faults", c_int32 * len(CALLS)),
        ("gpus", _Gpu * _MAX_GPUS),
    )


class FakeNvml:
    """The library, installed in `directory`. Until `host` is called, no driver is loaded."""

    def __init__(self, directory):
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.directory.chmod(self.directory.stat().st_mode | 0o055)
        self.env = {"LD_LIBRARY_PATH": str(self.directory)}
        _install(self.directory / "libnvidia-ml.so.1", _build()[0])

    def host(
        self,
        name="default",
        gpus=4,
        model="NVIDIA A100-SXM4-40GB",
        memory=40 * 2**30,
        capability=(8, 0),
    ):
        """Give fresh GPUs to the host `name`; "default" serves every host without its own."""
        return Driver(self.directory / f"{name}.state", gpus, model, memory, capability)


class _Fallible:
    def __init__(self, state, faults):
        self._state = state
        self._faults = faults

    def fail(self, call, code):
        for name in GROUPS.get(call, [call]):
            assert name in CALLS, f"no call {name!r}: choose from {[*CALLS, *GROUPS]}"
            self._faults[CALLS.index(name)] = code
        self._wake()

    def hang(self, call):
        """Block the call until `heal`."""
        self.fail(call, _HANG)

    def crash(self, call):
        """End the caller with a segmentation fault."""
        self.fail(call, _CRASH)

    def heal(self):
        """Undo the faults that were set on this object."""
        self._faults[:] = [0] * len(CALLS)
        self._wake()

    def _wake(self):
        _build()[1].announce_change(ctypes.byref(self._state))


class Driver(_Fallible):
    """One host's driver. Its faults strike a call on every GPU."""

    def __init__(self, path, count, model, memory, capability):
        assert count <= _MAX_GPUS, f"at most {_MAX_GPUS} GPUs"
        self._path = path
        self._open = Path(f"{path}.open")
        self._open.mkdir(exist_ok=True)
        self._open.chmod(0o1777)
        # An existing file is kept, because running processes have it mapped.
        if not path.exists():
            _install(path, bytes(_State()))
        with path.open("r+b") as file:
            state = _State.from_buffer(mmap.mmap(file.fileno(), 0))
        super().__init__(state, state.faults)
        state.count = state.chatter = state.init_ms = 0
        state.branch = 570
        _clear(state.gpus)
        self.gpus = [Gpu(state, path.stem, index) for index in range(count)]
        for gpu in self.gpus:
            gpu.set(model=model, memory=memory, capability=capability)
        state.count = count
        self.heal()

    def set(self, *, branch=None, init_ms=None):
        """`init_ms` is what each process's first nvmlInit takes, as without persistence mode."""
        _assign(self._state, branch=branch, init_ms=init_ms)

    @property
    def calls(self):
        """How many there have been, from processes that may write the state."""
        return self._state.calls

    def chatter(self, on=True):
        """Print blank lines and text to stdout and stderr on every call."""
        self._state.chatter = on

    def link(self, a, b, nvlink=False, level=pynvml.NVML_TOPOLOGY_SYSTEM):
        """Say how two GPUs, given as objects or indexes, are connected."""
        a, b = (getattr(gpu, "index", gpu) for gpu in (a, b))
        for here, there in ((a, b), (b, a)):
            self._state.gpus[here].nvlink[there] = nvlink
            self._state.gpus[here].level[there] = level

    def open_handles(self):
        """The pids of live processes that have called init and not shutdown."""
        pids = sorted(int(marker.name) for marker in self._open.iterdir())
        return [pid for pid in pids if self._mapped_by(pid)]

    def _mapped_by(self, pid):
        # A killed process leaves its marker. A zombie, or a new owner of the pid, maps no state.
        try:
            return bytes(self._path) in Path(f"/proc/{pid}/maps").read_bytes()
        except PermissionError:
            return True
        except OSError:
            return False


class Device(_Fallible):
    """A MIG instance, and what a whole GPU has in common with one."""

    def __init__(self, state, device, prefix, seed):
        super().__init__(state, device.faults)
        self._device = device
        self.uuid = f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, seed)}"
        device.uuid = self.uuid.encode()
        device.present = True

    def set(self, *, used=None, model=None, memory=None):
        """`used` is the memory in use beyond that of the listed processes and the reserve."""
        name = model.encode() if isinstance(model, str) else model
        _assign(self._device, used=used, name=name, memory=memory)

    def start_process(self, pid, memory=2**30, graphics=False, mps=False, utilisation=0):
        """With `memory` None, the driver cannot tell how much the process uses."""
        process = next((entry for entry in self._device.processes if not entry.live), None)
        assert process, f"at most {_MAX_PROCESSES} processes"
        process.pid, process.utilisation = pid, utilisation
        process.kind = 2 if mps else graphics
        process.memory = _NOT_AVAILABLE if memory is None else memory
        # Last, so that a reader never sees half an entry.
        process.live = True

    def end_process(self, pid):
        for process in self._device.processes:
            if process.pid == pid:
                process.live = False

    def lose(self, code=pynvml.NVML_ERROR_GPU_IS_LOST):
        """Fail every call on this device, and on its MIG instances, until `heal`."""
        self._device.lost = code

    def heal(self):
        self._device.lost = 0
        super().heal()


class Gpu(Device):
    def __init__(self, state, host, index):
        self.index = index
        self._gpu = state.gpus[index]
        super().__init__(state, self._gpu.devices[0], "GPU", f"{host}/{index}")
        self._device.reserved = DRIVER_RESERVE
        # As on real hosts, the N of /dev/nvidiaN is not the index.
        self.minor = self._gpu.node = index ^ 1
        self._gpu.level[:] = [pynvml.NVML_TOPOLOGY_SYSTEM] * _MAX_GPUS
        self._gpu.level[index] = pynvml.NVML_TOPOLOGY_INTERNAL

    def set(self, *, capability=None, used=None, model=None, memory=None, **health):
        """`health` has ecc_errors (uncorrected ones), remap_failed, remap_pending, compute_mode,
        fabric_state, fabric_status, utilisation, recovery_action, retirement_pending and numa_node.
        Below capability 8 there is no remapping or MIG."""
        super().set(used=used, model=model, memory=memory)
        if capability is not None:
            self._gpu.major, self._gpu.minor = capability
        assert health.keys() <= dict(_Gpu._fields_).keys()
        _assign(self._gpu, **health)

    def raise_xid(self, number, instance=None):
        """Deliver an XID once to every event set that is registered for this GPU now."""
        at = self._gpu.xid_count % _MAX_XIDS
        self._gpu.xids[at] = number
        self._gpu.xid_instances[at] = instance._device.gpu_instance if instance else 2**32 - 1
        self._gpu.xid_count += 1
        self._wake()

    def enable_mig(self, profiles):
        """Split the GPU into instances such as "1g.10gb", in place of any it had.

        Each has a GPU instance of its own, numbered from 1. Those such as "1c.3g.20gb" share 14.
        """
        assert len(profiles) <= _MAX_INSTANCES, f"at most {_MAX_INSTANCES} instances"
        slots = self._gpu.devices[1:]
        for slot in slots:
            _clear(slot)
        if len(profiles) < _MAX_INSTANCES:
            # A caller must not stop at the first index that is not found.
            del slots[1]
        instances = []
        for number, profile in enumerate(profiles):
            instance = Device(self._state, slots[number], "MIG", f"{self.uuid}/{number}/{profile}")
            instance.set(
                model=self._device.name + f" MIG {profile}".encode(),
                memory=int(re.search(r"(\d+)gb", profile)[1]) * 2**30,
            )
            is_part = "c." in profile
            slots[number].gpu_instance = 14 if is_part else number + 1
            slots[number].compute_instance = number * is_part
            instances.append(instance)
        self._gpu.mig = True
        return instances


@functools.cache
def _build():
    """The library's bytes, and a loaded copy with which to wake the processes that wait."""
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        # No soname: with one, this copy would answer a later search for the real library.
        output = Path(folder, "fake.so")
        flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-pthread"]
        subprocess.run(["cc", *flags, "-o", output, source, "-ldl"], check=True)
        return output.read_bytes(), ctypes.CDLL(str(output))


def _install(path, content):
    # By renaming, so that no process maps half a file.
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)


def _assign(structure, **values):
    for name, value in values.items():
        if value is not None:
            setattr(structure, name, value)


def _clear(structure):
    ctypes.memset(ctypes.byref(structure), 0, ctypes.sizeof(structure))
