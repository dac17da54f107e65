import json
import shutil
from pathlib import Path

import pytest

from tests.support.forks import FORK
from tests.support.programs import script, write
from tests.support.waiting import wait_for


def findings(site):
    done = site.loadsensors("doctor", "--json", check=False)
    found = json.loads(done.stdout)
    assert done.returncode == bool(found) and all(each["cure"] for each in found)
    return "\n".join(f"{','.join(each['hosts'])}: {each['problem']}" for each in found)


def test_a_cell_that_is_not_set_up(start_cluster):
    site = start_cluster()
    site.configure(
        "probes: {seats: {kind: static, value: 1, consumable: true, hosts: [node1, nod2]}}"
    )
    found = findings(site)
    assert "undefined complexes: seats" in found
    assert "not set up: conf global: load_sensor" in found
    assert "node1: seats has no complex_values" in found
    assert "node1,node2: no values from loadsensors" in found
    assert "nod2: named by probes.seats, and unknown to qmaster" in found
    site.add_complexes("seats seats STRING == YES NO NONE 0")
    assert "the complex seats is a plain STRING" in findings(site)


def test_a_cell_that_has_gone_wrong(start_cluster):
    site = start_cluster()
    site.setup("""
        probes:
          seats: {kind: static, value: 1, consumable: true, capacity: 4}
          pushed: {kind: static, value: 1, consumable: true, capacity: 4, push: true, hosts: "node[1-2]"}
          shared: {kind: static, value: 1, scope: global}
          pool: {kind: static, value: 1, consumable: true, capacity: 1, push: true, scope: global, hosts: master}
          patch: {kind: file, path: /no/such, hosts: node1}
        """)
    site.qconf("-mattr", "exechost", "complex_values", "seats=9", "node2")
    site.make_plain_exec_host("node2")
    site.serve("node2")
    site.add_absent_hosts(1)
    wait_for(lambda: "admin host" in site.load_values("node2").get("loadsensors_push", ""))
    site.wait_for_values(loadsensors_failing="1")
    (site.common / "loadsensors.yaml").chmod(0o664)
    found = findings(site)
    assert "others can write" in found
    assert "node1: failing: patch: /no/such: No such file" in found
    assert "node2: capacity drift: complex_values has seats=9, and there are 4" in found
    assert "node1: nothing pushes" in found
    assert "node2: cannot push" in found
    assert "master: nothing has pushed pool" in found
    assert "each reports the global probe shared" in found
    assert "absent1: its execd does not report" in found


def test_a_reason_that_qmaster_kept_is_no_problem(start_cluster):
    site = start_cluster(nodes=1)
    answer = "printf 'begin\\nnode1:loadsensors_reason:old\\nnode1:gpu_trouble:old\\nend\\n'"
    stale = script(site.dir / "stale", f'while read -r l && [ "$l" != quit ]; do {answer}; done')
    site.set_global(load_sensor=stale)
    site.setup("probes: {gpu: {kind: gpu}}")
    site.wait_for_values(loadsensors_failing="0", loadsensors_reason="old", gpu_trouble="old")
    assert findings(site) == ""


def test_an_install_that_the_admin_user_cannot_run(start_cluster):
    site = start_cluster(nodes=1)
    (private := site.dir / "private").mkdir(mode=0o700)
    write(private / "loadsensors", (site.programs / "loadsensors").read_text(), 0o755)
    site.programs = private
    assert "the admin user sgeadmin cannot run this install" in findings(site)
    assert f"cannot enter {private}" in site.loadsensors("setup", check=False).stderr


