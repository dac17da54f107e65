import json
import os
import subprocess

import pynvml
import pytest

from loadsensors.gpus.picking import pick
from tests.support.programs import loadsensors, parse_report, require, script, write
from tests.support.waiting import wait_for

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@pytest.fixture
def driver(nvml):
    return nvml.host(gpus=4)


@pytest.fixture
def path(config):
    return config("probes: {gpu: {kind: gpu, interval: 50ms, mig: [1g.5gb, 1g.5gb+me]}}")


@pytest.fixture
def gpus(path, nvml):
    return lambda *arguments: loadsensors("gpus", *arguments, "-c", path, **nvml.env)


@pytest.fixture
def agent(driver, path, nvml, start_agent):
    agent = start_agent(path, **nvml.env)
    agent.wait_for(gpu="4")
    return agent


@pytest.mark.parametrize("xid", [48, 79, 95])
def test_a_hardware_xid_outlasts_a_restart_and_has_a_way_back(agent, driver, gpus, xid):
    for harmless in (13, 31, 43, 45, 63, 68, 92, 94):
        driver.gpus[0].raise_xid(harmless)
    driver.gpus[1].raise_xid(xid)
    agent.wait_for(gpu="3", gpu_trouble=f"GPU 1 is sick: XID {xid}")
    agent.python().kill()
    wait_for(lambda: not agent.workers())
    agent.wait_for(gpu="3", gpu_total="4")
    assert [row["state"] for row in json.loads(gpus("--json").stdout)] == [
        "free",
        "sick",
        "free",
        "free",
    ]
    assert "is free" in gpus("resume", "1").stdout
    agent.wait_for(gpu="4", gpu_trouble=None)


@pytest.mark.parametrize(
    ("health", "reason"),
    [
        ({"recovery_action": 1}, "the driver asks for a reset of the GPU"),
        ({"recovery_action": 2}, "the driver asks for a reboot"),
        ({"recovery_action": 4}, "the driver asks for a drain and a reset of the GPU"),
        ({"recovery_action": 77}, "the driver asks for recovery action 77; see nvidia-smi -q"),
        ({"retirement_pending": 1}, "a page retirement is pending; reset the GPU"),
    ],
)
def test_a_gpu_that_needs_a_reset_is_out_until_the_driver_is_content(driver, gpus, health, reason):
    driver.gpus[1].set(capability=(7, 0), **health)
    assert json.loads(gpus("--json").stdout)[1].items() >= {("state", "sick"), ("reason", reason)}
    driver.gpus[1].set(**dict.fromkeys(health, 0))
    assert json.loads(gpus("--json").stdout)[1]["state"] == "free"


