"""Cells through a real Grid Engine."""

import os
import signal

import psutil
import pytest

from tests.support.cluster import ADMIN
from tests.support.forks import IS_OCS
from tests.support.programs import script
from tests.support.waiting import wait_for

SHOW = 'echo "$(hostname) $SGE_HGR_cells"'
HOLD = f"{SHOW}; exec sleep 600"


@pytest.fixture
def start(start_cluster):
    sites = []

    def start(pool='ids: "c[01-12]", hosts: node1'):
        sites.append(site := start_cluster())
        site.make_plain_exec_host("node1")
        site.add_pe("mpi", "$round_robin")
        site.add_pool(pool)
        return site

    yield start
    assert sites[0].queues_in_error() == []


def first_line(site, job):
    return wait_for(lambda: site.output(job).partition("\n")[0], 60)


def states(site):
    return {cell.id: cell.state for cell in site.cells.pool().cells if cell.state != "free"}


def why(site, job):
    return site.loadsensors("cells", "why", job, user="bob").stdout


def test_every_kind_of_job_gets_its_cells_on_the_pools_hosts(start):
    site = start()
    assert site.runs("-l", "cells=2", script=SHOW) == "node1 c01 c02"
    assert site.runs(script=f"#$ -l cells_ids=c07+c[10-11]\n{SHOW}") == "node1 c07 c10 c11"
    parallel = f"{SHOW}; cut -d' ' -f1,2 $PE_HOSTFILE"
    assert site.runs("-pe", "mpi", "3", "-l", "cells=1", script=parallel) == "node1 c01\nnode1 3"
    assert (
        site.run("qrsh", "-now", "n", "-l", "cells_ids=c05", SHOW, user="bob").stdout
        == "node1 c05\n"
    )
    array = site.submit(HOLD, "-t", "1-3", "-l", "cells=4")
    wait_for(
        lambda: len(states(site)) == 12 and all(site.output(array, task) for task in (1, 2, 3)), 60
    )
    assert len({cell for task in (1, 2, 3) for cell in site.output(array, task).split()[1:]}) == 12
    assert f"{array}.2" in site.loadsensors("cells", "list").stdout
    site.delete_all_jobs()
    wait_for(lambda: not states(site))
    refused = site.run("qsub", "-l", "cells_ids=c7", "-b", "y", "true", user="bob", check=False)
    assert 'did you mean "c07"' in refused.stderr
    assert site.loadsensors("doctor").stdout.endswith("\n0 problems found.\n")


def test_a_job_waits_for_an_outside_lease_and_why_says_so(start):
    site = start()
    lease = site.cells.reserve(ids="c03")
    site.wait_for_capacity("global", **{"cells": "11", "cells.c03": "0"})
    job = site.submit(SHOW, "-l", "cells_ids=c[03-04]")
    site.wait_until_scheduler_refuses(job)
    told = why(site, job)
    assert "c03 is leased to root since" in told and "number 1 in line" in told
    site.cells.release(lease.id)
    assert first_line(site, job) == "node1 c03 c04"


def test_a_parked_job_outlasts_a_restart_of_the_server_and_a_deleted_one_is_forgotten(start):
    site = start('ids: "c[0001-1001]", hosts: node1')
    lease = site.cells.reserve(ids="c0003")
    job, deleted = (site.submit_without_turns(SHOW, "cells_ids=c[0003-0004]") for _ in range(2))
    assert "waits: c0003 is leased to root" in first_line(site, job)
    wait_for(lambda: "h" in site.state(job) and "h" in site.state(deleted))
    assert "The cell server holds it" in wait_for(
        lambda: "waits" in (told := why(site, job)) and told
    )
    assert site.cells.offers(ids="c0004") == []
    site.cell_server.kill()
    site.run("qdel", deleted)
    site.start_cell_server()
    site.cells.release(lease.id)
    wait_for(lambda: "node1 c0003 c0004" in site.output(job), 60)
    wait_for(lambda: not site.cells.pool().waiting)


def test_a_job_that_was_requeued_before_a_restart_of_qmaster_still_gets_its_cells(start):
    site = start('ids: "c[0001-1001]", hosts: node1')
    lease = site.cells.reserve(ids="c0003")
    job = site.submit_without_turns(SHOW, "cells_ids=c0003")
    wait_for(lambda: site.state(job) == "hRq", 40)
    site.stop_execd("node1")
    site.stop_qmaster()
    site.start_qmaster()
    site.start_execd("node1")
    site.cells.release(lease.id)
    wait_for(lambda: "node1 c0003" in site.output(job), 90)


