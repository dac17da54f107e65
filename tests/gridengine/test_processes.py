import os
import subprocess
from contextlib import ExitStack

import pytest

from loadsensors.gridengine import processes
from tests.support.programs import require, write

#: No other test, and no test cluster, has this one.
GROUP = 100_000_000 + os.getpid()


@pytest.fixture
def start():
    require(os.geteuid() and "needs root")
    with ExitStack() as stack:

        def start(*argv, **options):
            process = stack.enter_context(subprocess.Popen(argv, **options))
            stack.callback(process.kill)
            return process

        yield start


def test_an_epilog_that_outlives_its_shepherd_is_left_of_the_job(tmp_path, start):
    folder = tmp_path / "active_jobs/7.1"
    epilog = start("/bin/sleep", "60", env={"SGE_JOB_SPOOL_DIR": str(folder)})
    assert processes.survivors(folder, GROUP, "alice") == [epilog.pid]


def test_a_group_id_that_is_given_out_again_hides_no_survivor(tmp_path, start):
    (newer := tmp_path / "active_jobs/8.1").mkdir(parents=True)
    left = start("/bin/sleep", "60", extra_groups=[GROUP], env={})
    write(newer / "pid", start("/bin/sleep", "60", extra_groups=[GROUP]).pid)
    write(newer / "addgrpid", GROUP)
    start("/bin/sleep", "60", extra_groups=[GROUP], env={"SGE_JOB_SPOOL_DIR": str(newer)})
    assert processes.survivors(newer.with_name("7.1"), GROUP, "alice") == [left.pid]


def test_a_process_that_forks_and_exits_during_the_scan_is_found(tmp_path, start, monkeypatch):
    listdir, started = os.listdir, []

    def list_and_then_fork(path):
        listed = listdir(path)
        started[:] = started or [start("/bin/sleep", "60", extra_groups=[GROUP]).pid]
        return listed

    monkeypatch.setattr(os, "listdir", list_and_then_fork)
    assert processes.survivors(tmp_path / "7.1", GROUP, "alice") == started


def test_without_a_group_id_survivors_are_the_owners_processes_that_name_the_folder(
    tmp_path, start
):
    (folder := tmp_path / "active_jobs/7.1").mkdir(parents=True)
    started = [
        start("/bin/sleep", "60", env={"SGE_JOB_SPOOL_DIR": str(named)}, user="nobody").pid
        for named in (folder, folder / "1.n2", f"{folder}0")
    ]
    assert set(processes.survivors(folder, 0, "nobody")) == set(started[:2])
    assert processes.survivors(folder, 0, "somebody") == []
    write(folder / "pid", os.getpid())  # Now they are a later try's.
    assert processes.survivors(folder, 0, "nobody") == []
