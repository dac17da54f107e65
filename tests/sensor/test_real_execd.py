import psutil
import pytest

from loadsensors.gridengine.complexes import BUILT_IN
from tests.support.nvml import FakeNvml
from tests.support.programs import parse_report, write
from tests.support.waiting import wait_for


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(nodes=1)


@pytest.fixture
def attach(cluster, installed):
    """The steps of an administrator who does it by hand."""

    def attach(config, capacities=None):
        write(cluster.common / "loadsensors.yaml", config)
        cluster.add_complexes(cluster.run(installed / "loadsensors", "complexes").stdout)
        if capacities:
            cluster.qconf("-mattr", "exechost", "complex_values", capacities, "node1")
        cluster.set_global(load_sensor=installed / "loadsensors-agent")

    return attach


def test_a_job_for_two_gpus_waits_until_two_are_free(cluster, attach):
    nvml = FakeNvml(cluster.dir / "nvml")
    gpus = nvml.host("node1", gpus=2).gpus
    cluster.add_library_dir(nvml.directory)
    gpus[0].start_process(1)
    attach("probes: {gpu: {kind: gpu}}", "gpu=2")
    cluster.wait_for_values(gpu="1")
    job = cluster.submit("echo ran", "-l", "gpu=2,gpu_model=*A100*,gpu_mem=40G,gpu_cc=7.5")
    assert "gpu=1" in cluster.wait_until_scheduler_refuses(job)
    gpus[0].end_process(1)
    wait_for(lambda: "ran" in cluster.output(job))


def test_a_hung_probe_blocks_the_jobs_that_need_it(cluster, attach):
    probe = f"sh -c 'test -e {cluster.dir}/hang && sleep 600; echo 4'"
    attach(
        f'probes: {{seats: {{kind: command, run: "{probe}", consumable: yes, timeout: 1}}}}',
        "seats=4",
    )
    cluster.wait_for_values(seats="4")
    (cluster.dir / "hang").touch()
    cluster.wait_for_values(seats="0", loadsensors_failing="1")
    job = cluster.submit("echo ran", "-l", "seats=1")
    assert "seats=0" in cluster.wait_until_scheduler_refuses(job)
    assert cluster.runs()
    (cluster.dir / "hang").unlink()
    wait_for(lambda: "ran" in cluster.output(job), 40)


def test_an_agent_that_dies_with_a_request_open_does_not_freeze_execd(cluster, attach):
    value = write(cluster.dir / "value", 0)
    attach(f"probes: {{round: {{kind: file, path: {value}}}}}")
    execd = psutil.Process(cluster.execd_pid("node1"))
    for number in (1, 2, 3):
        write(value, number)
        cluster.wait_for_values(round=str(number))
        (python,) = [
            each for each in execd.children(recursive=True) if each.name() == "loadsensors"
        ]
        python.suspend()
        # execd's own values go on changing, so it has asked, and has given up waiting.
        before = cluster.load_values("node1")
        wait_for(lambda before=before: cluster.load_values("node1") != before)
        python.kill()
    assert cluster.runs("-l", "round=3")


def test_grid_engine_reads_each_type_as_it_was_meant(cluster, attach):
    attach("""
        probes:
          count: {kind: static, value: 010}
          ratio: {kind: static, value: 1e-3, type: DOUBLE}
          space: {kind: static, value: 10GB, type: MEMORY}
          window: {kind: static, value: 90m, type: TIME}
          ready: {kind: static, value: yes, type: BOOL}
          faulty: {kind: static, value: no, type: BOOL}
          patch: {kind: static, value: 9.10, type: STRING}
        """)
    cluster.wait_for_values(count="10", patch="9.10")
    for too_much in ("count=11", "ratio=0.002", "space=10241M", "window=1:30:01", "faulty=true"):
        assert cluster.wait_until_scheduler_refuses(cluster.submit("true", "-l", too_much))
    exact = "count=10,ratio=0.001,space=10G,window=1:30:00,ready=true,faulty=false,patch=9.10"
    assert cluster.runs("-l", exact)


def test_the_alarm_closes_a_queue_through_load_thresholds(cluster, attach):
    attach(f"probes: {{vital: {{kind: file, path: {cluster.dir}/vital, critical: true}}}}")
    cluster.qconf("-mattr", "queue", "load_thresholds", "loadsensors_alarm=1", "all.q")
    cluster.wait_for_values(loadsensors_alarm="1")
    job = cluster.submit("echo ran")
    assert "loadsensors_alarm" in cluster.wait_until_scheduler_refuses(job)
    write(cluster.dir / "vital", 1)
    wait_for(lambda: "ran" in cluster.output(job))


def test_by_hand_the_host_and_its_groups_come_from_grid_engine(cluster, installed):
    write(
        cluster.common / "loadsensors.yaml",
        'probes: {member: {kind: static, value: 1, hosts: "@allhosts", consumable: true}}',
    )

    def report(host):
        done = cluster.run(installed / "loadsensors", "report", host=host, check=False)
        return parse_report(done.stdout, host)

    cluster.qconf("-as", "node1")
    assert report("node1")["member"] == "1"
    assert "member" not in report("master")
    cluster.make_plain_exec_host("node1")
    assert report("node1")["member"] == "0"
    assert "neither submit nor admin" in report("node1")["loadsensors_reason"]


def test_we_know_every_name_that_a_cell_starts_with(cluster):
    rows = [line.split() for line in cluster.qconf("-sc").splitlines() if line[0] != "#"]
    shipped = {name for row in rows for name in row[:2]}
    assert shipped <= BUILT_IN <= shipped | {"m_topology_inuse", "utopo"}  # 9.1 has dropped these.
