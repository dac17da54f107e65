"""Jobs that reach their host by another way than the JSV foresaw."""

import json

import pytest

from tests.support.forks import FORK
from tests.support.programs import script, write
from tests.support.waiting import wait_for

SHOW = 'echo "$(hostname) [$SGE_HGR_cells]"'


@pytest.fixture
def site(start_cluster):
    site = start_cluster()
    site.make_plain_exec_host("node1")
    yield site
    assert site.queues_in_error() == []


def first_line(site, job):
    return wait_for(lambda: site.output(job).partition("\n")[0], 60)


def cells_qsub(site, which, *arguments, body=SHOW):
    argv = "cells", "qsub", *which.split(), "--", "-terse", "-cwd", "-j", "y", *arguments
    return int(site.loadsensors(*argv, script(site.home / "job", body), user="alice").stdout)


def add_quota(site):
    rule = "{\nname few\nenabled TRUE\nlimit users {*} to cells=2\n}\n"
    wait_for(lambda: not site.cells.pool().has_quota)
    site.qconf("-Arqs", write(site.dir / "quota", rule))
    wait_for(lambda: site.cells.pool().has_quota)


def test_after_qalter_a_job_gets_its_cells_or_does_not_start(site):
    site.add_pe("mpi", "$pe_slots")
    site.add_pool('ids: "c[1-9]", hosts: node1}, big: {ids: "b[1-1001]", hosts: node1')
    site.set_global(jsv_allowed_mod="ac,h,l_hard,global_l_hard,v")

    def altered(job, *change):
        site.run("qalter", *change, job, user="alice")
        site.run("qrls", job, user="alice")
        line = first_line(site, job)
        site.delete_all_jobs()
        wait_for(lambda: site.cells.pool().free == 9)
        return line

    def held(*arguments):
        return site.submit(SHOW, "-h", *arguments)

    assert altered(held("-l", "cells=2"), "-v", "X=1") == "node1 [c1 c2]"
    assert altered(held("-l", "cells_ids=c7", "-pe", "mpi", 2), "-v", "X=1") == "node1 [c7]"
    assert altered(held(), "-l", "cells=1,h=node1") == "node1 [c1]"
    assert "cannot reach the cells" in altered(held(), "-l", "cells=1,h=node2")
    assert "submit it again" in altered(held("-l", "big_ids=b7"), "-v", "X=1")
    assert altered(cells_qsub(site, "--pool cells --ids c5", "-h"), "-v", "X=1") == "node1 [c5]"
    add_quota(site)
    reserved = cells_qsub(site, "--pool cells --ids c5", "-h")
    assert "must keep cells=1" in altered(reserved, "-l", "h=node1")

    site.cell_server.kill()
    assert site.runs("-N", "cells", "-v", "cells=1", "-ac", "cells", script=SHOW).endswith("[]")


def test_a_job_that_a_job_submits_inherits_neither_cells_nor_gpus(site):
    site.add_gpus(node1=1)
    site.add_pool('ids: "c[1-9]", hosts: node1', "probes: {gpu: {kind: gpu}}")
    child = script(site.home / "child", "env | grep -E '^(SGE_HGR|LOADSENSORS).*=.' || echo none")
    submit = f"{FORK.bin}/qsub -terse -V -cwd -l h=node2 {child}"
    job = int(site.runs("-l", "cells_ids=c3,gpu=1", script=submit))
    assert first_line(site, job) == "none"


def test_no_task_of_a_job_inherits_cells_and_a_stray_note_holds_up_nobody(site):
    site.add_pe("mpi", "$round_robin")
    site.add_pool('ids: "c[1-4]", hosts: node1')
    stale = {"SGE_HGR_cells": "c3", "LOADSENSORS_CELLS": 1, "LOADSENSORS_ASK_cells": "lease:x"}
    body = "qrsh -inherit node1 \"env | grep -E '^(SGE_HGR_c|LOADS).*=.' || echo none\"; sleep 600"
    request = "-V", "-pe", "mpi", 2, "-masterq", "all.q@node2"
    job = site.submit(body, *request, env=stale | {"LONG": "x" * 100_000})
    assert first_line(site, job) == "none"
    site.cell_server.kill()
    site.start_cell_server()
    assert site.cells.pool().free == 4


def test_a_job_with_reserved_cells_passes_those_that_wait_for_others(site):
    site.add_pool('ids: "c1", hosts: node1')
    wait_for(lambda: not site.cells.pool().has_quota)
    lease = site.loadsensors("cells", "reserve", "--count", 1, "--json", user="alice").stdout
    site.wait_for_capacity("global", cells="0")
    ahead = site.submit("true", "-l", "cells=1", user="bob")
    job = site.submit(f"{SHOW}; exec sleep 600", "-l", f"cells_lease={json.loads(lease)['id']}")
    assert first_line(site, job) == "node1 [c1]" and site.state(ahead) == "qw"


def test_reserved_cells_count_against_a_resource_quota(site):
    site.add_pool('ids: "c[1-4]", hosts: node1')
    add_quota(site)
    first = cells_qsub(site, "--count 2", "-ac", "note=it's", body=f"{SHOW}; exec sleep 600")
    assert first_line(site, first) == "node1 [c1 c2]"
    second = cells_qsub(site, "--count 2")
    site.wait_for_capacity("global", cells="4")
    assert "exceeds limit" in site.wait_until_scheduler_refuses(second)
    site.run("qdel", first)
    assert first_line(site, second) == "node1 [c3 c4]"


