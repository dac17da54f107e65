import json
import os
import shutil
import signal

import pytest

from tests.support.programs import script, write
from tests.support.waiting import wait_for

SHOW = 'echo "[$CUDA_VISIBLE_DEVICES] [$SGE_HGR_gpu]"'
HOLD = f"{SHOW}; exec sleep 600"


@pytest.fixture
def site(start_cluster):
    site = start_cluster()
    site.drivers = site.add_gpus(node1=4, node2=4)
    site.gpus = site.drivers["node1"].gpus
    site.add_pe("mpi", "$round_robin")
    yield site
    assert site.queues_in_error() == []


@pytest.fixture
def ready(site):
    site.setup("probes: {gpu: {kind: gpu}}")
    return site


def shown(gpus, *indices):
    return f"[{','.join(gpus[i].uuid for i in indices)}] [{' '.join(map(str, indices))}]"


def first_line(site, job):
    return wait_for(lambda: site.output(job).partition("\n")[0], 40)


def test_jobs_get_their_own_close_gpus_whether_or_not_they_touch_them(ready):
    ready.drivers["node1"].link(1, 3, nvlink=True)
    first = ready.submit(HOLD, "-l", "gpu=2,h=node1")
    assert first_line(ready, first) == shown(ready.gpus, 1, 3)
    assert ready.runs("-l", "gpu=2,h=node1", script=SHOW) == shown(ready.gpus, 0, 2)
    assert ready.runs(
        "-v",
        "CUDA_VISIBLE_DEVICES=0,SGE_HGR_gpu=0",
        script="env | grep -E '^(CUDA|SGE_HGR)' | sort",
    ).split() == ["CUDA_VISIBLE_DEVICES=", "SGE_HGR_gpu="]
    rows = json.loads(ready.loadsensors("gpus", "--json", host="node1", user="bob").stdout)
    assert [row["job"] for row in rows] == [None, f"{first}.1", None, f"{first}.1"]
    ready.run("qdel", first)
    interactive = ready.run("qrsh", "-now", "n", "-l", "gpu=4,h=node1", SHOW, user="alice")
    assert interactive.stdout.strip() == shown(ready.gpus, 0, 1, 2, 3)


def test_with_too_few_free_the_job_waits_holds_nothing_and_says_why(ready):
    ready.configure("probes: {gpu: {kind: gpu, prolog_waits: 1s}}")
    ready.set_global(load_sensor="none")
    ready.wait_for_values(gpu=None)  # Bookkeeping alone now sends the job.
    ready.gpus[0].start_process(1)
    ready.gpus[1].lose()
    job = ready.submit(SHOW, "-l", "gpu=3,h=node1")
    assert "waits: gpu=3 is needed, with 2 free; GPU 0 is busy" in first_line(ready, job)
    assert "assigned" not in ready.loadsensors("gpus", host="node1").stdout
    ready.gpus[0].end_process(1)
    wait_for(lambda: shown(ready.gpus, 0, 2, 3) in ready.output(job), 40)


def test_draining_a_jobs_gpus_leaves_the_others_on_offer(site):
    site.add_complexes("gpu gpu INT <= YES YES 0 0")
    site.qconf("-mattr", "exechost", "complex_values", "gpu=4", "node1")
    site.setup("probes: {gpu: {kind: gpu, push: true}}")
    service = site.serve()
    job = site.submit(HOLD, "-l", "gpu=2,h=node1")
    first_line(site, job)
    site.loadsensors("gpus", "drain", "0", "1", host="node1")
    assert site.runs("-l", "gpu=2,h=node1", script=SHOW) == shown(site.gpus, 2, 3)
    site.delete_all_jobs()
    site.wait_for_capacity(gpu="2")
    service.kill()
    site.loadsensors("setup", "--remove", "--apply")
    assert site.complex_values("node1") == {"gpu": "4"}


def test_a_fraction_is_refused_in_the_jobs_output(ready):
    job = ready.submit(SHOW, "-l", "gpu=0.5")
    assert "gpu=0.5 is not a whole number" in first_line(ready, job)
    wait_for(lambda: ready.state(job) == "Eqw")


