"""A job's processes, as the kernel shows them."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from loadsensors.runtime import cgroups
from loadsensors.runtime.sockets import user_name
from loadsensors.text import decode
from loadsensors.text.units import format_size

MOST_LISTINGS = 100


class Process(Struct, frozen=True):
    pid: int
    #: None for a process in another PID namespace.
    name: str | None = None
    user: str | None = None
    #: The job that its environment names.
    job: str | None = None
    #: On a device.
    memory: int | None = None
    cgroups: tuple[str, ...] = ()

    def __str__(self) -> str:
        memory = format_size(self.memory) if self.memory else None
        about = [f"pid {self.pid}", self.user, self.job and f"job {self.job}", memory]
        return f"{self.name or 'a process'} ({', '.join(filter(None, about))})"


def identify(pid: int) -> Process:
    import psutil  # Seldom needed, which spares the prolog.

    name = user = job = None
    with suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        name, user = process.name(), process.username()
        job = environment_of(pid).get("JOB_ID", "")
    job = job if job and job.isdigit() and len(job) < 12 else None
    return Process(pid, name, user, job, cgroups=cgroups.names_of(pid))


def survivors(folder: Path, group: int, owner: str, suspects: Iterable[int] = ()) -> list[int]:
    """What is left of the job that had this spool folder and extra group id, and of its hooks.

    While one of the `suspects` is left, no others are sought.
    """
    try:  # A later try of the job has the same folder.
        later_shepherd = int((folder / "pid").read_text())
    except (OSError, ValueError):
        later_shepherd = 0
    # Open Cluster Scheduler 9.1 may give no group id. A hook runs as root, and never has the id.
    users = {"root"} if group else {"root", owner}

    def is_left(pid: int) -> bool:
        if group and group in _groups_of(pid):
            is_its = not _is_another_jobs(pid, group, folder)
        else:
            is_its = _user_of(pid) in users and _spool_of(pid).is_relative_to(folder)
        return is_its and not (later_shepherd and descends_from(pid, later_shepherd))

    return list(filter(is_left, suspects)) or list(filter(is_left, _all()))


def of_job(shepherd: int, group: int) -> list[int]:
    return [
        pid
        for pid in _all()
        if (group and group in _groups_of(pid)) or line_of_descent(pid, shepherd)
    ]


def fenced_by(fence: str, suspects: Iterable[int] = ()) -> list[int]:
    """The processes in a job's cgroups. While one of the `suspects` is, no others are sought."""

    def among(pids: Iterable[int]) -> list[int]:
        return [pid for pid in pids if is_within(fence, cgroups.names_of(pid)) and start_time(pid)]

    return among(suspects) or among(_all())


def is_within(fence: str, cgroup_names: Iterable[str]) -> bool:
    return any(f"{name}-".startswith(f"{fence}-") for name in cgroup_names)


def descends_from(pid: int, ancestor: int) -> bool:
    return pid == ancestor or bool(line_of_descent(pid, ancestor))


def line_of_descent(pid: int, ancestor: int) -> list[int]:
    """The process and its parents, short of `ancestor`. Empty if it has no such ancestor."""
    line = []
    while pid > 1 and pid != ancestor:
        line.append(pid)
        pid = int(_status(pid, "PPid") or 0)
    return line if pid == ancestor else []


def start_time(pid: int) -> int | None:
    """With the id, it tells one process from any later one. None once the process has ended."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else int(fields[18])


def is_stopped(pid: int) -> bool:
    return _status(pid, "State").strip().startswith("T")


def identity(pid: int) -> tuple[int, int | None]:
    return pid, start_time(pid)


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def environment_of(pid: int) -> dict[str, str]:
    entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def _all() -> Iterator[int]:
    """It lists /proc until no new process appears, or it would miss one that forks and exits."""
    seen: set[int] = set()
    for _ in range(MOST_LISTINGS):
        if not (new := set(map(int, filter(str.isdigit, os.listdir("/proc")))) - seen):
            return
        yield from sorted(new, reverse=True)
        seen |= new


def _status(pid: int, field: str) -> str:
    """Nothing for a process that has ended, even if nobody has reaped it."""
    try:
        status = decode(Path(f"/proc/{pid}/status").read_bytes())
    except OSError:
        return ""
    found = re.search(rf"^{field}:(.*)$", status, re.MULTILINE)
    return found[1] if found and "\nState:\tZ" not in status else ""


def _groups_of(pid: int) -> set[int]:
    return set(map(int, _status(pid, "Groups").split()))


def _user_of(pid: int) -> str | None:
    ids = _status(pid, "Uid").split()
    return user_name(int(ids[0])) if ids else None


def _spool_of(pid: int) -> Path:
    with suppress(OSError):
        return Path(environment_of(pid).get("SGE_JOB_SPOOL_DIR", ""))
    return Path()


def _is_another_jobs(pid: int, group: int, folder: Path) -> bool:
    """execd gives a finished job's group id out again."""
    for name in glob.glob("**/addgrpid", root_dir=folder.parent, recursive=True):
        other = (folder.parent / name).parent
        with suppress(OSError, ValueError):
            if not other.is_relative_to(folder) and int((other / "addgrpid").read_text()) == group:
                shepherd = int((other / "pid").read_text())
                return _spool_of(pid) == other or descends_from(pid, shepherd)
    return False
