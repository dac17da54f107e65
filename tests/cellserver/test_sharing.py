"""Limits, bookings, transfers and tokens."""

import json
import signal
import socket
import subprocess
import time
from contextlib import closing

import pytest

from loadsensors.cells.client import Busy, Client, Forbidden, NotFound, Refused, Unavailable
from tests.cellserver.users import ask, granted, request, stand_in_line, view
from tests.support.programs import script
from tests.support.waiting import wait_for

LIMITED = 'pools: {cells: {ids: "c[1-6]", limits: {cells: 3, term: 2h}}}'
HOUR = 3600


def as_user(server, user):
    return {"Authorization": f"Bearer {server.tokens[user]}"}


def test_a_refusal_names_the_limit_and_managers_are_exempt(lab):
    _, alice, _, root = lab(LIMITED)
    with pytest.raises(Refused, match=r"limit of 3 .* \(limits.cells\)"):
        alice.reserve(4)
    with pytest.raises(Refused, match=r"limit of 2h .* \(limits.term\)"):
        alice.reserve(1, seconds=3 * HOUR)
    lease = alice.reserve(2)
    with pytest.raises(Busy, match="alice would be over the limit of 3"):
        alice.reserve(2)
    with pytest.raises(Refused, match=r"limits\.term"):
        alice.renew(lease.id, 2 * HOUR)
    assert root.renew(lease.id, 9 * HOUR).owner == "alice"
    assert len(root.reserve(4, seconds=9 * HOUR).cells) == 4


def test_who_is_over_the_limit_waits_and_holds_up_nobody(lab):
    server, alice, bob, _ = lab(LIMITED)
    lease = alice.reserve(3)
    waiters = [stand_in_line(server, headers=as_user(server, "alice"), count=2) for _ in range(2)]
    bob.release(bob.reserve(3).id)
    alice.release(lease.id)
    assert granted(waiters[0])["owner"] == "alice" and len(view(server).waiting) == 1
    assert len(bob.reserve(3).cells) == 3
    waiters[1].close()


def test_a_booking_keeps_its_cells_only_from_what_would_still_have_them(lab):
    server, alice, bob, _ = lab(LIMITED)
    start = time.time() + HOUR
    booking = alice.reserve(ids="c[1-2]", start=start, note="demo")
    assert (booking.state, booking.since, booking.expires) == ("booked", start, start + HOUR)
    server.kill()
    server.start()
    assert (
        f"booked  alice  {time.strftime('%m-%d %H:%M', time.localtime(start))}"
        in server.cells("list").stdout
    )

    with pytest.raises(Busy, match=r"alice has booked c1 from .* until"):
        bob.reserve(ids="c1", seconds=1.5 * HOUR)
    with pytest.raises(Busy, match="alice has booked"):
        bob.reserve(ids="c[2-3]", start=start + 60)
    with pytest.raises(Busy, match="limit of 3"):
        alice.reserve(2, seconds=1.5 * HOUR)
    short = bob.reserve(ids="c1", seconds=60)
    with pytest.raises(Busy, match="renew it for less"):
        bob.renew(short.id, 1.5 * HOUR)
    assert bob.reserve(ids="c1", start=start + HOUR).state == "booked"

    with pytest.raises(Forbidden):
        bob.release(booking.id)
    alice.release(booking.id)
    bob.renew(short.id, 1.5 * HOUR)


@pytest.mark.parametrize("refuses_once", [False, True])
def test_a_booking_begins_as_a_lease_once_its_cells_are_free(lab, tmp_path, refuses_once):
    acquire = script(tmp_path / "acquire", f"! mkdir {tmp_path}/asked 2>/dev/null")
    more = f", acquire: {acquire}, interval: 100ms" * refuses_once
    server, alice, _, root = lab(f'pools: {{cells: {{ids: "c[1-2]"{more}}}}}')
    made = server.cells(
        "reserve",
        "--ids",
        "c1",
        "--from",
        "+2s",
        "--json",
        LOADSENSORS_CELL_TOKEN=server.tokens["alice"],
    )
    booking = json.loads(made.stdout)
    root.drain("c1", "late")
    wait_for(lambda: time.time() > booking["since"] + 0.5)
    assert alice.lease(booking["id"]).state == "booked"
    root.resume("c1")
    wait_for(lambda: alice.lease(booking["id"]).state == "held")
    assert alice.lease(booking["id"]).expires == booking["expires"] and not view(server).bookings


@pytest.mark.parametrize(
    ("when", "outcome"),
    [
        ("14:00", "booked from"),
        ("2001-01-01 10:00", "in the past"),
        ("2999-01-01", "a year ahead"),
        ("soon", "expected 14:00"),
        ("25:00", "expected 14:00"),
    ],
)
def test_when_is_a_time_of_day_a_date_or_a_delay(start_cell_server, when, outcome):
    if when == "14:00":
        when = time.strftime("%H:%M", time.localtime(time.time() - 600))  # So, tomorrow.
    done = start_cell_server().cells("reserve", "--count", 1, "--from", when)
    assert outcome in done.stdout + done.stderr


