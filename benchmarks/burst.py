"""200 device jobs that start at once on a busy host, beside the same jobs without loadsensors."""

import os
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.figures import show
from tests.support.programs import install
from tests.support.site import Site
from tests.support.waiting import wait_for

JOBS = 200


def start_all(site):
    """The seconds until all run, and how many were requeued."""
    for _ in range(2 * os.cpu_count()):
        site.popen("sh", "-c", "while :; do :; done", host="node1")
    job = site.submit("echo started; exec sleep 600", "-h", "-t", f"1-{JOBS}", "-l", "port=1")
    site.run("qrls", job)
    began = time.monotonic()
    for task in range(1, JOBS + 1):
        wait_for(lambda task=task: "started" in site.output(job, task), 300)
    took = time.monotonic() - began
    return took, sum("waits" in site.output(job, task) for task in range(1, JOBS + 1))


def watch_lock(path, held, done):
    """Notes for how long the lock is held, by looking into /proc/locks."""
    last = time.monotonic()
    while not done.wait(0.02):
        lines = Path("/proc/locks").read_text().splitlines()
        now, is_held = time.monotonic(), path.exists()
        is_held = is_held and any(f":{os.stat(path).st_ino} " in line for line in lines)
        held.append((now - last) * is_held)
        last = now


def main(programs):
    with Site(None, nodes=1, slots=JOBS) as site:
        site.add_complexes("port port INT <= YES YES 0 0")
        site.qconf("-mattr", "exechost", "complex_values", f"port={JOBS}", "node1")
        show("without loadsensors", f"{(bare := start_all(site)[0]):.1f} s")
    for has_service in (True, False):
        with Site(programs, nodes=1, slots=JOBS) as site:
            site.setup(f'probes: {{port: {{kind: devices, ids: "p[1-{JOBS}]"}}}}')
            if has_service:
                site.serve()
                wait_for((site.dir / "run/node1/service.v1.sock").exists)
            held, done, lock = [], threading.Event(), site.dir / "run/node1/gpus/claim.lock"
            threading.Thread(target=watch_lock, args=(lock, held, done), daemon=True).start()
            took, requeued = start_all(site)
            done.set()
        show(f"with{'out' * (not has_service)} the service", f"{took:.1f} s ({took / bare:.1f}x)")
        show("  under the host's lock, for each job", f"{sum(held) / JOBS * 1e3:.0f} ms")
        show("  requeued", str(requeued), "0", not requeued)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as prefix:
        main(install(Path(prefix)))