def test_a_reset_that_only_the_utilisation_call_asks_for_counts(agent, driver):
    driver.gpus[0].fail("utilisation", pynvml.NVML_ERROR_NOT_SUPPORTED)
    driver.gpus[1].fail("utilisation", pynvml.NVML_ERROR_RESET_REQUIRED)
    for call in ("fields", "retired_pages", "numa_node"):
        driver.gpus[2].fail(call, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    agent.wait_for(gpu="3", gpu_trouble="GPU 1 is sick: the driver asks for a reset of the GPU")
    driver.gpus[1].heal()
    agent.wait_for(gpu="4")


@pytest.mark.parametrize(("branch", "free"), [(570, "3"), (550, "2")])
def test_nvlink_xids_are_left_to_a_driver_that_has_a_recovery_action(
    driver, path, nvml, start_agent, branch, free
):
    driver.set(branch=branch)
    (agent := start_agent(path, **nvml.env)).wait_for(gpu="4")
    for harmless in (147, 148, 162, 163, 164, 165):
        driver.gpus[0].raise_xid(harmless)
    driver.gpus[1].raise_xid(145)
    driver.gpus[2].raise_xid(79)
    assert "GPU 2 is sick" in agent.wait_for(gpu=free)["gpu_trouble"]


def test_memory_that_linux_keeps_makes_no_gh200_busy_and_elsewhere_is_a_trouble(
    driver, path, nvml, start_agent
):
    driver.gpus[0].set(numa_node=1, used=9 * 2**30)
    driver.gpus[1].set(used=9 * 2**30)
    agent = start_agent(path, **nvml.env)
    assert agent.wait_for(gpu="3", gpu_troubles="1")["gpu_trouble"].startswith("GPU 1 is busy: 9G")
    driver.gpus[0].start_process(os.getpid(), memory=0)
    agent.wait_for(gpu="2")


def test_a_gpu_that_is_missing_after_a_reboot_is_named_until_it_is_resumed(nvml, path, gpus):
    def trouble(count):
        nvml.host(gpus=count)
        return parse_report(loadsensors("report", "-c", path, **nvml.env).stdout).get("gpu_trouble")

    last = nvml.host(gpus=4).gpus[3].uuid
    assert trouble(4) is None and trouble(3).startswith(f"{last} is missing")
    assert trouble(4) is None and trouble(0).count("is missing") == 4
    assert trouble(3) and gpus("resume", last).returncode == 0
    assert trouble(3) is None


@pytest.fixture
def small_disk(tmp_path):
    require(os.geteuid() and "needs root")
    (folder := tmp_path / "state").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "state", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_an_xid_outlasts_its_worker_while_state_dir_is_full(
    driver, config, nvml, start_agent, small_disk
):
    path = config(f"probes: {{gpu: {{kind: gpu, interval: 50ms}}}}\nstate_dir: {small_disk}")
    (agent := start_agent(path, **nvml.env)).wait_for(gpu="4")
    subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler"], capture_output=True)
    driver.gpus[1].raise_xid(79)
    assert "a reboot would forget it" in agent.wait_for(gpu="3", gpu_troubles="2")["gpu_trouble"]
    agent.python().kill()
    wait_for(lambda: not agent.workers())
    agent.wait_for(gpu="3", gpu_total="4")
    (small_disk / "filler").unlink()
    agent.wait_for(gpu="3", gpu_trouble="GPU 1 is sick: XID 79")
    assert "XID 79" in (small_disk / "node1/gpu-health.json").read_text()


@pytest.mark.parametrize("shells_name", ["NODE1", "node1-ib", "x86_64-conda-linux-gnu"])
def test_a_drain_is_stored_under_execds_name_whatever_the_shell_calls_the_host(
    agent, path, nvml, tmp_path, shells_name
):
    (programs := tmp_path / f"root/utilbin/lx-{ARCHITECTURES.get(os.uname().machine)}").mkdir(
        parents=True
    )
    script(programs / "gethostname", "echo node1")
    env = {**nvml.env, "HOST": shells_name}
    assert "Check $HOST" in loadsensors("gpus", "drain", "0", "-c", path, **env).stderr
    loadsensors("gpus", "drain", "1", "-c", path, SGE_ROOT=tmp_path / "root", **env)
    agent.wait_for(gpu="3")


def test_a_drain_stands_until_it_is_resumed(agent, driver, gpus):
    gpus("drain", "0,2", "--reason", "[bold]fan")
    driver.gpus[0].raise_xid(48)
    driver.gpus[3].raise_xid(48)
    agent.wait_for(gpu="1")
    assert gpus().stdout.count("[bold]fan") == 2
    gpus("resume", driver.gpus[0].uuid, "2")
    agent.wait_for(gpu="3")
    unknown = gpus("drain", "7")
    assert unknown.returncode == 2 and "this host has: 0 1 2 3" in unknown.stderr


def test_format_1_of_the_health_file_opens_and_a_damaged_one_frees_nothing(
    driver, path, nvml, tmp_path
):
    (folder := tmp_path / "run/node1").mkdir(parents=True)
    marks = {driver.gpus[0].uuid: {"reason": "XID 79", "drained": False, "since": 1}}
    for content, free in (
        (json.dumps({"version": 1, "marks": marks}), "3"),
        ("{", "0"),
        ('{"version": 9}', "0"),
    ):
        write(folder / "gpu-health.json", content)
        assert parse_report(loadsensors("report", "-c", path, **nvml.env).stdout)["gpu"] == free


def test_detach_returns_once_the_driver_is_let_go(agent, driver, gpus):
    assert driver.open_handles()
    assert gpus("detach").returncode == 0
    assert not driver.open_handles()
    assert "detached" in agent.wait_for(gpu="0")["loadsensors_reason"]
    gpus("attach")
    agent.wait_for(gpu="4")
    driver.gpus[0].raise_xid(79)
    agent.wait_for(gpu="3")


def test_mig_instances_are_counted_by_profile_and_share_their_gpus_health(agent, driver):
    instances = driver.gpus[0].enable_mig(["1g.5gb", "1g.5gb", "1g.5gb+me", "3g.20gb"])
    instances[0].start_process(1)
    counts = {"gpu": "3", "gpu_1g.5gb": "1", "gpu_1g.5gb_total": "2", "gpu_1g.5gb_me": "1"}
    agent.wait_for(**counts, gpu_trouble="not listed under `mig`: 3g.20gb")
    driver.gpus[0].raise_xid(48)
    agent.wait_for(**{"gpu": "3", "gpu_1g.5gb": "0"})


def test_an_xid_in_one_mig_instance_takes_out_only_that_one(agent, driver, gpus):
    instances = driver.gpus[0].enable_mig(["1g.5gb"] * 3)
    agent.wait_for(**{"gpu_1g.5gb": "3"})
    driver.gpus[0].raise_xid(109, instances[1])
    agent.wait_for(**{"gpu_1g.5gb": "2"}, gpu_trouble="GPU 0:2 is sick: XID 109")
    gpus("resume", "0:2")
    agent.wait_for(**{"gpu_1g.5gb": "3"})


def test_picking_keeps_close_gpus_together():
    def distance(one, other):
        return 0 if {one, other} in ({"0", "2"}, {"1", "3"}) else 50

    assert pick(["0", "1", "3"], 2, distance) == ["1", "3"]
    assert pick(["0", "2", "3"], 1, distance) == ["3"]
    assert pick(["0", "1", "2", "3"], 4, distance) == ["0", "1", "2", "3"]
