"""Plain qsub in a shared lab, on a real cell."""

import json
import sys

import pytest

from tests.cellserver.submitters import given, refusal, why
from tests.support.programs import CHECKOUT, script, write
from tests.support.waiting import wait_for

SHOW = "echo $SGE_HGR_cells"
HOLD = f"{SHOW}; exec sleep 600"
BOARDS = 'attributes: {"c[1-4]": {board: a, rev: 1}, "c[3-6]": {rev: 2}}'
POOL = f'ids: "c[1-6]", hosts: node1, {BOARDS}'


@pytest.fixture
def site(start_cluster):
    site = start_cluster(nodes=1)
    yield site
    assert site.queues_in_error() == []


def test_attributes_sets_and_cells_now(site):
    site.add_pool(
        f'{POOL}}}, rack: {{ids: "r[1-4]", hosts: node1, sets: {{low: "r[1-2]", high: "r[3-4]"}}'
    )
    first = site.submit(HOLD, "-l", "cells=2,cells_where=board:a+rev:2")
    assert given(site, first) == "c3 c4"
    second = site.submit(SHOW, "-l", "cells_where=rev:2+board:a")
    why(site, second, "waits for 1 cell with rev=2 with board=a")
    assert site.runs("-l", "rack_set=high", script="echo $SGE_HGR_rack") == "r3 r4"
    for request, words in {
        "cells=1,cells_where=bord:a": 'did you mean "board"',
        "cells=1,cells_where=a": "such as board=a",
        "rack_set=hihg": 'did you mean "high"',
        "cells_ids=c3,cells_now=true": f"c3 is leased to job {first}.1",
    }.items():
        assert words in refusal(site, "-l", request)
    assert "not an array" in refusal(site, "-t", "1-2", "-l", "cells=1,cells_now=true")
    site.run("qdel", first)
    assert given(site, second) in ("c3", "c4")
    wait_for(lambda: site.cells.pool().free == 6)

    now = site.submit(SHOW, "-h", "-l", "cells=2,cells_where=rev:1,cells_now=true")
    assert [(each.owner, each.cells) for each in site.cells.pool().leases] == [
        ("alice", ("c1", "c2"))
    ]
    deleted = site.submit(SHOW, "-h", "-l", "cells=1,cells_now=true")
    site.set_global(max_u_jobs=2, wait=False)
    assert "jobs are allowed" in refusal(site, "-l", "cells=3,cells_now=true")
    site.run("qdel", deleted)
    wait_for(lambda: site.cells.pool().free == 4, 40)
    site.run("qrls", now)
    assert given(site, now) == "c1 c2"


def test_the_sites_http_server_chooses_for_plain_qsub(site):
    sets = write(site.dir / "usable", "c2 c6\nc1 c5\n")
    argv = sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", site.dir, "8099"
    with open(site.dir / "requests", "w") as log:
        site.popen(*argv, stderr=log)
    example = script(site.dir / "usable-sets", (CHECKOUT / "config/usable-sets").read_text())
    site.add_pool(f"{POOL}, offers: {example} http://127.0.0.1:8099/usable")
    assert given(site, site.submit(HOLD, "-l", "cells=2")) == "c2 c6"
    assert "owner=alice&count=2" in (site.dir / "requests").read_text()
    assert given(site, site.submit(HOLD, "-l", "cells=2,cells_now=true")) == "c1 c5"

    third = site.submit(SHOW, "-l", "cells=2")
    why(site, third, "the site's server offers no free set")
    sets.unlink()
    wait_for(lambda: "offers failed" in site.loadsensors("doctor", check=False).stdout)
    write(sets, "c3 c4")
    assert given(site, third) == "c3 c4" and "waits" not in site.output(third)


def test_a_job_gets_past_refused_sets_and_why_names_them(site):
    acquire = script(site.dir / "acquire", f'echo "$1 is cold" >&2; [ -e {site.dir}/$1 ]')
    site.add_pool(f'ids: "c[1-20]", hosts: node1, acquire: {acquire}')
    (site.dir / "c20").touch()
    assert given(site, site.submit(HOLD, "-l", "cells=1")) == "c20"
    why(site, site.submit(SHOW, "-l", "cells_ids=c2"), "refused c2: ")


