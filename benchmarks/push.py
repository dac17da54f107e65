"""From a change to the start of the job that waits for it, with push and without."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import median, show
from tests.support.programs import install, write
from tests.support.site import Site
from tests.support.waiting import wait_for


def start_delays(programs, push, rounds):
    with Site(programs, nodes=1, load_report_time=40, schedule_interval=15) as site:
        site.set_scheduler(flush_submit_sec=0, flush_finish_sec=0)
        value = write(site.dir / "value", 0)
        site.setup(
            f"probes: {{units: {{kind: file, path: {value}, consumable: true, capacity: 99, push: {push}}}}}"
        )
        if push:
            site.serve()
        site.wait_for_values(seconds=130, units="99" if push else "0")
        delays = []
        for units in range(1, rounds + 1):
            job = site.submit("date +%s.%N", "-l", f"units={units}")
            site.wait_until_scheduler_refuses(job)
            time.sleep(1 + units * 7.3 % (3 if push else 40))  # At any point of the cycles.
            changed = time.time()
            write(value, units)
            delays.append(float(wait_for(lambda job=job: site.output(job), 120)) - changed)
            wait_for(lambda job=job: site.state(job) is None)
        return delays


def administration(programs, absent):
    with Site(programs) as site:
        site.add_absent_hosts(absent)
        calls = site.count_calls()
        site.configure(
            "probes: {gpu: {kind: gpu, push: true}, seats: {kind: static, value: 4, consumable: true, capacity: 4}}"
        )
        for command in (["setup", "--apply"], ["doctor"]):
            before, started = len(calls()), time.perf_counter()
            site.loadsensors(*command, check=False)
            took, made = time.perf_counter() - started, calls()[before:]
            polls = made.count("qhost -q")
            figure = f"{len(made) - polls} qconf, {polls} qhost, {took:.1f} s"
            show(f"{command[0]} with {absent + 2} hosts", figure)


def main(programs):
    with ThreadPoolExecutor() as pool:
        runs = (
            pool.submit(start_delays, programs, True, 15),
            pool.submit(start_delays, programs, False, 5),
        )
        pushed, plain = (median(run.result()) for run in runs)
    show("change to job start with push, median of 15", f"{pushed:.2f} s", "< 1 s", pushed < 1)
    show("  without push, median of 5", f"{plain:.1f} s")
    for absent in (1, 498):
        administration(programs, absent)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as prefix:
        main(install(Path(prefix)))
