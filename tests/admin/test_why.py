"""What holds a job back, as `why` and `doctor` tell it."""

from tests.admin.test_doctor import findings
from tests.support.cluster import ADMIN
from tests.support.forks import IS_OCS
from tests.support.licences import LicenceServer
from tests.support.programs import write
from tests.support.waiting import wait_for


def why(site, job):
    """As a user, on a submit host that is no admin host."""
    site.run("qconf", "-dh", "node1", check=False)
    site.run("qconf", "-as", "node1", check=False)
    return site.loadsensors("why", job, host="node1", user="bob").stdout


def test_each_kind_of_request_is_explained(start_cluster):
    site = start_cluster()
    site.add_gpus(node1=2)["node1"].gpus[1].set(model="NVIDIA L4")
    site.add_pe("smp", "$pe_slots")
    site.setup("""
        probes:
          gpu: {kind: gpu}
          port: {kind: devices, ids: "p[1-2]", hosts: node2}
          space: {kind: static, value: 1G, type: MEMORY, consumable: true, capacity: 1G}
          left: {kind: static, value: 200000, type: TIME}
          up: {kind: static, value: false, type: BOOL}
          broken: {kind: file, path: /no/such, consumable: true, capacity: 1}
        tags: {fast: {hosts: node2}, rack: {type: RESTRING, queues: {all.q: r1}}}
        qos: {mode: promote, classes: {gold: {users: [alice], start_within: 5m}}}
        """)
    site.loadsensors("gpus", "drain", "1", "--reason", "fan", host="node1")
    site.loadsensors("devices", "drain", "p1", "--reason", "loose", host="node2")
    site.wait_for_values(gpu="1")
    site.wait_for_values("node2", port="1")
    for request, *lines in [
        (
            "-l gpu=2",
            "gpu=2: no host has so much free. The most is 1, on node1.",
            "gpus --cluster",
        ),
        ("-l gpu=3", "gpu=3: no host has more than 2 in all, so it cannot start."),
        ("-l gpu=1 -pe smp 4", "counts for each of its 4 slots", "the whole cluster has 2"),
        ("-l gpu=1 -pe smp 2", "enough for only 1 slot.", "counts for each of its 2 slots"),
        ("-l gpu=1,gpu_model=*a100*", "gpu_model=*a100*: no host has that."),
        ("-l gpu=1 -q all.q@node2", "gpu=1: no host has more than 0 in all"),
        ("-l left=100:00:00", "no host has that. There are: "),
        ("-l gpu=1,gpu_model=*H100*", "gpu_model=*H100*: no host has that. There are: NVIDIA_A100"),
        ("-l gpu=1,gpu_model=*L4", "node1 has such GPUs, but too few of them are free"),
        ("-l gpu=2,gpu_model=*L4", "no host has more than 1 such GPUs, so it cannot start"),
        ("-l port=2", "port=2: no host has so much free", "`loadsensors devices`"),
        ("-l port=1,h=node1", "port=1: no host that the job may use reports port."),
        ("-l space=2G", "space=2G: no host has so much free. The most is 1"),
        ("-l up=true", "no host has that. There are: false."),
        ("-l broken=1", "On node[1-2]: broken: /no/such: No such file"),
        ("-l gpu=1,fast", "this tag is on node2", "no one host has them all"),
        ("-l rack=r2", "rack=r2: no queue that the job may use has this tag"),
        ("-h", "It is held"),
        ("-a 203501010000", "no sooner than Mon Jan  1 00:00:00 2035"),
    ]:
        job = site.submit("true", *request.split())
        wait_for(lambda job=job: f" {job} " in site.run("qstat", "-u", "*", user="bob").stdout)
        said = why(site, job)
        assert all(line in said for line in (f"Job {job} waits", *lines)), said
        assert ("broken" in said) == ("broken" in request)

    said = site.loadsensors("why", 1).stdout
    assert "in line, in the class gold: due in" in said and "promoted" not in said
    assert "`loadsensors qos serve` is not running" in said
    site.serve("master", "qos")
    wait_for(lambda: "in the class gold: promoted: " in site.loadsensors("why", 1).stdout, 60)
    job = site.submit("sleep 60", "-l", "h=node2")
    wait_for(lambda: why(site, f"{job}.1") == f"Job {job} runs on node2.\n")
    assert "does not know job 999" in site.loadsensors("why", 999, check=False).stderr
    assert "expected a job's number" in site.loadsensors("why", "train", check=False).stderr


