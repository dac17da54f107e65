"""Who has which GPU, what they used, and shares, on a real cell."""

import json
import os
import signal

import pytest

from tests.support.waiting import wait_for

GIB = 2**30
HOLD = "echo $$ $SGE_HGR_gpu$SGE_HGR_gpu_share; exec sleep 600"


@pytest.fixture
def site(start_cluster):
    site = start_cluster(cgroups="v2")
    site.drivers = site.add_gpus(node1=2, node2=1)
    site.gpus = site.drivers["node1"].gpus
    yield site
    assert site.queues_in_error() == []


def hold(site, request, **options):
    job = site.submit(HOLD, "-l", f"{request},h=node1", **options)
    pid, *ids = wait_for(lambda: site.output(job), 40).split()
    return job, int(pid), ids


def listed(site, *fields):
    rows = json.loads(site.loadsensors("gpus", "--cluster", "--json", user="bob").stdout)
    return [tuple(row[field] for field in fields) for row in rows]


def usage(site, *arguments):
    return json.loads(site.loadsensors("gpus", "usage", "--json", *arguments, user="alice").stdout)


def doctor(site):
    return site.loadsensors("doctor", check=False).stdout


def test_the_master_sees_every_gpu_and_managers_drain_from_there(site):
    site.setup("probes: {gpu: {kind: gpu}}")
    before = site.complex_values("node1")
    job, pid, _ = hold(site, "gpu=1")
    site.gpus[0].start_process(pid, 3 * GIB)
    site.gpus[0].set(utilisation=70)
    wanted = ("node1", "0", "assigned", f"{job}.1", "alice", 70, 3 * GIB)
    fields = "host", "gpu", "state", "job", "owner", "utilisation", "memory_used"
    wait_for(lambda: listed(site, *fields)[0] == wanted)
    assert "70%  3G/40G" in site.loadsensors("gpus", "--cluster").stdout

    refused = site.loadsensors("gpus", "drain", "node1:1", user="bob", check=False)
    assert refused.returncode == 1 and "manager" in refused.stderr
    for which, hint in {"nod1:1": 'did you mean "node1"', "node1:2": "node1 has: 0 1"}.items():
        assert hint in site.loadsensors("gpus", "drain", which, check=False).stderr
    done = site.loadsensors("gpus", "drain", "node1:1", "node2:0", "--reason", "fan, loud=1")
    assert sorted(done.stdout.splitlines()) == ["node1:1 is drained", "node2:0 is drained"]
    assert listed(site, "reason")[1:] == [("fan, loud=1",)] * 2
    site.loadsensors("gpus", "resume", "0", host="node2")
    assert site.loadsensors("gpus", "resume", "node1:1").stdout == "node1:1 is free\n"
    assert site.complex_values("node1") == before

    site.drivers["node1"].fail("count", 18)
    site.set_global(max_unheard="00:00:10")
    site.stop_execd("node2")
    wait_for(lambda: listed(site, "host", "state") == [(h, "silent") for h in site.nodes], 40)
    reasons = str(listed(site, "reason"))
    assert "mismatch" in reasons and "execd does not report" in reasons


