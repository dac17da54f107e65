"""What a job can open. A node without a driver gives ENXIO if it may be opened, and else EPERM."""

import os
import shutil
import signal
import stat

import pytest

from loadsensors.claims.manifest import Manifest
from tests.support.programs import script, write
from tests.support.waiting import wait_for

FENCED = "probes: {gpu: {kind: gpu, fence: true}}"
FROM_NODE1 = "-masterq", "all.q@node1"
CAPABILITIES, FPGAS = 240, 241  # Majors that are kept for local use.


@pytest.fixture
def start(start_cluster):
    sites = []

    def start(cgroups="v2", **options):
        sites.append(site := start_cluster(cgroups=cgroups, **options))
        site.drivers = site.add_gpus(**dict.fromkeys(site.nodes, 4))
        site.gpus = site.drivers["node1"].gpus
        (site.dir / "dev").mkdir()
        add_nodes(site, 195, ctl=255, **{f"gpu{gpu.index}": gpu.minor for gpu in site.gpus})
        site.opens = script(
            site.dir / "opens",
            f"""
            cd {site.dir}/dev
            echo $(for node in *; do cat $node 2>&1 | grep -q 'not permitted' || echo $node; done)
            """,
        )
        return site

    yield start
    assert not any(site.queues_in_error() for site in sites)


def add_nodes(site, major, **minors):
    for name, minor in minors.items():
        os.mknod(path := site.dir / "dev" / name, stat.S_IFCHR, os.makedev(major, minor))
        path.chmod(0o666)


def first_line(site, job, task=None):
    return wait_for(lambda: site.output(job, task).partition("\n")[0], 60)


def doctor(site):
    return site.loadsensors("doctor", check=False).stdout


@pytest.mark.parametrize("cgroups", ["v1", "v2"])
def test_every_kind_of_job_opens_what_it_was_given_and_nothing_else(start, cgroups):
    site = start(cgroups)
    site.add_pe("mpi", "$round_robin")
    programs = (f"{a}_{b}" for a in ("qlogin", "rlogin") for b in ("command", "daemon"))
    site.set_global(**dict.fromkeys(programs, "builtin"))
    add_nodes(site, FPGAS, x0=0, x1=1)
    site.setup(f"""
        probes:
          gpu: {{kind: gpu, fence: true}}
          fpga: {{kind: devices, paths: "{site.dir}/dev/x[0-9]", fence: true}}
        """)
    here, opens = ("-l", "h=node1"), site.opens
    array = site.submit(f"{opens}; exec sleep 600", "-t", "1-2", "-l", "gpu=1,fpga=1", *here)
    assert {first_line(site, array, task) for task in (1, 2)} == {"ctl gpu0 x0", "ctl gpu1 x1"}
    shown = site.runs(
        "-l", "gpu=2", *here, script=f"{opens}; echo $CUDA_VISIBLE_DEVICES $SGE_HGR_gpu"
    )
    assert shown.splitlines() == ["ctl gpu2 gpu3", "0,1 2 3"]
    assert site.runs(*here, script=opens) == "ctl"
    remote = site.run("qrsh", "-now", "n", "-l", "gpu=1", *here, opens, user="alice")
    assert remote.stdout == "ctl gpu2\n"
    assert site.login("qlogin", opens, "-l", "gpu=2", *here) == "ctl gpu2 gpu3"
    assert site.login("qrsh", opens, *here) == "ctl"

    tasks = "; ".join(f"qrsh -inherit {host} {opens}" for host in ("node1", "node2", "node2"))
    parallel = "-pe", "mpi", "4", *FROM_NODE1
    assert "only the service can fence them" in doctor(site)
    early = site.submit(tasks, *parallel)
    wait_for(lambda: list(site.spool("node1").glob(f"active_jobs/{early}.1/*/job_pid")))
    assert "ctl" not in site.output(early)  # Its first task waits for the service.
    for host in site.nodes:
        site.serve(host)
    wait_for(lambda: site.state(early) is None and "0 problems" in doctor(site), 40)
    assert site.output(early).split() == ["ctl"] * 3
    given = site.runs(*parallel, "-l", "gpu=1", script=tasks)
    assert given.splitlines() == ["ctl gpu2 gpu3", "ctl gpu0 gpu1", "ctl gpu0 gpu1"]

    site.delete_all_jobs()
    wait_for(lambda: not site.cgroups.children())