def test_cells_work_under_a_qmaster_that_the_admin_user_starts_as_setup_advises(start_cluster):
    site = start_cluster()
    pool = 'ids: "c[01-12]", hosts: node1'
    site.configure(f"cell_server: {{listen: ['master:7480'], pools: {{cells: {{{pool}}}}}}}")
    assert (f"Start sge_qmaster as {ADMIN}" in site.loadsensors("setup").stdout) != IS_OCS
    site.add_pool(pool)
    site.stop_execd("node1")
    site.stop_qmaster()
    site.start_qmaster(user=ADMIN)
    site.start_execd("node1")
    assert 0 not in psutil.Process(site.qmaster_pid()).uids()
    assert site.runs("-l", "cells_ids=c07", script=f"{SHOW} $(id -un)") == "node1 c07 alice"


def test_a_job_that_names_many_cells_is_not_overtaken_for_long(start):
    site = start()
    blockers = [site.submit(HOLD, "-l", f"cells_ids={cell}") for cell in ("c01", "c02")]
    wait_for(lambda: len(states(site)) == 2, 40)
    large = site.submit(SHOW, "-l", "cells_ids=c01+c02")
    wait_for(lambda: site.cells.pool().waiting, 40)
    small = site.submit(HOLD, "-l", "cells_ids=c01")
    site.run("qdel", blockers[0])
    wait_for(lambda: len(states(site)) == 1, 40)
    assert "cells.c01" in site.wait_until_scheduler_refuses(small)
    site.run("qdel", blockers[1])
    assert first_line(site, large) == "node1 c01 c02"
    wait_for(lambda: "node1 c01" in site.output(small), 40)


def test_jobs_that_take_turns_are_served_by_override_tickets_before_age(start):
    site = start('ids: "c[0001-1001]", hosts: node1')
    lease = site.cells.reserve(ids="c0003")
    old, gold = (site.submit(HOLD, "-l", "cells_ids=c0003") for _ in range(2))

    def line():
        return [place.job for place in site.cells.pool().waiting]

    wait_for(lambda: line() == [str(old), str(gold)], 40)
    site.run("qalter", "-ot", 1000, gold)
    wait_for(lambda: line() == [str(gold), str(old)])
    site.cells.release(lease.id)
    wait_for(lambda: "node1 c0003" in site.output(gold), 40)
    assert "node1 c0003" not in site.output(old)


def test_cells_qsub_reserves_first_and_gives_back_when_there_is_no_job(start):
    site = start('ids: "c[01-12]", hosts: node1, contiguous: true')
    job_script = script(site.home / "job", SHOW)

    def qsub(*arguments):
        argv = [
            "cells",
            "qsub",
            "--count",
            "3",
            "--",
            "-terse",
            "-cwd",
            "-j",
            "y",
            *arguments,
            job_script,
        ]
        return site.loadsensors(*argv, user="alice", check=False)

    assert qsub("-l", "nonsense=1").returncode and not states(site)
    held, waiting = int(qsub("-h").stdout), int(qsub("-h").stdout)
    leases = site.cells.pool().leases
    assert [(lease.job, lease.expires) for lease in leases] == [
        (f"{held}.1", None),
        (f"{waiting}.1", None),
    ]

    for user, cause in (("bob", "is alice's"), ("alice", "already serves job")):
        thief = site.submit(SHOW, "-l", f"cells_lease={leases[0].id}", user=user)
        assert cause in first_line(site, thief)
    site.run("qdel", held)
    site.run("qrls", waiting, user="alice")
    assert first_line(site, waiting) == "node1 c04 c05 c06"
    wait_for(lambda: not states(site))


def test_no_change_of_context_or_variables_gets_a_cell_that_another_holds(start):
    site = start()
    site.cells.reserve(ids="c01")
    forged = "-v", "SGE_HGR_cells=c01,LOADSENSORS_ASK_cells=ids:c[05-09]"
    job = site.submit(SHOW, "-h", "-l", "cells_ids=c02", "-ac", "note=it's", *forged)
    greedy = site.submit(SHOW, "-l", "cells=1,cells_host=true", *forged)
    site.run("qalter", "-ac", "cells_ids=c01", job, user="alice")
    site.run("qrls", job, user="alice")
    assert first_line(site, job) == "node1 c02"
    assert "refused: cells=1 does not agree" in first_line(site, greedy)


