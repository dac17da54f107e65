import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import psutil

from loadsensors.options import Doc, OptionError
from loadsensors.probes.base import Probe
from loadsensors.readings import BOOL, Complex, Fault, Reading

#: The service's unit makes these read-only for it.
PROTECTED = ("/usr", "/etc", "/boot", "/efi")


class Mount(Probe, kind="mount", interval="5s", timeout="15s"):
    """Whether a file system is mounted, of the right type, writable and answering, as NAME."""

    is_light = True

    path: Annotated[Path, Doc("Its mount point.")]
    type: Annotated[
        tuple[str, ...],
        Doc("One type or a list, as in /proc/mounts; nfs covers nfs4. Default: any."),
    ] = ()
    writable: Annotated[bool, Doc("It must not be mounted read-only.")] = True

    def check(self) -> None:
        self.type = tuple(" ".join(self.type).replace(",", " ").lower().split())
        if self.writable and any(map(self.path.is_relative_to, PROTECTED)):
            raise OptionError("path", 'the service cannot write there: add "writable: false"')

    def complexes(self) -> list[Complex]:
        return [Complex(self.name, BOOL)]

    def sample(self) -> Iterator[Reading | Fault]:
        trouble = self._trouble()
        yield Reading(self.name, not trouble)
        if trouble:
            yield Fault(f"{self.path} {trouble}")

    def _trouble(self) -> str | None:
        try:
            # First, since it makes an automounter mount. It asks the server, and writes nothing.
            flags = os.statvfs(self.path).f_flag
        except OSError as error:
            return f"cannot be reached: {error.strerror}"
        # Of several on one mount point, the last is on top.
        mounts = {mount.mountpoint: mount for mount in psutil.disk_partitions(all=True)}
        mount = mounts.get(os.path.realpath(self.path))
        found, options = (mount.fstype, mount.opts.split(",")) if mount else ("autofs", [])
        if found == "autofs" and "autofs" not in self.type:
            return "is not mounted"
        if self.type and not {found, found.replace("nfs4", "nfs")} & set(self.type):
            return f"is {found} and not {' or '.join(self.type)}"
        # After an error, ext4 stays `rw` and shows its state only in these options.
        if "shutdown" in options:
            return "has been shut down"
        is_read_only = flags & os.ST_RDONLY or "emergency_ro" in options
        return "is read-only" if self.writable and is_read_only else None