def test_a_mig_instance_is_fenced_from_the_others_on_its_gpu(start):
    site = start(nodes=1)
    instances = site.gpus[0].enable_mig(["1g.10gb", "1g.10gb"])
    (driver := site.dir / "driver/nvidia-caps").mkdir(parents=True)
    gpu, minors = f"gpu{site.gpus[0].minor}", {"gi1": 12, "gi1/ci0": 13, "gi2": 21, "gi2/ci0": 22}
    rows = [f"{gpu}/{path}/access {minor}" for path, minor in minors.items()]
    write(driver / "mig-minors", "\n".join(["config 1", "monitor 2", *rows]))
    (site.dir / f"driver/nvidia/capabilities/{gpu}/mig/gi1").mkdir(parents=True)
    write(site.dir / "devices", f"Character devices:\n{CAPABILITIES} nvidia-caps\n")
    add_nodes(site, CAPABILITIES, **{path.replace("/", ""): n for path, n in minors.items()})
    mounts = (f"mount --bind {site.dir}/{name} /proc/{name}" for name in ("driver", "devices"))
    site.restart_execd("node1", "; ".join(mounts))
    site.setup("probes: {gpu: {kind: gpu, fence: true, mig: [1g.10gb]}}")

    first = site.submit(f"{site.opens}; exec sleep 600", "-l", "gpu_1g.10gb=1")
    assert first_line(site, first) == "ctl gi1 gi1ci0 gpu0"
    second = site.runs("-l", "gpu_1g.10gb=1", script=f"{site.opens}; echo $CUDA_VISIBLE_DEVICES")
    assert second.splitlines() == ["ctl gi2 gi2ci0 gpu0", instances[1].uuid]
    assert site.runs("-l", "gpu=1", script=site.opens) == "ctl gpu1"


def test_the_cgroup_tells_a_jobs_processes_and_goes_with_the_last(start):
    site = start(nodes=1)
    site.setup(FENCED)
    job = site.submit("echo $$; exec env -i JOB_ID=99 sleep 600", "-l", "gpu=1")
    site.gpus[0].start_process(pid := int(first_line(site, job)))
    stranger = site.popen("sleep", "600", host="node1", user="alice", env={"JOB_ID": job})
    site.gpus[0].start_process(stranger.pid)
    trouble = wait_for(lambda: site.load_values("node1").get("gpu_trouble"))
    assert f"pid {stranger.pid}" in trouble and f"pid {pid}" not in trouble
    site.gpus[0].end_process(stranger.pid)
    site.gpus[0].end_process(pid)

    os.kill(int((site.spool("node1") / f"active_jobs/{job}.1/pid").read_text()), signal.SIGKILL)
    wait_for(lambda: f"left sleep (pid {pid}" in site.load_values("node1").get("gpu_trouble", ""))
    assert len(site.cgroups.children()) == 1
    os.kill(pid, signal.SIGKILL)
    site.wait_for_values(gpu="4")
    wait_for(lambda: not site.cgroups.children())


def test_a_host_that_cannot_fence_starts_no_job_and_says_why(start):
    site = start(nodes=1)
    site.restart_execd("node1", "mount -o remount,bind,ro /sys/fs/cgroup")
    site.setup(FENCED)
    jobs = [site.submit("echo ran", *request) for request in (["-l", "gpu=1"], [])]
    wait_for(lambda: "this host cannot fence" in (said := doctor(site)) and "Read-only" in said)
    site.wait_for_values(gpu="0")
    assert all("cannot fence" in first_line(site, job) for job in jobs)
    assert not any("ran" in site.output(job) for job in jobs)

    site.configure("probes: {gpu: {kind: gpu}}")
    wait_for(lambda: all("ran" in site.output(job) for job in jobs), 60)
    wait_for(lambda: not Manifest.read(site.dir / "run/node1").fences)


def test_the_limits_around_execd_stay_and_a_v1_list_that_we_cannot_narrow_is_refused(start):
    site = start("v1", nodes=1)
    site.cgroups.shell("echo 'c 195:255 rwm' >$own/devices.deny")
    site.setup(FENCED)
    assert site.runs("-l", "gpu=1", script=site.opens) == "gpu0"

    wait_for(lambda: not site.cgroups.children())
    allow = "for own_major in 1 5 195; do echo c $own_major:'*' rwm >$own/devices.allow; done"
    wait_for(lambda: site.cgroups.shell(f"echo a >$own/devices.deny && {allow} && echo ok || true"))
    assert "allows 195:*" in first_line(site, site.submit(site.opens, "-l", "gpu=1"))


