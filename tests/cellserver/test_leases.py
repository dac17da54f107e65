import json
import re
import signal
from contextlib import ExitStack, closing

import pytest

from loadsensors.cells.client import Busy, NotFound, Refused
from loadsensors.cellserver.leases.waiting import MOST_WAITERS_OF_A_USER
from loadsensors.cellserver.web.messages import MOST_BODY_BYTES
from tests.cellserver.users import (
    FOUR,
    ask,
    background,
    granted,
    receive,
    request,
    send,
    stand_in_line,
    states,
    view,
    wait_for_states,
)
from tests.support.programs import loadsensors
from tests.support.waiting import wait_for


@pytest.fixture
def server(start_cell_server):
    return start_cell_server(FOUR)


@pytest.fixture
def client(server):
    with closing(server.client()) as made:
        yield made


def test_a_lease_is_all_or_nothing_and_busy_names_the_holder(server, client):
    lease = client.reserve(ids="c2")
    done = server.cells("reserve", "--ids", "c[1-2]+c3")
    assert done.returncode == 3
    assert re.match(rf"c2 is leased to {lease.owner} since .*, until .*\. Wait with", done.stderr)
    with pytest.raises(Busy, match="c2 is leased"):
        client.reserve(4)
    assert states(server) == {"free": "c[1,3-4]", "leased": "c2"}


def test_a_lease_is_reserved_renewed_and_given_back_in_parts_from_the_shell(server):
    reserved = server.cells("reserve", "--ids", "c1, c2 c3", "--for", "2h", "--note", "é", "--json")
    lease = json.loads(reserved.stdout)
    assert (lease["cells"], lease["note"]) == (["c1", "c2", "c3"], "é")
    assert lease["expires"] == lease["since"] + 7200
    renewed = json.loads(server.cells("renew", lease["id"], "--for", "5h", "--json").stdout)
    assert renewed["expires"] > lease["since"] + 5 * 3600
    assert server.cells("release", lease["id"], "--ids", "c2").returncode == 0
    assert states(server) == {"free": "c[2,4]", "leased": "c[1,3]"}
    assert server.cells("release", lease["id"]).returncode == 0
    assert states(server) == {"free": "c[1-4]"}


def test_a_late_release_frees_nothing_of_the_next_lease(server, client):
    first = client.reserve(ids="c[1-2]")
    client.release(first.id, "c1")
    client.reserve(ids="c1")
    with pytest.raises(NotFound, match="c1 is not in the lease"):
        client.release(first.id, "c[1-2]")
    with pytest.raises(Refused, match="at least one cell"):
        client.release(first.id, [])
    assert states(server)["leased"] == "c[1-2]"
    client.release(first.id)
    with pytest.raises(NotFound, match=r"it ended at .* \(released\)"):
        client.release(first.id)
    assert states(server)["leased"] == "c1"


def test_a_lease_that_is_not_renewed_expires(server, client):
    client.reserve(ids="c1")
    brief = client.reserve(ids="c2", seconds=0.1)
    wait_for_states(server, leased="c1", free="c[2-4]")
    with pytest.raises(NotFound):
        client.renew(brief.id)
    assert [use.outcome for use in client.history(ids="c2").uses] == ["expired"]


def test_offers_and_reserve_follow_attributes_and_sets_of_the_named_pool(start_cell_server):
    server = start_cell_server("""
        pools:
          cells: {ids: "c[1-4]", attributes: {"c[3-4]": {revision: 1.10}}}
          rigs: {ids: "e[1-4]", sets: {left: "e[1-2]", right: "e[3-4]"}}
    """)
    assert "name one of the pools: cells, rigs" in server.cells("offers", "--count", 1).stderr
    taken = server.cells("reserve", "--pool", "cells", "--count", 2, "--where", "revision=1.10")
    assert taken.stdout.endswith(": c3 c4\n")
    assert server.cells("reserve", "--pool", "rigs", "--set", "left").stdout.endswith(": e1 e2\n")
    offered = loadsensors(
        "cells", "offers", "--pool", "rigs", "--count", 2, LOADSENSORS_CELL_SERVER=server.url
    )
    assert offered.stdout == "e[3-4]\n"
    assert server.cells("offers", "--pool", "rigs", "--set", "left").returncode == 3


def test_waiters_are_served_in_order(server, client):
    client.drain("c[2-4]", "")
    holder = client.reserve(1).id
    line = [stand_in_line(server, count=1) for _ in range(4)]
    for left, waiter in zip((3, 2, 1, 0), line, strict=True):
        client.release(holder)
        holder = granted(waiter)["id"]
        assert len(view(server).waiting) == left


def test_small_requests_do_not_starve_a_large_one(server, client):
    small = [client.reserve(1) for _ in range(4)]
    large, late = stand_in_line(server, count=4), stand_in_line(server, count=1)
    for lease in small[:3]:
        client.release(lease.id)
        with pytest.raises(Busy, match="2 requests came first"):
            client.reserve(1)
        assert client.offers(1) == []
    client.release(small[3].id)
    client.release(granted(large)["id"])
    granted(late)


def test_a_waiter_keeps_back_only_what_it_could_use(server, client):
    client.reserve(ids="c1")
    client.drain("c4", "repair")
    with closing(stand_in_line(server, ids=["c[1-2]"])):
        hopeless = stand_in_line(server, ids=["c[3-4]"])
        lease = client.reserve(1)
        assert lease.cells == ("c3",)
        client.release(lease.id)
        client.resume("c4")
        assert granted(hopeless)["cells"] == ["c3", "c4"]


