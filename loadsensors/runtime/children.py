"""Forking children that cannot outlive us, and leaving no process behind."""

import fcntl
import gc
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from loadsensors.runtime import commands, logs

#: Those of whose process group something may be left.
_children: dict[int, "Child"] = {}


@contextmanager
def guardianship() -> Iterator[None]:
    """Adopt every orphan among our descendants, and end them all on the way out."""
    commands.adopt_orphans()
    try:
        yield
    finally:
        for child in list(_children.values()):
            child.kill()
        commands.kill_descendants(os.getpid())


def reap(but: int | None = None) -> None:
    """`but` is a child whose exit status somebody else waits for."""
    while (pid := commands.next_ended()) and pid != but:
        child = _children.get(pid)
        if child and child.status is None:
            child.kill_group()  # The last moment at which the id is sure to be its own.
            child.status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        else:
            os.waitpid(pid, 0)
    for pid, child in list(_children.items()):
        if child.status is not None and not commands.has_child_in(pid):
            del _children[pid]


def discard_output() -> None:
    """Keep whatever a library prints away from our caller."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    os.close(null)


class Child:
    """A forked process, in a process group with whatever it starts."""

    def __init__(self, title: str, main: Callable[[socket.socket], None]) -> None:
        self.status: int | None = None
        self.socket, far_socket = socket.socketpair()
        far_lifeline, self._lifeline = os.pipe()
        try:
            self.pid = os.fork()
        except OSError:
            os.close(far_lifeline)
            os.close(self._lifeline)
            raise
        if not self.pid:
            _become_child(title, main, far_socket, far_lifeline)
        with suppress(OSError):  # The child does the same; either may come first.
            os.setpgid(self.pid, self.pid)
        far_socket.close()
        os.close(far_lifeline)
        self.socket.setblocking(False)
        _children[self.pid] = self

    def kill(self) -> None:
        if self.socket.fileno() >= 0:
            self.kill_group()
            self.socket.close()
            os.close(self._lifeline)

    def kill_group(self) -> None:
        if self.status is None:  # Once it is reaped, its id may be anybody's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def is_gone(self) -> bool:
        """Whether the whole group has ended. A process stuck in the kernel outlives SIGKILL."""
        reap()
        return _children.get(self.pid) is not self

    def fate(self) -> str:
        if self.status is not None and self.status < 0:
            return f"died of signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with {self.status}"


def _become_child(
    title: str, main: Callable[[socket.socket], None], connection: socket.socket, lifeline: int
) -> NoReturn:
    try:
        # A collection would copy the parent's pages, and close descriptors that we reuse.
        gc.freeze()
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        # When the parent's end of this pipe closes, the kernel kills our whole group. That
        # works after kill -9 of the parent, and while we hang in native code.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor not in (0, 1, 2, lifeline, connection.fileno()):
                with suppress(OSError):
                    os.close(descriptor)
        with suppress(OSError):
            Path("/proc/self/comm").write_text(f"ls:{title}")
        main(connection)
    except (BrokenPipeError, EOFError):
        pass  # The parent is gone.
    except BaseException:
        logs.error("process failed", process=title, exc_info=True)
        os._exit(1)
    finally:
        os._exit(0)
