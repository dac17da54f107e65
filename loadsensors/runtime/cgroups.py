"""Cgroups that deny devices, under v1 and v2."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from loadsensors.errors import Error
from loadsensors.runtime.device_nodes import Span


@dataclass(frozen=True)
class Cgroup:
    #: The root folder of the process that we found it by. A service may see other mounts.
    root: Path
    mount: PurePath
    path: PurePath
    is_v2: bool

    @property
    def folder(self) -> Path:
        return self.root / self.path.relative_to("/")

    def at(self, path: PurePath) -> "Cgroup":
        return replace(self, path=path)

    def take(self, pid: int) -> None:
        (self.folder / "cgroup.procs").write_text(str(pid))

    def deny(self, spans: Sequence[Span]) -> None:
        if self.is_v2:
            from loadsensors.runtime import device_filter  # ctypes would slow every hook.

            device_filter.attach(self.folder, spans)
            return
        # Under a list of what is allowed, a denial only removes the entry that equals it.
        allowed = (self.folder / "devices.list").read_text().split()
        for span in spans:
            if wide := {f"{span.major}:*", "*:*"} & _openable(allowed, span.type):
                raise Error(f"{self.path.parent} allows {min(wide)}, which v1 cannot narrow")
        with (self.folder / "devices.deny").open("wb", buffering=0) as file:
            for span in spans:
                for minor in range(span.first, span.last + 1):
                    file.write(f"{span.type} {span.major}:{minor} rwm".encode())


def of(pid: int) -> Cgroup:
    """v2 if it is there, since under v1 systemd moves processes back as it reloads."""
    paths, process = _paths(pid), Path(f"/proc/{pid}")
    mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    for controller, type in (("", "cgroup2"), ("devices", "cgroup")):
        own = paths.get(controller)
        for _, _, _, top, at, *_, mounted, _, options in reversed(mounts):
            is_it = mounted == type and controller in ["", *options.split(",")]
            if is_it and own and own.is_relative_to(top):
                path = PurePath(at, own.relative_to(top))
                found = Cgroup(process / "root", PurePath(at), path, not controller)
                if (found.folder / "cgroup.procs").exists():  # Else another mount hides it.
                    return found
    raise Error("neither cgroup v2 nor the `devices` controller of v1 is mounted")


def members(folder: Path) -> list[int] | None:
    """The processes in a cgroup and below it. None if cgroups are not mounted for us.

    Unlike a scan of /proc, this cannot miss a process that forks and exits again and again.
    """
    if not any((parent / "cgroup.procs").exists() for parent in folder.parents):
        return None
    found: list[int] = []
    for below, _, _ in os.walk(folder):
        with suppress(OSError):  # It has just been removed.
            found += map(int, Path(below, "cgroup.procs").read_text().split())
    return found


def names_of(pid: int) -> tuple[str, ...]:
    """Of the process's cgroups, and of all above them. Nothing once it has ended."""
    try:
        return tuple(name for path in _paths(pid).values() for name in path.parts[1:])
    except OSError:
        return ()


def _paths(pid: int) -> dict[str, PurePath]:
    lines = Path(f"/proc/{pid}/cgroup").read_text(errors="replace").splitlines()
    rows = (line.split(":", 2) for line in lines)
    return {
        name: PurePath(path)
        for _, names, path in rows
        for name in names.split(",")
        if name in ("", "devices")
    }


def _openable(allowed: list[str], type: str) -> set[str]:
    entries = zip(allowed[::3], allowed[1::3], allowed[2::3], strict=True)
    return {numbers for own, numbers, access in entries if own == type and access != "m"}
