"""A cell that a release set up, upgraded one host at a time."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.waiting import wait_for

RELEASES = sorted(Path(__file__).parent.glob("*/commit"))
VARIABLES = 'echo "$SGE_HGR_cells|$LOADSENSORS_LEASE|$SGE_HGR_gpu|$SGE_HGR_gpu_1g_10gb|$CUDA_VISIBLE_DEVICES"'
POOL = 'ids: "c[1-6]", hosts: "node[1-2]"'
PROBES = "probes: {gpu: {kind: gpu, mig: [1g.10gb]}}"


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def released(request):
    """The folder of that release's programs."""
    archive = ["git", "-C", programs.CHECKOUT, "archive", request.param.read_text().strip()]
    if (packed := subprocess.run(archive, capture_output=True)).returncode:
        pytest.skip("needs a clone with its history")
    with tempfile.TemporaryDirectory(prefix="released-", dir="/tmp") as folder:
        (source := Path(folder, "checkout")).mkdir()
        subprocess.run(["tar", "-x", "-C", source], input=packed.stdout, check=True)
        yield programs.install(Path(folder), source)


def test_old_hooks_and_clients_work_with_a_new_server_and_then_new_hooks(released, start_cluster):
    site = start_cluster()
    new, site.programs = site.programs, released
    gpus = site.add_gpus(node1=2)["node1"].gpus
    (instance,) = gpus[1].enable_mig(["1g.10gb"])
    before = site.configuration()
    site.add_pool(POOL, PROBES)

    def old_cells(*arguments):
        argv = [released / "loadsensors", "cells", *arguments]
        return site.run(*argv, host="node2", user="alice").stdout

    def check_variables(printed, cells):
        given, lease, *rest = printed.strip().split("|")
        assert (given, rest) == (cells, ["0", "1:0", f"{gpus[0].uuid},{instance.uuid}"])
        assert lease in {use.lease for use in site.cells.history(ids=cells).uses}

    def wait_for_output(job):
        wait_for(lambda: site.state(job) is None, 60)
        return site.output(job)

    running = site.submit("echo up; exec sleep 600", "-l", "cells_ids=c6,h=node2")
    wait_for(lambda: site.output(running), 60)
    asks = "-l", "gpu=1,gpu_1g.10gb=1"
    held = site.submit(VARIABLES, "-h", "-l", "cells_ids=c3+c5", *asks)
    job = programs.script(site.home / "job", VARIABLES)
    qsub = "qsub", "--ids", "c4", "--", "-terse", "-cwd", *asks
    reserved = int(old_cells(*qsub, "-h", job))

    site.cell_server.terminate()
    site.cell_server.wait()
    site.programs = new
    site.start_cell_server()
    check_variables(site.runs("-l", "cells_ids=c2", *asks, script=VARIABLES), "c2")
    lease = json.loads(old_cells("reserve", "--count", "1", "--json"))["id"]
    assert lease in old_cells("renew", lease) and lease in old_cells("list")
    old_cells("release", lease)
    assert lease in old_cells("history") and "has c6" in old_cells("why", running)
    assert old_cells("run", "--ids", "c1", "--", "printenv", "SGE_HGR_cells") == "c1\n"

    site.loadsensors("setup", "--apply")
    site.set_global()
    site.run("qdel", running)
    for waiting, cells in ((held, "c3 c5"), (reserved, "c4")):
        site.run("qrls", waiting)
        check_variables(wait_for_output(waiting), cells)
    check_variables(wait_for_output(int(old_cells(*qsub, job))), "c4")
    check_variables(site.runs("-l", "cells_ids=c1", *asks, script=VARIABLES), "c1")
    wait_for(lambda: site.cells.pool().free == 6)

    site.cell_server.kill()
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before


def test_running_jobs_keep_what_they_have_across_an_upgrade_and_give_it_back(
    released, start_cluster, request
):
    site = start_cluster(cgroups="v2")
    (current := site.dir / "current").symlink_to(released)
    new, site.programs = site.programs, current
    site.add_gpus(node1=3, node2=2)
    site.add_pe("mpi", "$round_robin")
    has_fence = "0.1.0" not in request.node.name
    site.add_pool(POOL, f"probes: {{gpu: {{kind: gpu{', fence: true' * has_fence}}}}}")
    services = [site.serve(host) for host in site.nodes]
    wait_for(lambda: len(list(site.dir.glob("run/*/service.v1.sock"))) == 2)
    go, show = site.home / "go", "qrsh -inherit $host 'echo $SGE_HGR_gpu'"
    tasks = f"for host in node1 node2; do {show}; done"
    job = site.submit(
        f"{tasks}; until [ -e {go} ]; do sleep 0.1; done; {tasks}",
        *("-pe", "mpi", "2", "-masterq", "all.q@node1", "-l", "gpu=1,cells_ids=c6"),
    )
    wait_for(lambda: site.output(job) == "0\n0\n", 60)

    current.unlink()
    current.symlink_to(new)
    for service in (*services, site.cell_server):
        service.terminate()
        service.wait()
    site.start_cell_server()
    for host in site.nodes:
        site.serve(host)
        wait_for((site.dir / f"run/{host}/manifest.json").exists)
    assert site.runs("-l", "gpu=2,h=node1", script="echo $SGE_HGR_gpu") == "1 2"
    assert site.runs("-l", "gpu=1,h=node2", script="echo $SGE_HGR_gpu") == "1"

    go.touch()
    wait_for(lambda: site.state(job) is None, 60)
    assert site.output(job) == "0\n0\n0\n0\n"
    assert [use.outcome for use in site.cells.history(ids="c6").uses] == ["finished"]
    site.wait_for_values("node1", gpu_free="3")
    site.wait_for_values("node2", gpu_free="2")
    wait_for(lambda: not site.cgroups.children())
