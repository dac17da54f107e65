"""The files that 0.1.0 and 0.2.0 left on a host, for the jobs that run across an upgrade."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from loadsensors.gridengine import processes
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import files
from loadsensors.runtime.device_nodes import Span

_PRESENT, _FENCED, _CGROUPS = "gpus/present", "fenced", "cgroups"


class _Fenced(Struct):
    denied: list[Span]


def manifest_entries(host_dir: Path) -> Iterator[tuple[str, dict[str, str], list[Span] | None]]:
    """Each consumable, with its variables and what a fence denies."""
    present, fenced = (
        {path.name: path for path in (host_dir / folder).glob("[!.]*")}
        for folder in (_PRESENT, _FENCED)
    )
    for name in present | fenced:
        blanks = present[name].read_text().replace("=", "").split() if name in present else []
        fence = files.read_record(fenced[name], _Fenced, 1) if name in fenced else None
        yield name, dict.fromkeys(blanks, ""), fence.denied if fence else None


def remove_manifest(host_dir: Path) -> None:
    for folder in (_PRESENT, _FENCED):
        shutil.rmtree(host_dir / folder, ignore_errors=True)


def owed_by(job: ActiveJob) -> dict[str, list[str]]:
    """0.1.0 left no note, and had only cells to give back."""
    if note := job.note("release"):
        return msgspec.json.decode(note, type=dict[str, list[str]])
    return {"cell_server": []} if job.environment().get("LOADSENSORS_LEASE") else {}


def cgroups_of(host_dir: Path, fence: str) -> list[str]:
    """0.2.0 kept a link to each cgroup, named after its shepherd."""
    with suppress(FileNotFoundError):
        paths = (link.readlink() for link in (host_dir / _CGROUPS).iterdir())
        return [str(path) for path in paths if processes.is_within(fence, [path.name])]
    return []


def remove_empty_cgroups(host_dir: Path) -> None:
    for link in (host_dir / _CGROUPS).glob("*-*"):
        shepherd, _, started = link.name.partition("-")
        with suppress(OSError):  # The kernel keeps a cgroup that has processes.
            if str(processes.start_time(int(shepherd))) != started:
                with suppress(FileNotFoundError):
                    link.readlink().rmdir()
                link.unlink()
