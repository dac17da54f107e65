"""Many mixed jobs on two hosts, judged from the jobs' own logs."""

import os
import random
import re
import signal
import time
from collections import defaultdict
from itertools import combinations

from tests.support.programs import script, write
from tests.support.waiting import wait_for

TASKS = int(os.environ.get("CHURN_TASKS", 200))


def submit_mix(site, rng, task):
    """Each job with the number of tasks that should log."""
    jobs = {}
    while sum(jobs.values()) < TASKS:
        kind, size = rng.random(), rng.choice([1, 1, 1, 2, 2, 3, 4])
        if kind < 0.25:
            jobs[site.submit(f"{task} 1", "-t", "1-4", "-l", "gpu=1")] = 4
        elif kind < 0.3:
            each = f"qrsh -inherit $h {task} 1 0.3 $began"
            both = f"began=$(date +%s.%N); for h in node1 node2; do {each} & done; wait"
            jobs[site.submit(both, "-pe", "mpi", "2", "-l", "gpu=1")] = 2
        else:
            jobs[site.submit(f"{task} {size}", "-l", f"gpu={size}")] = 1
    return jobs


def test_no_gpu_is_given_twice_or_while_busy_or_sick(start_cluster):
    site, rng = start_cluster(schedule_interval=1), random.Random(4)
    drivers = site.add_gpus(node1=8, node2=8)
    gpus = [gpu for driver in drivers.values() for gpu in driver.gpus]
    site.add_pe("mpi", "1")
    site.setup("probes: {gpu: {kind: gpu, push: true}}")
    for host in site.nodes:
        site.serve(host)
        site.wait_for_values(host, loadsensors_push="ok")
    log = write(site.home / "log", "", 0o666)
    task = script(
        site.home / "task",
        f"""
        began=${{3:-$(date +%s.%N)}}
        say() {{ echo "$1 $$ $JOB_ID $began $(date +%s.%N) $2 $CUDA_VISIBLE_DEVICES" >>{log}; }}
        say start $1; sleep ${{2:-0.3}}; say end $1
        """,
    )
    orphan = site.submit(f"{task} 2 12", "-l", "gpu=2,h=node1")
    wait_for(log.read_text, 40)
    os.kill(int((site.spool("node1") / f"active_jobs/{orphan}.1/pid").read_text()), signal.SIGKILL)
    jobs = submit_mix(site, rng, task)

    unavailable, busy, deleted = defaultdict(list), {}, set()
    lost, deadline = gpus.pop(5), time.time() + 240
    while queue := site.run("qstat", "-u", "*").stdout:
        assert time.time() < deadline, queue + site.log()
        if not unavailable[lost.uuid] and log.read_text().count("start") > TASKS / 3:
            lost.lose()
            unavailable[lost.uuid].append((time.time(), deadline))
        # Grid Engine itself can go on holding a requeued parallel job: see docs/architecture.md.
        for job in re.findall(r"^ *(\d+) .* Rq .* 2 *$", queue, re.MULTILINE):
            deleted.add(int(job))
            site.run("qdel", job, check=False)
        if len(deleted) < TASKS / 25:
            deleted.add(job := rng.choice(list(jobs)))
            site.run("qdel", job, check=False)
        if len(busy) < 3 and (gpu := rng.choice(gpus)) not in busy:
            gpu.start_process(1)
            busy[gpu] = time.time()
        for gpu in [gpu for gpu, since in busy.items() if time.time() - since > 8]:
            unavailable[gpu.uuid].append((busy.pop(gpu), time.time()))
            gpu.end_process(1)
        time.sleep(0.5)
    for gpu, since in busy.items():
        unavailable[gpu.uuid].append((since, time.time()))
        gpu.end_process(1)

    records = [line.split() for line in log.read_text().splitlines()]
    ends = {pid: float(at) for event, pid, _, _, at, *_ in records if event == "end"}
    held, ran = defaultdict(list), defaultdict(int)
    for _, pid, job, began, at, count, uuids in (each for each in records if each[0] == "start"):
        ran[int(job)] += 1
        assert len(uuids.split(",")) == int(count)
        for uuid in uuids.split(","):
            held[uuid].append((float(at), ends.get(pid, float(at))))
            # A GPU is picked a moment before its job begins, or before its task at the latest.
            assert not any(a + 5 < float(began) and float(at) < b for a, b in unavailable[uuid])
    for spans in held.values():
        assert not [pair for pair in combinations(sorted(spans), 2) if pair[1][0] < pair[0][1]]
    assert all(ran[job] == tasks for job, tasks in jobs.items() if job not in deleted)
    assert unavailable[lost.uuid] and site.queues_in_error() == []
    site.wait_for_values("node1", seconds=90, gpu_free="7")
    site.wait_for_values("node2", seconds=90, gpu_free="8")
    print(f"{sum(ran.values())} tasks ran")
