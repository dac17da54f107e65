"""A cgroup around a job, which denies the device nodes that it was not given."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from loadsensors.errors import Error, describe
from loadsensors.gridengine import processes
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import cgroups, files
from loadsensors.runtime.cgroups import Cgroup
from loadsensors.runtime.device_nodes import Span

#: For each probe that fences here, what a job without its items is denied. The starter looks
#: for the folder, and a prolog whose config is broken reads it.
FENCED = "fenced"
#: A link to each cgroup that we have made, named after the shepherd that it is for.
MADE = "cgroups"
FAILURE = "cannot-fence"
#: So long the host offers nothing after a failure. Else each job would be sent here again.
PAUSE = 30.0
VERSION = 1


class Fence(Struct):
    #: Its cgroup's. Those of a parallel job's tasks add a dash and a number.
    name: str
    denied: list[Span]


class _Mark(Struct):
    version: int
    denied: list[Span]


def plan(job: ActiveJob, denied: list[Span]) -> Fence | None:
    scope = None if job.is_parallel_task else job.scope
    name = scope.name if scope else f"loadsensors-{job.key}-{job.shepherd}"
    return Fence(name, denied) if denied else None


def enclose_job(host_dir: Path, job: ActiveJob, fence: Fence) -> None:
    """In the prolog. The shepherd has yet to start the job, which then inherits its cgroup."""
    with _explained(host_dir, job.shepherd):
        sweep(host_dir)
        own = cgroups.of(job.shepherd)
        _sweep_unlinked(own)
        if not job.scope:
            made = _make(host_dir, job, own.at(own.path / fence.name), fence)
            made.take(job.shepherd)
            job.leave_note("fence", f"{made.path}\n".encode())
        elif own.is_v2:
            # The job will be moved to a scope. systemd takes over a cgroup that is there already.
            _make(host_dir, job, own.at(own.mount / job.scope), fence)
            job.leave_note("fence")
        else:
            raise Error("under cgroup v1 it needs ENABLE_SYSTEMD=false in execd_params")


def enclose_task(host_dir: Path, task: ActiveJob, fence: Fence, caller: int) -> None:
    """In the service, for the starter of a parallel job's task and those that have started it."""
    with _explained(host_dir, caller):
        own = cgroups.of(caller)
        if processes.is_within(fence.name, own.path.parts):
            return
        made = _make(host_dir, task, own.at(own.path / f"{fence.name}-{task.shepherd}"), fence)
        for pid in processes.line_of_descent(caller, task.shepherd):
            if cgroups.of(pid).path == own.path:
                made.take(pid)


def inmates(host_dir: Path, name: str, suspects: Iterable[int] = ()) -> list[int]:
    """The processes in the fence of this name."""
    own = (path for path in _made(host_dir) if processes.is_within(name, [path.name]))
    listed = [cgroups.members(path) for path in own]
    if listed and None not in listed:
        return [pid for members in listed for pid in members or ()]
    return processes.fenced_by(name, suspects)  # The links are lost if `run_dir` is deleted.


def inmates_of_shepherd(host_dir: Path, shepherd: str, started: str) -> list[int]:
    with suppress(FileNotFoundError):
        return inmates(host_dir, (host_dir / MADE / f"{shepherd}-{started}").readlink().name)
    return []


def _made(host_dir: Path) -> Iterator[Path]:
    for link in (host_dir / MADE).glob("*"):
        with suppress(FileNotFoundError):
            yield link.readlink()


def sweep(host_dir: Path) -> None:
    """Removes the cgroups whose shepherds have ended. The kernel keeps one that has processes."""
    for link in (host_dir / MADE).glob("*"):
        with suppress(OSError):
            shepherd, _, started = link.name.partition("-")
            has_ended = str(processes.start_time(int(shepherd))) != started
            if has_ended and cgroups.members(link.readlink()) == []:
                with suppress(FileNotFoundError):
                    link.readlink().rmdir()
                link.unlink()


def _sweep_unlinked(parent: Cgroup) -> None:
    """The links are lost if `run_dir` is deleted."""
    for folder in parent.folder.glob("loadsensors-*-[0-9]*"):
        with suppress(OSError, ValueError):
            if not processes.start_time(int(folder.name.rpartition("-")[2])):
                folder.rmdir()


def recent_failure(host_dir: Path) -> str | None:
    with suppress(FileNotFoundError):
        if time.time() - (host_dir / FAILURE).stat().st_mtime < PAUSE:
            return (host_dir / FAILURE).read_text()
    return None


def mark(host_dir: Path, probe: str, denied: list[Span]) -> None:
    path, content = host_dir / FENCED / probe, msgspec.json.encode(_Mark(VERSION, denied))
    with suppress(PermissionError):
        if not path.exists() or path.read_bytes() != content:
            files.write_whole(files.make_folder(path.parent) / probe, content, durable=False)


def marked(host_dir: Path, but: Collection[str]) -> list[Span]:
    paths = (path for path in (host_dir / FENCED).glob("[!.]*") if path.name not in but)
    marks = (files.read_record(path, _Mark, VERSION) for path in paths)
    return [span for each in marks if each for span in each.denied]


def is_marked(host_dir: Path) -> bool:
    return (host_dir / FENCED).exists()


def unmark_all_but(host_dir: Path, probes: Sequence[str]) -> None:
    for path in (host_dir / FENCED).glob("[!.]*"):
        if path.name not in probes:
            with suppress(OSError):
                path.unlink()
                path.parent.rmdir()  # Unless it has others.


def _make(host_dir: Path, job: ActiveJob, cgroup: Cgroup, fence: Fence) -> Cgroup:
    link = (
        files.make_folder(host_dir / MADE) / f"{job.shepherd}-{processes.start_time(job.shepherd)}"
    )
    link.unlink(missing_ok=True)
    os.symlink(cgroup.path, link)
    cgroup.folder.mkdir(0o755, parents=True)
    cgroup.deny(fence.denied)
    return cgroup


@contextmanager
def _explained(host_dir: Path, pid: int) -> Iterator[None]:
    try:
        yield
    except (Error, OSError) as error:
        if isinstance(error, FileExistsError) or not processes.start_time(pid):
            raise  # About this job alone: its last try has left processes, or it was deleted.
        reason = f"this host cannot fence: {describe(error)}"
        with suppress(OSError):
            files.write_whole(files.make_folder(host_dir) / FAILURE, reason.encode(), durable=False)
        raise Error(reason) from None
