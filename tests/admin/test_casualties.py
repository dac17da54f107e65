"""Which of today's requests setup says would stop working."""

import json
import time
from pathlib import Path

import pytest

from loadsensors.admin.casualties import Rules
from loadsensors.admin.steps.complexes import Complexes
from loadsensors.admin.steps.hooks import Hooks
from loadsensors.config.load import from_content
from loadsensors.gridengine import jsv, workload
from loadsensors.gridengine.workload import Job
from tests.support.described import described

TABLE = """
    gpus gpus DOUBLE <= YES YES 0 0
    gpus_model gpus_model STRING == YES NO NONE 0
    has_gpu has_gpu BOOL == YES NO 0 0
    fpga fpga INT <= YES JOB 0 0
    cad cad INT <= YES JOB 0 0
    disk disk MEMORY <= YES YES 0 0
"""
CONFIG = """
probes:
  gpus: {kind: gpu, fence: true}
  fpga: {kind: devices, ids: "f[1-2]", hosts: node1}
  lic: {kind: flexlm, run: lmstat, features: {cad: {feature: CAD, capacity: 8}}}
  disk: {kind: disk, path: /tmp, capacity: 10G}
"""
PES = {"omp": "$pe_slots", "pairs": "2", "fill": "$fill_up", "mpi": "$pe_slots"}


def config_of(text):
    config = from_content(text.encode(), Path("/config.yaml"))
    assert not config.faults
    return config


def rules(config=CONFIG, table=TABLE, **options):
    queues = {"cuda.q": {}, "big.q": {"hostlist": "node1"}}
    values = {"node1": "gpus=4,fpga=4,disk=1T", "everywhere": "cad=10"}
    return Rules(config_of(config), *described(table, queues, PES, **values, **options))


def job(requests="", pe="", slots=1, queue="", host=None, number=1, **more):
    asked, queues = jsv.parse_list(requests), (queue,) * bool(queue)
    return Job(number, "alice", asked, slots=slots, pe=pe, queues=queues, host=host, **more)


@pytest.mark.parametrize(
    "asked",
    [
        job(),
        job("gpus=TRUE", queue="cuda.q"),
        job(scoped=frozenset(["gpus"]), queue="cuda.q"),
        job("gpus=0.25", "omp", 4),
        job("gpus=0.33", "om*", 3),
        job("gpus=0.5", "pairs", 6),
        job("gpus=1,gpus_model=*A100*,has_gpu=true"),
        job("fpga=2,cad=8,disk=2G", "omp", 4),
        job("cad=11"),  # It does not start today either.
        job("has_gpu=false"),
        job(queue="all.q", host="node1"),
        job(queue="*.q"),
        job(queue="cuda.q", host="node2"),
        job("", "mpi", 4, host="node2"),
    ],
)
def test_a_request_that_goes_on_working_is_not_listed(asked):
    assert list(rules().objections(asked)) == []


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (job("gpus=0.5"), "gpus whose total on a host is not whole"),
        (job("gpus=0.25", "omp", 6), "gpus whose total on a host is not whole"),
        (job("gpus=0.25", "pairs", 4), "gpus whose total on a host is not whole"),
        (job("gpus=0.25", "fill", 4), "if the job is spread over hosts"),
        (job("fpga=0.5", "omp", 2), "fpga whose total on a host is not whole"),
        (job("cad=0.5"), "qsub rejects a request where cad=N is not a whole number"),
        (job("cad=9"), "more cad than the cluster will offer"),
        (job("fpga=3"), "more fpga than any host will offer"),
        (job("disk=3G", "omp", 4), "more disk than any host will offer"),
        (job(queue="cuda.q"), "sees no GPU, even in cuda.q"),
        (job("gpus=0", queue="big.q@node1"), "sees no GPU, even in big.q"),
        (job("has_gpu=TRUE"), "asks for has_gpu, but not for gpus, sees no GPU"),
        (job("gpus=1,gpus_model=a100"), "must match the driver's name"),
        (job("", "mpi", 4, host="node1"), "fails unless the service runs there"),
    ],
)
def test_a_request_that_would_stop_working_is_listed_once(asked, said):
    (objection,) = rules().objections(asked)
    assert said in objection


