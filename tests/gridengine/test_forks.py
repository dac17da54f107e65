"""Other forks' output, in the shapes that they print."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client, forks, install, qstat, requests, resource_maps
from loadsensors.gridengine.requests import Share
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.licences.matching import Jobs
from loadsensors.licences.status import Supply
from tests.support.programs import script, write

ISO, MOMENT = "2027-03-04T05:06:07.250000", datetime(2027, 3, 4, 5, 6, 7, 250000).timestamp()


def tags(**fields):
    return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


def entries(*each):
    return "".join(tags(element=entry) for entry in each)


def scope(number, counted=1, **amounts):
    asked = (
        tags(CE_name=name, CE_stringval=n, CE_doubleval=f"{n}.000000", CE_consumable=counted)
        for name, n in amounts.items()
    )
    return tags(JRS_scope=number, JRS_hard_resource_list=entries(*asked))


def grant(name, host, amount, *ids):
    listed = entries(*(tags(RESL_value=id, RESL_amount=1) for id in ids))
    return tags(
        GRU_name=name, GRU_amount=f"{amount}.0", GRU_resource_map_list=listed, GRU_host=host
    )


def task(number, *grants):
    slots = entries(*(tags(JG_qhostname=f"{host}.lab", JG_slots=2) for host in ("n1", "n2")))
    granted = {"JAT_granted_resources_list": entries(*grants)}
    return tags(JAT_task_number=number, **granted, JAT_granted_destin_identifier_list=slots)


def answer(scopes, *tasks, submitted=ISO):
    job = tags(
        JB_job_number=7,
        JB_submission_time=submitted,
        JB_request_set_list=entries(*scopes),
        JB_ja_tasks=entries(*tasks),
        JB_execution_time=0,
    )
    return tags(detailed_job_info=tags(djob_info=entries(job)))


def details(*parts, **options):
    return requests.parse(answer(*parts, **options))[7]


@pytest.fixture
def hosts(tmp_path):
    """Task 7.2 as its master host and its slave host see it."""
    master = tmp_path / "active_jobs/7.2"
    (slave := master / "1.n2").mkdir(parents=True)
    write(master / "config", "host=n1\nhost_slots=2\n")
    write(slave / "config", "host=n2\nhost_slots=0\nadd_grp_id=0\n")
    return ActiveJob(master), ActiveJob(slave)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script in the place of one of Grid Engine's programs."""
    monkeypatch.setattr(install, "program", lambda name: str(tmp_path / name))
    return lambda name, body: script(tmp_path / name, body)


@pytest.mark.parametrize("printed", [ISO, MOMENT, int(MOMENT * 1e3), int(MOMENT * 1e6)])
def test_a_time_is_the_same_in_each_spelling(printed):
    assert details([], submitted=printed).submitted == MOMENT


def test_a_task_gets_what_was_granted_to_it_on_its_host(hosts):
    own = task(2, grant("gpu", "n1.lab", 5), grant("gpu", "n2.lab", 2, "GPU3", "GPU0"))
    job = details([scope(1, gpu=3), scope(2, gpu=1)], task(1, grant("gpu", "n1.lab", 9)), own)
    assert [job.share("gpu", host) for host in hosts] == [Share(5), Share(2, ("GPU3", "GPU0"))]


@pytest.mark.parametrize(
    ("scopes", "amounts"),
    [
        ([scope(0, gpu=1)], [2, 2]),
        ([scope(1, gpu=3), scope(2, gpu=1)], [4, 2]),
        ([scope(0, counted=2, gpu=3)], [3, 0]),
        ([scope(0, counted=3, gpu=3)], [3, 3]),
        ([scope(1, counted=3, gpu=3)], [3, 0]),
    ],
)
def test_where_a_host_books_nothing_the_requests_tell(hosts, scopes, amounts):
    job = details(scopes, task(2, grant("gpu", "global", 99)))
    assert [job.share("gpu", host).amount for host in hosts] == amounts


