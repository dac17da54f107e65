"""The service does a hook's work where that changes nothing, and elsewhere the hook works alone."""

import shutil
import signal

import pytest

from tests.support.programs import write
from tests.support.waiting import wait_for

SHOW = 'echo "[$SGE_HGR_gpu]"'
GPU = "probes: {gpu: {kind: gpu, fence: true}}"
OWN_KIND = """
from loadsensors.probes.devices import Devices

class Ports(Devices):
    pass
"""


@pytest.fixture
def site(start_cluster):
    site = start_cluster(nodes=1, cgroups="v2")
    site.add_gpus(node1=2)
    site.add_package({"ports": OWN_KIND}, ports="ports:Ports")
    # A hook that works alone imports this module, and the service has imported it long before.
    starts, work = (
        write(site.dir / "starts", "", 0o666),
        next(site.programs.parent.glob("lib/*/*/loadsensors/hooks/work.py")),
    )
    note = f"import sys\nif '_hook' in sys.argv: print(file=open('{starts}', 'a'), flush=True)\n"
    work.write_text(work.read_text() + note)
    site.own_pythons = lambda: len(starts.read_text())
    yield site
    assert site.queues_in_error() == []


def serve(site):
    service = site.serve()
    wait_for((site.dir / "run/node1/service.v1.sock").exists)
    return service


def test_with_the_service_no_hook_works_alone_and_without_it_jobs_get_the_same(site):
    site.add_pool('ids: "c[1-2]", hosts: node1', GPU)
    service = serve(site)
    show = f'{SHOW}; echo "$SGE_HGR_cells"; grep -c loadsensors /proc/self/cgroup'

    def run():
        return site.runs("-l", "gpu=2,cells_ids=c2", script=show), site.runs(script=SHOW)

    assert run() == ("[0 1]\nc2\n1", "[]")
    assert site.own_pythons() == 0
    assert site.cells.pool().free == 2
    shutil.rmtree(site.dir / "run/node1", ignore_errors=True)
    wait_for(lambda: "listening again" in site.log())
    wait_for((site.dir / "run/node1/manifest.json").exists)
    assert run() == ("[0 1]\nc2\n1", "[]") and site.own_pythons() == 0

    for harm in (signal.SIGSTOP, signal.SIGKILL):
        before = site.own_pythons()
        service.send_signal(harm)
        assert run() == ("[0 1]\nc2\n1", "[]")
        assert site.own_pythons() == before + 4


def test_a_plug_in_and_a_config_that_the_service_does_not_run_get_their_own_process(site):
    site.setup('probes: {gpu: {kind: gpu}, port: {kind: ports, ids: "p[1-2]"}}')
    service = serve(site)
    assert site.runs("-l", "port=1", script='echo "$SGE_HGR_port"') == "p1"
    assert site.own_pythons() == 1

    service.terminate()
    service.wait()
    site.setup("probes: {gpu: {kind: gpu}}")
    other = f"run_dir: {site.dir}/run\nprobes: {{gpu: {{kind: gpu, visible_as: index}}}}"
    site.popen(
        site.programs / "loadsensors", "serve", "-c", write(site.dir / "other", other), host="node1"
    )
    wait_for((site.dir / "run/node1/service.v1.sock").exists)
    assert site.runs("-l", "gpu=1", script='echo "$CUDA_VISIBLE_DEVICES"').startswith("GPU-")
    assert site.own_pythons() == 3
