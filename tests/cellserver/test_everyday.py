"""Several pools, release by cell, and what a listing and a refusal say."""

import grp
import json
import pwd
import time
from contextlib import closing

import pytest

from loadsensors.cells.client import Busy, Forbidden, Refused
from tests.cellserver.users import FOUR, receive, request, stand_in_line, states, view
from tests.support.programs import BIN, loadsensors, script, write

HOUR = 3600
TWO = 'pools: {cells: {ids: "c[1-4]+both"}, rack: {ids: "r[1-2]+both", sets: {low: r1, b: both}}}'


def pool_of(server, *arguments, **env):
    done = server.cells("reserve", "--json", *arguments, **env)
    return json.loads(done.stdout)["pool"] if done.stdout else done.stderr


def test_a_command_finds_its_pool(start_cell_server):
    server = start_cell_server(TWO)
    assert "set default_pool" in pool_of(server, "--count", 1)
    assert pool_of(server, "--ids", "c4", LOADSENSORS_POOL="rack") == "cells"
    assert pool_of(server, "--set", "low") == "rack"
    assert pool_of(server, "--count", 1, LOADSENSORS_POOL="cells") == "cells"
    assert 'did you mean "rack"' in pool_of(server, "--count", 1, LOADSENSORS_POOL="rakc")
    server.kill()
    server.configure(f"default_pool: rack\n{TWO}")
    server.start()
    assert pool_of(server, "--ids", "both") == "rack"
    assert pool_of(server, "--count", 1, LOADSENSORS_POOL="cells") == "cells"
    assert server.cells("list").stdout.startswith("rack: 1 of 3 free")
    server.configure(f"default_pool: rakc\n{TWO}")
    assert 'did you mean "rack"' in loadsensors("check", "-c", server.config).stderr


def test_cells_are_released_by_name_or_all_at_once(lab):
    server, alice, bob, _ = lab(FOUR)
    as_alice = {"LOADSENSORS_CELL_TOKEN": server.tokens["alice"]}
    alice.reserve(ids="c1+c2"), alice.reserve(ids="c3"), bob.reserve(ids="c4")
    alice.reserve(1, start=time.time() + 9 * HOUR)
    for cells, words in {"c4": "leased to bob", "c9": 'no lease or cell "c9"'}.items():
        assert words in server.cells("release", "c1", cells, **as_alice).stderr
    assert "A manager may run" in server.cells("release", "c4").stderr
    assert states(server) == {"leased": "c[1-4]"}
    assert server.cells("release", "c[2-3]", **as_alice).returncode == 0
    assert states(server) == {"leased": "c[1,4]", "free": "c[2-3]"}
    assert server.cells("release", "--mine", **as_alice).stdout == "released c1\n"
    assert states(server) == {"leased": "c4", "free": "c[1-3]"} and view(server).bookings


def test_the_default_length_fits_the_term_and_bookings_have_a_horizon(lab):
    _, alice, _, root = lab('pools: {cells: {ids: "c[1-4]", limits: {term: 20m, ahead: 14d}}}')
    assert (alice.reserve(1).seconds, root.reserve(1).seconds) == (1200, HOUR)
    with pytest.raises(Refused, match=r"limits\.term"):
        alice.reserve(1, seconds=HOUR)
    assert alice.reserve(1, start=time.time() + 13 * 24 * HOUR).state == "booked"
    with pytest.raises(Refused, match=r"14d ahead at most \(limits.ahead\)"):
        alice.reserve(1, start=time.time() + 15 * 24 * HOUR)


def test_a_pool_is_only_for_its_users(lab):
    server, alice, bob, root = lab(FOUR)
    group = grp.getgrgid(pwd.getpwnam("alice").pw_gid).gr_name
    server.kill()
    server.configure(f'pools: {{cells: {{ids: "c[1-4]", users: [carol, "@{group}", "@none"]}}}}')
    server.start()
    lease = alice.reserve(1)
    for more in ({}, {"start": time.time() + HOUR}):
        with pytest.raises(Forbidden, match="bob may not use the pool cells, which is for carol"):
            bob.reserve(1, **more)
    with pytest.raises(Refused, match="bob may not use"):
        alice.transfer(lease.id, "bob")
    assert root.reserve(1).cells == ("c2",)