def test_what_a_killed_shepherd_leaves_is_outside_use_and_is_named(ready):
    job = ready.submit("echo $$; exec sleep 600", "-l", "gpu=1,h=node1")
    pid = int(first_line(ready, job))
    os.kill(int((ready.spool("node1") / f"active_jobs/{job}.1/pid").read_text()), signal.SIGKILL)
    wait_for(lambda: "is gone" in ready.load_values("node1").get("gpu_trouble", ""))
    assert ready.load_values("node1")["gpu"] == "3"
    assert f"sleep (pid {pid}" in ready.loadsensors("probe", "gpu", host="node1").stdout
    assert f"sleep (pid {pid}" in ready.loadsensors("doctor", check=False).stdout
    os.kill(pid, signal.SIGKILL)
    ready.wait_for_values(gpu="4", gpu_trouble=None)


def test_a_job_on_a_gpu_it_was_not_given_is_named(ready):
    job = ready.submit("echo $$; exec sleep 600", "-l", "h=node1")
    ready.gpus[2].start_process(int(first_line(ready, job)))
    ready.wait_for_values(gpu="3")
    assert f"job {job}" in ready.loadsensors("doctor", check=False).stdout


def test_a_record_from_before_a_reboot_holds_nothing(ready):
    first_line(ready, ready.submit(HOLD, "-l", "gpu=4,h=node1"))
    ready.wait_for_values(gpu_free="0")
    (record,) = ready.dir.glob("run/node1/gpus/*.json")
    (copy,) = ready.spool("node1").glob("active_jobs/*/loadsensors.*.json")
    earlier = json.dumps({**json.loads(record.read_text()), "boot": "an earlier one"})
    for path in (copy, record):
        write(path, earlier)
    ready.wait_for_values(gpu_free="4")


def test_a_job_keeps_its_gpus_when_the_run_dir_is_deleted(ready):
    first_line(ready, ready.submit(HOLD, "-l", "gpu=2,h=node1"))
    ready.wait_for_values(gpu_free="2")
    shutil.rmtree(ready.dir / "run", ignore_errors=True)
    wait_for(lambda: list(ready.dir.glob("run/node1/gpus/*.json")))

    ready.set_global(load_sensor="none")  # Now only the prolog can bring the record back.
    ready.wait_for_values(gpu=None)
    shutil.rmtree(ready.dir / "run")
    assert ready.runs("-l", "gpu=2,h=node1", script=SHOW) == shown(ready.gpus, 2, 3)


def test_a_task_on_the_master_host_cannot_claim_again(ready):
    ready.serve("node1")
    wait_for(lambda: list(ready.dir.glob("run/node1/*.sock")))
    again = f"{ready.programs}/loadsensors-client - task node1 {ready.dir}/run $SGE_JOB_SPOOL_DIR"
    arguments = "-pe", "mpi", "2", "-l", "gpu=1,h=node1"
    assert "SGE_HGR_gpu=0 1" in ready.runs(*arguments, script=f"qrsh -inherit node1 '{again}'")


def test_running_jobs_keep_their_gpus_while_the_driver_is_broken(ready):
    job = ready.submit(HOLD, "-l", "gpu=2,h=node1")
    first_line(ready, job)
    ready.drivers["node1"].fail("count", 18)
    ready.wait_for_values(gpu="0")
    assert ready.runs("-l", "h=node1", script=SHOW) == "[] []"
    ready.drivers["node1"].heal()
    ready.wait_for_values(gpu_free="2")


def test_a_submitters_environment_runs_none_of_their_code_as_root(ready):
    (evil := ready.home / "evil").mkdir()
    for name in ("env", "sh", "rm", "timeout", "qstat", "loadsensors", "python3", "dirname"):
        script(evil / name, f"/usr/bin/touch {ready.home}/ran")
    write(evil / "sitecustomize.py", f"open('{ready.home}/ran', 'w')")
    write(evil / "config.yaml", "probes: {}")
    hostile = {
        "PYTHONHOME": "/nonexistent",
        "PYTHONPATH": evil,
        "LOADSENSORS_CONFIG": evil / "config.yaml",
        "HOST": "node2",
        "OPTIND": "abc",
        "SHELLOPTS": "errexit:nounset",
        "BASH_ENV": evil / "nothing",
        "ENV": evil / "env",
        "ls_run_dir": "/nonexistent",
        "BASH_FUNC_exec%%": f"() {{ /usr/bin/touch {ready.home}/ran; }}",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    }
    output = ready.runs(
        "-V",
        "-v",
        f"PATH={evil}:/usr/bin",
        "-l",
        "gpu=1,h=node1",
        "-S",
        "/bin/bash",
        script=SHOW,
        env=hostile,
    )
    assert output == shown(ready.gpus, 0)
    assert not (ready.home / "ran").exists()


