"""A site's own server chooses, or refuses."""

import time
from contextlib import ExitStack, closing

import psutil
import pytest

from loadsensors.cells.client import Busy, Unavailable
from loadsensors.cellserver.leases.tasks import MOST_OFFERS_AT_ONCE
from tests.cellserver.users import ask, granted, stand_in_line, view
from tests.support.programs import script, write
from tests.support.waiting import wait_for


@pytest.fixture
def lab(start_cell_server, tmp_path):
    told = "$LOADSENSORS_POOL $LOADSENSORS_OWNER $LOADSENSORS_COUNT $LOADSENSORS_WHERE"
    offers = script(tmp_path / "offers", f"echo {told} >{tmp_path}/asked; cat {tmp_path}/sets")
    options = f'offers: {offers}, interval: 100ms, attributes: {{"c[1-6]": {{board: a}}}}'
    server = start_cell_server(f'pools: {{cells: {{ids: "c[1-8]", {options}}}}}')
    with closing(server.client()) as client:
        yield server, client


def test_the_first_offered_set_that_is_free_and_fits_is_leased(lab, tmp_path):
    server, client = lab
    write(
        tmp_path / "sets",
        "\ufeff# best first\r\nc1\r\nc[7-8]\r\nc5 c9\r\nc5, c2\r\n\r\nc2+c3\r\nc4 c6",
    )
    assert server.cells("offers", "--count", 2).stdout.split() == [
        "c[7-8]",
        "c[2,5]",
        "c[2-3]",
        "c[4,6]",
    ]
    assert client.reserve(2, where={"board": "a"}).cells == ("c2", "c5")
    assert (tmp_path / "asked").read_text().split()[::2] == ["cells", "2"]
    assert (tmp_path / "asked").read_text().endswith("board=a\n")
    assert client.reserve(2, where={"board": "a"}).cells == ("c4", "c6")
    with pytest.raises(Busy, match="the site's server offers no free set"):
        client.reserve(ids="c3")


def test_no_line_is_busy_a_failure_gives_nothing_and_a_waiter_outlasts_both(lab, tmp_path):
    server, client = lab
    with pytest.raises(Unavailable, match="offers failed"):
        client.reserve(1)
    assert "offers failed" in view(server).problem
    write(tmp_path / "sets", "<html>Log in</html>")
    with pytest.raises(Unavailable, match="offers failed"):
        client.reserve(1)
    write(tmp_path / "sets", "")
    with pytest.raises(Busy):
        client.reserve(1)

    waiter = stand_in_line(server, count=1)
    (tmp_path / "sets").unlink()
    wait_for(lambda: view(server).problem)
    write(tmp_path / "sets", "c4")
    assert granted(waiter)["cells"] == ["c4"] and not view(server).problem


def test_refused_sets_go_last_so_that_others_get_their_turn(start_cell_server, tmp_path):
    acquire = script(tmp_path / "acquire", '[ "$1" = c20 ]')
    server = start_cell_server(f'pools: {{cells: {{ids: "c[1-30]", acquire: {acquire}}}}}')
    with closing(server.client()) as client:
        for _ in range(2):
            with pytest.raises(Busy, match="refused"):
                client.reserve(1)
        assert client.reserve(1).cells == ("c20",)


def test_a_booking_begins_only_once_the_sites_server_offers_its_cells(lab, tmp_path):
    server, client = lab
    write(tmp_path / "sets", "c5 c7")
    booking = client.reserve(2, start=time.time() + 2)
    write(tmp_path / "sets", "c1 c2")
    assert booking.cells == ("c5", "c7")
    late = wait_for(lambda: view(server).problems.get("booking_late"))
    assert "does not offer c[5,7]" in late and not view(server).leases
    write(tmp_path / "sets", "c1 c2\nc5 c7")
    wait_for(lambda: [lease.id for lease in view(server).leases] == [booking.id])
    wait_for(lambda: not view(server).problem)


def test_one_pools_hung_offers_keep_no_other_pool_waiting(start_cell_server, tmp_path):
    hung = script(tmp_path / "hung", f"echo >>{tmp_path}/began; exec sleep 600")
    server = start_cell_server(f"""
        pools:
          cells: {{ids: "c[1-4]", offers: {hung}, timeout: 10m}}
          other: {{ids: d1, offers: echo d1}}
        """)
    began = write(tmp_path / "began", "")
    with ExitStack() as stack:
        for _ in range(MOST_OFFERS_AT_ONCE):
            stack.enter_context(closing(ask(server, count=1)))
        wait_for(lambda: len(began.read_text()) == MOST_OFFERS_AT_ONCE)
        for command in psutil.Process(server.process.pid).children():
            stack.callback(command.kill)
        assert stack.enter_context(closing(server.client("other"))).reserve(1).cells == ("d1",)
