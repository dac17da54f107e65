"""`start` and `end`, with real processes as shepherds and as what jobs leave, and no cell."""

import getpass
import json
import os
import shutil
import stat
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace

import psutil
import pytest

from loadsensors.claims import Busy, Claimer, Grant, Job, Stage, failed_starts, lifecycle
from loadsensors.claims.manifest import PAUSE, Manifest
from loadsensors.claims.records import Records
from loadsensors.errors import Error
from loadsensors.gridengine.spool import ActiveJob, SlaveJob
from loadsensors.hooks import work
from loadsensors.hooks.work import START, WAIT
from loadsensors.probes.devices import Devices
from loadsensors.readings import Reading
from loadsensors.runtime import cgroups
from loadsensors.runtime.site import Site
from loadsensors.testing import make_probe, sample
from tests.support.jobs import details_of
from tests.support.programs import require, write
from tests.support.waiting import wait_for

MAJOR = 241  # Kept for local use.
#: Says which of the nodes it may open, once it gets a line.
SHEPHERD = 'read _; for node; do cat $node 2>&1 | grep -q "not permitted" || echo ${node##*/}; done'


class Node1:
    def __init__(self, folder, stack):
        self.folder, self.host_dir, self._stack = folder, folder / "run/node1", stack
        self.probes = [self.probe("port", ids="p[1-3]", export="PORTS")]
        self.shepherds = {}

    def probe(self, name, **options):
        options = {"prolog_waits": "1s"} | options
        return replace(
            make_probe("devices", name, **options), site=Site("node1", self.folder / "run")
        )

    def popen(self, *argv, **options):
        process = self._stack.enter_context(subprocess.Popen(argv, **options))
        self._stack.callback(process.kill)
        return process

    def job(self, number, task="", **requests):
        """As execd leaves it for the prolog, or for the starter of a `task`."""
        (folder := self.folder / f"spool/active_jobs/{number}.1" / task).mkdir(
            parents=True, exist_ok=True
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        shepherd = self.popen("sh", "-c", SHEPHERD, "sh", *sorted(self.folder.glob("x?")), **pipes)
        self.shepherds[number] = shepherd
        starter = "starter_method=/bin/loadsensors-starter"
        write(
            folder / "config",
            f"prolog=loadsensors-prolog\njob_owner={getpass.getuser()}\nhost=node1\n{starter}\n",
        )
        write(folder / "pid", shepherd.pid)
        (copies := self.folder / "spool/jobs/00/0000").mkdir(parents=True, exist_ok=True)
        packed = (f"\0\0\0\1{name}\0\0\0\0\0\1{n}\0" for name, n in requests.items())
        (copies / f"{number:04}.1").write_text("\0job_sublist\0" + "".join(packed))
        return Job(ActiveJob(folder), lambda: details_of(requests, number, counted="1"))

    def start(self, job, caller=None):
        return lifecycle.start(job, self.probes, self.host_dir, caller).variables

    def end(self, job):
        lifecycle.end(job, self.probes, self.host_dir, lambda claimer: claimer)

    def kill_shepherd(self, number):
        self.shepherds[number].kill()
        self.shepherds[number].wait()

    def free(self):
        return int(sample(self.probes[0])[self.probes[0].name + "_free"])

    def edit_record(self, **changes):
        ((path, _),) = Records(self.host_dir).all().items()
        write(path, json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def node(tmp_path):
    with ExitStack() as stack:
        yield Node1(tmp_path, stack)


@pytest.fixture
def fenced(node):
    require(os.geteuid() and "needs root")
    for minor in range(3):
        os.mknod(node.folder / f"x{minor}", stat.S_IFCHR | 0o666, os.makedev(MAJOR, minor))
    node.probes = [node.probe("fpga", paths=f"{node.folder}/x?", fence=True)]
    yield node
    for number in node.shepherds:
        node.kill_shepherd(number)
    Records(node.host_dir).sweep()


def test_a_job_has_its_items_until_its_epilog(node):
    job = node.job(1, port=2)
    assert node.start(job) == {"SGE_HGR_port": "p1 p2", "PORTS": "p1,p2"}
    assert node.free() == 1
    node.end(job)
    assert node.free() == 3 and not list(job.spool.folder.glob("loadsensors.*"))


def test_a_start_that_runs_twice_gives_the_same_and_no_more(node):
    job = node.job(1, port=1)
    assert node.start(job) == node.start(job) and node.free() == 2


@pytest.mark.parametrize("change", ["start time", "boot"])
def test_a_process_that_only_has_the_shepherds_id_keeps_no_record_alive(node, change):
    node.start(node.job(1, port=1))
    other = {"shepherd": [node.shepherds[1].pid, 1]} if change == "start time" else {"boot": "x"}
    node.edit_record(**other)
    assert node.free() == 3
    Records(node.host_dir).sweep()
    assert not Records(node.host_dir).all()


def test_what_a_dead_job_has_left_keeps_its_items(node):
    node.start(job := node.job(1, port=1))
    left = node.popen("/bin/sleep", "60", env={"SGE_JOB_SPOOL_DIR": str(job.spool.folder)})
    wait_for(psutil.Process(left.pid).environ)  # It is empty until exec is complete.
    node.kill_shepherd(1)
    Records(node.host_dir).sweep()
    assert f"left sleep (pid {left.pid}" in sample(node.probes[0])["port_trouble"]
    with pytest.raises(Busy):
        node.start(node.job(2, port=3))
    left.kill()
    left.wait()
    assert node.free() == 3


def test_a_late_epilog_frees_nothing_of_the_jobs_next_try(node):
    node.start(first := node.job(1, port=1))
    earlier = shutil.copytree(first.spool.folder, node.folder / "late/active_jobs/1.1")
    node.start(node.job(1, port=1))
    node.end(Job(ActiveJob(earlier), first.details))
    assert "port:p2" in Records(node.host_dir).holders()


def test_a_record_comes_back_when_run_dir_is_deleted(node):
    node.start(node.job(1, port=2))
    assert node.free() == 1
    shutil.rmtree(node.host_dir)
    assert node.free() == 1
    shutil.rmtree(node.host_dir)
    assert node.start(node.job(2, port=1))["SGE_HGR_port"] == "p3"


def test_a_job_that_asks_for_nothing_needs_no_qmaster_and_no_probe(node):
    node.free()
    job = Job(node.job(1, port=0, other=1).spool, lambda: pytest.fail("qmaster was asked"))
    assert not node.probes[0].is_needed_for(job)
    assert node.probes[0].is_needed_for(node.job(2, port=1))
    node.probes = []
    assert node.start(job) == {"SGE_HGR_port": "", "PORTS": ""}


def test_where_execds_copy_of_the_job_cannot_be_read_qmaster_decides(node):
    node.free()
    job = node.job(1, port=1)
    write(node.folder / "spool/jobs/00/0000/0001.1", "another format")
    assert node.probes[0].is_needed_for(job) and node.start(job)["SGE_HGR_port"] == "p1"


def test_a_job_with_ids_of_another_rsmap_keeps_the_sites_variables(node):
    job = node.job(1)
    write(job.spool.folder / "environment", "SGE_HGR_sites_port=7\n")
    assert node.start(job) == {"SGE_HGR_port": ""}


def test_a_slave_hosts_tasks_share_what_was_claimed_before_the_first(node):
    task = node.job(1, "1.node1", port=1)
    facts = {"job_owner": "alice", "host": "node1", "host_slots": "2"}

    def without_service():
        return work.run(work.Hook("task", "node1", f"{node.folder}/run", str(task.spool.folder)))

    node.free()
    assert without_service()[0] == WAIT
    node.start(Job(SlaveJob(task.spool.job_folder, facts), task.details))
    assert node.start(task)["SGE_HGR_port"] == "p1 p2" and node.free() == 1
    assert without_service() == (START, "SGE_HGR_port=p1 p2\nPORTS=p1,p2")
    shutil.rmtree(node.host_dir)
    assert without_service() == (START, "SGE_HGR_port=p1 p2\nPORTS=p1,p2")
    shutil.rmtree(task.spool.job_folder)
    assert node.free() == 3


def test_claimers_are_asked_by_their_stages_and_a_server_is_owed_before_it_answers(node):
    asked = []

    class Checker(Claimer):
        name = "checker"

        def claim(self, job):
            asked.append((self.name, node.free(), lifecycle.owed_by(job.spool, node.host_dir)))

    class Server(Checker):
        name = "server"

        def claim(self, job):
            super().claim(job)
            return Grant({"room": ["r1"]})

        def release(self, job, ids):
            asked.append(ids)

    claimers, job = [Server(), *node.probes, Checker()], node.job(1, port=1)
    assert [claimer.stage for claimer in claimers] == [Stage.SERVER, Stage.HOST, Stage.CHECK]
    assert lifecycle.start(job, claimers, node.host_dir, None).variables["SGE_HGR_room"] == "r1"
    lifecycle.end(job, claimers, node.host_dir, lambda claimer: claimer)
    assert asked == [("checker", 3, {}), ("server", 2, {"server": []}), ["r1"]]


@pytest.mark.parametrize(("amount", "opened"), [(0, ""), (2, "x0\nx1\n")])
def test_the_kernel_denies_a_fenced_job_all_but_its_own_nodes(fenced, amount, opened):
    job = fenced.job(1, fpga=amount)
    fenced.start(job, job.spool.shepherd)
    assert fenced.shepherds[1].communicate("\n")[0] == opened


def test_a_fenced_jobs_items_outlast_its_epilog_and_its_cgroup_goes_with_the_last_process(fenced):
    fenced.start(job := fenced.job(1, fpga=1), job.spool.shepherd)
    (cgroup,) = Records(fenced.host_dir).of(job.spool).fence.cgroups
    left = fenced.popen("/bin/sleep", "60", env={})
    with open(f"{cgroup}/cgroup.procs", "w") as members:
        members.write(str(left.pid))
    fenced.end(job)
    fenced.kill_shepherd(1)
    Records(fenced.host_dir).sweep()
    assert fenced.free() == 2
    left.kill()
    left.wait()
    Records(fenced.host_dir).sweep()
    assert fenced.free() == 3 and not os.path.exists(cgroup)


def test_the_manifest_loses_a_probe_that_has_left_the_host(node):
    node.free()
    Manifest.keep_only(node.host_dir, ["port"])
    assert Manifest.read(node.host_dir).consumables == {"port"}
    Manifest.keep_only(node.host_dir, [])
    assert not (node.host_dir / "manifest.json").exists()


def test_an_item_whose_release_the_config_has_lost_is_not_given_again(node):
    class Wiped(Devices):
        def release(self, job, ids):
            pytest.fail("the epilog has no such probe")

    node.probes = [replace(make_probe(Wiped, "port", ids="p[1-3]"), site=node.probes[0].site)]
    node.start(job := node.job(1, port=1))
    lifecycle.end(job, [], node.host_dir, lambda claimer: claimer)
    assert "p1 is sick: job 1.1 was not released" in sample(node.probes[0])["port_trouble"]


def test_an_item_whose_release_hangs_is_not_given_again(node):
    class Wiped(Devices):
        def release(self, job, ids):
            time.sleep(600)

    node.probes = [replace(make_probe(Wiped, "port", ids="p[1-3]"), site=node.probes[0].site)]
    node.start(job := node.job(1, port=1))
    lifecycle.end(job, node.probes, node.host_dir, lambda claimer: claimer, time.monotonic())
    assert "took too long" in sample(node.probes[0])["port_trouble"] and node.free() == 2


def test_a_record_that_a_crash_has_damaged_holds_no_job_back(node):
    node.start(node.job(1, port=1))
    (path,) = Records(node.host_dir).all()
    path.write_bytes(bytes(100))
    with pytest.raises(Error, match="is damaged"):
        node.free()
    os.utime(path, (0, 0))
    assert node.start(node.job(2, port=3))["SGE_HGR_port"] == "p1 p2 p3"


def test_a_requeued_parallel_job_does_not_revive_its_last_tries_record(node):
    node.start(first := node.job(1, "1.node1", port=1))
    node.popen("/bin/sleep", "60", env={"SGE_JOB_SPOOL_DIR": str(first.spool.folder)})
    shutil.rmtree(first.spool.job_folder)
    assert node.start(node.job(1, "1.node1", port=1))["SGE_HGR_port"] == "p2"
    assert "p1 is busy: job 1.1 is gone" in sample(node.probes[0])["port_trouble"]


def test_a_job_that_asks_for_nothing_does_not_wait_for_a_claim_that_hangs(fenced):
    fenced.free()
    with Records(fenced.host_dir).choosing(fenced.job(1, fpga=1).spool):
        fenced.start(job := fenced.job(2), job.spool.shepherd)
    assert fenced.shepherds[2].communicate("\n")[0] == ""


def test_after_a_failure_to_fence_the_host_offers_nothing_for_a_while(fenced):
    fenced.free()
    for age, free in ((1, 0), (PAUSE + 1, 3)):
        with Manifest.editing(fenced.host_dir) as manifest:
            manifest.fence_failure = time.time() - age, "this host cannot fence"
        readings = {r.name: r.value for r in fenced.probes[0].sample() if isinstance(r, Reading)}
        assert readings["fpga"] == free


def test_the_cgroup_of_a_prolog_that_failed_goes_at_the_next_start(fenced):
    fenced.free()
    with pytest.raises(Busy):
        fenced.start(job := fenced.job(1, fpga=4), job.spool.shepherd)
    abandoned = cgroups.of(job.spool.shepherd).path
    assert abandoned.name == f"loadsensors-1.1-{job.spool.shepherd}"
    fenced.kill_shepherd(1)
    fenced.start(job := fenced.job(2), job.spool.shepherd)
    assert not os.path.exists(abandoned)


@pytest.mark.parametrize(
    ("name", "content", "owed"),
    [
        ("loadsensors.release", '{"board": ["a"]}', {"board": ["a"]}),
        ("environment", "LOADSENSORS_LEASE=0acb\n", {"cell_server": []}),
        ("environment", "LOADSENSORS_LEASE=0acb\nLOADSENSORS_LEASE=\n", {}),
    ],
)
def test_a_job_of_an_earlier_release_owes_what_that_release_noted(node, name, content, owed):
    write((job := node.job(1)).spool.folder / name, content)
    assert lifecycle.owed_by(job.spool, node.host_dir) == owed


def test_a_fault_of_the_host_is_shown_before_a_users_mistake_and_then_lapses(tmp_path):
    failed_starts.note(tmp_path, 1, "waits: no disk")
    failed_starts.note(tmp_path, 2, "is refused: half a GPU")
    assert failed_starts.summary(tmp_path) == "job 1 waits: no disk | job 2 is refused: half a GPU"
    failed_starts.clear(tmp_path, 1)
    os.utime(tmp_path / "failed-starts/2", (0, 0))
    assert failed_starts.summary(tmp_path) == "ok"