def test_a_job_that_relies_on_the_default_of_the_complex_is_listed():
    own = rules(table=TABLE.replace("DOUBLE <= YES YES 0", "DOUBLE <= YES YES 1"))
    assert "only by the complex's default" in next(own.objections(job(host="node1")))


def test_nothing_is_listed_that_an_earlier_setup_has_stopped_or_that_is_only_counted():
    prolog = "root@/bin/loadsensors-prolog - /run $host $job_owner gives:gpus signs"
    for own in (
        rules("probes: {gpus: {kind: gpu}}", conf={"prolog": prolog}),
        rules("probes: {gpus: {kind: gpu, assign: false}}"),
    ):
        assert list(own.summary([job("gpus=0.5"), job(queue="cuda.q")])) == []


def test_a_kind_has_a_count_of_jobs_and_an_example():
    ended = [job(f"gpus=0.{n}", number=n, has_ended=True) for n in (7, 3, 3, 4)]
    assert list(rules().summary([job("gpus=0.5", "omp", 3, "all.q", number=7), *ended])) == [
        "A request for gpus whose total on a host is not whole is refused.",
        "  1 job in the queue and 2 jobs in the recent accounting, such as 7 (alice): -q all.q -pe omp 3 -l gpus=0.5",
    ]


def columns(number, started, category="-l gpus=1", task="NONE"):
    usage = ":".join(["0"] * 20)
    return f"all.q:node1:a:alice:x:{number}:sge:0:1:{started}:{started}:{usage}:NONE:d:omp:4:0:0.1:0.0:0.0:{category}:0.000000:{task}:0.000000:0:0\n"


def test_both_forks_accounting_gives_the_hard_requests_of_jobs_that_ran_lately(tmp_path):
    now = int(time.time())
    told = {"job_number": 5, "owner": "alice", "submission_time": 1, "start_time": now * 10**6}
    told |= {"failed": 0, "qname": "all.q", "hostname": "node1", "granted_pe": "omp", "slots": 4}
    told["category"] = (
        "-scope global -hard -l gpus=0.25 -scope global -soft -l arch=x -scope master -hard -l fpga=1 -pe omp 4"
    )
    (path := tmp_path / "accounting").write_text(
        columns(1, now - 40 * 86400)
        + columns(2, 0)
        + columns(3, now, task="1.node2")
        + columns(4, now, "-q all.q -l at=a:b,gpus=0.25 -soft -l arch=x -pe omp 4")
        + f"{json.dumps(told)}\n{columns(6, now)[:60]}"
    )
    ran = 4, "omp", ("all.q",), "node1"
    assert list(workload.ended(path)) == [
        Job(5, "alice", {"gpus": "0.25"}, frozenset(["fpga"]), *ran, has_ended=True),
        Job(4, "alice", {"at": "a:b", "gpus": "0.25"}, frozenset(), *ran, has_ended=True),
    ]


def test_only_the_tail_of_a_large_accounting_file_is_read(tmp_path):
    now = int(time.time())
    with (path := tmp_path / "accounting").open("w") as file:
        file.write(columns(1, now))
        file.seek(2**36)
        file.write(f"\n{columns(2, now)}")
    assert [each.number for each in workload.ended(path)] == [2]


@pytest.mark.parametrize(
    ("table", "option", "ending"),
    [
        ("", "", ["With `per: job` it takes one."]),
        ("", ", per: job", []),
        ("gpu gpu INT <= YES JOB 0 0", "", []),
        ("gpu gpu INT <= YES YES 0 0", "", ["That is your complex's own setting."]),
    ],
)
def test_the_advice_on_counting_goes_by_the_cells_complex(table, option, ending):
    config = config_of(f"probes: {{gpu: {{kind: gpu{option}}}}}")
    notes = Hooks(described(table)[0]).notes(config)
    assert [note.partition("GPUs. ")[2] for note in notes if "each slot" in note] == ending


@pytest.mark.parametrize(("hosts", "is_kept"), [("node1", True), ('"node[1-2]"', False)])
def test_a_forced_consumable_is_kept_unless_a_new_capacity_would_close_a_host(hosts, is_kept):
    scene, _ = described("gpu gpu INT <= FORCED YES 0 0", node1="gpu=4")
    config = config_of(f"probes: {{gpu: {{kind: gpu, hosts: {hosts}}}}}")
    assert (not list(Complexes(scene).conflicts(config))) == is_kept