def test_the_fork_is_named_and_output_that_we_cannot_read_is_a_problem(start_cluster):
    site = start_cluster(nodes=1)
    site.setup("probes: {}")
    site.wait_for_values(loadsensors_failing="0")
    site.submit("true", "-h")
    first, last = site.loadsensors("doctor").stdout.splitlines()
    version = site.qconf("-help").split()[1].rpartition("-g")[2]  # daimh/sge's ends in a commit.
    assert version in first and "not been run" not in first
    assert last == "0 problems found."

    site.count_calls()
    script(
        site.dir / "counted/qconf",
        f'{FORK.bin}/qconf "$@" | sed "1s/^[A-Z]* r*[0-9].*/AGE 2031.1/"',
    )
    for change, problem in {
        "s/JB_submission_time>[0-9]/&x/": "expected a",
        "s/_submission_time>/_entry_time>/g": "no time that can be right",
    }.items():
        script(site.dir / "counted/qstat", f'{FORK.bin}/qstat "$@" | sed "{change}"')
        said = site.loadsensors("doctor", check=False).stdout
        assert "cannot read Grid Engine's output" in said and problem in said
    assert "Altair Grid Engine 2031.1, on which loadsensors has not been run" in said


def test_a_prolog_that_fails_shows_until_the_job_starts(start_cluster):
    site = start_cluster(nodes=1)
    site.add_gpus(node1=1)
    site.setup("probes: {gpu: {kind: gpu}}")
    site.make_plain_exec_host("node1")
    job = site.submit("true", "-l", "gpu=1")
    wait_for(lambda: f"node1: job {job} waits: " in findings(site))
    assert "neither submit nor admin" in site.load_values("node1")["loadsensors_prolog"]
    site.qconf("-as", "node1")
    wait_for(lambda: findings(site) == "", 40)


def test_a_full_run_dir_is_named_and_no_job_is_sent_there(start_cluster):
    site = start_cluster(nodes=1)
    site.add_gpus(node1=1)
    site.restart_execd(
        "node1", f"mkdir {site.dir}/run; mount -t tmpfs -o size=256k run {site.dir}/run"
    )
    site.setup("probes: {gpu: {kind: gpu}}")
    assert findings(site) == ""
    filler = Path(f"/proc/{site.execd_pid('node1')}/root{site.dir}/run/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2**20))
    site.wait_for_values(gpu="0")
    job = site.submit("echo ran", "-l", "gpu=1")
    wait_for(lambda: findings(site).count("run/node1 is full") == 3)
    assert "is full" in site.loadsensors("why", job).stdout
    filler.unlink()
    assert wait_for(lambda: site.output(job), 40) == "ran\n"


def test_no_alarm_comes_straight_after_setup_or_from_before_a_reboot(start_cluster):
    site = start_cluster(nodes=1, load_report_time=3)
    site.setup("probes: {one: {kind: static, value: 1}}")
    assert findings(site) == ""
    site.setup("probes: {gpu: {kind: gpu}}")
    (notes := site.dir / "run/node1/failed-starts").mkdir(parents=True)
    write(notes / "7", "waits: the disk is on fire")
    wait_for(lambda: "on fire" in findings(site))
    site.stop_execd("node1")
    shutil.rmtree(site.dir / "run")
    site.start_execd("node1")
    wait_for(lambda: findings(site) == "")


def test_a_failed_release_is_a_problem_whatever_its_words_and_a_drain_is_none(start_cluster):
    site = start_cluster(nodes=1)
    release = script(site.dir / "release", "echo 'cannot reset [rack 3]'; exit 1")
    site.add_pool(f'ids: "c[1-2]", hosts: node1, release: {release}')
    site.cells.drain("c2", "release failed: or so I think")
    site.cells.release(site.cells.reserve(1).id)
    found = wait_for(lambda: findings(site))
    assert found.startswith("c1: drained: release failed") and found.endswith("[rack 3]")


def test_qos_that_cannot_write_to_common_is_named(start_cluster):
    site = start_cluster(nodes=1)
    site.setup(
        "qos: {mode: promote, interval: 500ms, classes: {gold: {users: alice, start_within: 5m}}}"
    )
    site.run("qmod", "-d", "all.q")
    site.submit("true")
    read_only = f'mount --bind -o ro {site.common} {site.common}; exec "$@"'
    site.popen("sh", "-ec", read_only, "sh", site.programs / "loadsensors", "qos", "serve")
    wait_for(lambda: "Read-only file system" in findings(site))
    doctor = site.run(
        "sh", "-ec", read_only, "sh", site.programs / "loadsensors", "doctor", check=False
    )
    assert "common is read-only" in doctor.stdout
