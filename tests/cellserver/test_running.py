"""Restarts, reloads, the ledger's migration, and the list."""

import re
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing

import pytest
from msgspec.structs import replace

from loadsensors.cellserver.leases.ledger import Ledger
from tests.cellserver.users import FOUR, background, granted, receive, stand_in_line, view
from tests.support.programs import BIN, CHECKOUT, write
from tests.support.waiting import wait_for


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_the_line_keeps_its_order_through_an_outage(start_cell_server, ending):
    server = start_cell_server('pools: {cells: {ids: "c1"}}')
    with ExitStack() as stack:
        client = stack.enter_context(closing(server.client()))
        lease, waiters = client.reserve(1), []
        for note in "abc":
            arguments = "--count", "1", "--wait", "--note", note
            waiters.append(stack.enter_context(background(server, "reserve", *arguments)))
            wait_for(lambda: len(view(server).waiting) == len(waiters))
        before = view(server).waiting
        server.process.send_signal(ending)
        server.process.wait()
        assert all("Still waiting" in each.stderr.readline() for each in waiters)

        waiters[0].send_signal(signal.SIGSTOP)  # The first is the last to come back.
        server.start()
        # A request has an id only while its caller is connected.
        assert [replace(w, id=None) for w in view(server).waiting] == [
            replace(w, id=None) for w in before
        ]
        client.release(lease.id)
        waiters[0].send_signal(signal.SIGCONT)
        for note, waiter in zip("abc", waiters, strict=True):
            assert waiter.wait(30) == 0
            (lease,) = view(server).leases
            assert lease.note == note
            client.release(lease.id)


def test_pools_reload_under_leases_and_waiters_and_a_bad_edit_changes_nothing(start_cell_server):
    server = start_cell_server(FOUR)
    with closing(server.client("cells")) as client:
        lease = client.reserve(ids="c[3-4]")
        client.drain("c2", "fan")
        for_two, for_c4 = stand_in_line(server, count=2), stand_in_line(server, ids=["c4"])
        server.configure('pools: {cells: {ids: "c[0-3]"}, rack: {ids: r1}}')
        assert granted(for_two)["cells"] == ["c0", "c1"]
        assert "c4 is not a cell" in receive(for_c4)[1]["error"]
        assert client.lease(lease.id) == lease and client.pool().free == 0

        for count, bad in enumerate(
            ('pools: {cells: {idz: "c[0-9]"}, rack: {ids: r1}}', "pools: [", "pools: {}"), 1
        ):
            server.configure(bad)
            wait_for(lambda n=count: server.log().count("config refused") >= n)
            assert [(pool.name, pool.total) for pool in client.pools()] == [
                ("cells", 4),
                ("rack", 1),
            ]

        for section, names in (("pools: {rack: {ids: r1}}", ["rack"]), (FOUR, ["cells"])):
            server.configure(section)
            wait_for(lambda own=names: [pool.name for pool in client.pools()] == own)
        assert [cell.state for cell in client.pool().cells[:4]] == [
            "leased",
            "drained",
            "leased",
            "leased",
        ]


KILLED_AT = """
import os, pathlib, sqlite3, sys
from loadsensors.cellserver.leases.ledger import Ledger
connect, steps = sqlite3.connect, iter(range(int(sys.argv[2]), -1, -1))
def doomed(*arguments, **options):
    db = connect(*arguments, **options)
    db.set_trace_callback(lambda _: next(steps) or os.kill(os.getpid(), 9))
    return db
sqlite3.connect = doomed
Ledger(pathlib.Path(sys.argv[1]))
"""


def test_a_migration_that_is_killed_at_any_statement_loses_nothing(tmp_path):
    def content(path):
        with closing(sqlite3.connect(path)) as db:
            rows = (line for line in db.iterdump() if line.startswith("INSERT"))
            added = r",'administrator'(?=\))|(?<='released')(,NULL){3}"
            return [re.sub(added, "", row) for row in rows if '"totals"' not in row]

    versions = set()
    for step in range(50):
        with closing(sqlite3.connect(path := tmp_path / f"{step}.db")) as db:
            db.executescript((CHECKOUT / "tests/released/0.1.0/cells.sql").read_text())
        before = content(path)
        status = subprocess.call([BIN / "python", "-c", KILLED_AT, path, str(step)])
        with closing(sqlite3.connect(path)) as db:
            versions |= set(db.execute("PRAGMA user_version").fetchone())
        with closing(Ledger(path)) as ledger:
            assert len(ledger.leases()) == 2 and ledger.tokens() == []
        assert content(path) == before
        if status == 0:
            break
    assert versions == {1, 2, 3, 4} and step > 6


def test_the_list_fits_the_terminal_however_the_cells_are_scattered(start_cell_server):
    server = start_cell_server()
    with closing(server.client()) as client:
        client.reserve(ids=[f"c{n:03}" for n in range(1, 300, 2)], note="a long note " * 30)
    piped = server.cells("list").stdout.splitlines()
    assert max(map(len, piped)) < 110 and any("c299" in n and "leased" in n for n in piped)
    assert max(map(len, server.cells("list", COLUMNS=80).stdout.splitlines())) <= 80


# The machine's clock is not ours to set, so the server's Python gets another.
SETTABLE_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + float(open(os.environ["CLOCK_STEP"]).read())
"""


def test_a_server_whose_clock_is_set_expires_leases_and_keeps_bookings(start_cell_server, tmp_path):
    def set_clock(step, times):
        write(tmp_path / "step", step)
        wait_for(lambda: server.log().count("the clock was set") == times)

    server = start_cell_server(FOUR)
    write(tmp_path / "sitecustomize.py", SETTABLE_CLOCK)
    server.env = {"PYTHONPATH": tmp_path, "CLOCK_STEP": write(tmp_path / "step", 0)}
    server.kill()
    server.start()
    with closing(server.client()) as client:
        long = client.reserve(ids="c1", seconds=3600)
        booking = client.reserve(ids="c2", start=time.time() + 7200)
        set_clock(86400, times=1)
        set_clock(-86400, times=2)
        client.reserve(ids="c3", seconds=1)
        wait_for(lambda: [lease.id for lease in client.pool().leases] == [long.id])
        assert client.pool().bookings == [booking]
