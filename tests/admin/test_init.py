"""What `init` proposes. Each config here must pass `check`."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.admin.proposal import cell as cells
from loadsensors.admin.proposal import host as hosts
from loadsensors.admin.proposal import qlicserver, site_programs
from loadsensors.admin.proposal.cell import Cell
from loadsensors.admin.proposal.host import Host, Mount
from loadsensors.admin.proposal.main import compose
from loadsensors.admin.proposal.site_programs import Program
from loadsensors.config.load import from_content
from loadsensors.gpus.devices import Device
from tests.support.described import described
from tests.support.own_scripts import add_own_gpu_scripts
from tests.support.programs import loadsensors, script, write
from tests.support.waiting import wait_for

GPUS = "gpus g INT <= YES JOB 0 0"


def cell_with(*arguments, **options):
    return cells.from_qconf(*described(*arguments, **options))


def host(name="master", gpus=0, **more):
    return Host(name, [Device(str(n)) for n in range(gpus)], **{"cgroup_version": 2, **more})


def proposed(cell, here=None, programs=(), more=()):
    text, notes = compose(cell, here or host(), list(programs), list(more))
    config = from_content(text.encode(), Path("/config.yaml"))
    assert not config.faults
    return config.probes, "\n".join(notes)


@pytest.mark.parametrize(
    ("row", "value", "per"),
    [
        ("gpu gpu INT <= YES YES", "4", "slot"),
        ("gpus g DOUBLE <= YES YES", "4.0", "slot"),
        ("ngpus ng INT <= FORCED JOB", "4", "job"),
        ("GPU GPU RSMAP <= YES JOB", "2(0 1)", "job"),
        ("cards cards RSMAP <= YES YES", "2(gpu0 gpu1)", "slot"),
        ("v100 v100 INT <= YES JOB", "2", "job"),
    ],
)
def test_the_sites_name_hosts_and_way_to_count_are_kept(row, value, per):
    name = row.split()[0]
    own = f"{name}={value}"
    probes, _ = proposed(cell_with(f"{row} 0 0", node1=own, node2=f"{name}=0", node3=own))
    assert probes.keys() == {name, "scratch"}
    probe = probes[name]
    assert (probe.hosts, probe.per, probe.assign) == (("node1", "node3"), per, True)


def test_a_queues_capacity_tells_the_hosts_too():
    queues = {"gpu.q": {"hostlist": "node1 node2", "complex_values": "gpus=2,[node1=NONE]"}}
    assert proposed(cell_with(GPUS, queues))[0]["gpus"].hosts == ("node2",)


def test_consumables_on_different_hosts_each_get_a_probe():
    probes, _ = proposed(
        cell_with(f"{GPUS}\na100 a INT <= YES YES 0 0", node1="gpus=4", node2="a100=2")
    )
    assert (probes["gpus"].hosts, probes["a100"].hosts) == (("node1",), ("node2",))


@pytest.mark.parametrize(
    ("cell", "name", "way"),
    [
        (cell_with("gpu gpu BOOL == YES NO 0 0"), "gpus", "gpu"),
        (cell_with(queues={"gpu.q": {}}), "gpu", "the queue gpu.q"),
        (cell_with("gpu gpu INT <= YES YES 1 0", node1="gpu=4"), "gpu", "the default 1 of gpu"),
        (
            cell_with(f"{GPUS}\ngpu_t4 t INT <= YES YES 0 0", node1="gpus=4,gpu_t4=1"),
            "gpus",
            "gpu_t4",
        ),
    ],
)
def test_where_jobs_get_gpus_in_another_way_the_probe_only_counts(cell, name, way):
    probes, notes = proposed(cell, host(has_unit=True))
    assert probes.keys() == {name, "scratch"} and not probes[name].assign
    assert f"seem to get GPUs through {way}." in notes


@pytest.mark.parametrize(
    ("more", "here", "said"),
    [
        ("gpus_mem m MEMORY <= YES YES 0 0", host(), "gpus_mem is a consumable MEMORY"),
        ("gpus_model m STRING == YES NO NONE 0", host(), "driver's names into your gpus_model"),
        ("", host("node1", gpus=2), "node1 has gpus=4 on 2 GPUs"),
        ("", host("node1.example.org"), "has gpus=4 and no NVIDIA GPU"),
    ],
)
def test_a_probe_that_would_stop_jobs_or_setup_is_left_out_with_the_reason(more, here, said):
    probes, notes = proposed(cell_with(f"{GPUS}\n{more}", node1="gpus=4"), here)
    assert "gpus" not in probes and said in notes


@pytest.mark.parametrize(
    ("dominance", "name", "assign"),
    [("hc", "gpu", True), ("hl", "gpu", True), ("qf", "gpus", False)],
)
def test_without_qconf_a_consumable_is_told_from_a_tag(dominance, name, assign):
    cell = cells.from_qstat(f"""
        <job_info><queue_info><Queue-List>
          <name>all.q@node1</name><resource name="gpu" type="{dominance}">1</resource>
        </Queue-List></queue_info></job_info>""")
    probe = proposed(cell)[0][name]
    assert (probe.assign, probe.fence) == (assign, False)


def test_amds_gpus_get_no_probe_for_nvidias():
    prolog = Program("prolog", "/site/pick", "global", "echo ROCR_VISIBLE_DEVICES=$card")
    probes, notes = proposed(cell_with(GPUS, node1="gpus=4"), programs=[prolog])
    assert "gpus" not in probes and "AMD" in notes


@pytest.mark.parametrize(
    ("options", "here", "fence", "push"),
    [
        ({}, host(), True, False),
        ({}, host(cgroup_version=None, has_unit=True), False, True),
        ({"pes": {"omp": "$pe_slots"}}, host(), True, False),
        ({"pes": {"mpi": "$fill_up"}}, host(has_unit=True), False, True),
        ({"pes": {"mpi": "$fill_up"}}, host(runs_service=True), True, True),
        ({"conf": {"execd_params": "USE_CGROUPS=systemd"}}, host(), False, False),
        ({}, host("node1", gpus=8, has_unit=True), True, False),
    ],
)
def test_fence_and_push_are_proposed_where_they_work(options, here, fence, push):
    probes, notes = proposed(cell_with(GPUS, node1="gpus=4", **options), here)
    assert (probes["gpus"].fence, probes["gpus"].push) == (fence, push)
    assert ("fence: Left out" not in notes, "push: Left out" not in notes) == (fence, push)


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_names_and_paths_stay_text(text):
    path = f"/{text}"
    here = host(scratch=path, network_mounts=[Mount(path, "nfs4")], gpu_fault=text)
    probes, _ = proposed(Cell(), here, [Program("prolog", text, text, fault=text)])
    assert [probe.kind for probe in probes.values()] == ["gpu", "disk", "mount"]
    assert [probe.path for probe in list(probes.values())[1:]] == [Path(path)] * 2


def test_a_path_that_is_no_utf_8_leaves_the_config_valid():
    probes, _ = proposed(Cell(), host(network_mounts=[Mount("/caf\udce9", "nfs")]))
    assert probes.keys() == {"gpu", "scratch"}


def test_storage_is_probed_only_where_it_was_seen():
    own = {"scratch": "/scratch", "network_mounts": [Mount("/usr/local", "nfs4")]}
    probes, _ = proposed(cell_with(), host("node2", **own))
    assert probes["scratch"].hosts == probes["mount_usr_local"].hosts == ("node2",)
    probes, _ = proposed(cell_with(), host("master", **own))
    assert probes.keys() == {"gpu", "scratch"} and probes["scratch"].path == Path("/tmp")


def test_a_network_mount_is_no_scratch_space_and_a_home_is_no_mount_to_probe(tmp_path):
    (remote := tmp_path / "remote").mkdir()
    (link := tmp_path / "link").symlink_to(remote)
    mounts = [Mount(str(remote), "lustre"), Mount("/home", "autofs"), Mount("/home/bob", "nfs4")]
    assert hosts.network_mounts(mounts) == mounts[:1]
    assert hosts.scratch(mounts, (str(remote), str(link), str(tmp_path))) == str(tmp_path)


def test_each_of_the_sites_programs_is_found_also_behind_ours(tmp_path, monkeypatch):
    (common := tmp_path / "default/common").mkdir(parents=True)
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))
    pick = script(tmp_path / "pick", "echo CUDA_VISIBLE_DEVICES=0")
    plain = script(tmp_path / "plain", "# Not CUDA_VISIBLE_DEVICES.")
    sensor = script(tmp_path / "sensor", "nvidia-smi")
    write(common / "sge_request", f"# -jsv /old\n-jsv {plain}")
    conf = {
        "prolog": "root@/bin/loadsensors-prolog - /run -- root@$sge_root/pick $job_id",
        "load_sensor": f"{sensor},/bin/loadsensors-agent",
        "jsv_url": "script:/missing",
    }
    queue = {"epilog": f"NONE,[node1=/bin/sh {pick}]", "starter_method": str(plain)}
    found = site_programs.find(described(queues={"q": queue}, conf=conf)[0])
    said = [each.describe(gpus_are_ours=True).partition(") ")[2][:23] for each in found]
    assert [(each.role, each.place, own) for each, own in zip(found, said, strict=True)] == [
        ("prolog", "global", "seems to pick GPUs, sin"),
        ("JSV", "global", "stays. It cannot be rea"),
        ("load sensor", "global", "seems to report GPUs. T"),
        ("epilog", "queue q", "seems to give GPUs back"),
        ("starter", "queue q", "stays."),
        ("JSV", "file sge_request", "stays."),
    ]


def test_qlicservers_licences_keep_their_names_limits_and_ways_to_count(tmp_path):
    path = write(
        tmp_path / "qlicserver.config",
        f"""
        <qlicserverConfig>
          <parameters>
            <param name="lmutil">{script(tmp_path / "lm util", "")}</param>
            <param name="LM_LICENSE_FILE">1@a:{{2@b:2@c:2@d}}</param>
          </parameters>
          <resources>
            <resource name="cad" served="CAD: #1" limit="-2"/>
            <resource name="cfd" served="null" limit="8"/>
            <resource name="own"/>
            <resource name="seen" served="SEEN" type="track"/>
            <derived name="both"><element>cad</element></derived>
          </resources>
        </qlicserverConfig>
        """,
    )
    root, cell = (
        qlicserver.read(path),
        cell_with("cad a INT <= YES JOB 0 0\ncfd b INT <= YES YES 0 0"),
    )
    probes, _ = proposed(cell, more=qlicserver.probes(root, cell, host()))
    cad, cfd = probes["lic_job"].features["cad"], probes["lic_slot"].features["cfd"]
    assert (cad.feature, cad.keep, cfd.feature, cfd.capacity) == ("CAD: #1", 2, "null", 8)
    assert probes["lic_slot"].per == "slot"
    assert probes["lic_job"].run == (f"{tmp_path}/lm util", "lmstat", "-a", "-c", "1@a:2@b,2@c,2@d")
    assert [n.rpartition(": ")[2] for n in qlicserver.notes(root, path)] == [
        "own.",
        "seen.",
        "both.",
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "No such file"),
        ("probes: {}", "which is XML"),
        ("<html/>", "with <resource"),
        ('<a><resource name="cad" limit="few"/></a>', 'cad has the limit "few"'),
    ],
)
def test_a_file_that_is_no_qlicserver_config_is_refused(tmp_path, text, said):
    path = write(tmp_path / "file", text) if text else tmp_path / "file"
    done = loadsensors("init", "--qlicserver", path, SGE_ROOT=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr


def test_without_a_cell_it_describes_this_host(tmp_path, nvml):
    nvml.host(gpus=2).gpus[1].enable_mig(["3g.20gb"])
    done = loadsensors("init", SGE_ROOT=tmp_path, **nvml.env)
    assert "No cell was found" in done.stderr and "2 x NVIDIA A100" in done.stderr
    assert '    mig: ["3g.20gb"]\n' in done.stdout and "#   mode: promote\n" in done.stdout
    assert loadsensors("check", "-c", write(tmp_path / "c.yaml", done.stdout)).returncode == 0


def test_a_cell_with_its_own_gpu_scripts_goes_from_init_to_a_job(start_cluster):
    site = start_cluster(nodes=1)
    site.add_gpus(node1=4)
    add_own_gpu_scripts(site, "gpus g DOUBLE <= FORCED JOB 0 0")
    site.set_global(wait=False, reporting_params="accounting=true flush_time=00:00:01")
    site.qconf("-as", "node1")
    site.runs("-l", "g=0.5")
    held = site.submit("true", "-h", "-l", "g=1.5")
    before = site.configuration()

    as_user = site.loadsensors("init", host="node1", user="alice")
    assert "\n  gpus:\n" in as_user.stdout and "    hosts: node1\n" in as_user.stdout
    wait_for(lambda: any(p.stat().st_size for p in site.common.glob("accounting*")), 40)
    done = site.loadsensors("init")
    assert "pick-card (queue all.q) seems to pick GPUs" in done.stderr
    assert site.configuration() == before

    assert site.setup(done.stdout).startswith(
        "Requests that would stop working\n"
        "  A request for gpus whose total on a host is not whole is refused.\n"
        f"    1 job in the queue and 1 job in the recent accounting, such as {held} (alice): -l gpus=1.5\n"
    )
    assert site.runs("-l", "gpus=2", script="echo $SGE_HGR_gpus") == "0 1"


def test_scripts_that_use_sge_gpu_or_an_rsmaps_ids_go_on_working():
    prolog = Program("prolog", "/site/pick", "global", "echo SGE_GPU=$card")
    probes, _ = proposed(cell_with(GPUS, node1="gpus=4"), programs=[prolog])
    assert (probes["gpus"].export, probes["gpus"].visible_as) == ("SGE_GPU", "index")
    probes, notes = proposed(cell_with("gpus g RSMAP <= YES JOB 0 0", node1="gpus=2(0 1)"))
    assert not probes["gpus"].fence and "from SGE_HGR_gpus" in notes


def test_mixed_gpus_get_their_models_as_a_comment():
    gpus = [Device("0", model="NVIDIA A100-SXM4-40GB"), Device("1", model="NVIDIA H100")]
    text, _ = compose(cell_with(), Host("master", gpus), [], [])
    config = from_content(text.replace("# models:", "models:").encode(), Path("/config.yaml"))
    assert config.probes["gpu"].models["h100"] == "NVIDIA_H100"