def test_a_prolog_that_cannot_work_holds_jobs_only_on_hosts_with_gpus(start_cluster):
    site = start_cluster()
    site.add_gpus(node1=1)
    site.setup("probes: {gpu: {kind: gpu}}")
    good = (site.common / "loadsensors.yaml").read_text()
    ours = site.qconf("-sconf").partition("\nprolog")[2].partition("\n")[0].strip()
    (broken := site.dir / "broken").mkdir()
    write(broken / "loadsensors-prolog", (site.programs / "loadsensors-prolog").read_text(), 0o755)
    script(broken / "loadsensors", "exit 0")

    def held(cause, request="h=node1"):
        job = site.submit("echo ran", "-l", request)
        wait_for(lambda: cause in site.output(job))
        wait_for(lambda: cause in site.load_values("node1").get("loadsensors_prolog", ""))
        assert site.runs("-l", "h=node2") == "ran on node2" and "ran" not in site.output(job)
        site.delete_all_jobs()

    site.configure("probes: [")
    held("loadsensors.yaml:", "gpu=1")
    assert site.runs("-l", "gpu=0,h=node1", "-v", "CUDA_VISIBLE_DEVICES=0", script=SHOW) == "[] []"
    write(site.common / "loadsensors.yaml", good)
    site.make_plain_exec_host("node1")
    held("neither submit nor admin", "gpu=1")
    assert site.runs("-l", "h=node1", script=SHOW) == "[] []"  # That needs no answer from qmaster.
    site.set_global(prolog=ours.replace(str(site.programs), str(broken)))
    held("does not work on node1")
    assert site.queues_in_error() == []


def test_the_sites_own_hooks_run_as_before_and_come_back(site):
    log = write(site.home / "hooks", "", 0o666)
    hook = script(site.dir / "hook", f'echo "$(id -un) $*" >>{log}')
    starter = script(site.dir / "starter", f'echo "$(id -un) starter" >>{log}; exec "$@"')
    site.set_global(prolog=f"{hook} global $job_owner", epilog=f"sgeadmin@{hook} after")
    site.qconf("-mattr", "queue", "prolog", f"root@{hook} queue", "all.q@node2")
    site.qconf("-mattr", "queue", "starter_method", starter, "all.q")
    before = site.configuration()
    site.setup("probes: {gpu: {kind: gpu}}")
    assert site.setup("probes: {gpu: {kind: gpu}}") == "Nothing to change.\n"
    for host in site.nodes:
        assert site.runs("-l", f"gpu=1,h={host}", script=SHOW) == shown(site.drivers[host].gpus, 0)
    refused = site.submit("true", "-l", "gpu=0.5")
    wait_for(lambda: site.state(refused) == "Eqw")
    site.delete_all_jobs()
    rest = ["alice starter", "sgeadmin after"]
    assert log.read_text().splitlines() == ["alice global alice", *rest, "root queue", *rest]
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before


def test_mig_instances_are_assigned_by_their_uuids(site):
    instances = site.gpus[0].enable_mig(["1g.10gb", "3g.40gb", "1g.10gb"])
    site.setup("probes: {gpu: {kind: gpu, mig: [1g.10gb]}}")
    jobs = [site.submit(HOLD, "-l", "gpu_1g.10gb=1") for _ in range(2)]
    assert {first_line(site, job) for job in jobs} == {f"[{instances[i].uuid}] []" for i in (0, 2)}