def test_usage_outlasts_a_restart_and_a_killed_shepherd_and_waste_is_told(site):
    site.setup("""
        probes: {gpu: {kind: gpu, idle_after: 2s}}
        service: {metrics: "127.0.0.1:9480"}
        """)
    service = site.serve()
    site.gpus[0].set(utilisation=80, used=GIB // 2)
    wait_for(lambda: listed(site, "utilisation")[:1] == [(80,)], 40)
    job, pid, _ = hold(site, "gpu=2")
    started = (site.spool("node1") / f"active_jobs/{job}.1/job_pid").stat().st_mtime
    site.gpus[0].start_process(pid, 4 * GIB)
    wait_for(lambda: f"GPU 1 is assigned to job {job}.1 (alice): idle for over 2s" in doctor(site))
    assert "idle for over 2s" in site.loadsensors("gpus", host="node1", user="bob").stdout
    metrics = site.run("curl", "-s", "127.0.0.1:9480/metrics", host="node1").stdout
    for name, gpu, value in (("idle", 1, 1), ("idle", 0, 0), ("utilisation_percent", 0, 80)):
        (line,) = (
            n for n in metrics.splitlines() if f'_gpu_{name}{{gpu="{gpu}",job="{job}.1"' in n
        )
        assert 'owner="alice"' in line and line.endswith(f" {value}.0")
    assert "packed" not in metrics

    site.gpus[0].end_process(pid)
    service.kill()
    site.gpus[1].set(utilisation=1)
    wait_for(lambda: "idle" not in doctor(site))
    os.kill(int((site.spool("node1") / f"active_jobs/{job}.1/pid").read_text()), signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    (site.dir / "killed").touch()
    (row,) = wait_for(lambda: usage(site, "--job", job), 40)
    seconds = (site.dir / "killed").stat().st_mtime - started
    assert row["gpu_seconds"] == pytest.approx(2 * seconds, abs=6)
    assert row["utilisation"] == pytest.approx(40.25, abs=0.3)
    assert (row["peak_memory"], row["owner"], row["host"]) == (4.5 * GIB, "alice", "node1")

    sensor = site.qconf("-sconf").partition("\nload_sensor")[2].split()[0]
    site.set_global(load_sensor="none")
    site.wait_for_values(gpu=None)
    site.runs("-l", "gpu=1,h=node1", script="sleep 1", user="bob")
    site.set_global(load_sensor=sensor)
    (row,) = wait_for(lambda: usage(site, "--user", "bob"), 40)
    assert row["gpu_seconds"] >= 1 and (row["utilisation"], row["peak_memory"]) == (None, None)

    (site.common / "loadsensors-usage/node1").rename(site.dir / "unshared")
    wait_for(lambda: "do not arrive here" in doctor(site))


def test_shares_pack_lie_on_one_gpu_and_keep_it_from_going_whole(site):
    site.setup("probes: {gpu: {kind: gpu, shares: 4, push: true, fence: true, hosts: node1}}")
    site.serve()
    site.wait_for_capacity(gpu="2", gpu_share="4", gpu_parts="8")
    first, _, ids = hold(site, "gpu_share=3")
    assert ids == ["0/0", "0/1", "0/2"]
    second, _, ids = hold(site, "gpu_share=2", user="bob")
    assert ids == ["1/0", "1/1"]
    assert hold(site, "gpu_share=1")[2] == ["0/3"]
    for request in ("gpu=1", "gpu_share=3"):
        site.wait_until_scheduler_refuses(job := site.submit("true", "-l", request))
        assert not site.output(job)
        site.run("qdel", job)
    wanted = [("0", "shared", "3 shares"), ("0", "shared", "1 share"), ("1", "shared", "2 shares")]
    wait_for(lambda: sorted(listed(site, "gpu", "state", "reason")) == sorted(wanted))
    too_many = site.run("qsub", "-l", "gpu_share=5", "-b", "y", "true", user="alice", check=False)
    assert "lie on one GPU, which has 4" in too_many.stderr

    os.mknod(node := site.dir / "node", 0o20666, os.makedev(195, site.gpus[0].minor))
    node.chmod(0o666)
    shown = site.runs("-l", "gpu_share=1", script=f"echo $NVIDIA_VISIBLE_DEVICES; cat {node}")
    assert shown.startswith(site.gpus[1].uuid) and "not permitted" in shown

    site.run("qdel", second)
    assert hold(site, "gpu=1")[2] == ["1"]
    site.configure("probes: {gpu: {kind: gpu, hosts: node1}}")
    site.wait_for_values(gpu_share=None, gpu_free="0")
    site.run("qdel", first)
    wait_for(lambda: usage(site, "--job", first))


def test_a_backlog_of_whole_shared_and_model_jobs_does_not_bounce(site):
    site.gpus[1].set(model="NVIDIA H100", memory=80 * GIB)
    options = 'shares: 4, models: {h100: "*H100*"}, push: true, hosts: node1'
    site.setup(f"probes: {{gpu: {{kind: gpu, {options}}}}}")
    site.serve()
    site.wait_for_capacity(gpu_share="4")
    requests = ["gpu=1", "gpu_share=2", "gpu_h100=1", "gpu_share=3", "gpu=2", "gpu_share=1"] * 3
    jobs = [site.submit("echo ran; sleep 1", "-h", "-l", request) for request in requests]
    site.run("qrls", "-u", "alice")
    wait_for(lambda: not any(map(site.state, jobs)), 150)
    # The scheduler can hear of a job's end before the host has pushed what follows from it.
    assert sum(site.output(job) != "ran\n" for job in jobs) <= 1


def test_a_mere_submit_host_sees_every_gpu(start_cluster):
    site = start_cluster()
    site.add_gpus(node1=16)
    site.setup("probes: {gpu: {kind: gpu}}")

    def listed(**where):
        return site.loadsensors("gpus", "--cluster", **where).stdout

    assert wait_for(lambda: listed(host="node2", user="bob").count(" free ") == 16)
    assert listed(host="node2", user="bob") == listed()


def test_whole_hosts_and_ranges_are_drained_and_detached(site):
    site.setup('probes: {gpu: {kind: gpu}, port: {kind: devices, ids: "p[1-3]"}}')
    wait_for(lambda: len(listed(site, "state")) == 3, 40)
    assert "no exec host" in site.loadsensors("gpus", "drain", "node[1-3]", check=False).stderr
    done = site.loadsensors("gpus", "drain", "node[1-2]")
    assert done.stdout.count("is drained") == 3
    site.loadsensors("gpus", "resume", "node1:0-1")
    assert listed(site, "state") == [("free",), ("free",), ("drained",)]

    site.loadsensors("devices", "drain", "node2:port:p[1-2]")
    site.wait_for_values("node2", port_free="1")
    site.loadsensors("gpus", "detach", "node1")
    assert not site.drivers["node1"].open_handles()
    site.loadsensors("gpus", "attach", "@allhosts")
    site.wait_for_values(gpu_free="2")
