"""`mode: promote` on a real cell."""

import json
import re
from collections import Counter

from tests.support.forks import IS_OCS
from tests.support.programs import write
from tests.support.waiting import wait_for

CONFIG = (
    "qos: {{mode: {}, interval: 500ms, classes: {{gold: {{users: alice, start_within: 5m{}}}}}{}}}"
)


def orders(site):
    """Each job's priority and override tickets, where it has any."""
    shown = site.run("qstat", "-u", "*", "-ext", "-pri", "-xml").stdout
    fields = "JB_job_number", "JB_priority", "JB_override_tickets"
    jobs = [
        [int(re.search(rf"<{f}>(-?\d+)", job)[1]) for f in fields]
        for job in shown.split("<job_list")[1:]
    ]
    return {job: (priority, tickets) for job, priority, tickets in jobs if priority or tickets}


def findings(site):
    found = json.loads(site.loadsensors("doctor", "--json", check=False).stdout)
    return "\n".join(each["problem"] for each in found if "qos" in each["problem"])


def test_gold_goes_first_within_its_cap_and_the_others_keep_their_fair_share(start_cluster):
    site = start_cluster(nodes=1, slots=8)
    site.share_fairly(alice=1, bob=1, nobody=1)
    site.run("qmod", "-d", "all.q")
    before = site.qconf("-ssconf")
    site.setup(CONFIG.format("promote", ", max_slots: 2", ", metrics: 127.0.0.1:9188"))
    changed = set(site.qconf("-ssconf").splitlines()) - set(before.splitlines())
    assert {line.split()[0] for line in changed} <= {"weight_priority"}

    owners = {site.submit("sleep 600", user=user): user for user in ["bob"] * 7 + ["nobody"] * 7}
    site.submit("true", "-a", "206801010000")
    gold = [site.submit("sleep 600", "-p", "-3") for _ in range(3)]
    site.serve("master", "qos")
    wait_for(lambda: list(orders(site).values()) == [(1018, 0), (1018, 0), (-3, 0)], 60)
    assert re.search(
        rf"{gold[2]} .* not promoted: .* max_slots is 2", site.loadsensors("qos", "plan").stdout
    )
    scrape = "curl", "-s", "127.0.0.1:9188/metrics"
    wait_for(lambda: 'qos_at_risk_jobs{class="gold"} 3.0' in site.run(*scrape, check=False).stdout)
    assert findings(site) == ""

    site.run("qmod", "-e", "all.q")
    wait_for(lambda: len(site.running()) == 8, 60)
    assert Counter(owners.get(job, "gold") for job in site.running()) == {
        "gold": 2,
        "bob": 3,
        "nobody": 3,
    }
    wait_for(lambda: orders(site) == dict.fromkeys(gold, (-3, 0)))


def test_no_order_of_ours_outlasts_a_switch_a_stop_or_kill_9(start_cluster):
    site = start_cluster(nodes=1)
    site.run("qmod", "-d", "all.q")
    before, files = site.configuration(), set(site.common.iterdir())
    site.setup(CONFIG.format("replace", "", ""))
    plain, gold = site.submit("true", "-p", "-9", user="bob"), site.submit("true", "-p", "-5")
    own = {plain: (-9, 0), gold: (-5, 0)}
    server = site.serve("master", "qos")
    wait_for(lambda: orders(site)[gold][1], 60)

    site.configure(CONFIG.format("promote", "", ""))
    wait_for(lambda: orders(site) == own | {gold: (511 - 5, 0)})
    assert "not back at the site's own values" in findings(site)
    site.loadsensors("setup", "--apply")
    assert findings(site) == ""
    site.run("qalter", "-p", "-20", gold, user="alice")
    own[gold] = -20, 0
    wait_for(lambda: orders(site) == own | {gold: (511 - 20, 0)})

    for stop in ("kill", "terminate"):
        getattr(server, stop)()
        server.wait(60)
        wait_for(lambda: orders(site) == own)
        server = site.serve("master", "qos")
        wait_for(lambda: orders(site)[gold][0] > 0, 60)
    config = site.configure(CONFIG.format("replace", "", ""))
    wait_for(lambda: orders(site)[gold][0] == -20 and orders(site)[gold][1])
    server.terminate()
    server.wait(60)
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before and set(site.common.iterdir()) - files == {config}


