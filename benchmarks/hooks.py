"""What the hooks add to a job's start, beside a bare job and a shell prolog that locks with mkdir."""

import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.figures import median, show
from tests.support.programs import install, script
from tests.support.site import Site
from tests.support.waiting import wait_for

ROUNDS = 25
# execd writes `config` just before it starts the shepherd.
DELAY = 'echo $(date +%s.%N) $(date -r "$SGE_JOB_SPOOL_DIR/config" +%s.%N)'
NOW = "date +%s.%N"
SHELL_PROLOG = """
    wanted=$(qstat -j "$JOB_ID" | sed -n 's/.*resource_list:.*gpu=\\([0-9]*\\).*/\\1/p') given=
    for gpu in 0 1 2 3 4 5 6 7; do
        [ "${wanted:-0}" -gt 0 ] && mkdir %s/$gpu 2>/dev/null || continue
        wanted=$((wanted - 1)) given=$given,$gpu
    done
    echo "CUDA_VISIBLE_DEVICES=${given#,}" >>"$SGE_JOB_SPOOL_DIR/environment"
    """


def start_delay(site, request):
    job = site.submit(DELAY, "-l", request)
    site.qconf("-tsm")
    started, dispatched = map(float, wait_for(lambda: site.output(job)).split())
    return (started - dispatched) * 1e3


def handover(site, request, chance):
    """From a job's last line to the next one's first. execd's second starts with the job."""
    first = site.submit(f"sleep {chance.uniform(1, 2):.2f}; {NOW}", "-l", request)
    second = site.submit(NOW, "-l", request)
    site.qconf("-tsm")
    ended = float(wait_for(lambda: site.output(first)))
    wait_for(lambda: site.state(first) is None)
    heard = time.time()
    if not site.programs:
        site.qconf("-tsm")
    started = float(wait_for(lambda: site.output(second), 60))
    wait_for(lambda: site.state(second) is None)
    return started - ended, heard - ended


def without_us(stack, has_prolog):
    site = stack.enter_context(Site(None, nodes=1, load_report_time=40, schedule_interval=15))
    site.add_complexes("gpu gpu INT <= YES YES 0 0")
    site.qconf("-mattr", "exechost", "complex_values", "gpu=8", "node1")
    if has_prolog:
        site.qconf("-as", "node1")  # For its qstat.
        (locks := site.dir / "locks").mkdir()
        prolog = script(site.dir / "prolog", SHELL_PROLOG % locks)
        epilog = script(site.dir / "epilog", f"rm -rf {locks}/*")
        site.set_global(prolog=f"root@{prolog}", epilog=f"root@{epilog}", wait=False)
        site.restart_execd("node1")
    return site


def with_us(stack, programs, has_service):
    site = stack.enter_context(Site(programs, cgroups="v2", schedule_interval=15))
    site.add_gpus(node1=8)
    site.add_pe("mpi", "$round_robin")  # So that the queue gets the starter too.
    site.setup(f"probes: {{gpu: {{kind: gpu, fence: true, push: {has_service}}}}}")
    if has_service:
        site.serve()
        site.wait_for_values(loadsensors_push="ok", gpu="8")
    return site


def main(stack, programs):
    bare, shell = without_us(stack, False), without_us(stack, True)
    served, alone = with_us(stack, programs, True), with_us(stack, programs, False)
    cases = {
        "a bare job": (bare, "gpu=2", None),
        "2 GPUs from the shell prolog": (shell, "gpu=2", None),
        "2 fenced GPUs, with the service": (served, "gpu=2", 2),
        "no GPU, fenced, with the service": (served, "h=node1", 1.5),
        "2 fenced GPUs, without the service": (alone, "gpu=2", None),
        "no GPU, fenced, without the service": (alone, "h=node1", None),
        "a host without GPUs": (alone, "h=node2", None),
    }
    # In turns, so that a busy moment costs all alike.
    turns = [[start_delay(*case[:2]) for case in cases.values()] for _ in range(ROUNDS)]
    medians = list(map(median, zip(*turns, strict=True)))
    for (name, (_, _, target)), took in zip(cases.items(), medians, strict=True):
        ratio = took / medians[0]
        verdict = (f"<= {target}x", ratio <= target) if target else ()
        show(f"start: {name}", f"{took:.0f} ms, {ratio:.2f}x", *verdict)

    for name, site in (("bare, and triggered by hand", bare), ("a GPU, with push", served)):
        site.set_scheduler(flush_submit_sec=0, flush_finish_sec=0)
        chance = random.Random(1)
        pairs = [handover(site, "gpu=8", chance) for _ in range(15)]
        took, heard = map(median, zip(*pairs, strict=True))
        verdict = ("< 0.35 s", took < 0.35) if site.programs else ()
        show(f"end to next start: {name}", f"{took:.2f} s", *verdict)
        show("  until qmaster has heard of the end", f"{heard:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as prefix, ExitStack() as exits:
        main(exits, install(Path(prefix)))