def test_slots_that_nobody_tells_are_not_none(hosts):
    with pytest.raises(GridEngineError, match="how many slots"):
        details([scope(0, gpu=1)]).share("gpu", hosts[1])


def test_a_prolog_waits_for_a_qmaster_that_lags(program, tmp_path):
    early, late = answer([scope(0, gpu=1)]), answer([scope(0, gpu=1)], task(2))
    program("qstat", f"mkdir {tmp_path}/asked 2>&- && echo '{early}' || echo '{late}'")
    assert requests.of_starting("7.2", "n1").slots_on(2, "n1") == 2


def listed(state, **fields):
    job = tags(JB_job_number=7, JB_owner="alice", state=state, slots=4, tasks=2, **fields)
    return tags(job_info=tags(queue_info="", job_info=tags(job_list=job)))


def test_a_pending_jobs_time_has_another_name():
    assert qstat.parse(listed("qw", JAT_submission_time=ISO))[0].since == MOMENT


def test_seats_for_some_tasks_alone_count_as_booked(program):
    rows = listed("r", queue_name="all.q@n1", slave_hard_request=1)
    job = answer([scope(1, cad=2), scope(2, cad=1)], task(2, grant("cad", "global", 6)))
    program("qstat", f"[ $1 = -j ] && echo '{job}' || echo '{rows}'")
    tally = Jobs(qstat.running(timeout=20), 0).tally(["cad"], "slot", Supply(issued=10))
    assert list(tally.booked.values()) == [6]


def test_a_refusal_is_one_whatever_the_exit_status(program):
    program("qconf", "echo 'denied: host is neither submit nor admin host' >&2")
    with pytest.raises(GridEngineError, match="denied"):
        client.group_members("@gpus")
    program("qstat", "kill -ABRT $$")
    with pytest.raises(GridEngineError, match="neither submit nor admin"):
        requests.of_job(7)


@pytest.mark.parametrize(
    ("usage", "name", "is_tested"),
    [
        ("SGE 8.1.9\nusage:", "Son of Grid Engine 8.1.9", True),
        ("OCS 9.1.4 (build)\nusage:", "Open Cluster Scheduler 9.1.4", True),
        ("OCS 9.2.0\nusage:", "Open Cluster Scheduler 9.2.0", False),
        ("UGE 8.6.6\nusage:", "Univa Grid Engine 8.6.6", False),
        ("SGE 6.2u5\nusage:", "Sun Grid Engine 6.2u5", False),
        ("SGE r273.8.1.9-262-g05d828f\nusage:", "daimh/sge 05d828f", True),
        ("SGE r273.05d828f\nusage:", "daimh/sge 05d828f", True),
        ("SGE r.\nusage:", "daimh/sge without a version", False),
        ("XGE 1.0\nusage:", "XGE 1.0", False),
        ("Our Engine v3\nusage:", 'an unknown Grid Engine ("Our Engine v3")', False),
        ("", 'an unknown Grid Engine ("")', False),
    ],
)
def test_the_fork_is_named(usage, name, is_tested):
    assert (str(forks.parse(usage)), forks.parse(usage).is_tested) == (name, is_tested)


@given(st.text())
def test_no_version_line_stops_us(usage):
    assert str(forks.parse(usage))


def test_a_map_offers_the_sites_ids_that_stand_for_usable_ones():
    values = {"gpu": resource_maps.unfolded("5(0-2 gpu_3 GPU-a-4)")}
    assert resource_maps.offering("gpu", ["1", "3", "4", "5", "GPU-a-5"], values) == {
        "gpu": "2(1 gpu_3)",
        "loadsensors_withheld_gpu": "0+2+GPU-a-4",
    }


@given(st.lists(st.sets(st.sampled_from("0123"))))
def test_whatever_leaves_a_map_comes_back_and_nothing_else(steps):
    values = {"gpu": "3(GPU0 GPU2 GPU3)"}
    for usable in map(sorted, [*steps, "0123"]):
        values = resource_maps.offering("gpu", usable, values)
        assert resource_maps.parse(values["gpu"]) == [f"GPU{n}" for n in usable if n != "1"]
