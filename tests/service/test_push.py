import time

import pytest

from loadsensors.claims import orders
from loadsensors.gridengine import packed
from loadsensors.gridengine.idle_calls import latest_turn
from tests.support.programs import write
from tests.support.waiting import wait_for


@pytest.fixture
def site(start_cluster):
    site = start_cluster(nodes=1)
    site.value = write(site.dir / "value", 2)
    site.setup(f"""
        probes:
          units: {{kind: file, path: {site.value}, consumable: true, capacity: 4, push: true}}
        """)
    return site


def test_outside_use_of_two_of_four_lets_exactly_two_jobs_run(site):
    service = site.serve()
    site.wait_for_capacity(units="2")
    site.wait_for_values(units="4", loadsensors_push="ok")
    jobs = [site.submit("sleep 600", "-l", "units=1") for _ in range(4)]
    wait_for(lambda: len(site.running()) == 2)
    site.wait_until_scheduler_refuses(jobs[2])
    write(site.value, 3)
    wait_for(lambda: site.running() == jobs[:3])

    service.kill()
    site.wait_for_values(units="3", loadsensors_push="no service")


def test_a_pushed_value_without_a_total_is_limited_by_its_capacity_alone(start_cluster):
    site = start_cluster(nodes=1)
    value = write(site.dir / "value", 1)
    site.setup(f"probes: {{units: {{kind: file, path: {value}, consumable: true, push: true}}}}")
    site.serve()
    site.wait_for_values(units=str(10**15))
    job = site.submit("sleep 600", "-l", "units=5")
    site.wait_until_scheduler_refuses(job)
    write(value, 5)
    wait_for(lambda: site.running() == [job])


def test_a_failing_probe_pushes_zero_and_drift_is_undone(site):
    site.serve()
    site.wait_for_capacity(units="2")
    site.qconf("-mattr", "exechost", "complex_values", "units=9", "node1")
    site.wait_for_capacity(units="2", seconds=90)
    site.value.unlink()
    site.wait_for_capacity(units="0")


def test_push_resumes_after_a_restart_of_qmaster(site):
    site.serve()
    site.wait_for_capacity(units="2")
    site.stop_qmaster()
    write(site.value, 1)
    wait_for(lambda: "cannot push" in site.log())
    site.start_qmaster()
    site.wait_for_capacity(units="1")


def test_a_host_without_rights_says_so_and_reports_what_is_free(site):
    site.make_plain_exec_host("node1")
    site.serve()
    wait_for(lambda: "qconf -ah node1" in site.load_values("node1").get("loadsensors_push", ""))
    site.wait_for_values(units="2")
    assert site.runs("-l", "units=2")


def test_an_idle_host_calls_qmaster_once_a_minute_for_all_its_probes(start_cluster):
    site = start_cluster(nodes=1)
    site.add_gpus(node1=2)
    calls = site.count_calls()
    site.setup("probes: {gpu: {kind: gpu, push: true}, port: {kind: devices, ids: p1}}")
    site.serve()
    site.wait_for_values(loadsensors_push="ok", gpu="2")
    start, count = time.monotonic(), len(calls())
    # As from a master that does not share `common`, and so rings no bell.
    order = packed.pack([orders.Order("7", [], None, ids=["p1"])])
    site.qconf("-mattr", "exechost", "complex_values", f"loadsensors_orders_port={order}", "node1")
    wait_for(lambda: len(calls()) >= count + 2, 150)
    assert time.monotonic() - start > 59
    assert orders.answers("port", site.load_values("node1")) == [orders.Done("7", "resumed p1")]


def test_hosts_call_at_different_seconds():
    seconds = {int(latest_turn(f"node{number}", 60)) for number in range(600)}
    assert len(seconds) == 60


def test_free_gpus_are_pushed(start_cluster):
    site = start_cluster(nodes=1)
    gpus = site.add_gpus(node1=4)["node1"].gpus
    site.setup("probes: {gpu: {kind: gpu, push: true}}")
    site.serve()
    gpus[0].start_process(1)
    gpus[1].lose()
    site.wait_for_capacity(gpu="2")
    site.wait_for_values(gpu="4", gpu_free="2")


def test_of_two_hosts_with_a_global_probe_one_pushes_and_the_other_takes_over(start_cluster):
    site = start_cluster()
    write(site.dir / "node1.value", 1)
    write(site.dir / "node2.value", 2)
    run = f"sh -c 'cat {site.dir}/$(hostname).value'"
    site.setup(f"""
        probes:
          pool: {{kind: command, run: "{run}", consumable: true, capacity: 9, push: true, scope: global}}
        """)
    first = site.serve("node1")
    site.wait_for_capacity("global", pool="1")
    site.serve("node2")
    wait_for(lambda: "standing_by_for=pool" in site.log())
    assert site.complex_values("global")["pool"] == "1"
    first.kill()
    site.wait_for_capacity("global", seconds=90, pool="2")
