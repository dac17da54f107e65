"""Jobs whose request the scheduler cannot count wait in the queue, on a real cell."""

import re

import pytest

from tests.support.holders import Holders
from tests.support.programs import script, write
from tests.support.waiting import wait_for

SHOW = "echo $SGE_HGR_cells $RESTARTED"
HOLD = f"{SHOW}; exec sleep 600"
POOL = 'ids: "c[1-8]", hosts: node1, attributes: {"c[1-3]": {board: a}, "c[4-8]": {board: b}}'
BOARD_A = "-l", "cells=1,cells_where=board=a"


@pytest.fixture
def site(start_cluster):
    site = start_cluster(nodes=1)
    yield site
    assert site.queues_in_error() == []


def test_arrays_and_jobs_with_attributes_and_a_limit_start_without_a_requeue(site):
    site.add_pool(f"{POOL}, limits: {{cells: 4}}")
    holders = Holders(site)
    work = f"{holders.hold} 0.3"
    jobs = {
        site.submit(work, "-t", "1-12", *BOARD_A): (12, 1),
        site.submit(work, "-t", "1-4", "-l", "cells=2,cells_where=board=b", user="bob"): (4, 2),
        **{site.submit(work, "-l", "cells=3", user="bob"): (1, 3) for _ in range(3)},
    }
    wait_for(lambda: not site.run("qstat", "-u", "*").stdout, 150)
    holders.check_each_ran_once(jobs)
    assert holders.overlaps() == [] and "job parked" not in site.log()


def test_immediate_and_synchronous_jobs_work_and_a_dead_server_holds_nothing(site):
    site.add_pool(POOL)
    site.wait_for_values(cells="8")
    # On a machine that is overloaded, a turn may not reach qmaster before qrsh gives up.
    said = wait_for(
        lambda: site.run("qrsh", *BOARD_A, SHOW, user="alice", check=False).stdout.strip()
    )
    assert said == "c1 0"
    lease = site.cells.reserve(ids="c[1-3]", wait=30)
    assert site.run("qrsh", *BOARD_A, SHOW, user="alice", check=False).returncode
    fails = script(site.home / "fails", "exit 3")
    waiting = site.popen("qsub", "-sync", "y", *BOARD_A, "-cwd", fails, user="alice")
    job = wait_for(lambda: re.findall(r"(\d+) \S+ +fails", site.run("qstat", "-u", "*").stdout))[0]
    told = site.loadsensors("why", job).stdout
    assert "in the state qw" in told and "0 are free" in told
    site.cell_server.kill()
    meanwhile = site.submit(SHOW, *BOARD_A)
    assert "their server does not say" in site.loadsensors("why", meanwhile).stdout
    assert site.state(meanwhile) == "qw"
    site.start_cell_server()
    site.cells.release(lease.id)
    assert waiting.wait(60) == 3
    assert wait_for(lambda: site.output(meanwhile), 40).endswith(" 0\n")


def test_an_urgent_job_waits_in_its_prolog_for_the_cells_of_a_rescheduled_job(site):
    site.set_global(epilog=script(site.dir / "epilog", "sleep 3"))
    site.set_scheduler(weight_priority=100)
    site.add_pool(POOL)
    victim = site.submit(HOLD, "-r", "y", "-p", "-500", "-l", "cells=8")
    wait_for(lambda: site.output(victim), 40)
    urgent = site.submit(HOLD, "-l", "cells=8", user="bob")
    site.run("qmod", "-rj", victim)
    assert wait_for(lambda: site.output(urgent), 60) == "c1 c2 c3 c4 c5 c6 c7 c8 0\n"


def test_a_reservation_outlasts_a_cell_that_is_away_for_a_moment(site):
    site.set_scheduler(max_reservation=4)
    site.add_pool(POOL)
    first = site.submit(HOLD, "-l", "cells=1,h_rt=600")
    wait_for(lambda: site.output(first), 40)
    large = site.submit(SHOW, "-R", "y", "-l", "cells=8,h_rt=600")
    small = site.submit(HOLD, "-l", "cells=1,h_rt=3600")
    site.wait_until_scheduler_refuses(small)
    site.loadsensors("cells", "why", large)  # The server has now seen the job.
    site.cells.drain("c8", "fan")
    site.wait_for_capacity("global", cells="1")
    site.wait_until_scheduler_refuses(small)
    site.cells.resume("c8")
    wait_for(lambda: site.cells.pool().waiting)
    site.wait_until_scheduler_refuses(small)
    site.run("qdel", first)
    assert wait_for(lambda: site.output(large), 60) == "c1 c2 c3 c4 c5 c6 c7 c8 0\n"


def test_tc_keeps_no_cell_idle_and_a_job_reserves_slots_once_its_turn_has_come(site):
    site.set_scheduler(max_reservation=4)
    site.add_pe("smp", "$pe_slots")
    site.add_pool(POOL)
    array = site.submit(HOLD, "-t", "1-9", "-tc", "1", *BOARD_A, "-l", "h_rt=600")
    wait_for(lambda: site.output(array, 1), 40)
    lease = site.cells.reserve(ids="c[2-3]", wait=20)
    large = site.submit(SHOW, "-R", "y", "-pe", "smp", "16", *BOARD_A, "-l", "h_rt=600")
    site.wait_until_scheduler_refuses(large)
    site.cells.release(lease.id)
    site.wait_for_capacity("global", cells_turn=f"+{large}+")
    for _ in range(2):  # Each has the server make a round.
        site.loadsensors("cells", "why", 999, check=False)
    site.wait_until_scheduler_refuses(site.submit(HOLD, "-l", "h_rt=3600"))


def test_a_job_that_the_hardware_refuses_is_requeued_once_and_sees_no_restart(site):
    acquire = script(site.dir / "acquire", f"echo >>{site.dir}/asked; [ -e {site.dir}/warm ]")
    site.add_pool(f"{POOL}, acquire: {acquire}, interval: 5s")
    job = site.submit(HOLD, "-r", "y", "-l", "cells_ids=c1")
    wait_for(lambda: site.state(job) == "hRq", 60)
    tries = (site.dir / "asked").stat().st_size
    wait_for(lambda: (site.dir / "asked").stat().st_size > tries, 40)
    write(site.dir / "warm", "")
    wait_for(lambda: "c1 0\n" in site.output(job), 60)
    assert site.output(job).count("waits") == 1
    site.run("qmod", "-rj", job)
    wait_for(lambda: "c1 1\n" in site.output(job), 60)