def test_limits_and_bookings_bind_jobs_too(site):
    site.add_pool(f"{POOL}, limits: {{cells: 3, term: 2h}}")
    assert "limits.cells" in refusal(site, "-l", "cells=4")
    assert "limits.term" in refusal(site, "-l", "cells=1,h_rt=3:0:0")
    assert not site.cells.pool().waiting
    assert "limits.term" in refusal(site, "-l", "cells=1,h_rt=3:0:0,cells_now=true")
    wait_for(lambda: not site.cells.pool().leases, 40)

    def reserve(user, *arguments):
        done = site.loadsensors("cells", "reserve", "--json", *arguments, user=user)
        return json.loads(done.stdout)["id"]

    lease = reserve("alice", "--ids", "c5,c6")
    over = site.submit(SHOW, "-l", "cells=2")
    why(site, over, "alice would be over the limit of 3")
    assert len(given(site, site.submit(SHOW, "-l", "cells=3", user="bob")).split()) == 3
    site.cells.release(lease)
    given(site, over)
    wait_for(lambda: not site.cells.pool().leases, 40)

    booking = reserve("bob", "--ids", "c1", "--from", "+1h")
    endless = site.submit(SHOW, "-l", "cells_ids=c1")
    why(site, endless, "bob has booked c1 from")
    assert given(site, site.submit(SHOW, "-l", "cells_ids=c1,h_rt=600")) == "c1"
    site.cells.release(booking)
    assert given(site, endless) == "c1"


def test_an_advance_reservation_is_honoured_and_blocks_no_push(site):
    gpus = site.add_gpus(node1=2)["node1"].gpus
    probes = "gpu: {kind: gpu, push: true}, slot: {kind: devices, ids: 's[1-2]', push: true}"
    site.add_pool(POOL, f"probes: {{{probes}}}")
    site.serve()
    site.wait_for_capacity("global", cells="6")
    site.qconf("-au", "alice", "arusers")
    site.run("qrsub", "-l", "cells=4,gpu=2", "-d", "900", user="alice")
    (booking,) = wait_for(lambda: site.cells.pool().bookings)
    assert (booking.owner, len(booking.cells)) == ("alice", 4)
    assert (
        "alice has booked" in site.loadsensors("cells", "reserve", "--count", 3, check=False).stderr
    )
    site.cells.reserve(2)
    inside = site.submit(SHOW, "-ar", "1", "-l", "cells=4,h_rt=60")
    assert given(site, inside) == " ".join(booking.cells)

    gpus[0].lose()
    site.loadsensors("devices", "drain", "s1", host="node1")
    site.wait_for_capacity(gpu="2", slot="1")
    too_high = "an advance reservation keeps the capacity of gpu above what there is"
    site.wait_for_values(gpu="1", loadsensors_push=too_high)
    assert too_high in site.loadsensors("doctor", check=False).stdout
    site.run("qrdel", "1", user="alice")
    site.wait_for_capacity(gpu="1")
    site.wait_for_values(loadsensors_push="ok")
    wait_for(lambda: not site.cells.pool().bookings)


def test_a_pool_grows_under_a_waiting_job(site):
    site.add_pool(POOL)
    site.cells.reserve(ids="c[1-4]")
    job = site.submit(SHOW, "-l", "cells=1,cells_where=board:a")
    why(site, job, "0 are free")
    config = site.common / "loadsensors.yaml"
    write(config, config.read_text().replace("c[1-6]", "c[0-6]").replace("c[1-4]", "c[0-4]"))
    site.loadsensors("setup", "--apply")
    assert given(site, job) == "c0"
    wait_for(lambda: "0 problems" in site.loadsensors("doctor", check=False).stdout)


def test_a_new_cell_without_its_complex_stops_no_other_capacity(site):
    site.add_pool(f'{POOL}}}, rack: {{ids: "r[1-4]", hosts: node1')
    config = site.common / "loadsensors.yaml"
    write(config, config.read_text().replace("r[1-4]", "r[1-6]"))
    site.cells.reserve(2)
    site.wait_for_capacity("global", cells="4", rack="6")
    wait_for(lambda: site.cells.pools()[1].problem)
    assert [(pool.in_force, list(pool.problems)) for pool in site.cells.pools()] == [
        (True, []),
        (True, ["mirror_failed"]),
    ]
    assert "rack.r5 is not defined" in site.loadsensors("doctor", check=False).stdout
