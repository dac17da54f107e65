"""The tests that test_nfs.py runs in the virtual machine. They share one cell, and run in order."""

import json
import os
import re
import shutil
import stat
from pathlib import Path

import pytest

from tests.nfs import nfs_site
from tests.support import waiting
from tests.support.cluster import ADMIN
from tests.support.programs import script, write
from tests.support.waiting import wait_for

waiting.longest_pause = 2.0

CONFIG = """
    probes: {gpu: {kind: gpu, fence: true, push: true}}
    qos: {mode: replace, interval: 5s, classes: {gold: {users: alice, start_within: 5m}}}
    """
SITES_DEFAULTS = "-m n\n"
ON_NODE1 = "-l", "h=node1"


@pytest.fixture(scope="module")
def site():
    nfs_site.start_server()
    with nfs_site.NfsSite(Path(os.environ["PROGRAMS"]), cgroups="v2", load_report_time=2) as site:
        site.gpus = site.add_gpus(node1=2, node2=2)["node1"].gpus
        (site.dir / "dev").mkdir()
        for gpu in site.gpus:
            os.mknod(
                node := site.dir / f"dev/gpu{gpu.index}", stat.S_IFCHR, os.makedev(195, gpu.minor)
            )
            node.chmod(0o666)
        # A node without a driver gives ENXIO if it may be opened, and else EPERM.
        site.opens = script(
            site.dir / "opens",
            f"""
            cd {site.dir}/dev
            echo $SGE_HGR_gpu: $(for node in *; do cat $node 2>&1 | grep -q 'not permitted' || echo $node; done)
            """,
        )
        site.add_pe("mpi", "$round_robin")
        shutil.chown(write(site.common / "sge_request", SITES_DEFAULTS), ADMIN)
        site.configure(CONFIG)
        site.before, site.files_before = site.configuration(), names_in(site.common)
        site.services = []
        yield site
        print(site.log())


def names_in(folder):
    return {path.name for path in folder.iterdir()} - {"accounting", "schedd_runlog"}


def first_line(site, job):
    return wait_for(lambda: site.output(job).partition("\n")[0], 60)


def until_told(site, name):
    """A job's script. It needs nothing of NFS once it runs."""
    return f"{site.opens}; until [ -e {name} ]; do sleep 1; done; {site.opens}"


def stored_jobs(site):
    rows = json.loads(site.loadsensors("gpus", "usage", "--json", user="bob").stdout)
    return sorted((row["job"], row["host"]) for row in rows)


def problems(site):
    found = json.loads(site.loadsensors("doctor", "--json", check=False).stdout)
    return [finding["problem"] for finding in found]


def has_tickets(site, job):
    return bool(
        re.search(r"<JB_override_tickets>[1-9]", site.run("qstat", "-j", job, "-xml").stdout)
    )


def submit_gold(site, text, *request):
    """A job that must wait. `qos serve` puts it before an older job of bob's."""
    site.submit("true", *request, user="bob")
    job = site.submit(text, *request)
    wait_for(lambda: has_tickets(site, job), 60)
    return job


def test_root_can_write_neither_to_common_nor_to_the_spool(site):
    for folder in (site.common, site.spool("node1")):
        assert (
            "Permission denied" in site.run("touch", folder / "x", host="node1", check=False).stderr
        )


def test_setup_says_what_to_do_about_a_file_that_belongs_to_root(site):
    shutil.chown(defaults := site.common / "sge_request", "root")
    try:
        said = site.loadsensors("setup", "--apply", check=False).stderr
    finally:
        shutil.chown(defaults, ADMIN)
    assert f"If NFS squashes root, chown {defaults} to" in said


def test_root_can_run_setup_and_so_can_the_admin_user_afterwards(site):
    site.loadsensors("setup", "--apply")
    assert "-w n" in (site.common / "sge_request").read_text()
    assert "Nothing to change" in site.loadsensors("setup", "--apply", user=ADMIN).stdout
    site.services += [site.serve(host) for host in site.nodes]
    for host in site.nodes:
        site.wait_for_values(host, 90, gpu_free="2", loadsensors_push="ok")


def test_the_sensor_saves_its_fail_safe_values(site):
    assert "node1:gpu:0" in (site.spool("node1") / "loadsensors.failsafe.v1").read_text()


