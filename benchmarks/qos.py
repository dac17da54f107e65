"""One seeded workload under stock Grid Engine and under `qos serve`, and a backlog of 10,000."""

import json
import random
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.figures import median, show
from tests.support.programs import install, write
from tests.support.site import Site
from tests.support.waiting import wait_for

SLOTS, STANDARD_JOBS, GOLD_JOBS, ARRIVALS_FOR = 12, 150, 40, 45
GOLD_WITHIN, STANDARD_WITHIN = 10, 120


def classes(gold, standard):
    return f"qos: {{classes: {{gold: {{users: alice, start_within: {gold}}}, standard: {{start_within: {standard}}}}}}}"


def run_workload(programs, qos):
    """The report's classes, and jobs a minute."""
    chance = random.Random(8)
    with Site(programs, nodes=1, slots=SLOTS) as site:
        site.set_global(reporting_params="accounting=true flush_time=00:00:01")
        site.configure(classes(GOLD_WITHIN, STANDARD_WITHIN))
        if qos:
            site.loadsensors("setup", "--apply")
            site.serve("master", "qos")
        site.run("qmod", "-d", "all.q")
        backlog = (f"qsub -b y -j y sleep {chance.uniform(2, 6):.1f}" for _ in range(STANDARD_JOBS))
        site.run("sh", "-ec", "\n".join(backlog), user="bob")
        site.run("qmod", "-e", "all.q")
        opened = time.monotonic()
        for arrival in sorted(chance.uniform(0, ARRIVALS_FOR) for _ in range(GOLD_JOBS)):
            time.sleep(max(opened + arrival - time.monotonic(), 0))
            site.submit(f"sleep {chance.uniform(2, 6):.1f}")

        def ended():
            lines = (site.common / "accounting").read_text().splitlines()
            rows = [line.split(":") for line in lines if line[0] != "#"]
            return len(rows) >= STANDARD_JOBS + GOLD_JOBS and rows

        rows = wait_for(ended, 150)
        span = max(int(row[10]) for row in rows) - min(int(row[9]) for row in rows)
        report = json.loads(site.loadsensors("qos", "report", "--json").stdout)
        return *report["classes"], len(rows) / span * 60


def compare(programs):
    # Side by side, so that both meet the same load from the rest of the machine.
    with ThreadPoolExecutor() as pool:
        stock, ours = pool.map(run_workload, [programs] * 2, [False, True])
    for name, (gold, standard, rate) in (("stock", stock), ("qos", ours)):
        share, longest = gold["in_time"], standard["longest_wait"]
        fed = standard["jobs"] == STANDARD_JOBS and longest <= STANDARD_WITHIN
        in_time, unstarved = (">= 95%", share >= 0.95), (f"all within {STANDARD_WITHIN} s", fed)
        if name == "stock":
            in_time = unstarved = ()
        show(f"{name}: gold jobs that start within {GOLD_WITHIN} s", f"{share:.0%}", *in_time)
        show("  their wait, median and p95", f"{gold['median_wait']:g} s, {gold['p95_wait']:g} s")
        show(f"  longest wait of {standard['jobs']} standard jobs", f"{longest:g} s", *unstarved)
        show("  jobs a minute", f"{rate:.1f}")
    change = ours[2] / stock[2] - 1
    show("throughput with qos", f"{change:+.1%}", "> -5%", change > -0.05)


class Backlog:
    """A closed queue under `qos serve`, whose log says when orders have gone out."""

    def __init__(self, site):
        self.site = site
        site.run("qmod", "-d", "all.q")
        site.set_scheduler(schedd_job_info="false", schedule_interval="0:0:15", flush_submit_sec=0)
        site.setup(classes("5m", "2h"))
        self.calls = site.count_calls()
        self.configure(300)
        self.jobs = [site.submit("true", user="bob")]

    def configure(self, gold_within):
        log = f"log: {{level: debug, file: {self.site.dir}/loadsensors.log}}"
        write(self.site.common / "loadsensors.yaml", f"{classes(gold_within, '2h')}\n{log}\n")

    def grow(self, size):
        while more := self.jobs[: min(size - len(self.jobs), 1000)]:
            printed = self.site.run("qresub", *more, user="bob").stdout
            self.jobs += re.findall(r"Your job (\d+)", printed)

    def until_ordered(self, action):
        """Seconds from `action` until no order is left to send, and the jobs and calls that took."""
        known, began = len(self.site.log()), time.monotonic()
        action()
        wait_for(lambda: "left=0" in self.site.log()[known:], 120)
        took, sent = (
            time.monotonic() - began,
            re.findall(r"jobs=(\d+) calls=(\d+)", self.site.log()[known:]),
        )
        return took, sum(int(jobs) for jobs, _ in sent), sum(int(calls) for _, calls in sent)

    def arrivals(self, where, rounds):
        figures = []
        for number in range(rounds):
            time.sleep(1 + number * 0.37 % 1)  # At any point of qmaster's second.
            figures.append(self.until_ordered(lambda: self.site.submit("true")))
        times, jobs, calls = zip(*figures, strict=True)
        figure = f"{median(times):.2f} s, {max(times):.2f} s"
        show(f"new job to its place {where}, median and most", figure, "< 2 s", max(times) < 2)
        show("  most jobs altered, and most qalter calls", f"{max(jobs)}, {max(calls)}")


def large_backlog(programs):
    with Site(programs, nodes=1) as site:
        backlog = Backlog(site)
        backlog.grow(100)
        server = site.serve("master", "qos")
        wait_for(lambda: "qevent" in site.qconf("-secl"))
        backlog.arrivals("among 100", 6)
        server.terminate()
        server.wait()

        backlog.grow(4900)
        time.sleep(3)  # Submission times are whole seconds.
        halfway, started = time.time(), []
        time.sleep(3)
        backlog.grow(10_000)
        took, _, calls = backlog.until_ordered(lambda: started.append(site.serve("master", "qos")))
        show("first orders for 10,000 pending jobs", f"{took:.1f} s, {calls} qalter")
        process = psutil.Process(started[0].pid)
        cpu, cycles = sum(process.cpu_times()[:4]), backlog.calls().count("qstat -u")
        backlog.arrivals("atop 10,000", 5)
        # A gold job that comes at `arrival` is due between the backlog's two halves.
        arrival = time.time() + 8
        backlog.configure(round(7200 - (arrival - halfway)))
        site.run("qdel", "-u", "alice")
        time.sleep(max(arrival - 1 - time.time(), 0))
        backlog.arrivals("amid 10,000", 1)
        each = (sum(process.cpu_times()[:4]) - cpu) / (backlog.calls().count("qstat -u") - cycles)
        show(
            "CPU of a cycle over 10,000, with its qstat and qalter",
            f"{each:.2f} s",
            "< 2 s",
            each < 2,
        )
        began = time.monotonic()
        started[0].terminate()
        started[0].wait()
        show("clean stop with 10,000", f"{time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as prefix:
        installed = install(Path(prefix))
        compare(installed)
        large_backlog(installed)