def test_a_wide_job_gets_a_reservation_or_doctor_says_why_not(start_cluster):
    site = start_cluster(nodes=1, slots=2)
    site.add_pe("smp", "$pe_slots")
    assert "max_reservation is 0" in site.setup(CONFIG.format("promote", "", ""))
    first, second = (site.submit("sleep 600", user="bob") for _ in range(2))
    wait_for(lambda: len(site.running()) == 2, 60)
    wide = site.submit("sleep 600", "-pe", "smp", "2")
    small = site.submit("sleep 600", user="bob")
    wait_for(lambda: f"job {wide} needs 2 slots" in findings(site))

    def reserves():
        return bool(re.search(r"^reserve: +y", site.run("qstat", "-j", wide).stdout, re.M))

    site.set_scheduler(max_reservation=8)
    assert ("without an h_rt" in findings(site)) != IS_OCS
    site.set_scheduler(default_duration="1:0:0")
    server = site.serve("master", "qos")
    wait_for(reserves, 60)
    assert findings(site) == ""
    site.run("qdel", first)
    wait_for(lambda: site.state(first) is None)
    site.wait_until_scheduler_refuses(small)
    site.run("qdel", second)
    wait_for(lambda: site.running() == [wide], 60)
    server.terminate()
    assert server.wait(60) == 0
    wait_for(lambda: not reserves() and orders(site) == {})


def test_a_job_for_several_seats_keeps_its_turn_and_leaves_the_cap_to_one_that_can_run(
    start_cluster,
):
    site = start_cluster(nodes=1, slots=2)
    site.add_complexes("lic lic INT <= YES YES 0 0")
    site.qconf("-mattr", "exechost", "complex_values", "lic=4", "global")
    site.setup(CONFIG.format("promote", ", max_jobs: 1", ""))
    holder = site.submit("sleep 600", "-l", "lic=1,h_rt=600", user="bob")
    wait_for(lambda: site.running() == [holder], 60)
    large = site.submit("sleep 600", "-l", "lic=4,h_rt=600")
    wait_for(lambda: f"job {large} needs lic=4, and smaller jobs can pass it" in findings(site))
    site.set_scheduler(max_reservation=8)

    def plan():
        return site.loadsensors("qos", "plan").stdout

    assert "would be promoted" in plan() and "is not running" in plan()
    calls = site.count_calls()
    site.serve("master", "qos")
    wait_for(lambda: re.search(r"^reserve: +y", site.run("qstat", "-j", large).stdout, re.M), 60)
    small = site.submit("sleep 600", "-l", "lic=1,h_rt=6000", user="bob")
    site.wait_until_scheduler_refuses(small)
    seen = len(calls())
    wait_for(lambda: calls()[seen:].count("qstat -u") >= 10)
    assert calls()[seen:].count("qstat -j") <= 2 and "qhost -q" not in calls()
    assert "  promoted: due" in plan() and "is not running" not in plan()

    filler, backlog = (site.submit("sleep 600", user="bob") for _ in range(2))
    wait_for(lambda: site.running() == [holder, filler], 60)
    runnable = site.submit("sleep 600")
    wait_for(lambda: list(orders(site)) == [runnable])
    assert re.search(rf"{large} .* not promoted: it waits for lic, so jobs that can run", plan())
    site.run("qdel", filler)
    wait_for(lambda: site.running() == [holder, runnable], 60)
    assert site.state(backlog) == "qw"


def test_the_cell_servers_line_follows_a_policy(start_cluster):
    site = start_cluster(nodes=1)
    write(site.dir / "newest.py", "def first(pending, *_): return pending[::-1]")
    site.env |= {"PYTHONPATH": site.dir, "PYTHONDONTWRITEBYTECODE": 1}
    site.add_pool(
        'ids: "c[1-3]", hosts: node1, attributes: {c1+c2: {board: a}}',
        CONFIG.format("promote", "", ", policy: newest:first"),
    )
    site.cells.reserve(ids="c1+c2")
    jobs = []

    def line():
        return [int(each.job.partition(".")[0]) for each in site.cells.pool().waiting]

    for _ in range(3):
        jobs.append(site.submit("true", "-l", "cells=1,cells_where=board:a", user="bob"))
        wait_for(lambda: line() == jobs, 60)
    site.serve("master", "qos")
    wait_for(lambda: line() == jobs[::-1], 60)
