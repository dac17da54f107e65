"""The usual host: the `gpu` probe with push, and the service. Beside it, that host's execd."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.figures import show
from tests.support.programs import install
from tests.support.site import Site

SECONDS = 60


def cpu_seconds(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    own = sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
    return own + sum(process.cpu_times()[2:4])


def main(programs):
    with Site(programs, nodes=1) as site:
        site.add_gpus(node1=8)
        site.setup("probes: {gpu: {kind: gpu, push: true}}")
        site.serve()
        site.wait_for_values(loadsensors_push="ok", gpu="8")
        site.set_global(load_report_time="00:00:40", wait=False)
        time.sleep(5)
        before = {}
        for pid in site.pids("node1"):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                before[process] = cpu_seconds(process)
        time.sleep(SECONDS)
        rows = {
            process: (
                process.memory_full_info().pss / 2**20,
                (cpu_seconds(process) - cpu) / SECONDS,
            )
            for process, cpu in before.items()
            if process.is_running()
        }
        for process, (memory, cpu) in rows.items():
            show(f"  {process.name()}", f"{memory:.1f} MiB, {cpu:.2%}")
        ours = [row for process, row in rows.items() if process.pid != site.execd_pid("node1")]
        memory, cpu = map(sum, zip(*ours, strict=True))
        is_met = memory <= 30 and cpu <= 0.005
        show("all but execd", f"{memory:.1f} MiB, {cpu:.2%}", "30 MiB, 0.5%", is_met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as prefix:
        main(install(Path(prefix)))
