"""Jobs that started without our prolog. Their shepherd is this process, and no cell runs."""

import os

import pytest

from loadsensors.claims import Busy, Item, adoption
from loadsensors.gridengine import requests
from loadsensors.testing import Host, make_probe
from tests.support.jobs import details_of
from tests.support.programs import write


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "of_jobs", lambda *_, **__: {70: details_of({"port": 2}, 70)})
    return Host(tmp_path, make_probe("devices", "port", ids="p[1-4]", export="PORTS"))


def run_older_job(folder, variables, prolog="none"):
    folder.mkdir(parents=True)
    write(folder / "config", f"job_owner=bob\nhost=testhost\nprolog={prolog}\n")
    write(folder / "environment", variables)
    for name in ("pid", "job_pid"):
        write(folder / name, str(os.getpid()))


@pytest.mark.parametrize("variables", ["PORTS=p1,p3\n", "SGE_HGR_port=p3 p1\n"])
@pytest.mark.parametrize("prolog", ["none", "root@/bin/loadsensors-prolog - /run gives:gpu signs"])
def test_a_new_job_gets_nothing_that_an_older_jobs_variables_name(
    host, tmp_path, variables, prolog
):
    run_older_job(tmp_path / "active_jobs/70.1", variables, prolog)
    assert host.start(port=2)["PORTS"] == "p2,p4"


@pytest.mark.parametrize("variables", ["", "PORTS=p1\n", "PORTS=p1,p2,p3\n"])
def test_nothing_is_given_while_it_is_unknown_what_an_older_job_has(host, tmp_path, variables):
    run_older_job(tmp_path / "active_jobs/70.1", variables)
    with pytest.raises(Busy, match=r"job 70.1 \(bob\) started before setup"):
        host.start(port=1)
    assert host.sample()["port"] == "0"


def test_the_tasks_of_an_older_parallel_job_are_adopted_on_a_slave_host(
    host, tmp_path, monkeypatch
):
    run_older_job(task := tmp_path / "active_jobs/70.1/1.testhost", "PORTS=p1,p2\n")
    write(task / "config", "job_owner=bob\nhost=testhost\nhost_slots=2\n")
    details = details_of({"port": 1}, 70, counted=requests.PER_SLOT)
    monkeypatch.setattr(requests, "of_jobs", lambda *_, **__: {70: details})
    assert host.start(port=2)["PORTS"] == "p3,p4"


def test_a_job_that_is_still_in_the_sites_prolog_is_adopted(host, tmp_path):
    run_older_job(folder := tmp_path / "active_jobs/70.1", "PORTS=p1,p2\n", "/site/pick")
    (folder / "job_pid").unlink()
    assert host.start(port=1)["PORTS"] == "p3"


@pytest.mark.parametrize("known", [{70: details_of({"port": 0.5}, 70)}, {}])
def test_half_an_item_or_a_forgotten_job_counts_as_one(host, tmp_path, monkeypatch, known):
    monkeypatch.setattr(requests, "of_jobs", lambda *_, **__: known)
    run_older_job(tmp_path / "active_jobs/70.1", "PORTS=p1\n")
    assert host.start(port=1)["PORTS"] == "p2"


def test_a_job_that_uses_another_item_than_its_variables_name_may_have_either():
    first, second = items = [Item("0", key="a"), Item("1", key="b")]
    assert adoption._its_items(1, items, {"b"}, [first]) is None
    assert adoption._its_items(1, items, {"a", "b"}, [second]) == [second]


def test_a_job_whose_prolog_wraps_ours_is_given_its_items(host, monkeypatch):
    monkeypatch.setattr(adoption, "_prolog_in", lambda *_: "/site/wrapper")
    assert host.start(port=1)["PORTS"] == "p1"
