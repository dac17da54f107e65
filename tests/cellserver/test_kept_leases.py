"""Many jobs on one lease or booking, on a real cell."""

import json
import time

import pytest

from tests.cellserver.submitters import given, refusal, why
from tests.support.holders import Holders
from tests.support.programs import script
from tests.support.waiting import wait_for

SHOW = "echo $SGE_HGR_cells"
HOLD = f"{SHOW}; exec sleep 600"
POOL = 'ids: "c[1-4]", hosts: node1, attributes: {c1: {console: "ts1:7001", rev: 3}}'


@pytest.fixture
def site(start_cluster):
    site = start_cluster(nodes=1)
    yield site
    assert site.queues_in_error() == []


def cells(site, *arguments, user="alice"):
    return site.loadsensors("cells", *arguments, user=user)


def reserve(site, *arguments, user="alice"):
    return json.loads(cells(site, "reserve", "--json", *arguments, user=user).stdout)["id"]


def test_jobs_and_tasks_take_turns_on_a_kept_lease_which_outlives_them(site):
    site.add_pool(f"{POOL}, keep_failed: 1h")
    holders, lease = Holders(site), reserve(site, "--ids", "c1+c2", "--keep", "--for", "8h")
    assert "is alice's" in refusal(site, "-l", f"cells_lease={lease}", user="bob")
    on_lease, work = ("-l", f"cells_lease={lease}"), f"{holders.hold} 0.3"
    jobs = {
        site.submit(f"{work}; exit 1", *on_lease): (1, ["c1", "c2"]),
        site.submit(work, "-t", "1-3", *on_lease): (3, ["c1", "c2"]),
        site.submit(work, *on_lease): (1, ["c1", "c2"]),
    }
    wait_for(lambda: not site.run("qstat", "-u", "*").stdout, 90)
    holders.check_each_ran_once(jobs)
    assert holders.overlaps() == [] and not any(map(site.output, jobs))
    uses = site.cells.history(ids="c1").uses
    in_order = [f"{job}.{n + 1}" for job, (tasks, _) in jobs.items() for n in range(tasks)]
    assert [use.job for use in uses if use.job] == in_order
    assert site.cells.lease(lease).expires > time.time() + 7 * 3600

    running = site.submit(HOLD, *on_lease)
    assert given(site, running) == "c1 c2"
    site.cell_server.kill()
    site.start_cell_server()
    assert site.cells.lease(lease).job == f"{running}.1"
    site.run("qresub", running, user="alice")
    why(site, waiting := running + 1, f"In its way: job {running}.1 is running on the lease")
    assert site.state(waiting) == "qw"
    told = cells(site, "release", lease).stderr
    assert f"job {running}.1 is still running" in told and f"cannot start now: {waiting}" in told
    wait_for(lambda: site.state(waiting) == "Eqw", 40)
    assert "(released)" in site.output(waiting)
    why(site, waiting, "(released)")
    assert site.state(running) == "r" and site.cells.pool().free == 2
    site.run("qdel", running)
    wait_for(lambda: site.cells.pool().free == 4, 40)


def test_a_job_waits_for_its_owners_booking_and_not_behind_it(site):
    site.add_pool(f"{POOL}, limits: {{cells: 3}}")
    first = site.cells.reserve(ids="c2", seconds=30)
    start = "--from", f"+{first.expires - time.time() + 1:.0f}s"
    booking = reserve(site, "--ids", "c1+c2", *start)
    for_one_job = reserve(site, "--ids", "c3", *start)
    deleted, named = (site.submit(SHOW, "-l", f"cells_lease={for_one_job}") for _ in range(2))
    before, after = (site.submit(SHOW, "-l", f"cells_ids={cell}") for cell in ("c1", "c2"))
    other = site.submit(SHOW, "-l", "cells_ids=c2", user="bob")
    why(site, named, f"In its way: the booking {for_one_job} begins at")
    site.run("qdel", deleted)
    assert "serves one job" in refusal(site, "-t", "1-2", "-l", f"cells_lease={for_one_job}")
    assert [given(site, job) for job in (before, named, after)] == ["c1", "c3", "c2"]
    give_back = f"{site.programs}/loadsensors cells release $LOADSENSORS_LEASE"
    early = f"{give_back} --ids c1 && {give_back} && {SHOW}"
    assert site.runs("-l", "cells_ids=c1", script=early) == "c1"
    wait_for(lambda: [lease.id for lease in site.cells.pool().leases] == [booking])
    assert site.state(other) == "qw" and "waits" not in "".join(map(site.output, range(1, 6)))


