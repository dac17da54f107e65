"""Paths that must grow no faster than their work, each at two or three sizes in one run."""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.cells import add_history, reserve_and_release, timed
from benchmarks.figures import median, show
from benchmarks.qos import Backlog, classes
from benchmarks.sensor import config, memory, reply_times, until
from tests.support.cell_server import CellServer
from tests.support.forks import FORK
from tests.support.programs import Agent, install, loadsensors, script, write
from tests.support.site import Site
from tests.support.waiting import wait_for


def series(what, figures, unit):
    growth = f"{figures[-1] / figures[-2]:.1f}x at the last step"
    show(what, f"{' / '.join(f'{each:.3g}' for each in figures)} {unit}", growth)


def file_probes(folder):
    write(folder / "level", 1)
    figures = []
    for count in (100, 1000):
        probes = {f"level{n}": f"kind: file, path: {folder}/level" for n in range(count)}
        with closing(Agent(config(folder, probes), folder)) as agent:
            took = until(agent, lambda values, probes=probes: values.keys() >= probes.keys())
            slowest = max(reply_times(agent, 500, pause=0.02)) * 1e3
            assert agent.ask()["loadsensors_failing"] == "0"
            figures.append((took, slowest, memory(agent)))
    took, slowest, sizes = zip(*figures, strict=True)
    series("100 / 1,000 file probes: to a complete report", took, "s")
    series("  slowest of 500 replies", slowest, "ms")
    series("  memory", sizes, "MiB")
    show("  memory of 100", f"{sizes[0]:.1f} MiB", "<= 60 MiB", sizes[0] <= 60)


def pool_of(size, options):
    return f'pools: {{cells: {{ids: "c[00001-{size:05}]", {options}}}}}'


def sets(folder):
    figures = []
    for size in (300, 3000, 30_000):
        threes = ", ".join(f's{n}: "c[{n:05}-{n + 2:05}]"' for n in range(1, size, 3))
        with (
            CellServer(pool_of(size, f"sets: {{{threes}}}")) as server,
            closing(server.client("cells")) as client,
        ):
            figures.append(median([reserve_and_release(client)[0] for _ in range(50)]))
    series("reserve from sets, 300 / 3,000 / 30,000 cells", figures, "ms")


def with_attributes(size):
    own = ", ".join(f"c{n:05}: {{sn: {n}}}" for n in range(1, size + 1))
    return f"cell_server: {{{pool_of(size, f'hosts: node1, attributes: {{{own}}}')}}}"


def attributes(folder):
    paths = [write(folder / str(size), with_attributes(size)) for size in (3000, 30_000)]
    checks = [timed(loadsensors, "check", "-c", path) for path in paths]
    assert all(done.returncode == 0 for _, done in checks)
    series("check, 3,000 / 30,000 cells with an attribute each", [t / 1e3 for t, _ in checks], "s")
    with Site(install(folder / "attributes"), nodes=1) as site:
        figures = []
        for size in (300, 30_000):
            site.setup(with_attributes(size))
            figures.append(max(timed(site.submit, "true", "-h")[0] for _ in range(20)))
    series("slowest of 20 plain qsubs, 300 / 30,000 such cells", figures, "ms")


def history(folder):
    with CellServer('pools: {cells: {ids: "c[0001-3000]"}}') as server:
        add_history(server)
        for query in ("limit=10&users=false", "limit=10", "limit=10&since=1"):
            argv = ["curl", "-sf", "--unix-socket", server.url.removeprefix("unix:")]
            argv += [f"http://localhost/v1/pools/cells/history?{query}"]
            took = median([timed(subprocess.check_output, argv)[0] for _ in range(5)])
            show(f"history?{query} on a million rows", f"{took:.0f} ms")
        with closing(server.client("cells")) as client:
            quiet = median([reserve_and_release(client)[0] for _ in range(20)])
            for hasty in [subprocess.Popen([*argv, "--max-time", "0.1"]) for _ in range(20)]:
                hasty.wait()
            after = reserve_and_release(client)[0]
        show(
            "a reserve: usually / after 20 clients hung up on that", f"{quiet:.1f} / {after:.1f} ms"
        )


def pending_jobs(folder):
    with Site(install(folder / "pending"), nodes=1) as site:
        backlog, figures = Backlog(site), []
        site.add_pool('ids: "c[001-300]", hosts: node1', classes("5m", "2h"))
        backlog.jobs = [site.submit("true", "-l", "cells=1", user="bob")]
        for size in (1000, 10_000):
            site.cell_server.terminate()
            site.cell_server.wait()
            backlog.grow(size)
            began, last = time.perf_counter(), backlog.jobs[-1]
            site.start_cell_server()
            wait_for(lambda: site.cells.pool().in_force, 120)
            first = time.perf_counter() - began
            commands = ("qos", "plan"), ("cells", "why", last)
            figures.append([first, *(timed(site.loadsensors, *each)[0] / 1e3 for each in commands)])
    names = "1,000 / 10,000 pending: the cell server's first round", "  qos plan", "  cells why"
    for name, own in zip(names, zip(*figures, strict=True), strict=True):
        series(name, own, "s")


def gpu_hosts(folder):
    """qmaster knows 500 hosts. The values of all are copies of the one that is alive."""
    with Site(install(folder / "gpus"), nodes=1) as site:
        site.add_gpus(node1=8)
        site.setup("probes: {gpu: {kind: gpu}}")
        site.add_absent_hosts(499)
        own = ",".join(f"{name}={text}" for name, text in site.load_values("node1").items())
        site.count_calls()
        copies = {
            "qconf": f"s|^load_values .*|load_values {own}|",
            "qhost": "s/mem_used'>-/mem_used'>1G/",
        }
        for name, edit in copies.items():
            program = write(site.dir / f"{name}.sed", edit)
            script(site.dir / "counted" / name, f'{FORK.bin}/{name} "$@" | sed -f {program}')
        runs = [timed(site.loadsensors, "gpus", "--cluster") for _ in range(5)]
    assert runs[-1][1].stdout.count(" free ") == 4000
    took = median([each for each, _ in runs]) / 1e3
    show("gpus --cluster, 500 hosts of 8", f"{took:.2f} s", "< 2 s", took < 2)


PARTS = {
    each.__name__: each
    for each in (file_probes, sets, attributes, history, pending_jobs, gpu_hosts)
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary).chmod(0o755)
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(temporary))
