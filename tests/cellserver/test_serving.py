"""Starting, stopping, and the ledger on disk."""

import os
import select
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import psutil
import pytest

from loadsensors.cells.client import Busy, Refused, Unavailable
from tests.cellserver.users import FOUR, background, states, view, wait_for_states
from tests.support.programs import environment, loadsensors, require
from tests.support.waiting import wait_for

# As the first release wrote it. Never change this: later formats must still open it.
FORMAT_1 = """
CREATE TABLE leases (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE held (pool TEXT, cell TEXT, lease TEXT NOT NULL, PRIMARY KEY (pool, cell)) WITHOUT ROWID;
CREATE TABLE drains (pool TEXT, cell TEXT, reason TEXT NOT NULL, since REAL NOT NULL,
    PRIMARY KEY (pool, cell)) WITHOUT ROWID;
CREATE TABLE retries (owner TEXT, key TEXT, request BLOB NOT NULL, lease TEXT NOT NULL,
    at REAL NOT NULL, PRIMARY KEY (owner, key)) WITHOUT ROWID;
CREATE TABLE history (pool TEXT NOT NULL, cell TEXT NOT NULL, owner TEXT NOT NULL, job TEXT,
    lease TEXT NOT NULL, note TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL,
    outcome TEXT NOT NULL);
CREATE INDEX history_by_time ON history (pool, until);
CREATE TABLE memos (kind TEXT, key TEXT, record BLOB NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID;
INSERT INTO leases VALUES ('0123456789ab', CAST('{"id":"0123456789ab","pool":"cells","cells":["c1"],
    "owner":"alice","note":"old","since":1700000000.0,"expires":1700003600.0,"seconds":3600.0,
    "state":"held","job":null}' AS BLOB));
INSERT INTO held VALUES ('cells', 'c1', '0123456789ab');
INSERT INTO drains VALUES ('cells', 'c2', 'bad fan', 1700000000.0);
INSERT INTO history VALUES ('cells', 'c3', 'bob', NULL, 'ba9876543210', '', 1600000000.0,
    1600000060.0, 'released');
PRAGMA user_version = 1;
"""


@pytest.fixture
def server(start_cell_server):
    return start_cell_server(FOUR)


@pytest.fixture
def client(server):
    with closing(server.client()) as made:
        yield made


def restart(server, section):
    server.kill()
    server.configure(section)
    server.start()


def write_ledger(path, sql):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(sql)
    return path


def test_no_tcp_port_is_open_unless_configured(server):
    assert psutil.Process(server.process.pid).net_connections("inet") == []


@pytest.mark.parametrize("shared", ["database: {}/cells.db", "listen: ['unix:{}/cells.sock']"])
def test_a_second_server_is_refused_and_the_first_goes_on(server, client, config, shared):
    path = config(f"cell_server: {{{FOUR}, {shared.format(server.dir)}}}")
    done = loadsensors("cells", "serve", "-c", path)
    assert done.returncode and "another cell server is using" in done.stderr
    client.reserve(1)


def test_pools_grow_and_shrink_without_losing_a_lease(server, client):
    lease = client.reserve(ids="c[3-4]")
    client.drain("c2", "")
    restart(server, 'pools: {cells: {ids: "c[1,3]"}}')
    assert states(server) == {"free": "c1", "leased": "c[3-4]"}
    client.renew(lease.id)
    restart(server, 'pools: {other: {ids: "c[1-4]"}}')
    assert states(server) == {"free": "c1", "drained": "c2", "leased": "c[3-4]"}
    restart(server, 'pools: {cells: {ids: "c[0-5]"}}')
    assert states(server) == {"free": "c[0-1,5]", "drained": "c2", "leased": "c[3-4]"}
    with pytest.raises(Busy):
        client.reserve(ids="c4")


def test_a_cell_that_left_the_pool_is_gone_with_its_lease_but_keeps_its_history(server, client):
    lease = client.reserve(ids="c4")
    restart(server, 'pools: {cells: {ids: "c[1-3]"}}')
    client.release(lease.id)
    assert states(server) == {"free": "c[1-3]"}
    assert [use.lease for use in client.history(ids="c4").uses] == [lease.id]
    with pytest.raises(Refused):
        client.reserve(ids="c4")


def test_a_ledger_of_format_1_is_opened(start_cell_server, tmp_path):
    server = start_cell_server(f"{FOUR}\ndatabase: {write_ledger(tmp_path / 'old.db', FORMAT_1)}")
    assert states(server) == {"leased": "c1", "drained": "c2", "free": "c[3-4]"}
    with closing(server.client()) as client:
        assert [use.owner for use in client.history().uses] == ["bob", "alice"]
        client.release(client.reserve(2).id)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("PRAGMA user_version = 999", "format 999, from a newer loadsensors"),
        ("CREATE TABLE recipes (name)", "some other program's database"),
    ],
)
def test_a_ledger_that_we_cannot_read_is_refused_and_left_alone(config, tmp_path, sql, words):
    before = (path := write_ledger(tmp_path / "other.db", sql)).read_bytes()
    done = loadsensors("cells", "serve", "-c", config(f"cell_server: {{{FOUR}, database: {path}}}"))
    assert done.returncode == 1 and words in done.stderr
    assert path.read_bytes() == before


@pytest.fixture
def small_disk(tmp_path):
    require("needs root" if os.geteuid() else None)
    (folder := tmp_path / "disk").mkdir()
    argv = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]
    done = subprocess.run(argv, capture_output=True, text=True)
    require(done.returncode and f"cannot mount a tmpfs: {done.stderr}")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_refuses_new_leases_and_loses_none(small_disk, start_cell_server):
    server = start_cell_server(f"{FOUR}\ndatabase: {small_disk}/cells.db")
    with closing(server.client()) as client:
        lease = client.reserve(ids="c1")
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(2 << 20))
        with pytest.raises(Unavailable, match="disk is full"):
            client.reserve(ids="c2")
        assert view(server).leases == [lease]
        server.kill()
        server.start()
        assert view(server).leases == [lease]
        (small_disk / "filler").unlink()
        client.reserve(ids="c2")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_server_that_was_away_gives_holders_a_whole_term_to_renew(server, client, ending):
    lease = client.reserve(1, seconds=3)
    server.process.send_signal(ending)
    wait_for(lambda: time.time() > lease.expires + 0.5)
    back_at = time.time()
    if ending == signal.SIGSTOP:
        server.process.send_signal(signal.SIGCONT)
    else:
        restart(server, FOUR)
    wait_for_states(server, free="c[1-4]")
    (use,) = client.history().uses
    assert use.outcome == "expired" and use.until >= back_at + lease.seconds


def test_systemd_hears_of_readiness_watchdog_and_stop(server, tmp_path):
    server.kill()
    env = environment(NOTIFY_SOCKET=tmp_path / "notify", WATCHDOG_USEC=300_000)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(60)
        with background(server, "serve", env=env) as process:
            assert systemd.recv(100) == b"READY=1"
            with closing(server.client(patience=0)) as client:
                assert client.pools()
            assert systemd.recv(100) == systemd.recv(100) == b"WATCHDOG=1"
            while select.select([systemd], [], [], 0)[0]:
                systemd.recv(100)  # A full queue would drop the next message.
            process.terminate()
            wait_for(lambda: systemd.recv(100) == b"STOPPING=1")
            assert process.wait(30) == 0
