"""What only Open Cluster Scheduler has: scopes, HOST, RSMAPs, and jobs without a group id."""

import os
import re
import signal

import pytest

from tests.support.forks import only_on_ocs
from tests.support.licences import LicenceServer
from tests.support.waiting import wait_for

pytestmark = only_on_ocs

SHOW = 'echo "$(hostname) [$CUDA_VISIBLE_DEVICES] [$SGE_HGR_gpu]"'
HOLD = f"{SHOW}; exec sleep 600"
ON_BOTH = f"{SHOW}; qrsh -inherit node2 '{SHOW}'; exec sleep 600"
FROM_NODE1 = ("-scope", "master", "-q", "all.q@node1")
PUSHED = "probes: {gpu: {kind: gpu, push: true}}"


@pytest.fixture
def site(start_cluster):
    site = start_cluster()
    site.drivers = site.add_gpus(node1=8, node2=8)
    site.add_pe("mpi", "2", job_is_first_task="TRUE")
    yield site
    assert site.queues_in_error() == []


def serve_both(site):
    services = [site.serve(host) for host in site.nodes]
    for host in site.nodes:
        site.wait_for_values(host, loadsensors_push="ok")
    return services


def lines(site, job, count):
    wait_for(lambda: site.output(job).count("\n") >= count, 40)
    return site.output(job).splitlines()


def shown(site, host, indices, ids=None):
    uuids = ",".join(site.drivers[host].gpus[index].uuid for index in indices)
    return f"{host} [{uuids}] [{ids or ' '.join(map(str, indices))}]"


def booked(site, host):
    return 8 - int(re.search(r"hc:gpu=(\d+)", site.run("qhost", "-h", host, "-F", "gpu").stdout)[1])


def doctor(site):
    return site.loadsensors("doctor", check=False).stdout


def add_map(site, name="gpu", **maps):
    site.add_complexes(f"{name} {name} RSMAP <= YES YES 0 0")
    for host, ids in maps.items():
        site.qconf("-mattr", "exechost", "complex_values", f"{name}={ids}", host)


@pytest.mark.parametrize(
    ("per", "cases"),
    [
        (
            "slot",
            {
                "mpi 4 -l gpu=1": (2, 2),
                "mpi 4 -scope master -l gpu=3": (3, 0),
                "mpi 4 -scope slave -l gpu=2": (2, 4),
                "mpi 4 -scope master -l gpu=3 -scope slave -l gpu=1": (4, 2),
                "apart 4 -scope master -l gpu=3 -scope slave -l gpu=1": (5, 2),
            },
        ),
        ("job", {"mpi 4 -l gpu=3": (3, 0), "mpi 4 -scope master -l gpu=2": (2, 0)}),
        ("host", {"mpi 4 -l gpu=3": (3, 3), "mpi 4 -scope master -l gpu=2": (2, 0)}),
    ],
    ids=["slot", "job", "host"],
)
def test_each_host_gives_what_the_scheduler_booked_there(site, per, cases):
    site.add_pe("apart", "2", job_is_first_task="FALSE")
    site.setup(f"probes: {{gpu: {{kind: gpu, push: true, per: {per}}}}}")
    serve_both(site)
    for request, counts in cases.items():
        for host in site.nodes:
            site.wait_for_values(host, seconds=90, gpu_free="8")
        job = site.submit(ON_BOTH, "-pe", *request.split(), *FROM_NODE1)
        given = [line.count("GPU-") for line in lines(site, job, 2)]
        assert given == [booked(site, host) for host in site.nodes] == list(counts), request
        site.delete_all_jobs()