def test_jobs_for_what_has_left_the_config_wait_and_others_run(site):
    site.add_gpus(node1=1)
    site.add_pool('ids: "c[1-4]", hosts: node1', "probes: {gpu: {kind: gpu}}")
    path = site.common / "loadsensors.yaml"
    good = path.read_text()
    early = site.submit(SHOW, "-h", "-l", "cells_ids=c2")

    write(path, good.replace("{cells:", "{rack:").replace("{gpu:", "{card:"))
    site.run("qrls", early)
    assert "has nothing that hands out cells" in first_line(site, early)
    site.cell_server.kill()
    site.start_cell_server()
    site.wait_for_values(gpu=None, cells=None)
    late, gpu = site.submit(SHOW, "-l", "cells=1"), site.submit(SHOW, "-l", "gpu=1")
    assert "has nothing that hands out cells" in first_line(site, late)
    assert "has nothing that hands out gpu" in first_line(site, gpu)
    assert "no longer in the config" in site.loadsensors("doctor", check=False).stdout

    site.configure("probes: {}")
    assert site.runs("-l", "h=node1") == "ran on node1"
    assert not any("node1 [" in site.output(job) for job in (early, late, gpu))

    write(path, good)
    site.cell_server.kill()
    site.start_cell_server()
    wait_for(lambda: "node1 [c2]" in site.output(early) and "node1 [" in site.output(gpu), 60)


def test_a_host_that_boots_with_a_broken_config_holds_only_what_depends_on_the_fault(site):
    site.add_gpus(node1=1)
    site.add_pool('ids: "c[1-4]", hosts: node1', "probes: {gpu: {kind: gpu}}")
    path = site.common / "loadsensors.yaml"

    def boot(text):
        site.stop_execd("node1")
        site.run("rm", "-rf", site.dir / "run/node1")
        write(path, text)
        site.start_execd("node1")

    boot(path.read_text() + "qos: {clases: {\n")
    site.cell_server.kill()
    site.start_cell_server()
    assert site.runs("-l", "cells_ids=c3,gpu=1", script=f"{SHOW} $SGE_HGR_gpu") == "node1 [c3] 0"

    boot("[")
    (site.dir / "run/node1/gpus/present").mkdir(parents=True)  # As /dev/nvidia0 would do.
    assert site.runs("-l", "h=node1") == "ran on node1"


def test_cells_and_gpus_stay_taken_until_the_sites_epilog_is_over(site):
    site.add_gpus(node1=1)
    began, go = site.home / "began", site.home / "go"
    epilog = f"touch {began}; until [ -e {go} ]; do sleep 0.1; done; exit 100"
    site.set_global(epilog=script(site.dir / "epilog", epilog))
    site.add_pool('ids: "c[1-4]", hosts: node1', "probes: {gpu: {kind: gpu}}")

    def taken():
        return 4 - site.cells.pool().free, site.loadsensors("gpus", host="node1").stdout.count(
            "assigned"
        )

    job = site.submit("true", "-l", "cells=1,gpu=1")
    wait_for(began.exists, 40)
    assert taken() == (1, 1)
    go.touch()
    wait_for(lambda: site.state(job) == "Eqw" and taken() == (0, 0))


def test_a_ledger_that_lacks_running_jobs_keeps_their_cells_and_releases_them(site):
    released = write(site.dir / "released", "")
    release = script(site.dir / "release", f"echo $LOADSENSORS_LEASE $@ >>{released}")
    site.add_pool(f'ids: "c[1-4]", hosts: node1, release: {release}')
    hold = "echo $LOADSENSORS_LEASE $SGE_HGR_cells; exec sleep 600"
    named, unnamed = (site.submit(hold, "-l", asks) for asks in ("cells_ids=c3", "cells=1"))
    given = [first_line(site, job) for job in (unnamed, named)]
    site.cell_server.kill()
    site.cell_server.wait()
    site.run("sh", "-c", f"rm {site.dir}/run/cells.db* {site.dir}/run/.cells.db*")
    site.start_cell_server()
    assert site.cells.offers(1) == []
    assert f"running jobs have: {unnamed}.1\n" in site.loadsensors("doctor", check=False).stdout
    for job, free in ((unnamed, 3), (named, 4)):
        site.run("qdel", job)
        wait_for(lambda free=free: site.cells.pool().free == free)
    assert released.read_text().splitlines() == given


@pytest.mark.parametrize("command", ["qmod -rj", "qdel -f"])
def test_a_cell_stays_taken_while_the_sites_epilog_resets_it(site, command):
    resetting = site.home / "resetting"
    wait = f"touch {resetting}; while [ -e {resetting} ]; do sleep 0.1; done"
    site.set_global(epilog=f"root@{script(site.dir / 'reset', wait)}")
    site.add_pool("ids: c1, hosts: node1")
    job = site.submit(f"{SHOW}; exec sleep 600", "-r", "y", "-l", "cells=1")
    first_line(site, job)
    site.run("qhold", job)
    site.run(*command.split(), job)
    wait_for(lambda: resetting.exists() and site.cells.pool().lost)
    site.loadsensors("probe", "cells", host="node1")  # The host looks now.
    assert site.cells.pool().free == 0
    resetting.unlink()
    wait_for(lambda: site.cells.pool().free == 1)