def test_a_waiter_that_is_killed_leaves_the_line_to_the_next(server, client):
    client.reserve(ids="c1")
    with background(server, "reserve", "--count", "4", "--wait") as first:
        wait_for(lambda: view(server).waiting)
        second = stand_in_line(server, count=3)
        first.kill()
        assert granted(second)["cells"] == ["c2", "c3", "c4"]
    assert view(server).waiting == []


def test_a_wait_that_runs_out_is_busy(server, client):
    client.reserve(4)
    assert server.cells("reserve", "--count", 1, "--wait-for", "100ms").returncode == 3
    assert view(server).waiting == []


def test_a_waiter_outlasts_a_restart_of_the_server(server, client):
    lease = client.reserve(4)
    with background(server, "reserve", "--count", "1", "--wait") as waiter:
        wait_for(lambda: view(server).waiting)
        waiter.send_signal(signal.SIGSTOP)  # Its patience must not depend on how fast we start.
        server.kill()
        server.start()
        waiter.send_signal(signal.SIGCONT)
        client.release(lease.id)
        assert waiter.wait(60) == 0


def test_a_drained_cell_stays_with_its_holder_and_then_out_of_service(server, client):
    lease = client.reserve(ids="c1")
    assert server.cells("drain", "c1", "c2", "--reason", "bad fan").returncode == 0
    assert states(server) == {"leased": "c1", "drained": "c2", "free": "c[3-4]"}
    client.release(lease.id)
    with pytest.raises(Busy, match=r"c\[1-2\] are drained \(bad fan"):
        client.reserve(ids="c[1-2]")
    assert server.cells("resume", "c[1-2]").returncode == 0
    client.reserve(4)


def test_a_long_poll_ends_with_a_change_or_its_wait(server, client):
    version = client.pool().version
    poll = send(server, "GET", f"/v1/pools/cells?after={version}&wait=200")
    assert client.pool(after=version, wait=0.05).version == version
    with closing(server.client(timeout=20)) as impatient:
        assert impatient.pool(after=version, wait=0).version == version
    client.reserve(1)
    assert receive(poll)[1]["free"] == 3


def test_a_retry_with_the_same_key_gets_the_same_lease_even_after_a_crash(server):
    key = {"Idempotency-Key": "first"}
    lease = granted(ask(server, key, count=1))
    assert granted(ask(server, key, count=1)) == lease
    server.kill()
    server.start()
    assert granted(ask(server, key, count=1)) == lease
    assert receive(ask(server, key, count=2))[0] == 400
    assert view(server).free == 3
    assert request(server, "DELETE", f"/v1/leases/{lease['id']}")[0] == 204
    assert receive(ask(server, key, count=1))[0] == 404
    assert view(server).free == 4


def test_bad_requests_are_refused_in_json_and_change_nothing(server):
    leases = "/v1/pools/cells/leases"
    for method, target, body, status, words in [
        ("POST", leases, {"count": 5, "wait": 200}, 400, "can never give"),
        ("POST", leases, {"ids": ["c5"]}, 400, 'did you mean "c4"'),
        ("POST", leases, {"ids": ["c[1-999999999]"]}, 400, "more than 100,000"),
        ("POST", leases, {"cuont": 1}, 400, "cuont"),
        ("POST", leases, {"count": 1, "seconds": 0}, 400, "seconds"),
        ("POST", leases, {"count": 1, "note": "x" * 501}, 400, "500"),
        ("POST", leases, b'{"count": 1, "note": "\xff"}', 400, "body"),
        ("POST", leases, b"[" * 100_000, 400, "body"),
        ("POST", leases, b" " * (MOST_BODY_BYTES + 1), 413, str(MOST_BODY_BYTES)),
        ("POST", "/v1/pools/cels/leases", {"count": 1}, 404, 'did you mean "cells"'),
        ("POST", "/v1/pools/cells/drain", {"ids": ["c1", "c9"]}, 400, "c9"),
        ("GET", "/v1/pools/cells?after=soon", b"", 400, "after"),
        ("GET", "/v1/pools/cells?after=1&wait=nan", b"", 400, "wait"),
        ("GET", "/v1/pools/cells/offers?count=1&limit=1001", b"", 400, "1000"),
        ("GET", "/v1/pools/cells/history?ids=c01", b"", 400, 'did you mean "c1"'),
        ("GET", "/v1/pools/cells/history?since=20&until=10", b"", 400, "since"),
        ("GET", "/v1/nothing", b"", 404, "Not Found"),
        ("PUT", leases, b"", 405, "Not Allowed"),
    ]:
        got, problem = request(server, method, target, body)
        assert got == status and words in problem["error"], (target, problem)
    assert states(server) == {"free": "c[1-4]"}


def test_a_wrong_command_line_gets_a_message_and_status_2(server):
    for arguments, words in [
        (["reserve"], "one of --count"),
        (["reserve", "--count", 5, "--wait"], "can never give"),
        (["reserve", "--count", 1, "--for", "soon"], '"soon"'),
        (["list", "--server", "nonsense"], "expected unix:/PATH"),
        (["drain", "c1", "--reason", "caf\udce9"], "UTF-8"),
        (["release", "\udcff"], "UTF-8"),
    ]:
        done = server.cells(*arguments)
        assert done.returncode == 2 and words in done.stderr, done


def test_one_waiter_too_many_is_refused_at_once(server, client):
    client.reserve(4)
    with ExitStack() as stack:
        for _ in range(MOST_WAITERS_OF_A_USER):
            stack.enter_context(closing(ask(server, count=1, wait=200)))
        wait_for(lambda: len(view(server).waiting) == MOST_WAITERS_OF_A_USER)
        status, problem = receive(ask(server, count=1, wait=200))
        assert status == 503 and f"{MOST_WAITERS_OF_A_USER} of one user" in problem["error"]
    wait_for(lambda: not view(server).waiting)
