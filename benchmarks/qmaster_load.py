"""What many pushing hosts cost one real qmaster, and the calls that one job causes.

Each simulated host runs the service's real pushing code in a thread, with the real qconf.
"""

import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks.figures import median, show
from loadsensors.gridengine.wire import LoadValue
from loadsensors.runtime import site as sites
from loadsensors.runtime.channel import Channel
from loadsensors.sampler.state import Push
from loadsensors.service.push import ProbeCapacities, Pushing
from tests.support.licences import LicenceServer
from tests.support.programs import CHECKOUT, install
from tests.support.site import Site
from tests.support.waiting import wait_for

HOSTS, SECONDS, JOBS_AN_HOUR = 500, 60, 10_000


def simulate(run_dir, hosts):
    """Runs on the master. It prints a line once every host's capacity is in force."""
    channels = []
    for host in hosts:
        ours, theirs = socket.socketpair()
        pushing = Pushing(sites.Site(host, Path(run_dir)))
        threading.Thread(target=pushing.run, args=[theirs], daemon=True).start()
        channels.append(channel := Channel(ours, Push))
        channel.send([ProbeCapacities("gpu", False, True, [LoadValue(host, "gpu", "8")], {})])
    for channel in channels:
        while not any(push.in_force for push in channel.receive()):
            pass
    print(flush=True)
    while True:
        for channel in channels:
            list(channel.receive())


def cpu_seconds(site):
    threads = Path(f"/proc/{site.qmaster_pid()}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def qsub_time(site, *options):
    """Timed inside the host, since entering its namespaces takes as long."""
    timed = 'a=$(date +%s%N); qsub "$@" >/dev/null; echo $(($(date +%s%N) - a))'
    options = *options, "-b", "y", "-o", "/dev/null", "-j", "y", "true"
    return int(site.run("sh", "-c", timed, "sh", *options, user="alice").stdout) / 1e6


def observe(sites_by_name, jobs_an_hour):
    """All cells in the same minute. Gives qmaster's share of a core, and the median qsub."""
    times = {name: [] for name in sites_by_name}
    before = {name: cpu_seconds(site) for name, site in sites_by_name.items()}
    began, chance = time.monotonic(), random.Random(1)
    for number in range(SECONDS * jobs_an_hour // 3600):
        time.sleep(max(began + number * 3600 / jobs_an_hour - time.monotonic(), 0))
        for name in chance.sample(list(sites_by_name), len(sites_by_name)):
            times[name].append(qsub_time(sites_by_name[name], "-l", "gpu=1"))
    time.sleep(max(began + SECONDS - time.monotonic(), 0))
    took = time.monotonic() - began
    return {
        name: ((cpu_seconds(site) - before[name]) / took * 100, median(times[name] or [0]))
        for name, site in sites_by_name.items()
    }


def many_hosts(programs):
    options = {"nodes": 1, "load_report_time": 40, "schedule_interval": 15}
    with Site(None, **options) as bare, Site(programs, **options) as ours:
        bare.add_complexes("gpu gpu INT <= YES YES 0 0")
        bare.qconf("-mattr", "exechost", "complex_values", "gpu=16", "node1")
        ours.add_gpus(node1=16)
        ours.setup("probes: {gpu: {kind: gpu, push: true}}")
        ours.serve()
        for site in (bare, ours):
            hosts = site.add_absent_hosts(HOSTS)
            site.qconf("-aattr", "hostgroup", "hostlist", " ".join(hosts), "@allhosts")
        command = sys.executable, "-m", "benchmarks.qmaster_load", ours.dir / "simulated", *hosts
        began, before = time.monotonic(), cpu_seconds(ours)
        pushers = ours.popen(*command, env={"PYTHONPATH": str(CHECKOUT)}, stdout=subprocess.PIPE)
        assert pushers.stdout.readline()
        took, spent = time.monotonic() - began, cpu_seconds(ours) - before
        show(f"{HOSTS} hosts start at once: until all push", f"{took:.1f} s")
        show("  qmaster's CPU for that", f"{spent:.1f} s")
        for what, rate in (("idle", 0), (f"{JOBS_AN_HOUR:,} jobs an hour", JOBS_AN_HOUR)):
            seen = observe({"bare": bare, "ours": ours}, rate)
            (bare_cpu, bare_qsub), (cpu, qsub) = seen["bare"], seen["ours"]
            show(f"{what}: qmaster's CPU; without us", f"{cpu:.2f}%; {bare_cpu:.2f}%")
            if not rate:
                large = (cpu - bare_cpu) * 2000 / HOSTS
                show("  ours, times 2,000 hosts", f"{large:.1f}% of a core", "< 5%", large < 5)
                pairs = [[qsub_time(site, "-h") for site in (ours, bare)] for _ in range(40)]
                qsub, bare_qsub = map(median, zip(*pairs, strict=True))
            ratio = qsub / bare_qsub
            show("  qsub", f"{qsub:.1f} ms ({ratio:.2f}x)", "<= 1.2x", ratio <= 1.2)


def calls_of_a_job(programs, kind, jobs=5):
    with Site(programs, nodes=1) as site:
        calls = site.count_calls()
        if kind == "gpu":
            site.add_gpus(node1=2)
            site.setup("probes: {gpu: {kind: gpu, push: true}}")
        elif kind == "cad":
            lmstat = LicenceServer(site.dir / "flexlm", issued=5).lmstat
            options = f"run: {lmstat}, features: {{cad: CAD}}, hosts: node1, push: true"
            site.setup(f"probes: {{lic: {{kind: flexlm, {options}}}}}")
        else:
            site.add_pool('ids: "c[1-4]", hosts: node1')
        site.serve()
        wait_for((site.dir / "run/node1/service.v1.sock").exists)
        site.runs("-l", f"{kind}=1")
        began, first = time.monotonic(), len(calls())
        for _ in range(jobs):
            site.runs("-l", f"{kind}=1", script="sleep 1")
        took, last = time.monotonic() - began, len(calls())
        time.sleep(took)
        caused = Counter(calls()[first:last]) - Counter(calls()[last:])
        listed = ", ".join(f"{count / jobs:.1f} {call}" for call, count in caused.most_common())
        show(f"calls for a job with {kind}=1, beyond an idle cell's", listed)


if __name__ == "__main__":
    if sys.argv[2:]:
        simulate(sys.argv[1], sys.argv[2:])
    with tempfile.TemporaryDirectory() as prefix:
        installed = install(Path(prefix))
        if sys.argv[1:] != ["calls"]:
            many_hosts(installed)
        else:
            for consumable in ("gpu", "cad", "cells"):
                calls_of_a_job(installed, consumable)
