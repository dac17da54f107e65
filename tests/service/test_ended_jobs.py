"""When the pusher wakes the scheduler after a job's end."""

import shutil
from contextlib import ExitStack

import pytest

from loadsensors.service.ended_jobs import EndedJobs
from tests.claims.test_lifecycle import Node1
from tests.support.waiting import wait_for


@pytest.fixture
def node(tmp_path):
    with ExitStack() as stack:
        yield Node1(tmp_path, stack)


def test_once_execd_has_removed_the_jobs_folder(node, monkeypatch):
    monkeypatch.setattr("loadsensors.service.ended_jobs.PATIENCE", 600)
    node.start(job := node.job(1, port=1))
    (ended := EndedJobs(node.host_dir)).note({"port": 1})
    node.end(job)
    ended.note({"port": 0})
    assert not ended.have_arrived()
    shutil.rmtree(job.spool.folder)
    assert ended.have_arrived() and not ended.awaited


def test_also_for_a_job_that_started_just_as_another_ended(node):
    node.start(first := node.job(1, port=1))
    (ended := EndedJobs(node.host_dir)).note({"port": 1})
    node.end(first)
    shutil.rmtree(first.spool.folder)
    node.start(second := node.job(2, port=1))
    node.end(second)
    ended.note({"port": 0})
    assert "/" in ended.awaited
    wait_for(lambda: ended.have_arrived() and not ended.awaited)
