"""Running other programs: no shell, a deadline, and a limit on what they may print."""

import ctypes
import errno
import os
import pwd
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from loadsensors.errors import CommandError, CommandTimeout, describe
from loadsensors.text import decode, excerpt
from loadsensors.text.units import MIB, format_duration

MOST_OUTPUT = 16 * MIB
_PR_SET_CHILD_SUBREAPER = 36
_LOOK_ONLY = os.WEXITED | os.WNOHANG | os.WNOWAIT


@dataclass(frozen=True)
class Finished:
    argv: Sequence[str]
    status: int
    stdout: str
    stderr: str

    def checked(self) -> "Finished":
        if self.status:
            raise CommandError(self.complaint())
        return self

    def complaint(self) -> str:
        how = f"exited with {self.status}" if self.status > 0 else f"got signal {-self.status}"
        return f"{self.argv[0]} {how}{_quote(self.stderr, self.stdout)}"


def start(
    argv: Sequence[str],
    *,
    user: str | None = None,
    env: Mapping[str, str] | None = None,
    **streams: Any,
) -> "subprocess.Popen[bytes]":
    """Start a program, with `env` added to our environment."""
    identity: dict[str, Any] = {}
    if user is not None:
        try:
            account = pwd.getpwnam(user)
        except KeyError:
            raise CommandError(f'cannot run {argv[0]}: there is no user "{user}"') from None
        env = {"HOME": account.pw_dir, "USER": user, "LOGNAME": user, **(env or {})}
        if account.pw_uid != os.geteuid():
            groups = os.getgrouplist(user, account.pw_gid)
            identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    environment = {**os.environ, **env} if env else None
    try:
        return _open(argv, env=environment, bufsize=0, **identity, **streams)
    except OSError as error:
        whom = f" as {user}" if user else ""
        raise CommandError(f"cannot run {argv[0]}{whom}: {_cause(argv[0], error)}") from None
    except ValueError as error:
        raise CommandError(f"cannot run {argv[0]}: {describe(error)}") from None


def _cause(program: str, error: OSError) -> str:
    """The kernel also says "no such file" of a program whose loader or interpreter is missing."""
    if (
        error.errno != errno.ENOENT
        or error.filename != program
        or not (path := shutil.which(program))
    ):
        return str(error.strerror)
    head = b""
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(4096)
    if script := re.match(rb"#![ \t]*([^ \t\n]*)", head):
        return f"the file is there, but its #! interpreter {decode(script[1])!r} is missing"
    loader = re.search(rb"/[\w/.-]*/ld[\w.-]*\.so[.\d]*", head)
    return (
        f"the file is there, but its loader{f' {decode(loader[0])}' if loader else ''} is missing"
    )


def _open(argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(argv, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A file without a #! line is a shell script, to a shell and to Grid Engine alike.
    return subprocess.Popen(["/bin/sh", "-c", 'exec "$0" "$@"', *argv], **options)


def run(
    argv: Sequence[str],
    *,
    timeout: float,
    user: str | None = None,
    env: Mapping[str, str] | None = None,
    most_output: int = MOST_OUTPUT,
) -> Finished:
    """Run a program to its end. An exit status other than 0 is for the caller to judge."""
    pipe = subprocess.PIPE
    process = start(argv, user=user, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
    assert process.stdout and process.stderr
    printed = {process.stdout: bytearray(), process.stderr: bytearray()}
    try:
        _collect(process, printed, time.monotonic() + timeout, most_output)
    except subprocess.TimeoutExpired:
        stdout, stderr = (decode(bytes(data[:4096])) for data in printed.values())
        limit = format_duration(timeout)
        raise CommandTimeout(f"{argv[0]} timed out after {limit}{_quote(stderr, stdout)}") from None
    except OverflowError:
        raise CommandError(f"{argv[0]} printed more than {most_output // MIB} MiB") from None
    finally:
        kill_tree(process)
        for stream in printed:
            stream.close()
    stdout, stderr = (decode(bytes(data)) for data in printed.values())
    return Finished(argv, process.returncode, stdout, stderr)


def kill_tree(process: "subprocess.Popen[bytes]") -> None:
    """End a program that still runs, and what it started."""
    if process.poll() is not None:
        return
    kill_descendants(process.pid)
    process.kill()
    with suppress(subprocess.TimeoutExpired):  # It may be stuck in the kernel.
        process.wait(0.1)


def kill_descendants(pid: int, number: int = signal.SIGKILL) -> None:
    import psutil

    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.send_signal(number)


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes our child."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def next_ended() -> int | None:
    """A child that has ended. Its id stays taken until the caller reaps it."""
    with suppress(ChildProcessError):
        if ended := os.waitid(os.P_ALL, 0, _LOOK_ONLY):
            return ended.si_pid
    return None


def has_child_in(group: int) -> bool:
    try:
        os.waitid(os.P_PGID, group, _LOOK_ONLY)
    except ChildProcessError:
        return False
    return True


def _collect(
    process: "subprocess.Popen[bytes]",
    printed: dict[IO[bytes], bytearray],
    deadline: float,
    most_output: int,
) -> None:
    buffers = {stream.fileno(): data for stream, data in printed.items()}
    # os.read shrinks a large block to fit, and glibc's cache of small blocks then pins the holes.
    chunk = bytearray(65536)
    poller = select.poll()
    for descriptor in buffers:
        poller.register(descriptor, select.POLLIN)
    while buffers:
        if time.monotonic() >= deadline:
            raise subprocess.TimeoutExpired(process.args, 0)
        # A child left in the background may hold the pipes open long after the program ends.
        ended = process.poll() is not None
        ready = poller.poll(0 if ended else 50)
        if ended and not ready:
            return
        for descriptor, _ in ready:
            if size := os.readv(descriptor, [chunk]):
                buffers[descriptor] += chunk[:size]
            else:
                poller.unregister(descriptor)
                del buffers[descriptor]
        if sum(map(len, printed.values())) > most_output:
            raise OverflowError
    process.wait(max(deadline - time.monotonic(), 0.01))


def _quote(stderr: str, stdout: str) -> str:
    said = excerpt(stderr) or excerpt(stdout)
    return f": {said}" if said else ""
