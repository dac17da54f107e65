"""The tally and the store, against totals worked out by hand."""

import csv
import json
import time

import pytest
from msgspec.structs import replace

from loadsensors.claims.items import Holder, State, Verdict
from loadsensors.gpus import counts, holdings
from loadsensors.gpus.devices import Device
from loadsensors.gpus.items import GpuItem
from loadsensors.gridengine import packed
from loadsensors.gridengine.processes import Process
from loadsensors.usage.store import Shelf, Use
from loadsensors.usage.tally import Tally
from tests.support.programs import loadsensors

GIB, DAY = 2**30, 86400
ALICE, BOB = Holder("7.1", "alice", since=100), Holder("8.1", "bob", since=100)
SHELF = Shelf("n1", "gpu", is_gpu=True)


def gpu(index, utilisation, used=None, **more):
    return Device(index, f"GPU-{index}", utilisation=utilisation, used=used, **more)


def held(devices, holders=None):
    """By Alice, unless `holders` says otherwise. A GPU has four shares."""

    def bare(holder):
        return Use(job=holder.job, owner=holder.owner, host="n1", started=100, ended=100, amount=0)

    items = (GpuItem(each.index, key=each.uuid, device=each, users=()) for each in devices)
    verdicts = [Verdict(item, None, State.ASSIGNED) for item in items]
    return holdings.of(verdicts, holders or {each.uuid: ALICE for each in devices}, 4, bare)


def totals_of(tally):
    """By owner: the seconds held, the share used, and the peak memory."""
    tally.close_all_but([])
    return {u.owner: (u.held_seconds, u.share_used, u.peak_memory) for u in tally.finished}


def test_two_gpus_for_ten_seconds_of_which_one_idles():
    tally = Tally()
    for now in range(101, 111):
        first, second = gpu("0", 100 if now <= 105 else 60, now % 7 * GIB), gpu("1", 0, GIB)
        tally.observe(held([first, second]), now)
    assert tally.idle_for(9) == {"GPU-1"} and not tally.idle_for(10)
    assert totals_of(tally) == {"alice": (20, pytest.approx(0.4), 7 * GIB)}


def test_a_gap_counts_as_given_and_says_nothing_of_use():
    tally = Tally()
    for now, utilisation in {104: 50, 110: 100, 114: 50}.items():
        tally.observe(held([gpu("0", utilisation)]), now)
    assert totals_of(tally) == {"alice": (14, 0.5, None)}


@pytest.mark.parametrize("by_process, shares", [(None, (None, None)), ({1: 5, 2: 85}, (0.2, 1))])
def test_on_a_shared_gpu_only_a_jobs_own_processes_count(by_process, shares):
    processes = Process(1, "a", "alice", "7", GIB), Process(2, "b", "bob", "8", 5 * GIB)
    device = gpu("0", 90, 6 * GIB, memory=8 * GIB, processes=processes, by_process=by_process)
    (tally := Tally()).observe(held([device], {"GPU-0/0": ALICE, "GPU-0/1": BOB}), 104)
    assert totals_of(tally) == {"alice": (1, shares[0], GIB), "bob": (1, shares[1], 5 * GIB)}
    assert holdings.over_share(device, [ALICE, BOB], 4) == {
        "8.1": "job 8.1 (bob) takes more than its share of 2G"
    }


@pytest.fixture
def store(tmp_path):
    now = time.time()
    use = Use(job="7.1", owner="=cmd", host="n1", started=now - 3600, ended=now, amount=2)
    uses = [
        replace(use, job="5.1", started=now - 91 * DAY, ended=now - 90 * DAY, owner="bob"),
        use,
        replace(use, job="7.2", measured=7000, busy=3500, peak_memory=GIB),
    ]
    SHELF.add(tmp_path / "usage", [*uses, use], [], [], keep=400 * DAY)
    return tmp_path / "usage"


@pytest.fixture
def show(config, store):
    path = config(f"probes: {{gpu: {{kind: gpu, usage_dir: {store}}}}}")
    return lambda *arguments: loadsensors("gpus", "usage", "-c", path, *arguments)


def test_rows_by_job_and_by_user(show):
    unknown, known = json.loads(show("--job", 7, "--json").stdout)
    assert (unknown["gpu_seconds"], unknown["utilisation"], unknown["host"]) == (7200, None, "n1")
    assert (known["used_seconds"], known["utilisation"], known["peak_memory"]) == (3600, 50, GIB)
    (row,) = csv.DictReader(show("--by-user", "--since", "1d", "--csv").stdout.splitlines())
    assert (row["owner"], row["gpu_seconds"], row["utilisation"]) == ("'=cmd", "14400.0", "50.0")
    lines = show("--by-user").stdout.splitlines()
    assert lines[1].split() == ["bob", "48.000", *["unknown"] * 3] and "#####..... 50%" in lines[2]


def test_a_cut_line_loses_only_itself_and_a_newer_format_is_refused(show, store):
    path = max(store.glob("n1/*.jsonl"))
    path.write_bytes(path.read_bytes() + b'{"version":1,"job":"9')
    now = time.time()
    use = Use(job="8.1", owner="bob", host="n1", started=now, ended=now, amount=1)
    SHELF.add(store, [use], [], [], keep=40 * DAY)
    done = show("--json")
    assert [row["job"] for row in json.loads(done.stdout)] == ["7.1", "7.2", "8.1"]
    assert "is damaged" in done.stderr
    path.write_text('{"version": 2}')
    assert "from a newer loadsensors" in show().stderr


def test_a_record_of_any_size_travels_in_pieces_past_stale_ones():
    long, short = [str(hash(f"{n}")) for n in range(400)], ["a,b=c d"]
    values = packed.load_values("gpu", long)
    assert len(values) > 2 and packed.from_load_values("gpu", values, list[str]) == long
    values |= packed.load_values("gpu", short)
    assert packed.from_load_values("gpu", values, list[str]) == short


def test_a_job_of_two_models_books_the_parts_of_both():
    whole = ["gpu", "gpu_a", "gpu_b"]
    assert counts.parts_for({"gpu_a": "1", "gpu_b": "1"}, whole, "gpu_share", 4) == 8
    assert counts.parts_for({"gpu": "3", "gpu_b": "1"}, whole, "gpu_share", 4) == 12
