"""A ledger that is lost or damaged gives nothing out, says so, and `resume` is the way back."""

import sqlite3
from contextlib import closing

import pytest

from loadsensors.cells.client import Busy, Unavailable
from tests.cellserver.users import FOUR, states, view
from tests.support.waiting import wait_for


@pytest.fixture
def server(start_cell_server):
    return start_cell_server(FOUR)


@pytest.fixture
def client(server):
    with closing(server.client()) as made:
        made.release(made.reserve(ids="c4").id)
        yield made


def delete(path):
    for each in path.parent.glob(f"{path.name}*"):
        each.unlink()


def empty(path):
    path.write_bytes(b"")


def scribble(table):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            select = "SELECT rootpage FROM sqlite_master WHERE name = ?"
            (page,) = db.execute(select, [table]).fetchone() or (1,)
        with path.open("r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(b"\xa5" * 4096)

    return damage


def check_the_way_back(server, client, cause):
    with pytest.raises(Busy, match=f"the ledger was {cause}"):
        client.reserve(1)
    server.kill()
    server.start()
    assert view(server).free == 0
    client.resume("c3")
    assert client.reserve(1).cells == ("c3",)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (delete, "missing or empty"),
        (empty, "missing or empty"),
        (lambda path: delete(path.with_suffix(".db-wal")), "damaged or set back"),
        (lambda path: path.with_suffix(".db-wal").write_bytes(b"\xa5" * 9999), "damaged or set"),
        *((scribble(table), "damaged") for table in ("the header", "leases", "drains", "memos")),
    ],
)
def test_while_the_server_is_down(server, client, harm, cause):
    client.reserve(ids="c1")
    server.kill()
    harm(server.dir / "cells.db")
    server.start()
    check_the_way_back(server, client, cause)


@pytest.mark.parametrize("harm", [delete, empty, lambda path: delete(path.with_suffix(".db-wal"))])
def test_under_a_running_server_which_loses_no_lease(server, client, harm):
    lease = client.reserve(ids="c1")
    harm(server.dir / "cells.db")
    with pytest.raises((Unavailable, Busy), match="the ledger was deleted"):
        client.reserve(ids="c2")
    wait_for(lambda: states(server) == {"leased": "c1", "drained": "c[2-4]"})
    check_the_way_back(server, client, "deleted")
    assert client.renew(lease.id).cells == ("c1",)


@pytest.mark.parametrize("table", ["history", "history_by_time", "held"])
def test_a_page_that_only_an_expiry_touches(server, client, table):
    client.reserve(ids="c1", seconds=2)
    server.kill()
    scribble(table)(server.dir / "cells.db")
    server.start()
    wait_for(lambda: states(server) == {"drained": "c[1-4]"})
    assert list(server.dir.glob("cells.db.damaged-*"))
    check_the_way_back(server, client, "damaged")


def test_a_pool_with_a_typo_is_not_left_undrained(server, client):
    server.kill()
    delete(server.dir / "cells.db")
    server.configure('pools: {other: {ids: b1}, cells: {idz: "c[1-4]"}}')
    assert "to drain every pool, first fix" in server.cells("serve").stderr
    server.configure(FOUR)
    server.start()
    check_the_way_back(server, client, "missing or empty")