def test_only_a_near_booking_stops_a_job_without_a_limit(site):
    site.add_pool(POOL)
    reserve(site, "--ids", "c[1-4]", "--from", "+300d", user="bob")
    assert site.runs("-l", "cells=1", script=SHOW) == "c1"
    assert site.runs("-l", "cells=1,cells_now=true", script=SHOW) == "c1"
    reserve(site, "--ids", "c[1-4]", "--from", "+1h", user="bob")
    assert "give the job an h_rt" in refusal(site, "-l", "cells=1,cells_now=true")
    assert site.runs("-l", "cells=1,cells_now=true,h_rt=60", script=SHOW) == "c1"
    short = script(site.home / "short", f"#$ -l h_rt=60 -cwd -S /bin/sh -terse\n{SHOW}")
    assert given(site, int(cells(site, "qsub", "--count", 1, "--", short).stdout)) == "c1"
    endless = site.submit(SHOW, "-l", "cells_ids=c4")
    why(site, endless, "bob has booked c4 from")
    site.qconf("-mattr", "queue", "h_rt", "0:30:0", "all.q")
    assert given(site, endless) == "c4"


def test_named_cells_work_in_an_advance_reservation_or_are_refused_at_once(site):
    site.add_pool(POOL)
    site.wait_for_capacity("global", cells="4")
    site.qconf("-au", "alice", "arusers")
    for request in ("cells_ids=c2+c3", "cells=1", "h=node1"):
        site.run("qrsub", "-l", request, "-d", "900", user="alice")

    def inside(number, request):
        return "-ar", str(number), "-l", f"{request},h_rt=60"

    assert site.runs(*inside(1, "cells_ids=c3"), script=SHOW) == "c3"
    assert "has c[2-3]; name some of those" in refusal(site, *inside(1, "cells_ids=c1"))
    assert "has c[2-3]; name some of those" in refusal(site, *inside(1, "cells=1"))
    assert "make one with qrsub -l cells=N" in refusal(site, *inside(3, "cells=1"))
    (cell,) = site.cells.lease("ar-2-cells").cells
    assert site.runs(*inside(2, f"cells_ids={cell}"), script=SHOW) == cell


def test_a_job_learns_of_its_cells_and_the_sites_commands_learn_of_the_job(site):
    tell = f'echo "$LOADSENSORS_JOB $LOADSENSORS_HOST" >>{site.dir}/told; echo "key of $1"'
    commands = "acquire: {0}, release: {0}".format(script(site.dir / "tell", tell))
    offers = script(
        site.dir / "offers", '[ $LOADSENSORS_COUNT = 2 ] && echo "never: one PSU"; echo o1'
    )
    site.add_pool(
        f"{POOL}, {commands}}}, "
        'rack: {ids: "r[1-2]", hosts: node1, sets: {left: r1, right: r2}, users: [alice]}, '
        f'own: {{ids: "o[1-2]", hosts: node1, offers: {offers}'
    )
    site.loadsensors("cells", "reserve", "--set", "left")
    request = "cells_where=console:ts1:7001+rev>=2,rack_set=left|right"
    job = site.submit(
        "stat -c '%U %a' $LOADSENSORS_CELLS_FILE; cat $LOADSENSORS_CELLS_FILE", "-l", request
    )
    wait_for(lambda: site.state(job) is None, 60)
    rights, content = site.output(job).splitlines()
    pools = json.loads(content)["pools"]
    assert rights == "alice 600" and json.loads(content)["format"] == 1
    assert pools["cells"]["cells"] == {"c1": {"console": "ts1:7001", "rev": "3"}}
    assert pools["cells"]["acquired"] == "key of c1" and pools["rack"]["cells"] == {"r2": {}}
    assert pools["cells"]["lease"] == site.cells.history(ids="c1").uses[0].lease
    wait_for(lambda: (site.dir / "told").read_text() == f"{job}.1 node1\n" * 2)
    (row,) = wait_for(
        lambda: [
            n for path in site.common.glob("accounting*") for n in path.open() if "rev>=2" in n
        ],
        40,
    )
    assert "console=ts1%3A7001" in row
    assert "bob may not use the pool rack" in refusal(site, "-l", "rack=1", user="bob")
    assert "can never give 2 cells: one PSU" in refusal(site, "-l", "own=2")
