"""What a real cell records of each kind, and what it does about waste."""

import json

import psutil
import pytest

from tests.support.licences import LicenceServer
from tests.support.programs import is_alive, script, write
from tests.support.waiting import wait_for

GIB = 2**30
HOLD = "echo $$; exec sleep 600"


def usage(site, *arguments):
    return json.loads(site.loadsensors("usage", "--json", *arguments, user="bob").stdout)


def hold(site, request, *more, **options):
    job = site.submit(HOLD, "-l", request, *more, **options)
    return job, int(wait_for(lambda: site.output(job), 40))


def test_one_report_has_gpus_devices_cells_and_licences(start_cluster):
    site = start_cluster(nodes=1)
    site.add_gpus(node1=2)["node1"].gpus[0].set(utilisation=50)
    licences = LicenceServer(site.dir / "flexlm", issued=5)
    licences.set_outsiders(1)
    fields = "name chips\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n"
    site.qconf("-Aprj", write(site.dir / "project", fields))
    flexlm = f"kind: flexlm, run: {licences.lmstat}, features: {{cad: CAD}}, interval: 1s"
    site.add_pool(
        'ids: "c[1-4]", hosts: node1',
        f"""probes:
              gpu: {{kind: gpu}}
              port: {{kind: devices, ids: "p[1-3]"}}
              lic: {{{flexlm}, push: true, hosts: master}}""",
    )
    site.serve("master")
    site.wait_for_capacity("global", cad="4", cad_total="5", cad_free="4")
    work = f"{licences.use} 0 'until [ -e {site.home}/go ]; do sleep 0.2; done'"
    job = site.submit(work, "-P", "chips", "-l", "gpu=1,port=3,cad=2,cells=2")
    wait_for(lambda: licences.in_use() == 2, 60)
    waiting = site.submit("true", "-l", "port=1")

    def running():
        rows = usage(site, "--by", "project")
        return [row["resource"] for row in rows if row["project"] == "chips"]

    wait_for(lambda: running() == ["gpu", "port", "cad", "cells"], 40)
    wait_for(lambda: usage(site, "--resource", "port")[0]["full_seconds"] > 8, 30)
    assert [row["waiting"] for row in usage(site)] == [0, 1, 0, 0]
    (site.home / "go").touch()
    wait_for(lambda: site.state(job) is site.state(waiting) is None, 40)
    wait_for(lambda: (usage(site, "--resource", "port")[0]["wait_p95"] or 0) > 5, 40)
    store = site.common / "loadsensors-usage"
    wait_for(lambda: not any(path.read_text() for path in store.rglob("running.jsonl")), 40)
    gpu, port, cad, cells = usage(site)
    assert [(row["count"], row["peak"]) for row in (gpu, port, cad, cells)] == [
        *((2, 1), (3, 3)),
        *((5, 2), (4, 2)),
    ]
    assert "A100" in gpu["model"] and port["used_share"] is None
    assert gpu["used_seconds"] == pytest.approx(gpu["held_seconds"] / 2, rel=0.05)
    assert cad["unused_seconds"] == pytest.approx(cad["held_seconds"] / 2, rel=0.05)
    # A job's seats are recorded under qstat's start time, so that two polling hosts agree.
    (name,) = json.loads((site.dir / "run/master/lic-tally.json").read_text())["closed"][-1:]
    assert float(name.partition("@")[2].partition("/")[0]) > 1e9
    assert list(cad["outside_by_user"]) == ["carol"]
    assert {row["queue"] for row in usage(site, "--by", "queue")} == {"all.q"}


def test_an_idle_job_is_warned_once_and_then_deleted_and_others_are_spared(start_cluster):
    site = start_cluster(nodes=1)
    gpus = site.add_gpus(node1=6)["node1"].gpus
    mails = write(site.dir / "mails", "", 0o666)
    site.set_global(
        mailer=script(site.dir / "mailer", f'[ $3 != typo ] && echo "$*: $(cat)" >>{mails}')
    )
    site.setup("probes: {gpu: {kind: gpu, shares: 2, idle_after: 6s, idle_action: delete}}")
    site.run("qconf", "-dh", "node1", check=False)
    gpus[0].set(utilisation=1)
    gpus[1].fail("utilisation", 3)
    spared = [hold(site, request)[0] for request in ("gpu=1", "gpu=1", "gpu_share=1", "gpu=1")]
    site.run("qmod", "-sj", spared[-1])
    idle = site.submit(HOLD, "-l", "gpu=1", "-t", "1-2", "-M", "al@example.org,typo")
    wait_for(mails.read_text, 60)
    assert site.state(idle) == "r"
    wait_for(lambda: site.state(idle) is None, 60)
    assert mails.read_text().count("-s ") == 1
    assert mails.read_text().startswith(f"-s Job {idle} leaves its GPUs idle al@example.org: ")
    assert [site.state(job) for job in spared] == ["r", "r", "r", "s"]


def test_a_summary_ends_the_error_file_and_a_greedy_sharer_is_named(start_cluster):
    site = start_cluster(nodes=1)
    gpus = site.add_gpus(node1=2)["node1"].gpus
    gpus[0].set(utilisation=60)
    site.setup("probes: {gpu: {kind: gpu, shares: 4, summary: true}}")
    errors = site.home / "errors"
    wait = f"echo $$; echo own >&2; until [ -e {site.home}/go ]; do sleep 0.2; done"
    job = site.submit(wait, "-l", "gpu=1", "-j", "n", "-e", errors)
    gpus[0].start_process(int(wait_for(lambda: site.output(job), 40)), 3 * GIB)

    (_, modest), (greedy, pid) = (hold(site, "gpu_share=1", user=u) for u in ("alice", "bob"))
    gpus[1].set(utilisation=90)
    gpus[1].start_process(modest, GIB, utilisation=5)
    gpus[1].start_process(pid, 11 * GIB, utilisation=85)
    named = f"job {greedy}.1 (bob) takes more than its share of 10G"
    wait_for(lambda: named in site.loadsensors("doctor", check=False).stdout, 40)

    (site.home / "go").touch()
    wait_for(lambda: site.state(job) is None)
    own, summary = errors.read_text().splitlines()
    assert own == "own" and summary.startswith(f"loadsensors: job {job}.1 had GPU 0 (")
    assert summary.endswith("on node1; mean use 60%, peak memory 3G")
    assert site.queues_in_error() == []


def test_what_a_job_leaves_in_its_fence_is_ended_and_nothing_else(start_cluster):
    site = start_cluster(nodes=1, cgroups="v2")
    site.set_global(execd_params="ENABLE_ADDGRP_KILL=false")
    site.add_gpus(node1=1)
    site.setup("probes: {gpu: {kind: gpu, fence: true, end_leftovers_after: 5s}}")
    leave = "setsid sh -c \"trap '' TERM; exec sleep 600\" >/dev/null 2>&1 & sleep 1; echo $!"
    bystander = site.popen("sleep", "600", host="node1", user="alice")
    left = psutil.Process(int(site.runs("-l", "gpu=1", script=leave)))
    assert is_alive(left)
    assert site.runs("-l", "gpu=1") == "ran on node1"
    assert not is_alive(left) and bystander.poll() is None
    assert "ending what a job has left" in site.log()
