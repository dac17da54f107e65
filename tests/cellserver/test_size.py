"""What keeps a large history, a large request and stalled clients from holding up the rest."""

import socket
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest

from loadsensors.cells.client import Refused
from tests.cellserver.users import FOUR
from tests.support.waiting import wait_for

DAY = 86400


def test_old_history_is_pruned_and_totals_can_be_left_out(start_cell_server):
    server = start_cell_server('pools: {cells: {ids: "c[1-4]", keep_history: 30d}}')
    server.kill()
    ends = [time.time() - days * DAY for days in [31] * 12_000 + [29, 1]]
    with closing(sqlite3.connect(server.dir / "cells.db")) as db, db:
        values = "'cells', 'c1', 'bob', NULL, ?1, '', ?2 - 60, ?2, 'x', NULL, NULL, NULL"
        insert = f"INSERT INTO history VALUES ({values})"
        db.executemany(insert, enumerate(ends))
    server.start()
    with closing(server.client("cells")) as client:
        wait_for(lambda: [use.until for use in client.history().uses] == ends[-2:])
        assert [user.leases for user in client.history(limit=1).users] == [2]
        brief = client.history(limit=1, users=False)
        assert ([use.until for use in brief.uses], brief.users) == (ends[-1:], [])


def test_a_request_with_too_many_brackets_is_refused(start_cell_server):
    with (
        closing(start_cell_server().client("cells")) as client,
        pytest.raises(Refused, match="more than 2,000 brackets"),
    ):
        client.reserve(ids="+".join(f"c[{n}]" for n in range(50_000)))


def test_stalled_connections_are_closed_and_a_long_wait_is_not(start_cell_server):
    server = start_cell_server()
    beginnings = (
        b"",
        b"GET /v1/po",
        b"POST /v1/tokens HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
    )
    with ExitStack() as stack:
        stalled = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in beginnings]
        for connection, sent in zip(stalled, beginnings, strict=True):
            connection.settimeout(60)
            connection.connect(server.url.removeprefix("unix:"))
            connection.sendall(sent)
        client = stack.enter_context(closing(server.client("cells", patience=0)))
        version = client.pool().version
        assert client.pool(after=version, wait=26).version == version
        assert [connection.recv(1) for connection in stalled] == [b""] * 3


def test_the_totals_of_all_history_are_those_of_its_rows(lab):
    server, alice, bob, root = lab(FOUR)
    for client in (alice, bob, alice):
        lease = client.reserve(3)
        client.release(lease.id, ids=lease.cells[:1])
        client.release(lease.id)
    alice.release((lease := alice.reserve(2)).id, ids=lease.cells[:1])
    with closing(sqlite3.connect(server.dir / "cells.db")) as db, db:
        db.execute("DELETE FROM history WHERE rowid <= 4")
    kept, counted = root.history().users, root.history(since=1).users
    assert {(user.owner, user.leases) for user in kept} == {("alice", 2), ("bob", 1)}
    assert {(user.owner, user.leases) for user in counted} == {("alice", 2), ("bob", 1)}
    assert [user.cell_seconds for user in kept if user.owner == "bob"] == pytest.approx(
        [user.cell_seconds for user in counted if user.owner == "bob"], abs=1e-4
    )
