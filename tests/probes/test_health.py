"""Limits, options for some hosts, and mounts."""

import os
import subprocess
from types import SimpleNamespace
from typing import Annotated

import pytest

from loadsensors.errors import ConfigError, ProbeError
from loadsensors.probes import Complex, Doc, Probe, Reading
from loadsensors.testing import make_probe, sample
from tests.support.programs import BIN, environment, loadsensors, parse_report, require

PAIRS = {"kind": "command", "run": "printf 'a=70\\nb=90\\n'"}


def probe(kind="static", **options):
    return make_probe(kind, "heat", **options)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"value": 81, "max": 80}, "heat is 81, over its max of 80"),
        ({"value": 81, "max": " 80.5 "}, "heat is 81, over its max of 80.5"),
        ({"value": -1, "min": 0, "max": 80}, "heat is -1, under its min of 0"),
        ({"value": "1G", "type": "MEMORY", "min": "2G"}, "heat is 1G, under its min of 2G"),
        ({"value": "0:2:0", "type": "TIME", "max": "1m"}, "heat is 120, over its max of 60"),
        ({**PAIRS, "max": 80}, "heat_b is 90, over its max of 80"),
        ({**PAIRS, "values": "a", "max": {"heat_a": 60}}, "heat_a is 70, over its max of 60"),
    ],
)
def test_a_number_beyond_its_limit_fails_the_probe(options, fault):
    with pytest.raises(ProbeError, match=f"^{fault}$"):
        sample(probe(**options))


def test_the_limit_itself_is_allowed_and_holds_for_the_probes_own_value_alone():
    assert sample(probe(value=80, min=80, max=80)) == {"heat": "80"}
    total = int(sample(probe("disk", path="/"))["heat_total"])
    assert sample(probe("disk", path="/", max=total - 1))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max": "hot"}, 'heat.max: expected a number.*"hot"'),
        ({"min": 5, "max": 4}, "heat.min: is over `max`"),
        ({"type": "STRING", "max": 4}, "heat is not a number"),
        ({"max": {"haet": 4}}, 'no number haet .did you mean "heat"'),
        ({"max": [1, 2]}, "heat.max: expected"),
        ({"mx": 1}, 'did you mean "max"'),
        ({"on_hosts": ["node1"]}, "heat.on_hosts: expected"),
        ({"on_hosts": {"node1": {"mx": 1}}}, 'on_hosts.node1: unknown option "mx"'),
        ({"on_hosts": {"node1": {"max": "hot"}}}, "on_hosts.node1.max: expected a number"),
        ({"on_hosts": {"node1": {"type": "DOUBLE"}}}, "would change the complexes"),
        ({"on_hosts": {"node1": {"kind": "file"}}}, "kind: must be the same on all hosts"),
        ({"on_hosts": {"node1": {"push": True}}}, "push: must be the same on all hosts"),
    ],
)
def test_a_mistake_is_named(options, error):
    with pytest.raises(ConfigError, match=error):
        probe(value=1, **options)


def test_a_plug_in_keeps_an_option_of_its_own_called_max():
    class Seats(Probe):
        max: Annotated[int, Doc("How many there are.")]

        def complexes(self):
            return [Complex(self.name)]

        def sample(self):
            return [Reading(self.name, self.max + 1)]

    assert sample(probe(Seats, max=3)) == {"heat": "4"}
    with pytest.raises(ConfigError, match='"max" is missing'):
        probe(Seats)


@pytest.mark.parametrize(
    ("host", "heat", "failing", "alarm"),
    [("node1", "85", "1", "1"), ("NODE3.lab", "85", "0", "0"), ("node9", "99", "1", "0")],
)
def test_each_host_goes_by_its_own_options(config, host, heat, failing, alarm):
    path = config("""
        probes:
          heat:
            {kind: static, value: 85, max: 80, critical: true,
             on_hosts: {"node[2-3]": {max: 90}, node9: {value: 99, critical: no}}}
        """)
    values = parse_report(loadsensors("report", "-c", path, HOST=host).stdout, host)
    found = [values[name] for name in ("heat", "loadsensors_failing", "loadsensors_alarm")]
    assert found == [heat, failing, alarm]


def test_a_named_limit_needs_its_value_and_outlasts_a_hosts_other_limit(config):
    path = config("""
        probes:
          gpu: {kind: gpu, min: {gpu_mem: 40G}}
          room: {kind: disk, path: /, min: {room: 900T}, on_hosts: {node1: {min: {room_total: 1}}}}
        """)
    reason = parse_report(loadsensors("report", "-c", path).stdout)["loadsensors_reason"]
    assert "gpu_mem has a limit and no value" in reason and "under its min of 900T" in reason


