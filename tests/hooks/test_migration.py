"""A site that has its own GPU prolog, and jobs that are running."""

import json

from tests.support.programs import script
from tests.support.waiting import wait_for

SHOW = 'echo "$$ [$CUDA_VISIBLE_DEVICES] [$SGE_HGR_gpus]"'
HOLD = f"{SHOW}; exec sleep 600"


def test_running_jobs_keep_their_gpus_and_new_jobs_get_our_variables(start_cluster):
    site = start_cluster(nodes=1)
    gpus = site.add_gpus(node1=4)["node1"].gpus
    site.add_complexes("gpus gpus DOUBLE <= YES YES 0 0")
    site.qconf("-mattr", "exechost", "complex_values", "gpus=4", "node1")
    site.add_pe("omp", "$pe_slots")
    unknown = site.submit(HOLD, "-l", "gpus=1")
    pid = int(wait_for(lambda: site.output(unknown), 40).split()[0])
    pick = f"""
        for card in 3 2 1 0; do
            mkdir {site.home}/taken.$card 2>/dev/null || continue
            echo CUDA_VISIBLE_DEVICES=$card >>$SGE_JOB_SPOOL_DIR/environment; exit 0
        done
        """
    in_file = "$(sed -n s/^CUDA_VISIBLE_DEVICES=//p $SGE_JOB_SPOOL_DIR/environment)"
    unlock = f'[ "{in_file}" = $CUDA_VISIBLE_DEVICES ] && rmdir {site.home}/taken.{in_file}; true'
    unlock = script(site.dir / "unlock", unlock)
    site.set_global(
        prolog=f"sgeadmin@{script(site.dir / 'pick', pick)}", epilog=f"sgeadmin@{unlock}"
    )
    picked = site.submit(HOLD, "-l", "gpus=1")
    assert "[3]" in wait_for(lambda: site.output(picked), 40)

    def holders():
        rows = json.loads(site.loadsensors("gpus", "--json", host="node1").stdout)
        return [row["job"] or row["state"] for row in rows]

    site.setup("probes: {gpus: {kind: gpu, export: SGE_GPU}}")
    wait_for(lambda: holders() == ["busy", "busy", "busy", f"{picked}.1"], 40)
    site.wait_for_values(gpus_free="0")
    assert "started before setup" in site.load_values("node1")["gpus_trouble"]
    assert "nothing is broken" in site.loadsensors("doctor", check=False).stdout
    gpus[0].start_process(pid)
    wait_for(lambda: holders() == [f"{unknown}.1", "free", "free", f"{picked}.1"], 40)

    given = site.runs("-pe", "omp", "4", "-l", "gpus=0.25", script=f"{SHOW} $SGE_GPU")
    assert given.endswith(f"[{gpus[1].uuid}] [1] {gpus[1].uuid}")
    assert [path.name for path in site.home.glob("taken.*")] == ["taken.3"]
    wait_for(lambda: "0 problems" in site.loadsensors("doctor", check=False).stdout, 40)
    site.run("qdel", picked)
    site.wait_for_values(gpus_free="3")


def test_a_request_that_no_host_can_serve_is_warned_of_and_explained(start_cluster):
    site = start_cluster()
    drivers = site.add_gpus(node1=4, node2=4)
    drivers["node1"].gpus[2].set(model="NVIDIA H100", memory=80 * 2**30)
    site.add_pe("smp", "$pe_slots")
    site.add_pe("mpi", "$round_robin")
    site.setup('probes: {gpu: {kind: gpu, models: {h100: "*H100*"}}}')

    def qsub(environment):
        argv = "qsub", "-h", "-pe", environment, 8, "-l", "gpu=1", "-b", "y", "true"
        return site.run(*argv, user="alice").stdout

    assert "warning: no suitable queues" in qsub("smp") and "warning" not in qsub("mpi")
    for host, user in (("master", "bob"), ("node1", "alice"), ("node1", "bob")):
        assert "it cannot start" in site.loadsensors("why", 1, host=host, user=user).stdout
    assert "cannot start" not in site.loadsensors("why", 2, user="alice").stdout
    soft = "-l", "gpu=1,h=node1", "-soft", "-l", "gpu_model=*H100*"
    assert site.runs(*soft, script="echo $SGE_HGR_gpu") == "2"
    given = site.runs("-l", "gpu=1,gpu_model=*H100*", script="echo $SGE_HGR_gpu_h100")
    assert given == "2"