def test_a_job_is_fenced_and_its_usage_is_stored(site):
    job = site.submit(until_told(site, "first"), "-l", "gpu=1", *ON_NODE1)
    assert first_line(site, job) == "0: gpu0"
    assert list(site.spool("node1").glob(f"active_jobs/{job}.1/loadsensors.*.json"))
    assert site.runs(*ON_NODE1, script=site.opens) == ":"
    (site.home / "first").touch()
    wait_for(lambda: (f"{job}.1", "node1") in stored_jobs(site), 90)
    wait_for(lambda: not list(site.spool("node1").glob("active_jobs/*")), 60)


def test_the_tasks_of_a_parallel_job_are_fenced(site):
    tasks = "; ".join(f"qrsh -inherit {host} {site.opens}" for host in site.nodes)
    assert site.runs("-pe", "mpi", "2", "-l", "gpu=1", script=tasks).splitlines() == ["0: gpu0"] * 2


def test_the_sites_epilog_does_not_run_if_its_prolog_never_ran(site):
    (folder := site.spool("node1") / "other_jobs/99.1").mkdir(parents=True)
    shutil.chown(folder, ADMIN)

    def launch(hook):
        arguments = (
            "-",
            site.dir / "run",
            "node1",
            "alice",
            "gives",
            "signs",
            "--",
            "/bin/echo",
            "ran",
        )
        env = {"SGE_JOB_SPOOL_DIR": folder}
        return site.run(site.programs / hook, *arguments, host="node1", env=env, check=False)

    assert launch("loadsensors-prolog").returncode == 99  # The folder has none of a job's files.
    assert launch("loadsensors-epilog").stdout == ""
    shutil.rmtree(site.dir / "run/node1/failed-starts", ignore_errors=True)


def test_hosts_share_their_query_of_a_licence_server(site):
    program = "from loadsensors.licences.shared_query import verdict; print(verdict('lic', None, '1', lambda: {'1': 'no seat'}))"
    for host in site.nodes:
        assert site.run(site.programs / "python", "-c", program, host=host).stdout == "no seat\n"
    assert "no seat" in (site.common / "loadsensors.seats.lic.json").read_text()


def test_qos_has_one_server_and_removal_sees_it(site):
    site.qos = site.serve("master", "qos")
    job = submit_gold(site, "true", "-l", "gpu=3")
    second = site.loadsensors("qos", "serve", host="node1", check=False)
    assert "another `loadsensors qos serve` is running" in second.stderr
    assert "loadsensors-qos" in site.loadsensors("setup", "--remove", "--apply", check=False).stderr
    site.qos.terminate()
    assert site.qos.wait(60) == 0 and not has_tickets(site, job)
    assert not (site.common / "loadsensors.qos.json").exists()
    site.delete_all_jobs()


def test_jobs_keep_their_gpus_while_the_server_is_stopped(site):
    site.services.append(site.serve("master", "qos"))
    long, short = (
        site.submit(until_told(site, n), "-l", "gpu=1", *ON_NODE1) for n in ("long", "short")
    )
    has = {job: first_line(site, job) for job in (long, short)}
    assert sorted(has.values()) == ["0: gpu0", "1: gpu1"]
    waits = submit_gold(site, site.opens, "-l", "gpu=1", *ON_NODE1)

    site.stop_nfs()
    try:
        (site.home / "short").touch()
        wait_for(lambda: site.output(short).splitlines() == [has[short]] * 2, 60)
        # The outage must outlast every timeout of ours. The longest is that of a qconf, 120 s.
        site.run("sleep", "150", timeout=200)
        assert site.state(long) == "r" and site.state(waits) == "qw"
    finally:
        site.start_nfs()

    assert wait_for(lambda: site.output(waits), 200).strip() == has[short]
    (site.home / "long").touch()
    wait_for(lambda: not site.run("qstat", "-u", "*").stdout, 90)
    assert site.output(long).splitlines() == [has[long]] * 2
    wanted = {(f"{job}.1", "node1") for job in (long, short, waits)}
    wait_for(lambda: wanted <= set(stored_jobs(site)), 90)
    assert all(service.poll() is None for service in site.services)
    assert not site.queues_in_error()
    site.wait_for_values("node1", 90, gpu_free="2", loadsensors_alarm="0")
    assert problems(site) == []


def test_removal_leaves_only_the_usage_store(site):
    for service in site.services:
        service.terminate()
        assert service.wait(60) == 0
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == site.before
    assert (site.common / "sge_request").read_text() == SITES_DEFAULTS
    wait_for(lambda: names_in(site.common) == site.files_before | {"loadsensors-usage"})
    assert site.runs(*ON_NODE1, script=site.opens) == ": gpu0 gpu1"
