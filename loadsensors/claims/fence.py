"""A cgroup around a job, which denies the device nodes that the job was not given."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from loadsensors.claims.manifest import Manifest
from loadsensors.errors import Busy, Error, describe
from loadsensors.gridengine import processes
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import cgroups
from loadsensors.runtime.cgroups import Cgroup
from loadsensors.runtime.device_nodes import Span

#: On a slave host a fence's name ends in a time, which is larger than any process id.
PID_LIMIT = 2**22


class Fence(Struct):
    #: Of its cgroups.
    name: str
    denied: list[Span]
    #: Those that are ready. Where each task of a parallel job has a scope, there are several.
    #: The epilog's launcher reads the first.
    cgroups: list[str] = []

    def inmates(self, suspects: Iterable[int] = ()) -> list[int]:
        listed = [cgroups.members(Path(path)) for path in self.cgroups]
        if listed and None not in listed:
            return [pid for members in listed for pid in members or ()]
        return processes.fenced_by(self.name, suspects)

    def take_down(self) -> None:
        for path in self.cgroups:
            with suppress(FileNotFoundError):
                Path(path).rmdir()


def name_for(job: ActiveJob) -> str:
    return job.scope.name if job.scope else f"loadsensors-{job.attempt}"


def move_shepherd(job: ActiveJob) -> None:
    """Into the cgroup that `put_up` will make a fence of. If this fails, `put_up` says why."""
    with suppress(Error, OSError):
        own = cgroups.of(job.shepherd)
        if not job.scope and own.path.name != name_for(job):
            _remove_abandoned(own)
            (cgroup := own.at(own.path / name_for(job))).folder.mkdir(0o755)
            cgroup.take(job.shepherd)


def put_up(host_dir: Path, job: ActiveJob, fence: Fence, caller: int) -> Cgroup | None:
    """Returns the cgroup that the caller must be in."""
    with _pausing_host(host_dir, caller):
        own = cgroups.of(caller)
        if job.scope and not own.is_v2:
            raise Error("under cgroup v1 it needs ENABLE_SYSTEMD=false in execd_params")
        if job.scope:  # systemd will move the job there, and takes over a cgroup that exists.
            cgroup = own.at(own.mount / job.scope)
        else:
            cgroup = own if own.path.name == fence.name else own.at(own.path / fence.name)
        # systemd may have removed it, while it was empty between two tasks.
        if str(cgroup.path) not in fence.cgroups or not cgroup.folder.exists():
            if cgroup != own:
                _make(cgroup)
            cgroup.deny(fence.denied)
            fence.cgroups = list(dict.fromkeys([*fence.cgroups, str(cgroup.path)]))
        return None if job.scope else cgroup


def enter(host_dir: Path, job: ActiveJob, cgroup: Cgroup, caller: int) -> None:
    """In a prolog the caller is the shepherd. In a task, it and its parents below the shepherd."""
    with _pausing_host(host_dir, caller):
        for pid in processes.line_of_descent(caller, job.shepherd) or [caller]:
            if cgroups.of(pid).path == cgroup.path.parent:
                cgroup.take(pid)


def _make(cgroup: Cgroup) -> None:
    if cgroup.folder.exists():  # It may deny what this job is given.
        if cgroups.members(cgroup.folder):
            raise Busy(f"the job's last try has left processes in {cgroup.path}")
        cgroup.folder.rmdir()
    cgroup.folder.mkdir(0o755, parents=True)


def _remove_abandoned(parent: Cgroup) -> None:
    """No record names the cgroup of a job whose prolog failed, or was killed."""
    for folder in parent.folder.glob("loadsensors-*-[0-9]*"):
        with suppress(OSError, ValueError):  # The kernel keeps a cgroup that has processes.
            shepherd = int(folder.name.rpartition("-")[2])
            if shepherd < PID_LIMIT and not processes.start_time(shepherd):
                folder.rmdir()


@contextmanager
def _pausing_host(host_dir: Path, caller: int) -> Iterator[None]:
    """Else the scheduler would keep sending jobs to a host that cannot start them."""
    try:
        yield
    except (Error, OSError) as error:
        if isinstance(error, Busy) or not processes.start_time(caller):
            raise  # Only this job is affected. It may have been deleted.
        reason = f"this host cannot fence: {describe(error)}"
        with suppress(OSError), Manifest.editing(host_dir) as manifest:
            manifest.fence_failure = time.time(), reason
        raise Error(reason) from None