def test_a_reservation_or_a_quota_is_named_and_the_start_is_foretold(start_cluster):
    site = start_cluster(nodes=1)
    seats = "{kind: static, value: 4, consumable: true, capacity: 4}"
    site.add_pool('ids: "c[1-4]", hosts: node1', f"probes: {{seat: {seats}}}")
    site.set_scheduler(max_reservation=8)
    site.qconf("-au", "alice", "arusers")
    site.wait_for_values(seat="4", cells="4")

    def explained(job, *lines):
        # Each fork's qstat may lag behind the scheduler.
        wait_for(lambda: all(line in why(site, job) for line in lines), what=f"{lines} of {job}")
        said = why(site, job)
        assert "can give that now" not in said and "enough" not in said, said

    holder = site.submit("sleep 600", "-l", "seat=1,cells=1,h_rt=600")
    wait_for(lambda: site.running() == [holder], 60)
    large = site.submit("true", "-l", "seat=4,h_rt=600", "-R", "y")
    small = site.submit("true", "-l", "seat=1,h_rt=6000")
    site.run("qrsub", "-a", "203501010000", "-d", "600", "-l", "cells=3", user="alice")
    endless = site.submit("true", "-l", "cells=2")
    site.wait_until_scheduler_refuses(small)
    explained(large, f"job {holder} (alice)", "It should start by ")
    explained(small, f"In front of it, job {large} (alice) reserves seat", "It should start by ")
    explained(endless, "advance reservation 1 (alice) holds cells from 2035-01-01 00:00 to")

    # Without the scheduler's messages, another user has only qquota.
    site.set_scheduler(schedd_job_info="false")
    rules = "{\nname caps\nenabled TRUE\nlimit name each users {*} to cells=1\n}\n"
    site.qconf("-Arqs", write(site.dir / "rules", rules))
    limited = site.submit("true", "-l", "cells=1,h_rt=60")
    wait_for(lambda: f" {limited} " in site.run("qstat", "-u", "*", user="bob").stdout)
    explained(limited, "quota caps/each holds the job back: it allows cells=1, with 1 in use.")


def test_a_host_whose_munged_is_dead_is_named_and_gets_no_cells_job(start_cluster):
    site = start_cluster(nodes=1)
    site.add_pool('ids: "c[1-4]", hosts: node1')
    site.wait_for_values(cells="4")
    site.restart_execd("node1", before=f"mount -t tmpfs none {site.dir}/munge")
    site.wait_for_values(cells="0", loadsensors_failing="1")
    job = site.submit("echo $SGE_HGR_cells", "-l", "cells_ids=c2")
    site.wait_until_scheduler_refuses(job)
    assert site.state(job) == "qw" and site.output(job) == ""
    doctor = site.loadsensors("doctor", check=False).stdout
    assert "node1: failing: cells: munged does not answer" in doctor
    assert "systemctl start munge" in doctor
    for said in (why(site, job), site.loadsensors("cells", "why", job).stdout):
        assert said.count("On node1: cells: munged does not answer") == 1, said
        assert f"Job {job} waits for c2" in said

    site.restart_execd("node1")
    wait_for(lambda: site.output(job) == "c2\n", 40)


def test_a_dead_licence_server_is_named_though_its_pusher_has_no_execd(start_cluster):
    site = start_cluster(nodes=1)
    server = LicenceServer(site.dir / "licences", 4)
    site.setup(f"""
        probes:
          flex: {{kind: flexlm, run: {server.lmstat}, features: {{cad: {{feature: CAD, capacity: 4}}}},
                 hosts: master, push: true, interval: 500ms, max_age: 2s}}
        """)
    server.set_outsiders(3)
    site.serve("master")
    site.wait_for_capacity("global", cad="1")
    site.wait_for_values(loadsensors_failing="0")
    job = site.submit("true", "-l", "cad=2")
    assert findings(site) == ""
    assert "cad=2: it needs 2, and the cluster has 1 left for jobs." in why(site, job)

    server.set_down(True)
    site.wait_for_capacity("global", cad="0")
    for said in (findings(site), why(site, job)):
        assert "master: flex is failing, so its consumables are at 0: " in said
        assert "Cannot connect to license server" in said
    server.set_down(False)
    site.wait_for_capacity("global", cad="1")
    assert findings(site) == ""


def test_a_jsv_under_a_qmaster_that_root_started(start_cluster):
    site = start_cluster(nodes=0)
    site.stop_qmaster()
    site.start_qmaster(user="root")
    site.setup("probes: {}")
    assert findings(site) == ""
    site.setup("cell_server: {pools: {cells: {ids: c1, hosts: master}}}")
    assert ("a JSV is set and root started sge_qmaster" in findings(site)) != IS_OCS
    if not IS_OCS:
        site.stop_qmaster()
        site.start_qmaster(user=ADMIN)
        assert "root started" not in findings(site)
