"""`loadsensors usage` on a year of a 500-host cluster, against Python's json on the same files."""

import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.figures import show
from loadsensors.usage.store import Shelf, Stock, Use
from tests.support.programs import BIN, script, write

HOSTS, JOBS_OF_A_HOST, YEAR = 500, 10_000, 365 * 86400
MODELS = "NVIDIA_H100_80GB", "NVIDIA_A100_40GB", "Tesla_T4"


def invent(folder, hosts, jobs_of_a_host):
    """Writes a cell's records for the past year, and returns the environment to read them in."""
    chance, began, gap = random.Random(1), time.time() - YEAR, YEAR / jobs_of_a_host
    store = folder / "default/common/loadsensors-usage"
    store.mkdir(parents=True)
    for number in range(hosts):
        host, model, uses = f"node{number}", MODELS[number % 3], []
        for job in range(jobs_of_a_host):
            # Demand grows over the year, and is highest for the newest model.
            demand = (1 + job / jobs_of_a_host) / (1 + number % 3)
            amount, started = chance.choice((1, 2, 4, 4)), began + job * gap
            seconds = gap * min(chance.uniform(0.8, 2) * demand, 2)
            user = int(chance.expovariate(1 / 40))
            held = amount * seconds
            figures = {"amount": amount, "measured": held, "busy": held * chance.uniform(0.3, 1)}
            names = {"owner": f"user{user}", "project": f"project{user // 25}", "queue": "gpu.q"}
            own = {"job": f"{job * hosts + number}.1", "host": host, "models": {model: amount}}
            times = {"started": started, "ended": started + seconds}
            uses.append(Use(resource="gpu", peak_memory=2**34, **own, **times, **figures, **names))
        stocks = [
            Stock(resource="gpu", model=model, at=at, until=at + 21600, total=8)
            for at in range(int(began), int(began + YEAR), 21600)
        ]
        Shelf(host, "gpu", is_gpu=True).add(store, uses, stocks, [], keep=2 * YEAR)
    with (store.parent / "accounting").open("w") as accounting:
        for job in range(hosts * jobs_of_a_host):
            at, wait = int(began + job * gap / hosts), int(chance.expovariate(1 / 900))
            times, requests = f"{at - wait}:{at}:{at + 600}", f"-l gpu={1 + job % 4},h_rt=3600"
            accounting.write(
                f"gpu.q:node1:staff:user1:train:{job}:sge:0:{times}{':0.000' * 28}:"
                f"{requests}:0.000:NONE:0.000:0:0\n"
            )
    script(folder / "qstat", "echo '<job_info><queue_info/><job_info/></job_info>'")
    write(store.parent / "loadsensors.yaml", "probes: {gpu: {kind: gpu}}")
    return os.environ | {"SGE_ROOT": str(folder), "PATH": f"{folder}:{os.environ['PATH']}"}


def measure(env, *arguments):
    """Its seconds, and the most memory that its processes had together, in MiB."""
    began, most = time.perf_counter(), 0
    process = psutil.Popen(
        [BIN / "loadsensors", "usage", *arguments], env=env, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            most = max(most, sum(p.memory_info().rss for p in (process, *process.children())))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - began, most / 2**20


def main():
    with tempfile.TemporaryDirectory() as name:
        env = invent(folder := Path(name), HOSTS, JOBS_OF_A_HOST)
        began = time.perf_counter()
        for path in folder.rglob("*.jsonl"):
            for line in filter(None, path.read_bytes().splitlines()):
                json.loads(line)
        show("json.loads of each record", f"{(baseline := time.perf_counter() - began):.1f} s")
        for arguments in ((), ("--by", "project"), ("--html", f"{folder}/usage.html")):
            seconds, memory = measure(env, *arguments)
            figure = f"{seconds:.1f} s ({seconds / baseline:.2f}), {memory:.0f} MiB"
            what = " ".join(["usage", *arguments[:1]])
            show(what, figure, "30 s, 300 MiB", seconds < 30 and memory < 300)


if __name__ == "__main__":
    main()