def test_a_job_gives_cells_back_early_and_a_failed_ones_are_kept(start):
    site = start('ids: "c[01-02]", hosts: node1, keep_failed: 1h')
    give_back = f"{site.programs}/loadsensors cells release $LOADSENSORS_LEASE --ids c02"
    go = site.home / "go"
    first = site.submit(
        f"{give_back}; until [ -e {go} ]; do sleep 0.1; done; exit 3", "-l", "cells_ids=c01+c02"
    )
    wait_for(lambda: states(site) == {"c01": "leased"}, 40)
    assert site.runs("-l", "cells_ids=c02", script=SHOW) == "node1 c02"
    go.touch()
    wait_for(lambda: site.state(first) is None)
    (kept,) = site.cells.pool().leases
    assert (kept.cells, kept.owner, kept.note) == (
        ("c01",),
        "alice",
        f"kept after job {first}.1 failed",
    )
    assert {(use.job, use.outcome) for use in site.cells.history(ids="c01").uses} == {
        (f"{first}.1", "failed"),
        (None, "held"),
    }


def test_a_vanished_jobs_cells_come_back_only_when_its_processes_are_gone(start):
    site = start()
    job = site.submit("echo $$; exec sleep 600", "-l", "cells=1")
    pid = int(first_line(site, job))
    os.kill(int((site.spool("node1") / f"active_jobs/{job}.1/pid").read_text()), signal.SIGKILL)
    wait_for(lambda: site.cells.pool().lost)
    site.wait_for_capacity("global", cells="11")
    assert f"job {job}.1 vanished" in site.loadsensors("doctor", check=False).stdout
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not states(site))


def test_with_the_server_down_cell_jobs_wait_and_others_run_and_removal_restores_all(start_cluster):
    site = start_cluster(nodes=1)
    own = script(
        site.dir / "own",
        'while read -r l; do case $l in START) echo STARTED;; BEGIN) echo "PARAM N renamed"; echo "RESULT STATE CORRECT";; QUIT) exit;; esac; done',
    )
    site.set_global(jsv_url=own)
    before = site.configuration()
    site.add_pool('ids: "c[01-12]", hosts: node1')
    site.cell_server.kill()
    site.wait_for_values(cells="0")
    assert "no answer from the cell server" in site.loadsensors("doctor", check=False).stdout
    site.wait_until_scheduler_refuses(site.submit(SHOW, "-l", "cells=1"))
    assert site.runs(script="echo $JOB_NAME") == "renamed"
    site.delete_all_jobs()
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before


def test_earmarks_are_for_each_stuck_job_that_could_start_and_they_lapse(start):
    site = start('ids: "c[01-12]", hosts: node1, earmark_for: 25s')
    site.cells.reserve(ids="c01+c05+c09")
    site.submit(SHOW, "-a", "203701010000", "-l", "cells_ids=c[09-10]")
    stuck = [str(site.submit(SHOW, "-l", f"cells_ids={ids}")) for ids in ("c01+c02", "c05+c06")]
    wait_for(lambda: [place.job for place in site.cells.pool().waiting] == stuck, 60)
    assert not site.cells.offers(ids="c06") and site.cells.offers(ids="c10")
    wait_for(lambda: site.cells.offers(ids="c02"), 60)


def test_a_job_that_gave_back_all_its_cells_holds_up_nobody_and_passes_on_no_mark(start):
    site = start('ids: "c[01-02]", hosts: node1')
    release = f"{site.programs}/loadsensors cells release $LOADSENSORS_LEASE"
    job = site.submit(
        f'{release}; echo "[$LOADSENSORS_CELLS]"; sleep 600', "-l", "cells_ids=c01+c02"
    )
    assert first_line(site, job) == "[]"
    assert site.runs("-v", "LOADSENSORS_CELLS=", "-l", "cells_ids=c01", script=SHOW) == "node1 c01"
    assert "has given its cells back" in why(site, job)
    site.run("qdel", job)
    site.wait_for_capacity("global", **{"cells": "2", "cells.c01": "1"})


def test_rescheduling_and_deleting_are_no_failures_and_a_drained_cell_is_not_given(start):
    site = start('ids: "c[01-02]", hosts: node1, keep_failed: 1h')
    job = site.submit(HOLD, "-r", "y", "-l", "cells_ids=c01")
    first_line(site, job)
    site.run("qmod", "-rj", job)
    wait_for(lambda: site.output(job).count("node1 c01") == 2, 90)
    site.run("qdel", job)
    wait_for(lambda: not states(site), 40)

    lease = site.loadsensors("cells", "reserve", "--ids", "c02", user="alice").stdout.split()[1]
    site.cells.drain("c02", "fan")
    job = site.submit(SHOW, "-l", f"cells_lease={lease}")
    assert f"c02 of the lease {lease} is out of service" in first_line(site, job)
    assert (
        "cannot be a soft request"
        in site.run(
            "qsub", "-soft", "-l", "cells_ids=c01", "-b", "y", "true", user="bob", check=False
        ).stderr
    )
