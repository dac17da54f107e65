"""A running job as its own host knows it: a folder under execd's `active_jobs`, and processes."""

import os
import pwd
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from loadsensors.errors import Error, GridEngineError
from loadsensors.gridengine import processes
from loadsensors.gridengine.hosts import this_host
from loadsensors.runtime import files
from loadsensors.text import decode

#: In execd's copy of a job, a request is a small number, a name, a type and a value, here not 0.
#: The prolog's launcher has the same pattern.
_REQUEST = re.compile(rb"(?<=[\0-\x08])([\w.-]+)\0{5}[\x01-\x0a](?!0\0)")


@dataclass(frozen=True)
class ActiveJob:
    #: `active_jobs/JOB.TASK`, or a subfolder of it for a task of a parallel job.
    folder: Path

    @cached_property
    def config(self) -> dict[str, str]:
        # The first of a key counts: a job's arguments come later, and are its owner's text.
        lines = reversed(decode((self.folder / "config").read_bytes()).split("\n"))
        return {key: value for key, _, value in (line.partition("=") for line in lines)}

    @property
    def is_parallel_task(self) -> bool:
        return self.folder.parent.name != "active_jobs"

    @property
    def job_folder(self) -> Path:
        return self.folder.parent if self.is_parallel_task else self.folder

    @property
    def key(self) -> str:
        """`JOB.TASK`, where the task of a job that is no array is 1."""
        return self.job_folder.name

    @cached_property
    def attempt(self) -> str:
        """A name for this try of the job. On a slave host no shepherd lasts as long as the job."""
        return f"{self.key}-{time.time_ns() // 1000 if self.is_parallel_task else self.shepherd}"

    @property
    def number(self) -> int:
        return int(self.key.partition(".")[0])

    @property
    def task(self) -> int:
        return int(self.key.partition(".")[2])

    @property
    def host(self) -> str:
        return self.config["host"]

    @property
    def owner(self) -> str:
        return self.config["job_owner"]

    @property
    def slots_here(self) -> int:
        """Open Cluster Scheduler gives the task of a parallel job 0, and its qstat tells."""
        if not (slots := int(self.config.get("host_slots") or 1)):
            raise GridEngineError(f"nothing says how many slots job {self.key} has here")
        return slots

    @property
    def group(self) -> int:
        """The extra group id that all of its processes carry, or 0 if they have none."""
        return int(self.config.get("add_grp_id") or 0)

    @property
    def shepherd(self) -> int:
        return int((self.folder / "pid").read_text())

    @property
    def scope(self) -> PurePath | None:
        """The cgroup that Open Cluster Scheduler has systemd move it to, after the prolog."""
        if self.config.get("enable_systemd") != "1" or self.is_parallel_task:
            return None
        words = self.config["systemd_slice"].removesuffix(".slice").split("-")
        slices = (f"{'-'.join(words[: n + 1])}.slice" for n in range(len(words)))
        return PurePath(*slices, self.config["systemd_scope"])

    @property
    def is_login(self) -> bool:
        """A qlogin, or a qrsh without a command. Neither gets the job's environment."""
        return self.config.get("script_file") in ("QLOGIN", "QRLOGIN")

    @property
    def has_run(self) -> bool:
        return (self.folder / "job_pid").exists()

    @cached_property
    def requested(self) -> frozenset[str] | None:
        """The names in its requests, and perhaps a few more. None if we cannot tell.

        They come from execd's own copy of the job, so they need no answer from qmaster.
        """
        id = f"{self.number:010}"
        stem = self.job_folder.parents[1] / "jobs" / id[:2] / id[2:6] / id[6:]
        copies = [stem, stem.with_suffix(f".{self.task}")]
        content = b""
        for path in [*copies, *(path for copy in copies for path in copy.rglob("*"))]:
            with suppress(OSError):
                content += path.read_bytes()
        if b"_sublist\0" not in content:
            return None  # It is missing, or of a fork that stores its jobs in another way.
        return frozenset(map(decode, _REQUEST.findall(content)))

    @property
    def exit_status(self) -> int | None:
        """In the epilog: the job's, or None if it never ran."""
        if not self.has_run:
            return None
        with suppress(OSError):
            if found := re.search(r"^exit_status=(\d+)", (self.folder / "usage").read_text(), re.M):
                return int(found[1])
        return None

    def pids(self) -> list[int]:
        """The processes under its shepherd, and those that have left it and kept its group id."""
        with suppress(OSError, ValueError):
            return processes.of_job(self.shepherd, self.group)
        return []

    def environment(self) -> dict[str, str]:
        with suppress(FileNotFoundError):
            lines = decode((self.folder / "environment").read_bytes()).split("\n")
            return {name: value for name, _, value in (line.partition("=") for line in lines)}
        return {}

    def export(self, variables: Mapping[str, str]) -> None:
        """Later lines beat earlier ones, and so whatever the submitter set."""
        path = self.folder / "environment"
        if not all(f"{name}={value}".isprintable() for name, value in variables.items()):
            raise Error("a variable for the job has a line break or a control character")
        lines = "".join(f"{name}={value}\n" for name, value in variables.items())
        with files.as_owner_of(path), path.open("a") as file:
            file.write(lines)
        if self.is_login:
            self.leave_note("variables", lines.encode())  # For the login script.

    def replace_variables(self, variables: Mapping[str, str]) -> None:
        """Leaves one line for each. Only after the job, since a reader may see half the file."""
        path, starts = self.folder / "environment", tuple(f"{name}=".encode() for name in variables)
        lines = [line for line in path.read_bytes().splitlines(True) if not line.startswith(starts)]
        with files.as_owner_of(path):
            path.write_bytes(b"".join(lines))
        self.export(variables)

    def note_path(self, name: str) -> Path:
        return self.job_folder / f"loadsensors.{name}"

    def leave_note(self, name: str, content: bytes) -> None:
        """A file that goes with the job. A subfolder of root's would block the clean-up."""
        with files.as_owner_of(self.job_folder):
            files.write_whole(self.note_path(name), content, durable=False)

    def leave_private_note(self, name: str, content: bytes) -> Path:
        """For the job's owner alone. Where NFS squashes root, the host's users can read it too."""
        self.remove_note(name)
        with files.as_owner_of(self.job_folder):
            (path := self.note_path(name)).touch(0o600, exist_ok=False)
            path.write_bytes(content)
        try:
            os.chown(path, pwd.getpwnam(self.owner).pw_uid, -1)
        except PermissionError:
            with files.as_owner_of(path):
                path.chmod(0o644)
        return path

    def remove_note(self, name: str) -> None:
        files.remove_as_owner(self.note_path(name))

    def note(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.note_path(name).read_bytes()
        return None

    def adopt_execds_environment(self) -> None:
        """The shepherd has it. A submitter could point SGE_QMASTER_PORT at their own qmaster."""
        trusted = processes.environment_of(self.shepherd)
        os.environ.update(trusted | {"HOST": this_host()})
        sys.path += [each for each in trusted.get("PYTHONPATH", "").split(":") if each[:1] == "/"]


@dataclass(frozen=True)
class SlaveJob(ActiveJob):
    """A parallel job on a slave host, before its first task. Its folder is still empty."""

    #: From qmaster.
    facts: dict[str, str]

    @cached_property
    def config(self) -> dict[str, str]:
        return self.facts

    @property
    def is_parallel_task(self) -> bool:
        return True

    @property
    def job_folder(self) -> Path:
        return self.folder
