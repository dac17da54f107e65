import os
import shutil
import subprocess

import pytest

from loadsensors.errors import CommandError
from loadsensors.probes import ProbeError
from loadsensors.probes.facts import X86_LEVELS, x86_level
from loadsensors.testing import make_probe, sample
from tests.support.waiting import wait_for


@pytest.mark.parametrize("content", [b"12", b"012\n", b"\xef\xbb\xbf12\r\n", b"\n 12 \n\n"])
def test_a_file_is_read_however_it_was_saved(tmp_path, content):
    (tmp_path / "value").write_bytes(content)
    assert sample(make_probe("file", "seats", path=tmp_path / "value")) == {"seats": "12"}


def test_an_endless_file_is_refused():
    with pytest.raises(ProbeError, match="over 64 KiB"):
        sample(make_probe("file", "seats", path="/dev/zero"))


def test_disk_reports_what_a_job_can_use():
    values = sample(make_probe("disk", "shm", path="/dev/shm"))
    stats = os.statvfs("/dev/shm")
    assert int(values["shm_total"]) == stats.f_blocks * stats.f_frsize
    assert int(values["shm"]) == pytest.approx(stats.f_bavail * stats.f_frsize, rel=0.01)


def test_a_command_gets_its_words_without_a_shell():
    probe = make_probe("command", "word", run="echo '$HOME; a=b'", type="STRING")
    assert sample(probe) == {"word": "$HOME; a=b"}


def test_a_command_may_print_several_values():
    printf = ["printf", r"free = 03\r\n\r\n# note\nheat=41.50\nother=1"]
    declared = make_probe("command", "fpga", run=printf, values={"free": None, "heat": "double"})
    assert sample(declared) == {"fpga_free": "3", "fpga_heat": "41.5"}
    assert sample(make_probe("command", "fpga", run=printf, type="DOUBLE"))["fpga_other"] == "1.0"


@pytest.mark.parametrize(
    ("printed", "options", "cause"),
    [
        ("many", {}, 'seats is INT: expected a whole number, in "many"'),
        ("a=1\na=2", {}, "printed a= twice"),
        ("a=1\noops", {}, 'expected key=value, not "oops"'),
        ("a=1", {"values": {"a": "INT", "b": "INT"}}, "printed no b= line"),
        ("a=1", {"consumable": True}, 'list the consumables under "values"'),
    ],
)
def test_bad_output_fails_with_its_cause(printed, options, cause):
    with pytest.raises(ProbeError, match=cause):
        sample(make_probe("command", "seats", run=["echo", printed], **options))


def test_a_value_from_a_failed_command_does_not_count():
    with pytest.raises(CommandError, match="exited with 1: 5"):
        sample(make_probe("command", "seats", run="sh -c 'echo 5; exit 1'"))


def test_each_matching_process_takes_a_seat(tmp_path):
    name = f"solver-{os.getpid()}-with-a-long-name"
    probe = make_probe("process", "solver", match=f"solver-{os.getpid()}-*-name", limit=2)
    shutil.copy(shutil.which("sleep"), tmp_path / name)
    running = [subprocess.Popen([tmp_path / name, "600"]) for _ in range(3)]
    try:
        assert sample(probe) == {"solver": "0"}
        assert f"pid {running[0].pid}" in " ".join(probe.explain())
        running[0].kill()
        running[1].kill()
        wait_for(lambda: sample(probe) == {"solver": "1"}, what="zombies to take no seat")
    finally:
        for process in running:
            process.kill()
            process.wait()


def test_facts_describe_this_system(tmp_path):
    values = sample(make_probe("facts", "sys", paths={"here": tmp_path, "gone": tmp_path / "no"}))
    os_id = subprocess.getoutput(". /etc/os-release; echo $ID")
    assert (values["sys_os"], values["sys_kernel"]) == (os_id, os.uname().release)
    assert (values["sys_here"], values["sys_gone"]) == ("true", "false")
    assert " " not in values.get("sys_cpu_model", "")


def test_a_feature_level_needs_all_the_levels_below_it():
    flags = set(" ".join(X86_LEVELS).split())
    assert [x86_level(each) for each in (flags, flags - {"avx2"}, set())] == [4, 2, 0]