def test_a_waiter_is_one_row_and_its_cells_are_not_free(start_cell_server):
    server = start_cell_server(
        'pools: {cells: {ids: "c[1-4]", attributes: {"c[1-3]": {board: b}}}}'
    )
    server.cells("reserve", "--ids", "c1")
    with closing(stand_in_line(server, count=3, where={"board": "b"})):
        headline, *rows = server.cells("list").stdout.splitlines()
    assert headline == "cells: 1 of 4 free, and 2 kept for those who wait"
    assert rows[-1].startswith("3 cells with board=b  waiting")


def test_a_refusal_names_the_cell_its_holder_and_the_end(lab):
    _, alice, bob, _ = lab(FOUR)
    moment, now = r"[\d -]+:\d\d \S+", time.time()
    alice.reserve(ids="c[1-3]", start=now + 600)
    alice.reserve(ids="c4", seconds=2 * HOUR)
    booked, leased = (
        f"alice has booked c3 from {moment} until {moment}",
        f"c4 is leased to alice since {moment}, until {moment}",
    )
    for ask, words in [
        ({"ids": "c3"}, f"^{booked}; ask for a lease that ends before that$"),
        ({"ids": "c3", "start": now + 900}, f"^c3 cannot be had then: {booked}$"),
        ({"ids": "c4"}, f"^{leased}$"),
        ({"ids": "c4", "start": now + 900}, f"^c4 cannot be had then: {leased}$"),
    ]:
        with pytest.raises(Busy, match=words):
            bob.reserve(**ask)
    with pytest.raises(Busy, match=booked):
        bob.renew(bob.reserve(ids="c3", seconds=60).id, HOUR)


def test_offers_can_refuse_for_good_also_one_who_waits(start_cell_server, tmp_path):
    offers = script(tmp_path / "offers", f"cat {write(tmp_path / 'sets', '')}")
    server = start_cell_server(f"pools: {{cells: {{ids: c1, offers: {offers}, interval: 100ms}}}}")
    waiter = stand_in_line(server, count=1)
    write(tmp_path / "sets", "never: not in this lab\r\n")
    assert receive(waiter) == (
        400,
        {"error": "the site's server can never give 1 cell: not in this lab"},
    )
    assert server.cells("reserve", "--count", 1, "--wait").returncode == 2


def test_cells_run_gives_a_file_and_nobody_else_sees_what_acquire_printed(lab, tmp_path):
    acquire = script(tmp_path / "acquire", "echo secret")
    own = f"cells: {{ids: c1, acquire: {acquire}, attributes: {{c1: {{rev: 2}}}}}}"
    server, alice, bob, _ = lab(f"default_pool: cells\npools: {{{own}, rack: {{ids: r1}}}}")
    inner = (
        f"loadsensors cells run -c {server.config} --ids r1 -- sh -c 'cat $LOADSENSORS_CELLS_FILE'"
    )
    done = server.cells("run", "--count", 1, "--where", "rev>1", "--", "sh", "-c", f"{BIN}/{inner}")
    pools = json.loads(done.stdout)["pools"]
    assert (pools["cells"]["cells"], pools["cells"]["acquired"]) == ({"c1": {"rev": "2"}}, "secret")
    assert pools["rack"]["cells"] == {"r1": {}}
    lease = alice.reserve(1)
    assert alice.cells_file(lease.id).pools["cells"].acquired == "secret"
    with pytest.raises(Forbidden):
        bob.cells_file(lease.id)
    for target in ("/v1/pools/cells", f"/v1/leases/{lease.id}"):
        assert "secret" not in str(request(server, "GET", target))
