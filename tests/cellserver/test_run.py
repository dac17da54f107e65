"""`loadsensors cells run`."""

import os
import pty
import signal
import sys
from contextlib import closing, contextmanager

import psutil
import pytest

from loadsensors.cells import renewal
from loadsensors.cells.model import Lease
from tests.cellserver.users import FOUR, background, states, view, wait_for_states
from tests.support.programs import is_alive
from tests.support.waiting import wait_for

# It exits with the number of the first signal that it gets. A Python handler would miss a signal
# that comes just before a blocking call.
COMMAND = """
import signal, sys
heard = signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
sys.exit(signal.sigtimedwait(heard, 300).si_signo)
"""


@pytest.fixture
def server(start_cell_server):
    return start_cell_server(FOUR)


def hear_signals():
    """Tests that a shell runs in the background, or under nohup, start with these ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def running(server, *arguments, **options):
    argv = "--ids", "c1", *arguments, "--", sys.executable, "-c", COMMAND
    with background(server, "run", *argv, preexec_fn=hear_signals, **options) as run:
        assert run.stdout.readline() == "ready\n"
        yield run


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_the_command_gets_its_cells_and_its_status_is_passed_on(server, ending, status):
    done = server.cells("run", "--count", 2, "--", "sh", "-c", f"echo $SGE_HGR_cells; {ending}")
    assert (done.returncode, done.stdout) == (status, "c1 c2\n")
    assert states(server) == {"free": "c[1-4]"}


def test_a_command_that_cannot_start_keeps_no_cell(server):
    done = server.cells("run", "--count", 1, "--", "/no/such")
    assert done.returncode == 1 and done.stderr.startswith("cannot run /no/such")
    assert states(server) == {"free": "c[1-4]"}


def test_the_lease_is_renewed_while_run_lives(server):
    with running(server, "--for", "4s"):
        (first,) = view(server).leases
        wait_for(lambda: view(server).leases[0].expires > first.expires + 1.5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("is_inner", [False, True])
def test_a_scripts_children_are_gone_before_the_cell_is_free(server, number, is_inner):
    stubborn = "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 600' & sleep 600; true"
    with background(server, "run", "--ids", "c1", "--for", "4s", "--", "sh", "-c", stubborn) as run:
        daemon, outer = psutil.Process(int(run.stdout.readline())), psutil.Process(run.pid)
        (outer.children()[0] if is_inner else outer).send_signal(number)
        wait_for_states(server, free="c[1-4]")
        assert not is_alive(daemon)


def test_what_a_command_leaves_behind_is_ended_and_its_status_stands(server):
    done = server.cells("run", "--count", 1, "--", "sh", "-c", "sleep 600 & echo $!; exit 7")
    assert done.returncode == 7 and "has left processes" in done.stderr
    assert not psutil.pid_exists(int(done.stdout))


def test_signals_reach_the_command_and_the_cells_come_back(server):
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1):
        with running(server, start_new_session=True) as run:
            run.send_signal(number)
            assert run.wait(30) == number
        assert states(server) == {"free": "c[1-4]"}


def test_a_signal_in_the_first_instant_reaches_the_command_too(server):
    for _ in range(3):
        done = server.cells("run", "--count", 1, "--", "sh", "-c", "kill $PPID; exec sleep 20")
        assert done.returncode == 128 + signal.SIGTERM
        assert states(server) == {"free": "c[1-4]"}


def test_an_interrupt_reaches_a_command_that_was_detached_from_its_terminal(server):
    keyboard, terminal = pty.openpty()
    try:
        with running(server, stdin=terminal, start_new_session=True) as run:
            run.send_signal(signal.SIGINT)
            assert run.wait(30) == signal.SIGINT
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_the_command_is_stopped_when_its_lease_is_taken_away(server):
    with running(server, "--for", "4s") as run, closing(server.client()) as client:
        client.release(client.pool().leases[0].id)
        assert run.wait(30) == 1
        assert "has ended, so the command is stopped" in run.stderr.read()


def test_cut_off_from_the_server_it_ends_all_of_the_command_before_the_lease_does(server):
    stubborn = "trap '' TERM; (sleep 600 & echo $!); sleep 600"
    with background(server, "run", "--ids", "c1", "--for", "8s", "--", "sh", "-c", stubborn) as run:
        orphan = psutil.Process(int(run.stdout.readline()))
        server.process.send_signal(signal.SIGSTOP)
        assert run.wait(30) == 1 and "is about to expire" in run.stderr.read()
        wait_for(lambda: not is_alive(orphan))


def test_the_holder_is_told_to_stop_and_is_killed_within_the_term(monkeypatch):
    lease = Lease(id="x", pool="p", cells=(), owner="o", since=0, expires=60, seconds=60)
    monkeypatch.setattr(renewal, "_now", lambda: now)
    now = 0
    cut_off = renewal.Renewal(None, lease, print)
    now = 44
    assert not cut_off.reason_to_stop()
    now = 45
    assert cut_off.reason_to_stop() and now + cut_off.time_to_stop() == 55
