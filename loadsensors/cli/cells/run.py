import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import click
import msgspec

from loadsensors.cells import cells_file
from loadsensors.cells.client import Client
from loadsensors.cells.model import Lease
from loadsensors.cells.renewal import Renewal
from loadsensors.cli.cells.options import duration_option, with_terms
from loadsensors.errors import NotFound
from loadsensors.gridengine.wire import granted_variable
from loadsensors.runtime import commands

PASSED_ON = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2")
TIME_TO_STOP = 10
LOOK_EVERY = 0.1


@click.command(context_settings={"allow_interspersed_args": False})
@with_terms
@duration_option(
    "--for",
    "seconds",
    default="1m",
    show_default=True,
    help="How long the lease lasts without a renewal, as after a crash of this host.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    client: Client, take: Callable[[float], Lease], seconds: float, command: tuple[str, ...]
) -> None:
    """Hold cells for as long as COMMAND runs. It finds their ids in SGE_HGR_<pool>."""
    lease = take(seconds)
    client.close()
    # Two processes watch the command, so that kill -9 of either leaves one to end it.
    outer, signals = os.getpid(), _Signals()
    commands.adopt_orphans()
    if inner := signals.fork():
        signals.pass_to(partial(os.kill, inner))
        status = os.waitstatus_to_exitcode(os.waitpid(inner, 0)[1])
        signals.pass_to(lambda _: None)
        _end_the_rest(0)
    else:
        status = _hold(client, lease, command, signals, lambda: os.getppid() != outer)
    sys.exit(status if status >= 0 else 128 - status)


class _Signals:
    """Passes signals on. One that comes before there is anybody to get it is kept until then."""

    def __init__(self) -> None:
        self._send: Callable[[int], None] | None = None
        self._early: list[int] = []

    def fork(self) -> int:
        numbers = [getattr(signal, name) for name in PASSED_ON]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, the command inherits it.
                signal.signal(number, self._hear)
        pid = os.fork()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid

    def pass_to(self, send: Callable[[int], None]) -> None:
        self._send = send
        while self._early:
            send(self._early.pop(0))

    def _hear(self, number: int, _: object) -> None:
        if not self._send:
            self._early.append(number)
        elif number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            with suppress(ProcessLookupError):
                self._send(number)


def _hold(
    client: Client,
    lease: Lease,
    command: tuple[str, ...],
    signals: _Signals,
    was_killed: Callable[[], bool],
) -> int:
    renewal = Renewal(client, lease, _warn)
    commands.adopt_orphans()
    try:
        env = {granted_variable(lease.pool): " ".join(lease.cells), "LOADSENSORS_LEASE": lease.id}
        with _cells_file(client, lease) as path:
            process = commands.start(command, env=env | {cells_file.VARIABLE: path})
            signals.pass_to(process.send_signal)
            return _supervise(process, renewal, was_killed)
    finally:
        if not renewal.is_failing:  # Or we would wait for a server that does not answer.
            renewal.release()


@contextmanager
def _cells_file(client: Client, lease: Lease) -> Iterator[str]:
    """It also has the other pools of a job or a `cells run` that we run in."""
    try:
        content = client.cells_file(lease.id)
    except NotFound:  # A server of an earlier release does not tell.
        given = cells_file.Given(lease.id, {cell: {} for cell in lease.cells}, "")
        content = cells_file.CellsFile(cells_file.FORMAT, {lease.pool: given})
    with suppress(KeyError, OSError, msgspec.DecodeError):
        outer = Path(os.environ[cells_file.VARIABLE]).read_bytes()
        content.pools = msgspec.json.decode(outer, type=cells_file.CellsFile).pools | content.pools
    with tempfile.TemporaryDirectory(prefix="loadsensors-") as folder:
        (path := Path(folder, "cells.json")).write_bytes(msgspec.json.encode(content) + b"\n")
        yield str(path)


def _supervise(
    process: "subprocess.Popen[bytes]", renewal: Renewal, was_killed: Callable[[], bool]
) -> int:
    renewal.start()
    while not (reason := "`cells run` was killed" if was_killed() else renewal.reason_to_stop()):
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(LOOK_EVERY)
            _end_the_rest(min(renewal.time_to_stop(), TIME_TO_STOP))
            return status
        while (orphan := commands.next_ended()) and orphan != process.pid:
            os.waitpid(orphan, 0)
    _warn(f"{reason}, so the command is stopped")
    deadline = time.monotonic() + min(renewal.time_to_stop(), TIME_TO_STOP)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(deadline - time.monotonic())
    _end_the_rest(deadline - time.monotonic())
    return 1


def _end_the_rest(seconds: float) -> None:
    """Returns only when all that the command started is off the cells. They get so long to stop."""
    deadline = time.monotonic() + seconds
    if _has_children():
        _warn("the command has left processes, which are now ended")
        commands.kill_descendants(os.getpid(), signal.SIGTERM)
    while _has_children():
        if time.monotonic() > deadline:
            commands.kill_descendants(os.getpid())
        time.sleep(LOOK_EVERY / 10)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _warn(message: str) -> None:
    with suppress(OSError):  # Whoever read our output may have been killed with us.
        click.echo(message, err=True)


def _is_in_foreground() -> bool:
    """Then the terminal sends its keys' signals to the command too."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
