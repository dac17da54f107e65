"""One mixed workload on two cells side by side: with plain consumables, and with loadsensors.

Name the parts to run: gpus, push, cells. Each takes about four minutes.
"""

import random
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import show
from tests.support.programs import install, write
from tests.support.site import Site

SEED = 1
UNITS = 4
#: The times at which the large jobs come. Small jobs come all along.
LARGE_AT = (8, 45, 85)
LAST_ARRIVAL = 100


class Job(NamedTuple):
    arrives: float
    units: int
    seconds: float
    h_rt: int


class Outcome(NamedTuple):
    #: Of each job, in the order of the workload.
    waits: list[float]
    mails: int
    accounting_rows: int


def workload():
    """No h_rt is near the edge of a gap. A second more or less must not change the order."""
    chance = random.Random(SEED)
    jobs = [Job(at, UNITS, chance.uniform(12, 16), 600) for at in LARGE_AT]
    # These end at different times, so a large job must collect its units one by one.
    jobs += [Job(n, 1, 22 + 7 * n + chance.uniform(0, 3), 600) for n in range(UNITS - 1)]
    arrives = LARGE_AT[0]
    while (arrives := arrives + chance.uniform(7, 13)) < LAST_ARRIVAL:
        # A short job fits into the gap before a reservation. A long one must wait behind it.
        is_short = chance.random() < 0.25
        seconds, h_rt = (chance.uniform(2, 4), 30) if is_short else (chance.uniform(20, 30), 1200)
        jobs.append(Job(arrives, 1, seconds, h_rt))
    return sorted(jobs)


def plain(site, name):
    counted, place = ("JOB", "global") if name == "cells" else ("YES", "node1")
    site.add_complexes(f"{name} {name} INT <= YES {counted} 0 0")
    site.qconf("-mattr", "exechost", "complex_values", f"{name}={UNITS}", place)


def gpus(site, name, more=""):
    site.add_gpus(node1=UNITS)
    site.setup(f"probes: {{{name}: {{kind: gpu, fence: true{more}}}}}")
    site.wait_for_values(**{name: str(UNITS)})


def pushed_gpus(site, name):
    gpus(site, name, ", push: true")
    site.serve()
    site.wait_for_values(loadsensors_push="ok")


def cells(site, name):
    site.add_pool(f'ids: "c[1-{UNITS}]", hosts: node1')
    site.serve()
    site.wait_for_values(**{name: str(UNITS)})


PARTS = {
    "gpus": ("GPUs without push", "gpu", gpus),
    "push": ("GPUs with push", "gpu", pushed_gpus),
    "cells": ("cells", "cells", cells),
}


def run(programs, prepare, name, both_ready):
    with Site(programs, nodes=1, schedule_interval=15, cgroups="v2") as site:
        try:
            site.set_scheduler(max_reservation=8)
            prepare(site, name)
            mails = write(site.dir / "mails", "", 0o666)
            mailer = f'#!/bin/sh\ncat >/dev/null\necho "$*" >>{mails}\n'
            # The stock interval comes last, since setting up waits for several reports.
            site.set_global(
                mailer=write(site.dir / "mailer", mailer, 0o755),
                reporting_params="accounting=true reporting=false flush_time=00:00:01",
                load_report_time="00:00:40",
            )
        except BaseException:
            both_ready.abort()
            raise
        both_ready.wait()
        submitted = submit_all(site, name)
        while site.run("qstat", "-u", "*").stdout:
            assert time.time() < max(submitted.values()) + 600, "the jobs did not end"
            time.sleep(2)
        time.sleep(4)  # For the last mail and the last accounting row.
        rows = [line for path in site.common.glob("accounting*") for line in lines_of(path)]
        waits = [float(site.output(job).split()[-1]) - at for job, at in submitted.items()]
        return Outcome(waits, len(lines_of(mails)), len(rows))


def submit_all(site, name):
    began, submitted = time.monotonic(), {}
    for job in workload():
        time.sleep(max(began + job.arrives - time.monotonic(), 0))
        options = ["-l", f"{name}={job.units},h_rt={job.h_rt}", "-m", "abe"]
        options += ["-R", "y"] * (job.units > 1)
        at = time.time()
        submitted[site.submit(f"date +%s.%N; sleep {job.seconds:.1f}", *options)] = at
    return submitted


def lines_of(path):
    return [line for line in path.read_text().splitlines() if not line.startswith("#")]


def compare(programs, title, name, prepare):
    both_ready = threading.Barrier(2)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run, programs, each, name, both_ready) for each in (prepare, plain)]
        ours, control = (each.result() for each in runs)
    large = [n for n, job in enumerate(workload()) if job.units > 1]
    show(f"{title}: {len(ours.waits)} jobs", "ours / control")
    for count, n in enumerate(large, 1):
        ratio(f"  wait of large job {count}, in seconds", ours.waits[n], control.waits[n], 0.1)
    means = (statistics.mean(each.waits[n] for n in large) for each in (ours, control))
    ratio("  mean wait of the large jobs, in seconds", *means, 0.1)
    ratio("  mails", ours.mails, control.mails, 0.02)
    ratio("  accounting rows", ours.accounting_rows, control.accounting_rows, 0.02)


def ratio(what, ours, control, tolerance):
    figure = f"{round(ours, 1)} / {round(control, 1)} = {ours / control:.2f}"
    show(what, figure, f"within {tolerance:.0%}", abs(ours / control - 1) <= tolerance)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"no part is named {min(unknown)}; there are: {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as prefix:
        programs = install(Path(prefix))
        for part in sys.argv[1:] or PARTS:
            compare(programs, *PARTS[part])
