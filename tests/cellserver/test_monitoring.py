import csv
import io
import json
import os
import pty
import re
import select
import signal
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cellserver.users import background, request, stand_in_line
from tests.support.programs import environment
from tests.support.waiting import wait_for

NOTES = ["=1+1", " @SUM(A1)", 'a,"b"\r\nc', "\x1b[2J\x9b31m", "[bold]x[/nothing]"]


@pytest.fixture
def server(start_cell_server):
    return start_cell_server()


@pytest.fixture
def client(server):
    with closing(server.client()) as made:
        yield made


def test_list_folds_ranges_and_shows_holders_reasons_and_waiters(server, client):
    lease = client.reserve(ids="c[001-003]+c007", note="bring-up")
    client.drain("c[299-300]", "bad fan")
    with closing(stand_in_line(server, ids=["c007"])):
        headline, _, held, free, drained, waiting = server.cells("list").stdout.splitlines()
    assert headline == "cells: 294 of 300 free"
    assert re.fullmatch(rf"c\[001-003,007\] +leased +{lease.owner} .* {lease.id} +bring-up", held)
    assert free.split() == ["c[004-006,008-298]", "free"]
    assert re.match(r"c\[299-300\] +drained .* bad fan", drained)
    assert waiting.split()[:3] == ["c007", "waiting", lease.owner]
    own = json.loads(server.cells("list", "--user", lease.owner, "--json").stdout)
    assert tuple(cell["id"] for cell in own["cells"]) == lease.cells


def test_watch_draws_a_coloured_grid_that_follows_changes(server, client):
    screen, terminal = pty.openpty()
    env, drawn = environment(TERM="xterm", COLUMNS=120, LINES=40), bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            drawn.extend(os.read(screen, 65536))
        return text in re.sub(rb"\x1b\[[0-9;?]*\w", b"", drawn)

    try:
        with background(server, "list", "--watch", env=env, stdout=terminal) as watch:
            wait_for(lambda: shows(b"c251 .......... .........."))
            client.reserve(ids="c[001-003]", note=NOTES[-1])
            client.drain("c005", "")
            wait_for(lambda: shows(b"c001 ###.x..... ") and shows(NOTES[-1].encode()))
            assert b"\x1b[34m#" in drawn
            assert watch.poll() is None
    finally:
        os.close(screen)
        os.close(terminal)


def test_watch_as_json_prints_a_line_for_each_change(server, client):
    with background(server, "list", "--watch", "--json") as watch:
        assert json.loads(watch.stdout.readline())["free"] == 300
        client.reserve(2)
        assert json.loads(watch.stdout.readline())["free"] == 298


def test_notes_stay_text_in_json_csv_and_the_terminal(server, client):
    for note in NOTES:
        client.release(client.reserve(1, note=note).id)
    uses = json.loads(server.cells("history", "--json").stdout)["uses"]
    assert [use["note"] for use in uses] == NOTES
    rows = csv.DictReader(io.StringIO(server.cells("history", "--csv").stdout))
    inert = ["'=1+1", "' @SUM(A1)", 'a,"b"  c', " [2J 31m", NOTES[-1]]
    assert [row["note"] for row in rows] == inert
    for note in NOTES:
        client.reserve(1, note=note)
    for command, count in (("history", 11), ("list", 8)):
        lines = server.cells(command).stdout.splitlines()
        assert len(lines) == count and all(map(str.isprintable, lines))
        assert any(line.endswith(NOTES[-1]) for line in lines)


def test_history_is_asked_by_cell_user_and_time(client):
    old = client.reserve(ids="c[001-002]")
    client.release(old.id)
    new = client.reserve(ids="c002")

    def uses(**question):
        return sorted((use.cell, use.outcome) for use in client.history(**question).uses)

    assert uses(ids="c002") == [("c002", "held"), ("c002", "released")]
    assert uses(since=new.since) == [("c002", "held")]
    assert uses(until=old.since) == [("c001", "released"), ("c002", "released")]
    assert (len(uses(user=old.owner)), uses(user="' OR 1 --")) == (3, [])
    latest = client.history(limit=1)
    assert latest.truncated and [(use.lease, use.until) for use in latest.uses] == [(new.id, None)]
    assert latest.users[0].leases == 2


def test_utilisation_counts_only_the_period_asked_for(server, client):
    lease = client.reserve(75)
    client.release(lease.id)
    end = client.history().uses[0].until
    middle = (lease.since + end) / 2
    (user,) = client.history(since=middle, until=end).users
    assert (user.cell_seconds, user.share) == pytest.approx((75 * (end - middle), 0.25))
    (row,) = csv.DictReader(io.StringIO(server.cells("history", "--by-user", "--csv").stdout))
    assert (row["owner"], row["leases"]) == (lease.owner, "1")


def test_metrics_count_states_holders_and_waiters(server, client):
    lease = client.reserve(3)
    client.drain("c300", "")
    with closing(stand_in_line(server, ids=["c300"])):
        _, text = request(server, "GET", "/metrics")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.value
    }
    assert samples.pop(("loadsensors_cells_longest_wait_seconds", "cells")) > 0
    assert samples == {
        ("loadsensors_cells", "cells", "free"): 296,
        ("loadsensors_cells", "cells", "leased"): 3,
        ("loadsensors_cells", "cells", "drained"): 1,
        ("loadsensors_cells_held", "cells", lease.owner): 3,
        ("loadsensors_cells_waiting", "cells"): 1,
    }


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_the_probe_follows_the_pool_and_reports_zero_without_the_server(
    server, client, config, start_agent, ending
):
    # With SIGKILL the interval is too long to matter, so only the long poll can bring the news.
    pace = "interval: 2m" if ending == signal.SIGKILL else "interval: 500ms, timeout: 2s"
    agent = start_agent(config(f"probes: {{cells: {{kind: cells, url: '{server.url}', {pace}}}}}"))
    agent.wait_for(cells="300", cells_free="300", cells_total="300")
    client.reserve(3)
    agent.wait_for(cells="297", cells_free="297", cells_total="300")
    server.process.send_signal(ending)
    assert "cells: " in agent.wait_for(cells="0")["loadsensors_reason"]
    server.kill()
    server.start()
    agent.wait_for(cells="297", loadsensors_failing="0")
