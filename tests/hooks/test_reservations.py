"""A large job keeps its turn, and a job waits for its GPUs instead of being requeued."""

import pytest

from tests.support.forks import IS_OCS
from tests.support.licences import LicenceServer
from tests.support.programs import script
from tests.support.waiting import wait_for

GIB = 2**30
SHOW = "echo $SGE_HGR_gpu $RESTARTED"
HOLD = f"{SHOW}; exec sleep 600"


@pytest.fixture
def site(start_cluster):
    site = start_cluster(nodes=1)
    site.gpus = site.add_gpus(node1=4)["node1"].gpus
    site.set_scheduler(max_reservation=4, weight_priority=100)
    return site


def reserve(site):
    """One GPU is in use, a job has reserved all four, and a small job waits behind it."""
    first = site.submit(HOLD, "-l", "gpu=1,h_rt=600")
    wait_for(lambda: site.output(first), 40)
    large = site.submit("echo ran", "-R", "y", "-l", "gpu=4,h_rt=600")
    site.wait_for_values(gpu_free="3")
    small = site.submit(HOLD, "-p", "-1000", "-l", "gpu=1,h_rt=3600")
    site.wait_until_scheduler_refuses(small)
    return first, large, small


@pytest.mark.parametrize("push", [False, True])
def test_a_reservation_of_gpus_holds_and_outlasts_outside_use(site, push):
    site.setup(f"probes: {{gpu: {{kind: gpu, push: {push}, timeout: 20s}}}}")
    if push:
        site.serve()
    first, large, small = reserve(site)
    site.gpus[3].start_process(1)
    site.wait_for_values(gpu_free="2")
    site.wait_until_scheduler_refuses(small)
    site.gpus[3].end_process(1)
    site.wait_for_values(gpu_free="3")
    site.wait_until_scheduler_refuses(small)
    site.gpus[3].start_process(1)
    site.wait_for_values(gpu_free="2")
    site.run("qdel", first)
    site.wait_for_values(gpu_free="3")
    site.wait_until_scheduler_refuses(small)
    site.gpus[3].end_process(1)
    assert wait_for(lambda: site.output(large), 40) == "ran\n"


def test_a_reservation_of_licences_holds_without_push(site):
    server = LicenceServer(site.dir / "licences", 4)
    options = f"run: {server.lmstat}, interval: 1s, features: {{cad: CAD}}"
    site.qconf("-ah", "node1")
    site.setup(f"probes: {{lic: {{kind: flexlm, {options}}}}}")
    first = site.submit(f"{server.use} 0 'echo up; sleep 600'", "-l", "cad=1,h_rt=600")
    wait_for(lambda: site.output(first), 40)
    site.wait_for_values("global", cad="4", cad_free="3")
    site.submit("true", "-R", "y", "-l", "cad=4,h_rt=600")
    small = site.submit(HOLD, "-p", "-1000", "-l", "cad=1,h_rt=3600")
    site.wait_until_scheduler_refuses(small)
    for outsiders, free in ((1, "2"), (0, "3")):
        server.set_outsiders(outsiders)
        site.wait_for_values("global", cad_free=free)
        site.wait_until_scheduler_refuses(small)
    site.qconf("-as", "node1", "-dh", "node1")
    # The probe can no longer see complex_values, and reserves by itself.
    site.wait_for_values("global", cad="4" if IS_OCS else "0", cad_free="3")


def test_an_urgent_job_waits_in_its_prolog_for_the_gpus_of_a_rescheduled_job(site):
    site.set_global(epilog=script(site.dir / "epilog", "sleep 3"))
    site.setup("probes: {gpu: {kind: gpu}}")
    victim = site.submit(HOLD, "-r", "y", "-p", "-500", "-l", "gpu=4")
    wait_for(lambda: site.output(victim), 40)
    urgent = site.submit(HOLD, "-l", "gpu=4", user="bob")
    site.run("qmod", "-rj", victim)
    assert wait_for(lambda: site.output(urgent), 60) == "0 1 2 3 0\n"


def test_a_job_for_a_busy_model_waits_in_the_queue(site):
    for gpu in site.gpus[:2]:
        gpu.set(model="NVIDIA H100", memory=80 * GIB)
    site.setup("probes: {gpu: {kind: gpu, prolog_waits: 7s}}")
    holders = [site.submit(HOLD, "-l", "gpu=1,gpu_model=*H100*") for _ in range(2)]
    site.wait_for_values(gpu_free="2", gpu_model="NVIDIA_A100-SXM4-40GB", gpu_mem=str(40 * GIB))
    job = site.submit(SHOW, "-l", "gpu=2,gpu_model=*H100*")
    site.wait_until_scheduler_refuses(job)
    # The scheduler cannot know that one free H100 is too few, until the prolog has found that.
    site.run("qdel", holders[0])
    assert "gpu=2 is needed, with 1 free" in wait_for(lambda: site.output(job), 60)
    site.wait_for_values(gpu_free="3", gpu_model="NVIDIA_A100-SXM4-40GB")
    assert site.runs("-l", "gpu=1", script=SHOW) in ("2 0", "3 0")
    site.run("qdel", holders[1])
    wait_for(lambda: site.output(job).endswith("\n0 1 0\n"), 60)
    assert site.output(job).count("waits") <= 2