def test_a_lease_is_handed_over_within_the_other_users_limits(lab):
    server, alice, bob, _ = lab(LIMITED)
    lease, own = alice.reserve(2), bob.reserve(2)
    with pytest.raises(Busy, match="bob would be over"):
        alice.transfer(lease.id, "bob")
    with pytest.raises(Refused, match='no user "bbo"'):
        alice.transfer(lease.id, "bbo")
    with pytest.raises(Forbidden):
        bob.transfer(lease.id, "bob")
    bob.release(own.id)
    server.cells("transfer", lease.id, "bob", LOADSENSORS_CELL_TOKEN=server.tokens["alice"])
    with pytest.raises(Forbidden):
        alice.release(lease.id)
    bob.release(lease.id)
    uses = [(use.owner, use.outcome) for use in bob.history(ids="c1").uses]
    assert uses == [("alice", "transferred to bob"), ("bob", "released")]


def test_a_token_is_kept_hashed_expires_and_can_be_revoked(lab):
    server, alice, _, root = lab(LIMITED)
    secret = server.cells("token create", "ci", "--for", "1s").stdout.strip()
    stored = b"".join(path.read_bytes() for path in server.dir.glob("cells.db*"))
    assert secret.encode() not in stored and secret not in server.log()
    assert [(t.owner, t.name, t.token) for t in alice.tokens()] == [("alice", "tests", None)]
    assert len(root.tokens()) == 3 and "alice" in server.cells("token list").stdout
    wait_for(
        lambda: "has expired" in server.cells("token list", LOADSENSORS_CELL_TOKEN=secret).stderr
    )

    with pytest.raises(Forbidden, match="cannot make another"):
        alice.create_token("for-ever")
    with pytest.raises(Forbidden):
        alice.revoke_token("tests", "bob")
    roots = {"Authorization": f"Bearer {root.create_token('own').token}"}
    assert request(server, "POST", "/v1/jobs/1.1/claim", {}, roots)[0] == 403
    assert server.cells("token revoke", "tests", "--user", "alice").returncode == 0
    with pytest.raises(Forbidden, match="revoked"):
        alice.reserve(1)
    with pytest.raises(NotFound):
        root.revoke_token("tests", "alice")


def test_over_https_the_client_verifies_the_server(lab, tmp_path):
    def certify():
        subject = "-subj", "/CN=cells", "-addext", "subjectAltName=IP:127.0.0.1"
        files = "-keyout", tmp_path / "key", "-out", tmp_path / "certificate"
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
        subprocess.run(["openssl", "req", "-x509", *key, *subject, *files], check=True)

    def reserve(host="127.0.0.1", **options):
        with closing(
            Client(f"https://{host}:{port}", token=server.tokens["bob"], **options)
        ) as client:
            return client.reserve(1, wait=60)

    certify()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    tls = f"tls: {{certificate: {tmp_path}/certificate, key: {tmp_path}/key}}"
    server, *_ = lab(f'{LIMITED}\n{tls}\nlisten: ["unix:DIR/cells.sock", "127.0.0.1:{port}"]')
    assert reserve(ca_file=tmp_path / "certificate").owner == "bob"
    with pytest.raises(Unavailable, match="signed certificate"):
        reserve()
    with pytest.raises(Unavailable, match="mismatch"):
        reserve("localhost", ca_file=tmp_path / "certificate")

    certify()
    server.process.send_signal(signal.SIGHUP)
    env = {"LOADSENSORS_CELL_TOKEN": server.tokens["alice"]}
    wait_for(lambda: server.cells("reserve", "--count", 1, **env).returncode == 0)


def test_what_happens_leaves_a_line_in_the_log(lab):
    server, alice, _, root = lab(LIMITED)
    alice.release(lease := alice.reserve(2).id)
    root.drain("c[3-4]", "fan")
    assert ask(server, as_user(server, "bob"), count=5).getresponse().status == 400
    for line in (
        f"event=leased pool=cells lease={lease} owner=alice cells=c[1-2]",
        f'event="lease ended" pool=cells lease={lease} owner=alice cells=c[1-2] outcome=released',
        'event=drained pool=cells cells=c[3-4] reason="fan [root]"',
        'user=bob reason="5 cells are over the limit',
    ):
        assert line in server.log()


def test_picks_and_offers_spare_booked_cells_so_that_leases_can_be_renewed(lab):
    _, alice, bob, _ = lab(LIMITED)
    booked = alice.reserve(2, start=time.time() + HOUR).cells
    assert [each[0] in booked for each in bob.offers(1, seconds=60)] == [False] * 4 + [True] * 2
    assert bob.reserve(1, seconds=60).cells[0] not in booked


def test_the_limit_counts_what_is_held_at_one_time_and_a_lease_for_a_job_is_short(lab):
    _, alice, _, _ = lab(LIMITED)
    for minutes in (10, 30):
        alice.reserve(2, start=time.time() + 60 * minutes, seconds=300)
    assert alice.reserve(1, seconds=300 * 24 * HOUR, for_job=True).seconds == 300
    with pytest.raises(Busy, match="over the limit"):
        alice.reserve(1)


def test_a_reload_frees_no_leased_cell_and_strands_no_booking(lab):
    server, alice, _, root = lab(LIMITED)
    alice.reserve(ids="c1")
    server.configure(LIMITED.replace("{cells: {ids", "{rack: {ids"))
    wait_for(lambda: [(pool.name, pool.free) for pool in root.pools()] == [("rack", 5)])
    server.configure(LIMITED)
    wait_for(lambda: [(pool.name, pool.free) for pool in root.pools()] == [("cells", 5)])
    root.reserve(ids="c[5-6]", start=time.time() + 8)
    server.configure(LIMITED.replace("1-6", "1-5"))
    wait_for(lambda: root.pool().total == 5 and root.pool().cells[4].state == "leased")