def test_each_host_of_a_parallel_job_gives_its_tasks_its_own_gpus(ready):
    tasks = "; ".join(f"qrsh -inherit -V {host} '{SHOW}'" for host in ("node1", "node2", "node2"))
    arguments = ("-pe", "mpi", "4", "-masterq", "all.q@node1", "-l", "gpu=1")
    master, slave = (shown(ready.drivers[host].gpus, 0, 1) for host in ready.nodes)
    assert ready.runs(*arguments, script=tasks).splitlines() == [master, slave, slave]

    ready.serve("node2")
    wait_for(lambda: list(ready.dir.glob("run/node2/*.sock")))
    ready.wait_for_values(gpu_free="4")
    job = ready.submit(
        f"{tasks}; qrsh -inherit node2 'echo $SGE_JOB_SPOOL_DIR; sleep 600'", *arguments
    )
    wait_for(lambda: "active_jobs" in ready.output(job), 40)
    *lines, folder = ready.output(job).splitlines()
    assert lines == [master, slave, slave]
    task = ready.programs / "loadsensors-client", "-", "task", "node2", ready.dir / "run", folder
    impostor = ready.run(*task, host="node2", user="alice", check=False)
    assert impostor.returncode == 77 and "the caller is not that task" in impostor.stdout
    ready.wait_for_values("node2", gpu_free="2")
    ready.run("qdel", job)
    ready.wait_for_values("node2", seconds=90, gpu_free="4")


def test_a_parallel_job_has_a_slave_hosts_gpus_before_its_first_task(ready):
    go = ready.home / "go"
    tasks = f"until [ -e {go} ]; do sleep 0.1; done; qrsh -inherit node2 '{SHOW}'"
    job = ready.submit(tasks, "-pe", "mpi", "4", "-masterq", "all.q@node1", "-l", "gpu=1")
    ready.wait_for_values("node2", gpu_free="2")
    assert ready.loadsensors("gpus", host="node2").stdout.count(f"assigned  {job}.1") == 2
    ready.loadsensors("gpus", "drain", "0,1,2,3", host="node2")
    go.touch()
    assert first_line(ready, job) == shown(ready.drivers["node2"].gpus, 0, 1)
    used = "gpus", "usage", "--job", job
    wait_for(lambda: "node2" in ready.loadsensors(*used).stdout, 60)


def test_a_task_that_cannot_get_what_was_booked_does_not_run(ready):
    ready.serve("node2")
    ready.set_global(load_sensor="none")
    ready.wait_for_values("node2", gpu=None)  # Bookkeeping alone now sends the job.
    ready.loadsensors("gpus", "drain", "0,1,2,3", host="node2")
    request = "-pe", "mpi", "2", "-masterq", "all.q@node1", "-l", "gpu=1"
    job = ready.submit("qrsh -inherit node2 echo ran; echo status $?", *request)
    wait_for(lambda: "status" in ready.output(job), 120)
    assert "GPU 0 is drained" in ready.output(job)
    assert ready.output(job).endswith("does not start\nstatus 1\n")


def test_a_jobs_limits_do_not_hold_for_our_python(ready):
    for limits in ("h_vmem=4G,h_stack=4G", "s_vmem=20M,gpu=1"):
        assert ready.runs("-l", limits, script="echo ran") == "ran"


def test_the_starter_starts_every_kind_of_job_as_grid_engine_would(site):
    program = write(
        site.home / "program",
        '#!/bin/bash\nprintf "<%s>" "${BASH##*/}" "$@"; shopt -q login_shell && echo login; type -t fn\n',
        0o755,
    )
    env = {"BASH_FUNC_fn%%": "() { :; }"}

    def outputs():
        submit = ["qsub", "-terse", "-cwd", "-V", "-j", "y", "-S", "/bin/bash", "-N", "j"]
        forms = ([], ["-b", "y"], ["-b", "y", "-shell", "n"])
        jobs = [
            int(
                site.run(*submit, *form, program, "a  b", "$JOB_NAME", user="alice", env=env).stdout
            )
            for form in forms
        ]
        qrsh = (
            ["qrsh", "-now", "n", *form, program, "a  b", "$JOB_NAME"]
            for form in ([], ["-noshell"])
        )
        interactive = [site.run(*argv, user="alice", check=False).stdout for argv in qrsh]
        wait_for(lambda: not any(map(site.state, jobs)), 40)
        return [*map(site.output, jobs), *interactive]

    for mode in ("posix_compliant", "unix_behavior", "script_from_stdin"):
        site.qconf("-mattr", "queue", "shell_start_mode", mode, "all.q")
        site.qconf("-mattr", "queue", "starter_method", "NONE", "all.q")
        plain = outputs()
        site.qconf(
            "-mattr", "queue", "starter_method", site.programs / "loadsensors-starter", "all.q"
        )
        assert outputs() == plain and "<a  b>" in plain[0], mode
