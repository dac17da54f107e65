"""A job's start, and the gap between two jobs, beside Slurm on the same machine.

It needs: apt-get install slurmctld slurmd slurm-client
"""

import random
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import hooks
from benchmarks.figures import median, show
from tests.support.programs import install, write
from tests.support.site import Site
from tests.support.waiting import wait_for

ROUNDS = 11
CONFIG = """
ClusterName=peer
SlurmctldHost=master
SlurmUser=root
AuthInfo=socket={munge}
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
Licenses=gpu:1
NodeName=node1 CPUs=2
PartitionName=all Nodes=node1 Default=YES
"""
NO_DELAYS = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0\n"


def slurm(stack, more=""):
    """Returns what submits a job, and gives a function that reads its output."""
    site = stack.enter_context(Site(None, nodes=1))
    config = CONFIG.format(munge=site.start_munged(), dir=site.dir) + more
    env = {"SLURM_CONF": str(write(site.dir / "slurm.conf", config))}
    write(site.dir / "cgroup.conf", "CgroupPlugin=cgroup/v1")  # It uses none, but must name one.
    for daemon, host in (("slurmctld", "master"), ("slurmd", "node1")):
        site.popen(f"/usr/sbin/{daemon}", "-D", host=host, env=env, stderr=subprocess.DEVNULL)
    wait_for(lambda: "idle " in site.run("sinfo", env=env, check=False).stdout, 60)

    def submit(script):
        options = "--parsable", "-L", "gpu", "-D", site.home, "--wrap", script
        job = site.run("sbatch", *options, env=env, user="alice").stdout.strip()
        path = site.home / f"slurm-{job}.out"
        return lambda: path.exists() and path.read_text()

    return submit


def grid_engine(site):
    def submit(script):
        job = site.submit(script, "-l", "gpu=8")
        return lambda: site.output(job)

    return submit


def one_round(submit, seconds):
    began = time.time()
    first = submit(f"echo $({hooks.NOW}) $(sleep {seconds:.2f}; {hooks.NOW})")
    second = submit(hooks.NOW)
    started, ended = map(float, wait_for(first, 60).split())
    return started - began, float(wait_for(second, 60)) - ended


def main(stack, programs):
    peers = {
        "Slurm, with its defaults": slurm(stack),
        "Slurm, with its delays at 0": slurm(stack, NO_DELAYS),
        "Grid Engine alone": grid_engine(hooks.without_us(stack, False)),
        "Grid Engine with a fence and push": grid_engine(hooks.with_us(stack, programs, True)),
    }
    chance, seen = random.Random(1), {name: [] for name in peers}
    for _ in range(ROUNDS):
        seconds = chance.uniform(1, 2)
        for name, submit in peers.items():
            seen[name].append(one_round(submit, seconds))
    for name, rounds in seen.items():
        start, gap = map(median, zip(*rounds, strict=True))
        show(f"{name}: submit to start; gap", f"{start:.2f} s; {gap:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as prefix, ExitStack() as exits:
        main(exits, install(Path(prefix)))
