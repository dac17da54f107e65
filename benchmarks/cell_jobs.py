"""Cells through Grid Engine, at its stock report and schedule intervals."""

import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import median, show
from tests.cellserver.churn import Churn, prepare
from tests.support.holders import Holders
from tests.support.programs import install
from tests.support.site import Site
from tests.support.waiting import wait_for

ROUNDS = 15
#: execd looks for ended jobs once a second, so jobs must end at any point of it.
CHANCE = random.Random(1)
NOW = "date +%s.%N"
FAULTS = [
    Churn.kill_server,
    Churn.restart_qmaster,
    Churn.cut_off_node,
    Churn.kill_shepherd,
    Churn.delete_parked_job,
]


def stock_site(programs):
    return Site(programs, nodes=4, slots=6, load_report_time=40, schedule_interval=15)


def logged_time(site, job):
    return float(wait_for(lambda: site.output(job), 60).split()[-1])


def qsub_time(site, *request):
    def once():
        began = time.perf_counter()
        site.submit("true", "-h", *request)
        return time.perf_counter() - began

    took = median([once() for _ in range(40)])
    site.delete_all_jobs()
    return took * 1e3


def after_outside_release(site):
    lease = site.cells.reserve(ids="c0007", wait=30)
    site.wait_for_capacity("global", **{"cells.c0007": "0"})
    job = site.submit(NOW, "-l", "cells_ids=c0007")
    time.sleep(1.5)
    released = time.time()
    site.cells.release(lease.id)
    return logged_time(site, job) - released


def after_another_job(site):
    first = site.submit(f"sleep {CHANCE.uniform(1, 2):.2f}; {NOW}", "-l", "cells_ids=c0007")
    second = site.submit(NOW, "-l", "cells_ids=c0007")
    site.qconf("-tsm")
    return logged_time(site, second) - logged_time(site, first)


def delays(programs):
    with stock_site(programs) as site:
        site.set_scheduler(flush_submit_sec=0, flush_finish_sec=0)
        plain = qsub_time(site)
        prepare(site, 300)
        for name, request in (
            ("a plain job", ()),
            ("8 named cells", ("-l", "cells_ids=c[0001-0008]")),
        ):
            added = qsub_time(site, *request) - plain
            show(
                f"qsub with the JSV, {name}",
                f"{plain:.0f} ms + {added:.0f} ms",
                "< 50 ms more",
                added < 50,
            )
        for host in site.nodes[:3]:
            site.serve(host)
        for name, measure, target in (
            ("outside release to job start", after_outside_release, 1),
            ("a job's end to the next one's start", after_another_job, 0.35),
        ):
            took = median([measure(site) for _ in range(ROUNDS)])
            show(f"{name}, median of {ROUNDS}", f"{took:.2f} s", f"< {target} s", took < target)


def under_faults(programs, cells):
    with stock_site(programs) as site:
        prepare(site, cells)
        churn, began = Churn(site, seed=6), time.monotonic()
        churn.run(tasks=300, faults=FAULTS, seconds=600)
        tasks, parked = churn.holders.starts().total(), churn.parked_starts()
        figure = f"{tasks} tasks, {churn.outside_leases} outside leases, {time.monotonic() - began:.0f} s"
        show(f"{cells} cells: every promise kept", figure)
        show_requeues("  starts that were requeued", parked, tasks)


def show_requeues(name, requeues, tasks):
    share = requeues / (tasks + requeues)
    show(name, f"{requeues} of {tasks + requeues} ({share:.1%})", "< 2%", share < 0.02)


def uncounted(programs):
    """Requests that the scheduler cannot count."""
    boards = 'attributes: {"c[01-10]": {board: a}, "c[11-40]": {board: b}}'
    array = [("-t", "1-200", "-l", "cells=1,cells_where=board=a")]
    for name, options, requests in (
        ("an array of 200 with cells_where", boards, array),
        ("200 jobs with cells_where", boards, [array[0][2:]] * 200),
        ("60 jobs under limits.cells", "limits: {cells: 4}", [("-l", "cells=2")] * 60),
    ):
        with stock_site(programs) as site:
            site.add_pool(f'ids: "c[01-40]", hosts: "node[1-4]", {options}')
            for host in site.nodes:
                site.wait_for_values(host, seconds=130, cells="40")
            holders = Holders(site)
            for request in requests:
                site.submit(f"{holders.hold} 1", *request)
            while site.run("qstat", "-u", "*").stdout:
                time.sleep(1)
            assert holders.overlaps() == []
            show_requeues(name, site.log().count("job parked"), holders.starts().total())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as prefix:
        programs = install(Path(prefix))
        for part in sys.argv[1:] or ("delays", "uncounted", "300", "3000"):
            if part.isdigit():
                under_faults(programs, int(part))
            else:
                {"delays": delays, "uncounted": uncounted}[part](programs)
