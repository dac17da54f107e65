import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.figures import show
from benchmarks.soak import faults
from benchmarks.soak.growth import MIB, Growth
from benchmarks.soak.site import CELLS, GPU_HOSTS, OUTSIDE_SEATS, SEATS, SoakSite, small_disk
from benchmarks.soak.workload import Workload
from tests.cellserver.churn import POPULAR, cell_names
from tests.support.programs import Agent, install, write
from tests.support.waiting import wait_for

REQUESTS = 1_000_000


def ask_a_million_times(folder):
    probes = (
        "{clock: {kind: command, run: date +%s%N, type: STRING}, room: {kind: disk, path: /tmp}}"
    )
    agent = Agent(write(folder / "config.yaml", f"probes: {probes}"), folder)
    wait_for(lambda: agent.ask().keys() >= {"clock", "room_total"})
    sensor = psutil.Process(agent.python().pid)
    before = sensor.memory_info().rss, sensor.num_fds()
    for _ in range(REQUESTS):
        assert agent.ask().keys() >= {"clock", "room_total"}
    gained = sensor.memory_info().rss - before[0], sensor.num_fds() - before[1]
    agent.close()
    flat = gained[0] < MIB and not gained[1]
    show(
        "a million whole reports from one sensor",
        f"{gained[0] / MIB:+.1f} MiB, {gained[1]:+} fds",
        "flat",
        flat,
    )
    return flat


def inject_faults(site, rng, seconds, background):
    began, injected, deck = time.monotonic(), Counter(), []
    while (passed := time.monotonic() - began) < seconds:
        kinds = faults.ANY_TIME + faults.EARLY
        deck = deck or rng.sample(kinds, len(kinds))
        if (fault := deck.pop()) in faults.EARLY and passed > seconds / 2:
            continue
        print(f"{passed:5.0f} s  {fault.__name__}", file=sys.stderr, flush=True)
        fault(site, rng)
        injected[fault.__name__] += 1
        site.wait_until_every_execd_reports(since=time.time() + 5)
        assert site.queues_in_error() == []
        assert all(each.poll() is None for each in (site.cell_server, *site.daemons.values()))
        for work in background:
            assert not work.done(), work.result()
    return injected


def check_all_is_back(site):
    wait_for(
        lambda: not site.run("qstat", "-u", "*").stdout or time.sleep(1), 300, "all jobs to end"
    )
    wait_for(lambda: site.cells.pool().free == CELLS, 120, "all cells to come back")
    site.wait_for_capacity("global", seconds=60, cells=str(CELLS), cad=str(SEATS - OUTSIDE_SEATS))
    for host in GPU_HOSTS:
        site.wait_for_values(host, gpu_free="4")
        site.wait_for_capacity(host, gpu="4")
    assert site.queues_in_error() == [] and "Traceback" not in site.log()
    site.loadsensors("doctor")


def soak(site, seconds, seed):
    site.start_everything()
    workload, growth, stop = Workload(site), Growth(site), threading.Event()
    holders, own = workload.holders, (random.Random(seed + number) for number in range(9))
    with ThreadPoolExecutor(4) as pool:
        outsiders = [
            pool.submit(holders.be_an_outsider, next(own), cell_names(POPULAR), stop)
            for _ in range(2)
        ]
        others = [
            pool.submit(workload.keep_submitting, next(own), stop),
            pool.submit(growth.watch, stop),
        ]
        try:
            injected = inject_faults(site, next(own), seconds, outsiders + others)
        finally:
            stop.set()
    leases = sum(each.result() for each in outsiders)
    check_all_is_back(site)
    tasks = workload.judge()
    show(
        f"every promise kept under {injected.total()} faults of {len(injected)} kinds",
        f"{tasks} tasks, {leases} leases",
    )
    return growth.judge(seconds)


def main(minutes=20, seed=9):
    with tempfile.TemporaryDirectory() as prefix, small_disk() as disk:
        with SoakSite(install(Path(prefix)), disk) as site:
            try:
                flat = soak(site, float(minutes) * 60, int(seed))
            except AssertionError:
                print(site.run("qstat", "-u", "*", check=False).stdout, site.log()[-20_000:])
                # The cell's folder goes when the soak ends, and qmaster's log with it.
                print((site.spool("master") / "messages").read_text(errors="replace")[-20_000:])
                raise
        return ask_a_million_times(Path(prefix)) and flat


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