def test_a_job_gets_the_gpus_of_the_sites_map_which_follows_their_health(site):
    add_map(site, node1="3(GPU1 GPU2 GPU3)", node2="8(0-7)")
    before, gpus = site.configuration(), site.drivers["node1"].gpus
    site.setup(PUSHED)
    services = serve_both(site)
    assert site.setup(PUSHED) == "Nothing to change.\n" and "0 problems" in doctor(site)

    site.loadsensors("gpus", "drain", "1", host="node1")
    site.wait_for_capacity(gpu="2(GPU2 GPU3)", loadsensors_withheld_gpu="GPU1")
    job = site.submit(HOLD, "-l", "gpu=1,h=node1")
    assert lines(site, job, 1) == [shown(site, "node1", [2], "GPU2")]
    gpus[3].start_process(1)
    site.wait_for_capacity(gpu="1(GPU2)")
    waiting = site.submit(HOLD, "-l", "gpu=2,h=node1")
    site.wait_until_scheduler_refuses(waiting)

    site.drivers["node1"].fail("count", 18)
    site.wait_for_capacity(gpu="0")
    services[0].kill()
    services[0] = site.serve("node1")
    site.drivers["node1"].heal()
    gpus[3].end_process(1)
    site.loadsensors("gpus", "resume", "1", host="node1")
    assert lines(site, waiting, 1) == [shown(site, "node1", [1, 3], "GPU1 GPU3")]
    site.wait_for_capacity(gpu="3(GPU1 GPU2 GPU3)", loadsensors_withheld_gpu="-")

    site.drivers["node2"].gpus[0].lose()
    site.wait_for_capacity("node2", gpu="7(1-7)")
    site.delete_all_jobs()
    for service in services:
        service.kill()
    site.loadsensors("setup", "--remove", "--apply")
    assert sorted(map(sorted, site.configuration())) == sorted(map(sorted, before))


def test_ids_keep_their_masks_and_a_map_that_we_cannot_read_is_left_alone(site):
    masked, odd = "2(GPU1:SCCScc GPU2:SccSCC)", "2(0-1:SCc 2-3:ScC)"
    add_map(site, node1=masked, node2=odd)
    site.setup(PUSHED)
    for host in site.nodes:
        site.serve(host)
    site.loadsensors("gpus", "drain", "1", host="node1")
    site.wait_for_capacity(gpu="1(GPU2:SccSCC)")
    job = site.submit(HOLD, "-l", "gpu=1,h=node1")
    assert lines(site, job, 1) == [shown(site, "node1", [2], "GPU2:SccSCC")]
    site.loadsensors("gpus", "resume", "1", host="node1")
    site.wait_for_capacity(gpu=masked)
    wait_for(lambda: "cannot read" in site.load_values("node2").get("loadsensors_push", ""))
    assert f"node2: cannot read the RSMAP gpu={odd}" in doctor(site)
    assert site.complex_values("node2")["gpu"] == odd


def test_each_host_of_a_parallel_job_gets_its_own_ids(site):
    uuids = [gpu.uuid for gpu in site.drivers["node2"].gpus[5:7]]
    add_map(site, node2=f"2({' '.join(uuids)})")
    site.setup(PUSHED)
    serve_both(site)
    assert site.complex_values("node1")["gpu"] == "8(0-7)"
    job = site.submit(ON_BOTH, "-pe", "mpi", "4", "-l", "gpu=1", *FROM_NODE1)
    slave = shown(site, "node2", [5, 6], " ".join(uuids))
    assert lines(site, job, 2) == [shown(site, "node1", [0, 1]), slave]


def test_doctor_tells_of_a_map_that_holds_jobs_back(site):
    add_map(site, node1="2(GPU0 GPU8)", node2="2(left left)")
    site.setup("probes: {gpu: {kind: gpu}}")
    wait_for(lambda: "node1: the RSMAP gpu has GPU8, and there are 8 here" in doctor(site))
    assert "node2: the RSMAP gpu lists left twice" in doctor(site)
    site.loadsensors("gpus", "drain", "0", host="node1")
    site.submit(SHOW, "-l", "gpu=1,h=node1")
    site.submit(SHOW, "-l", "gpu=1,h=node2")
    wait_for(lambda: "With `push: true`" in (said := doctor(site)) and "names no GPU" in said)


def test_what_the_master_task_wishes_of_its_gpu_does_not_bind_the_others(site):
    # Only one, since the scheduler wants such a load value of all the job's hosts.
    site.drivers["node2"].gpus[0].set(memory=2**34)
    site.setup(PUSHED)
    serve_both(site)
    slaves = "-scope", "slave", "-q", "all.q@node2", "-l", "gpu=1"
    site.add_pe("one", "1", job_is_first_task="TRUE")
    job = site.submit(ON_BOTH, "-pe", "one", "2", *FROM_NODE1, "-l", "gpu=1,gpu_mem=30G", *slaves)
    assert lines(site, job, 2) == [shown(site, host, [0]) for host in site.nodes]