@pytest.mark.parametrize("critical", ["critical: true", "on_hosts: {node1: {critical: true}}"])
def test_a_critical_probe_raises_the_alarm_until_it_has_answered(
    config, start_agent, tmp_path, critical
):
    os.mkfifo(slow := tmp_path / "slow")
    agent = start_agent(
        config(f"probes: {{heat: {{kind: file, path: {slow}, timeout: 1m, {critical}}}}}")
    )
    first = agent.ask()
    assert (first["loadsensors_alarm"], first["loadsensors_reason"]) == (
        "1",
        "heat: not checked yet",
    )
    slow.write_text("7")
    agent.wait_for(heat="7", loadsensors_alarm="0")


def test_a_hosts_own_pace_outlasts_a_reload(config, start_agent, tmp_path):
    slow = "slow: {kind: command, run: sh -c 'sleep 1; echo 7', timeout: 200ms, on_hosts: {node1: {timeout: 20s, interval: 1h}}}"
    agent = start_agent(config(f"probes: {{{slow}}}"))
    agent.wait_for(slow="7", loadsensors_failing="0")
    late = "late: {kind: command, run: sh -c 'sleep 3; echo 1'}"
    config(f"probes: {{{slow}, {late}}}")
    assert agent.wait_for(late="1")["slow"] == "7"


@pytest.mark.parametrize(
    ("mounting", "options", "trouble"),
    [
        ("mount -t tmpfs none $0", "type: [ext4, TMPFS]", None),
        ("mount -t tmpfs none $0", 'type: "nfs, tmpfs"', None),
        ("true", "", "is not mounted"),
        ("rmdir $0", "", "cannot be reached: No such file or directory"),
        ("mount -t tmpfs none $0", "type: nfs", "is tmpfs and not nfs"),
        (
            "mount -t tmpfs none $0 && mount -t ramfs none $0",
            "type: tmpfs",
            "is ramfs and not tmpfs",
        ),
        ("mount -t tmpfs -o ro none $0", "", "is read-only"),
        ("mount -t tmpfs -o ro none $0", "writable: no", None),
    ],
)
def test_a_mount(config, tmp_path, mounting, options, trouble):
    (folder := tmp_path / "the_home").mkdir()
    (link := tmp_path / "my home").symlink_to(folder)
    path = config(f"probes: {{home: {{kind: mount, path: {link}/, {options}}}}}")
    values = reported_after(mounting, folder, path)
    assert values["home"] == ("false" if trouble else "true")
    assert values.get("loadsensors_reason") == (trouble and f"home: {link} {trouble}")


def reported_after(mounting, folder, path):
    require(os.geteuid() and "needs root")
    argv = ["unshare", "--mount", "sh", "-ec", f'{mounting}; "$@"', folder]
    argv += [BIN / "loadsensors", "report", "-c", path]
    done = subprocess.run(argv, env=environment(), capture_output=True, text=True)
    return parse_report(done.stdout)


@pytest.mark.parametrize(
    ("options", "trouble"),
    [("rw,errors=remount-ro,emergency_ro", "is read-only"), ("rw,shutdown", "has been shut down")],
)
def test_an_ext4_that_has_stopped_writing_fails_although_it_says_rw(
    monkeypatch, tmp_path, options, trouble
):
    """Only Linux 6.15 and later show these options, so the mount table is a stand-in."""
    mount = SimpleNamespace(mountpoint=str(tmp_path), fstype="ext4", opts=options)
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    with pytest.raises(ProbeError, match=trouble):
        sample(probe("mount", path=tmp_path))


@pytest.mark.parametrize(("inodes", "is_full"), [(2, True), (3, False), (0, False)])
def test_a_disk_without_free_inodes_offers_no_space(config, tmp_path, inodes, is_full):
    (folder := tmp_path / "scratch").mkdir()
    path = config(f"probes: {{disk: {{kind: disk, path: {folder}}}}}")
    mounting = f"mount -t tmpfs -o size=4G,nr_inodes={inodes} none $0; touch $0/crumb"
    values = reported_after(mounting, folder, path)
    assert values["disk"] == ("0" if is_full else str(4 * 2**30))
    assert ("has run out of inodes" in values.get("loadsensors_reason", "")) == is_full


def test_a_mount_that_the_service_could_never_write_is_refused():
    with pytest.raises(ConfigError, match="writable: false"):
        probe("mount", path="/usr/local")
