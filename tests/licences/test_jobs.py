"""Licences through a real Grid Engine."""

from itertools import accumulate

import pytest

from tests.support.licences import LicenceServer
from tests.support.programs import CHECKOUT, script
from tests.support.waiting import wait_for


@pytest.fixture
def site(start_cluster):
    site = start_cluster(schedule_interval=1)
    site.licences = LicenceServer(site.dir / "flexlm", issued=10)
    site.licences.set_outsiders(4)
    yield site
    assert site.queues_in_error() == []


def probe(site, options):
    run = site.licences.lmstat
    return f"probes: {{lic: {{kind: flexlm, run: {run}, features: {{cad: CAD}}, {options}}}}}"


def submit(site, count):
    """Jobs that take their seat after a second, and keep it until the test makes `go`."""
    work = f"{site.licences.use} 1 'until [ -e {site.home}/go ]; do sleep 0.5; done'"
    jobs = [site.submit(work, "-h", "-l", "cad=1") for _ in range(count)]
    site.run("qrls", *jobs)
    return jobs


def test_exactly_the_seats_that_outsiders_leave_are_used_and_no_job_is_denied(site):
    site.setup(probe(site, 'interval: 1s, push: true, hosts: "master,node1"'))
    services = {host: site.serve(host) for host in ("master", "node1")}
    site.wait_for_capacity("global", cad="6")
    jobs = submit(site, 20)
    wait_for(lambda: site.licences.in_use() == 10, 60)
    queries = site.licences.queries()
    wait_for(lambda: site.licences.queries() > queries + 4)
    site.wait_until_scheduler_refuses(jobs[-1])
    assert len(site.running()) == 6 and site.complex_values("global")["cad"] == "6"
    assert "10 issued, 6 used by jobs, 4 used outside" in site.loadsensors("probe", "lic").stdout

    site.licences.set_outsiders(0)
    wait_for(lambda: len(site.running()) == site.licences.in_use() == 10, 60)
    (site.home / "go").touch()
    wait_for(lambda: site.licences.events().count("end") == 20, 90)
    steps = [{"start": 1, "end": -1}[event] for event in site.licences.events()]
    assert max(accumulate(steps)) == 10 and all(each.poll() is None for each in services.values())


def test_a_plain_sensor_over_books_under_the_same_load(site):
    free = f"sh -c 'echo $((10 - $(ls {site.dir}/flexlm/seats | wc -l)))'"
    options = "consumable: true, capacity: 10, scope: global, hosts: node1"
    site.setup(f'probes: {{cad: {{kind: command, run: "{free}", {options}}}}}')
    site.wait_for_values("global", cad="6")
    submit(site, 20)
    assert wait_for(lambda: "denied" in site.licences.events(), 60)


def test_the_prolog_requeues_jobs_whose_seats_were_taken_since_the_poll_with_few_queries(site):
    site.make_plain_exec_host("node2")
    site.set_scheduler(schedule_interval="0:10:0", flush_finish_sec=0)
    site.add_pe("mpi", "$round_robin")
    before = site.configuration(), set(site.common.glob("load*"))
    site.setup(probe(site, "interval: 1h, push: true, hosts: master, recheck_for: 1s"))
    service = site.serve("master")
    site.wait_for_capacity("global", cad="6")
    site.set_global(loglevel="log_info")
    site.licences.set_outsiders(6)
    jobs = submit(site, 6)
    site.qconf("-tsm")
    wait_for(
        lambda: site.licences.in_use() == 10 and site.output(jobs[4]) and site.output(jobs[5]), 60
    )
    assert "waits: lic: 6 of 10 seats of cad are used outside" in site.output(jobs[5])
    assert site.licences.events() == ["start"] * 4
    assert site.licences.queries() - 1 < 6

    def states(qstat):
        return {line.split()[4] for line in site.run(qstat, user="alice").stdout.splitlines()[2:]}

    wait_for(lambda: "Rq" in states("qstat"))
    for_nextflow = script(site.dir / "qstat", (CHECKOUT / "config/nextflow-qstat").read_text())
    wait_for(lambda: states(for_nextflow) == {"r", "qw"})

    site.run("qdel", *jobs[4:])
    site.set_scheduler(schedule_interval="0:0:2")  # OCS 9.0 removes a job only with a run.
    site.delete_all_jobs()
    site.licences.set_down(True)
    job = site.submit("echo ran", "-pe", "mpi", "2", "-l", "cad=1")
    assert "Cannot connect" in wait_for(lambda: site.output(job), 60)
    assert site.runs("-v", "LOADSENSORS_LICENCES=1", script="echo ran") == "ran"

    site.delete_all_jobs()
    service.terminate()
    service.wait()
    site.set_scheduler(schedule_interval="0:10:0")
    site.loadsensors("setup", "--remove", "--apply")
    (site.common / "loadsensors.yaml").unlink()
    assert (site.configuration(), set(site.common.glob("load*"))) == before


def test_a_sites_own_complex_must_count_alike_and_a_parallel_jobs_seats_are_its_own(site):
    site.add_complexes("cad cad INT <= YES YES 0 0")
    site.add_pe("mpi", "$round_robin")
    site.configure(probe(site, "hosts: master"))
    assert "cad is YES, and the config needs JOB" in site.loadsensors("setup", check=False).stderr

    site.setup(probe(site, "hosts: node1, per: slot, interval: 1s"))
    site.wait_for_values("global", cad="6")
    work = f"{site.licences.use} 0 'sleep 600'"
    site.submit(f"{work} & {work} & {work}", "-pe", "mpi", "3", "-l", "cad=1")
    site.wait_for_values("global", seconds=60, cad="3")
    assert "3 used by jobs, 4 used outside" in site.loadsensors("probe", "lic").stdout
    half = site.run("qsub", "-l", "cad=0.5", "-b", "y", "true", user="bob", check=False)
    assert "cad=0.5 is not a whole number of seats" in half.stderr


def test_a_job_whose_seat_comes_back_soon_is_never_requeued(site):
    site.setup(probe(site, "interval: 1h, hosts: node1"))
    site.wait_for_values("global", cad="6")
    site.licences.set_outsiders(10)
    queries = site.licences.queries()
    job = site.submit("echo restarted=$RESTARTED", "-l", "cad=1")
    wait_for(lambda: site.licences.queries() > queries + 1, 60)
    site.licences.set_outsiders(4)
    assert wait_for(lambda: site.output(job), 60) == "restarted=0\n"