def test_a_map_may_list_the_ids_of_devices(site):
    add_map(site, "port", node1="2(p2 p3)")
    site.setup('probes: {port: {kind: devices, ids: "p[1-3]", push: true}}')
    serve_both(site)
    site.loadsensors("devices", "drain", "p2", host="node1")
    site.wait_for_capacity(port="1(p3)")
    assert site.runs("-l", "port=1", script="echo $SGE_HGR_port") == "p3"
    problem, *_, count = doctor(site).splitlines()[1:]
    assert "node2: the RSMAP port lists no ids" in problem and count.startswith("1 problem")


def test_a_map_that_is_not_ours_keeps_its_variables(site):
    add_map(site, "card", node1="2(a b)", node2="2(a b)")
    site.setup(PUSHED)
    serve_both(site)
    show = 'echo "$CUDA_VISIBLE_DEVICES $SGE_HGR_card"'
    tasks = (f"qrsh -inherit -v CUDA_VISIBLE_DEVICES=6 {host} '{show}'" for host in site.nodes)
    request = "-v", "CUDA_VISIBLE_DEVICES=7", "-pe", "mpi", "4", "-l", "card=1", *FROM_NODE1
    printed = site.runs(*request, script="; ".join([show, *tasks]))
    assert printed.splitlines() == ["7 a b", "6 a b", "6 a b"]
    assert site.complex_values("node1")["card"] == "2(a b)"


def test_jobs_without_a_group_id_are_tracked_all_the_same(site):
    site.set_global(execd_params="USAGE_COLLECTION=NONE")
    site.add_pool('ids: "c[1-2]", hosts: "node[1-2]"', PUSHED)
    serve_both(site)
    parallel = site.submit(ON_BOTH, "-pe", "mpi", "4", "-l", "gpu=1", *FROM_NODE1)
    assert lines(site, parallel, 2) == [shown(site, host, [0, 1]) for host in site.nodes]

    job = site.submit("echo $$; exec sleep 600", "-l", "gpu=1,cells=1,h=node1")
    pid = int(lines(site, job, 1)[0])
    os.kill(int((site.spool("node1") / f"active_jobs/{job}.1/pid").read_text()), signal.SIGKILL)
    wait_for(lambda: site.cells.pool().lost)
    wait_for(lambda: "is gone" in site.load_values("node1").get("gpu_trouble", ""))
    assert site.load_values("node1")["gpu_trouble"].count("pid ") == 1
    assert f"sleep (pid {pid}" in doctor(site) and site.cells.pool().free == 1
    os.kill(pid, signal.SIGKILL)
    site.wait_for_values(gpu_free="6")
    wait_for(lambda: site.cells.pool().free == 2)


def test_seats_for_master_and_slave_tasks_are_a_jobs_own(site):
    licences = LicenceServer(site.dir / "flexlm", issued=10)
    options = f"run: {licences.lmstat}, features: {{cad: CAD}}, per: slot, interval: 1s"
    site.setup(f"probes: {{lic: {{kind: flexlm, {options}, push: true, hosts: master}}}}")
    site.serve("master")
    site.wait_for_capacity("global", cad="10")
    request = "-pe", "mpi", "4", "-scope", "slave", "-l", "cad=1", *FROM_NODE1, "-l", "cad=2"
    site.submit(f"{licences.use} 0 'sleep 600' & " * 6 + "wait", *request)
    wait_for(lambda: licences.in_use() == 6, 40)
    assert "5 used by jobs, 1 used outside" in site.loadsensors("probe", "lic").stdout
    site.wait_for_capacity("global", cad="9")


def test_a_host_that_may_not_ask_for_a_group_offers_nothing(site):
    site.setup('probes: {seats: {kind: static, value: 1, consumable: true, hosts: "@allhosts"}}')
    site.make_plain_exec_host("node2")
    report = site.loadsensors("report", host="node2", check=False).stdout
    assert "node2:seats:0" in report and "neither submit nor admin" in report


def test_cells_may_be_asked_for_the_master_task(site):
    site.add_pool('ids: "c[1-4]", hosts: "node[1-2]"')
    request = "-pe", "mpi", "4", *FROM_NODE1, "-l"
    assert site.runs(*request, "cells=2", script="echo $SGE_HGR_cells") == "c1 c2"
    assert site.runs(*request, "cells_ids=c2+c4", script="echo $SGE_HGR_cells") == "c2 c4"
