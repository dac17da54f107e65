"""The kind `devices`, and with it all that an inventory gets from the framework."""

import json

import pytest

from loadsensors.claims import Busy, Refused
from loadsensors.claims.manifest import Manifest
from loadsensors.errors import ConfigError, ProbeError
from loadsensors.testing import Host, make_probe
from tests.support.programs import loadsensors


@pytest.fixture
def nodes(tmp_path):
    (folder := tmp_path / "dev").mkdir()
    for name in ("x0", "x2", "x10", "other"):
        (folder / name).touch()
    return folder


def ports(**options):
    return make_probe("devices", "port", **{"ids": "p[1-3]", **options})


def test_no_two_jobs_have_one_device(tmp_path):
    host = Host(tmp_path, ports(export="PORTS"))
    first = host.start(port=2)
    assert (first["SGE_HGR_port"], first["PORTS"]) == ("p1 p2", "p1,p2")
    with pytest.raises(Busy, match="port=2 is needed, with 1 free; port p1 is assigned to job 1"):
        host.start(port=2)
    assert host.start(port=1)["SGE_HGR_port"] == "p3"
    host.end(first)
    assert host.sample().items() >= {"port": "3", "port_free": "2", "port_total": "3"}.items()


def test_a_job_that_asks_for_none_gets_empty_variables_and_a_fraction_is_refused(tmp_path):
    host = Host(tmp_path, ports(export="PORTS"))
    assert host.start() == {"JOB_ID": "1", "PORTS": "", "SGE_HGR_port": ""}
    with pytest.raises(Refused, match="not a whole number"):
        host.start(port=0.5)


def test_the_blanks_for_a_hook_without_a_config_follow_a_renamed_export(tmp_path):
    for name in ("PORTS", "LINES"):
        Host(tmp_path, ports(export=name)).sample()
        assert Manifest.read(tmp_path / "testhost").blanks() == {"SGE_HGR_port": "", name: ""}


def test_a_job_gets_all_kinds_or_none(tmp_path):
    host = Host(tmp_path, ports(), make_probe("devices", "key", ids="k1"))
    with pytest.raises(Busy, match="key=2"):
        host.start(port=1, key=2)
    assert host.sample()["port_free"] == "3"


def test_a_node_that_vanishes_is_not_offered_and_its_job_is_told_of(tmp_path, nodes):
    (nodes / "x3").symlink_to("unplugged")
    host = Host(tmp_path, make_probe("devices", "fpga", paths=f"{nodes}/x*"))
    assert host.start(fpga=2)["SGE_HGR_fpga"] == "x0 x2"
    host.sample()
    (nodes / "x10").unlink()
    (nodes / "x2").unlink()
    values = host.sample()
    assert (values["fpga"], values["fpga_trouble"]) == ("0", "fpga x2 is sick: it is gone")
    (nodes / "x10").touch()
    assert host.start(fpga=1)["SGE_HGR_fpga"] == "x10"


def test_a_device_that_comes_back_under_a_new_number_is_still_its_jobs(tmp_path, nodes):
    host = Host(tmp_path, make_probe("devices", "tpu", paths=f"{nodes}/x*"))
    job = host.start(tpu=1)
    (nodes / "x0").rename(nodes / "x1")
    assert "x1 is unknown: it may be job 1.1's x0" in host.sample()["tpu_trouble"]
    assert host.start(tpu=2)["SGE_HGR_tpu"] == "x2 x10"
    with pytest.raises(Busy):
        host.start(tpu=1)
    host.end(job)
    assert host.start(tpu=1)["SGE_HGR_tpu"] == "x1"


def test_with_a_fence_a_plain_file_is_not_offered(tmp_path, nodes):
    (nodes / "x1").symlink_to("/dev/null")
    values = Host(tmp_path, make_probe("devices", "fpga", paths=nodes / "x?", fence=True)).sample()
    assert (
        values["fpga"] == "1" and "x0 is unknown: it has no device node" in values["fpga_trouble"]
    )


def test_a_node_that_two_probes_list_is_given_once(tmp_path, nodes):
    globs = {"any": "x*", "big": "x0"}
    host = Host(tmp_path, *(make_probe("devices", n, paths=nodes / g) for n, g in globs.items()))
    host.start(big=1)
    assert host.start(any=1)["SGE_HGR_any"] == "x2"


def test_a_link_and_its_target_are_one_device(tmp_path, nodes):
    (nodes / "arduino").symlink_to("x0")
    globs = {"tty": "x*", "arduino": "ard*"}
    host = Host(tmp_path, *(make_probe("devices", n, paths=nodes / g) for n, g in globs.items()))
    job = host.start(arduino=1)
    assert host.sample()["tty_free"] == "2"
    host.end(job)
    with pytest.raises(Busy):
        host.start(tty=3, arduino=1)


def test_ids_have_the_folders_of_the_glob_and_no_spaces(tmp_path):
    for path in (tmp_path / "dev/a/x", tmp_path / "dev/b/x"):
        path.parent.mkdir(parents=True)
        path.touch()
    host = Host(tmp_path, make_probe("devices", "usb", paths=tmp_path / "dev/*/*"))
    assert host.start(usb=2)["SGE_HGR_usb"] == "a/x b/x"
    (tmp_path / "dev/a/x y").touch()
    with pytest.raises(ProbeError, match="cannot be given the id 'a/x y'"):
        host.sample()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"paths": "/dev/x*"}, "either `paths` or `ids`"),
        ({"export": "$PORTS"}, "name of a variable"),
        ({"fence": True}, "needs `paths`"),
        ({"ids": "0-3"}, "would be one id"),
        ({"scope": "global"}, "belongs to a host"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(ConfigError, match=cause):
        ports(**options)


def test_drain_and_resume_go_by_id_unless_two_probes_have_it(config):
    path = config("probes: {one: {kind: devices, ids: [p1, p2]}, two: {kind: devices, ids: p1}}")

    def states():
        rows = json.loads(loadsensors("devices", "-c", path, "--json").stdout)
        return [f"{row['state']} {row['reason']}".strip() for row in rows]

    assert "there are: one:p1 two:p1" in loadsensors("devices", "drain", "p2,p1", "-c", path).stderr
    assert states() == ["free"] * 3
    loadsensors("devices", "drain", "p2", "two:p1", "--reason", "bent", "-c", path)
    assert states() == ["free", "drained bent", "drained bent"]
    assert loadsensors("devices", "resume", "p2", "-c", path).stdout == "one:p2 is free\n"
