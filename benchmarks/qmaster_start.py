"""How often a job that arrives while qmaster starts makes it exit. No loadsensors runs here.

A qmaster that root started takes back root's id, in all its threads, to start a server JSV.
A thread that is starting gives that id up. When the two meet, either can fail, and qmaster exits.
"""

import subprocess
import sys
import time

import psutil

from benchmarks.figures import show
from tests.support.cluster import ADMIN, Cluster
from tests.support.programs import script
from tests.support.waiting import wait_for

ACCEPT_ALL = """
    while read -r word rest; do
        case $word in
        START) echo STARTED ;;
        BEGIN) echo RESULT STATE ACCEPT ;;
        QUIT) exit ;;
        esac
    done
"""
SUBMIT_ONE = "until qsub -h -b y true; do :; done"
SUBMITTERS = 3
SETTLE = 1.5


def survives_a_start(cluster, user):
    if pid := cluster.qmaster_pid():
        psutil.Process(pid).kill()
        wait_for(lambda: not cluster.run("ss", "-Hltn").stdout, what="qmaster's port to close")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    submitters = [
        cluster.popen("sh", "-c", SUBMIT_ONE, user="alice", **quiet) for _ in range(SUBMITTERS)
    ]
    cluster.run("sge_qmaster", user=user)
    time.sleep(SETTLE)
    wait_for(lambda: not cluster.qmaster_pid() or all(s.poll() == 0 for s in submitters))
    for submitter in submitters:
        submitter.kill()
    return bool(cluster.qmaster_pid())


def count_exits(user, has_jsv, starts):
    with Cluster(nodes=1) as cluster:
        if has_jsv:
            cluster.set_global(jsv_url=script(cluster.dir / "jsv", ACCEPT_ALL))
        return sum(not survives_a_start(cluster, user) for _ in range(starts))


def main(starts=200):
    for user, has_jsv in (("root", False), ("root", True), (ADMIN, True)):
        exits = count_exits(user, has_jsv, int(starts))
        show(f"started by {user}, {'with a' if has_jsv else 'no'} JSV", f"{exits} of {starts} exit")


if __name__ == "__main__":
    main(*sys.argv[1:])
