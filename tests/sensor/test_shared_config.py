"""A config in a shared `$SGE_ROOT` whose server fails, and the packages' config in /etc."""

import os
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.support.cluster import missing_requirement
from tests.support.programs import is_alive, require, script, write
from tests.support.waiting import wait_for


@pytest.fixture
def start(tmp_path, start_agent):
    """Starts an agent with mounts of its own."""
    require(missing_requirement() or (not os.path.exists("/dev/fuse") and "needs /dev/fuse"))
    for folder in ("share/default/common", "etc/loadsensors"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "execd.pid").touch()
    units = f"{{kind: file, path: {write(tmp_path / 'free', 4)}, consumable: true}}"
    write(tmp_path / "share/default/common/loadsensors.yaml", f"probes: {{units: {units}}}")
    write(tmp_path / "etc/loadsensors/config.yaml", "probes: {}")
    program = script(
        tmp_path / "apart",
        f"""
        exec unshare --mount sh -ec '
            mount --no-mtab -t overlay -o lowerdir={tmp_path}/etc:/etc overlay /etc
            exec loadsensors-agent'
        """,
    )
    return lambda: start_agent("", program=program, SGE_ROOT=tmp_path / "share")


def beside(agent, *argv, **options):
    enter = ["nsenter", "--mount", f"--target={agent.process.pid}"]
    subprocess.run([*enter, *argv], check=True, timeout=20, **options)


@contextmanager
def hung(agent, folder):
    """A FUSE mount that nobody serves. Afterwards each call fails, as with a stale NFS handle."""
    with open("/dev/fuse", "r+b", buffering=0) as fuse:
        options = f"fd={fuse.fileno()},rootmode=40000,user_id=0,group_id=0"
        mount = ["mount", "--internal-only", "--no-mtab", "-t", "fuse", "-o", options]
        beside(agent, *mount, "hung", folder, pass_fds=[fuse.fileno()])
        yield


def is_stuck(process):
    states = (psutil.Process(thread.id).status() for thread in process.threads())
    return psutil.STATUS_DISK_SLEEP in states


def test_reports_go_on_while_the_share_hangs_fails_and_returns(start, tmp_path):
    agent = start()
    agent.wait_for(units="4")
    sensor = agent.python()
    with hung(agent, tmp_path / "share"):
        wait_for(lambda: is_stuck(sensor))
        write(tmp_path / "free", 3)
        agent.wait_for(units="3")
    assert "last good" in agent.wait_for(units="3", loadsensors_failing="1")["loadsensors_reason"]
    beside(agent, "umount", "--no-mtab", "--lazy", tmp_path / "share")
    agent.wait_for(units="3", loadsensors_failing="0")
    assert is_alive(sensor)


def test_an_unmounted_share_does_not_bring_in_the_config_from_etc(start, tmp_path):
    agent = start()
    agent.wait_for(units="4")
    (tmp_path / "share").rename(tmp_path / "away")
    agent.wait_for(units="4", loadsensors_failing="1")
    # A new agent does take that config.
    start().wait_for(units=None, loadsensors_failing="0")


def test_a_sensor_that_starts_on_a_stale_share_offers_nothing(start, tmp_path):
    agent = start()
    agent.wait_for(units="4")
    with hung(agent, tmp_path / "share"):
        pass
    agent.python().kill()
    wait_for(lambda: "loadsensors.yaml: " in agent.ask().get("loadsensors_reason", ""))
    agent.wait_for(units="0", loadsensors_alarm="1")