def test_a_broken_config_or_driver_lets_plain_jobs_run_within_a_fence(start):
    site = start(nodes=1)
    site.setup(FENCED)
    site.drivers["node1"].fail("count", 18)
    assert site.runs(script=site.opens) == "ctl"
    site.configure(FENCED.replace("fence", "fnce"))
    assert site.runs(script=site.opens) == "ctl"


def test_a_lost_run_dir_leaves_no_cgroup_and_a_slow_driver_no_gap(start):
    site = start(nodes=1)
    site.setup(FENCED)
    first_line(site, site.submit("echo ran; exec sleep 600"))
    shutil.rmtree(site.dir / "run", ignore_errors=True)
    site.delete_all_jobs()
    site.runs("-l", "gpu=1")
    wait_for(lambda: not site.cgroups.children())

    site.stop_execd("node1")
    site.drivers["node1"].hang("init")
    with Manifest.editing(site.dir / "run/node1") as manifest:
        manifest.probes["gpu"].denied = None
    site.start_execd("node1")
    wait_for(lambda: Manifest.read(site.dir / "run/node1").fences)


def test_the_sites_hooks_are_fenced_only_if_they_run_as_the_owner(start):
    site = start(nodes=1)
    log = write(site.home / "hooks", "", 0o666)
    hook = script(site.dir / "hook", f"{site.opens} >>{log}")
    for user, opened in {"": "ctl gpu0", "root@": "ctl gpu0 gpu1 gpu2 gpu3"}.items():
        site.set_global(prolog=f"{user}{hook}", epilog=f"{user}{hook}")
        site.setup(FENCED)
        site.runs("-l", "gpu=1")
        assert log.read_text().splitlines()[-2:] == [opened] * 2


def test_a_job_that_systemd_will_move_finds_its_scope_fenced(start):
    """As Open Cluster Scheduler 9.1 does it: the job's config names a scope, which the job
    enters after the prolog. Here a prolog around ours does both."""
    site = start(nodes=1)
    if site.qconf("-help").startswith("OCS 9.1"):
        pytest.skip("its own shepherd would heed that config, and finds no systemd")
    site.restart_execd("node1", "mount --bind $own /sys/fs/cgroup")
    site.setup(FENCED)
    ours = site.qconf("-sconf").partition("\nprolog")[2].partition("\n")[0].strip()
    launcher, arguments = ours.removeprefix("root@").split(" ", 1)
    scope = "/sys/fs/cgroup/ocs.slice/ocs-jobs.slice/ocs.$JOB_ID.scope"
    prolog = script(
        site.dir / "prolog",
        f"""
        printf '%s\\n' enable_systemd=1 systemd_slice=ocs-jobs.slice \\
            systemd_scope=ocs.$JOB_ID.scope >>$SGE_JOB_SPOOL_DIR/config
        {launcher} "$@" && echo $PPID >{scope}/cgroup.procs
        """,
    )
    site.set_global(prolog=f"root@{prolog} {arguments}")
    shown = site.runs(
        "-l", "gpu=1", script=f"{site.opens}; sed -n 's,^0::.*/,,p' /proc/self/cgroup"
    )
    assert shown.splitlines() == ["ctl gpu0", "ocs.1.scope"]
    wait_for(lambda: site.cgroups.children() == ["ocs.slice", "ocs.slice/ocs-jobs.slice"])


RESPAWNING = """
import os, sys, time
while os.path.exists(sys.argv[1]):
    time.sleep(0.001)
    if os.fork():
        os._exit(0)
"""


def test_a_daemon_that_respawns_itself_keeps_its_jobs_gpus(start):
    site = start(nodes=1)
    site.set_global(execd_params="ENABLE_ADDGRP_KILL=false")
    site.setup(FENCED)
    alive, daemon = write(site.home / "alive", ""), write(site.home / "daemon.py", RESPAWNING)
    detach = f"setsid env -i /usr/bin/python3 {daemon} {alive} & sleep 1"
    assert site.runs("-l", "gpu=4", script=detach) == ""
    try:
        wait_for(lambda: "is gone" in site.load_values("node1").get("gpu_trouble", ""))
        looks = (site.loadsensors("gpus", host="node1").stdout for _ in range(3))
        assert not any("free" in listed for listed in looks)
    finally:
        alive.unlink()
    site.wait_for_values(gpu_free="4")
