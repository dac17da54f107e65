import json
import shutil
import subprocess

import pytest

from tests.support import programs
from tests.support.programs import script, write
from tests.support.waiting import wait_for

CONFIG = """
    probes:
      seats: {kind: static, value: 3, consumable: true, capacity: 4}
      scratch: {kind: disk, path: /tmp, hosts: node1}
    tags:
      build: {hosts: node2}
      tier: {type: STRING, queues: {all.q: low, all.q@node1: high}}
    """


@pytest.fixture
def site(start_cluster):
    return start_cluster()


def test_a_fresh_cell_goes_to_a_scheduled_job_and_back(site):
    before = site.configuration()
    site.configure(CONFIG)
    plan = site.loadsensors("setup").stdout
    assert "+ exechost node[1-2]: complex_values seats=4\n" in plan
    assert "- conf global: load_sensor none\n" in plan.lower()
    assert site.configuration() == before

    site.setup(CONFIG)
    assert site.runs("-l", "seats=3,scratch=1M,tier=high") == "ran on node1"
    assert site.runs("-l", "build=true,tier=low") == "ran on node2"
    assert site.setup(CONFIG) == "Nothing to change.\n"
    site.wait_for_values("node2", seats="3")
    assert site.loadsensors("doctor").stdout.endswith("\n0 problems found.\n")
    rows = json.loads(site.loadsensors("top", "--cluster", "--json").stdout)
    assert [(row["host"], row["seats"]) for row in rows] == [("node1", "3"), ("node2", "3")]

    write(site.common / "loadsensors.yaml", "broken: [")
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before
    assert not list(site.common.glob("loadsensors.setup*"))


def test_the_sites_own_sensors_complexes_and_values_are_kept(site):
    own = script(
        site.dir / "own.sh",
        r"while read -r r && [ -z $r ]; do printf 'begin\n%s:own:7\nend\n' $HOST; done",
    )
    site.add_complexes("own o INT <= YES NO 0 0\nseats st2 INT <= YES JOB 0 500")
    site.qconf("-mattr", "exechost", "complex_values", "slots=9", "node1", "node2")
    site.qconf("-mattr", "queue", "complex_values", "own=9", "all.q@node2")
    local = write(site.dir / "node2", f"{site.qconf('-sconf', 'node2')}\nload_sensor {own}\n")
    site.qconf("-Mconf", local)
    site.set_global(load_sensor=own)
    before = site.configuration()

    site.setup(CONFIG)
    for host in site.nodes:
        site.wait_for_values(host, own="7", seats="3")
    assert "seats st2 INT <= YES JOB 0 500" in " ".join(site.qconf("-sc").split())
    assert site.runs("-l", "own=7,build,tier=low") == "ran on node2"
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before


def test_what_the_site_changed_after_setup_outlasts_removal(site):
    site.setup(CONFIG)
    agent = site.programs / "loadsensors-agent"
    site.set_global(load_sensor=f"{agent},/bin/later", wait=False)
    site.qconf("-mattr", "queue", "complex_values", "h_vmem=9G", "all.q")
    site.loadsensors("setup", "--remove", "--apply")
    left = " ".join(" ".join(site.configuration()).split())
    assert "load_sensor /bin/later " in left and "h_vmem=9G" in left and "tier" not in left


def test_a_changed_config_takes_back_what_it_no_longer_needs(site):
    # Nothing that changes with every report: qmaster may keep such a value once it is left out.
    site.setup(CONFIG.replace("kind: disk, path: /tmp", "kind: static, value: 1"))
    site.setup("tags: {build: {hosts: node1, forced: true, urgency: 500}}")
    (row,) = (line for line in site.qconf("-sc").splitlines() if line.startswith("build "))
    assert row.split()[7] == "500"
    shown = "\n".join(site.configuration())
    assert "seats" not in shown and "tier" not in shown
    assert site.runs("-l", "build=true") == "ran on node1"
    assert "forced" in site.wait_until_scheduler_refuses(site.submit("true", "-l", "h=node1"))


def test_an_interrupted_run_can_be_run_again(start_cluster):
    site = start_cluster(nodes=1, load_report_time=5)
    before = site.configuration()
    site.configure("probes: {scratch: {kind: disk, path: /tmp}}")
    setup = site.popen(site.programs / "loadsensors", "setup", "--apply", stderr=subprocess.PIPE)
    assert b"for 1 host to report" in setup.stderr.readline()
    setup.kill()
    site.loadsensors("setup", "--apply")
    assert "scratch" in site.complex_values("node1")
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before


def test_what_cannot_work_is_refused_before_anything_changes(site, tmp_path):
    site.add_complexes("taken sh1 STRING == YES NO NONE 0")
    site.add_complexes("each each INT <= YES YES 0 0\nonce once INT <= YES JOB 0 0")
    before = site.configuration()

    def refusal(*arguments):
        done = site.loadsensors("setup", "--apply", *arguments, check=False)
        assert done.returncode == 2 and site.configuration() == before
        return done.stderr

    for config, cause in {
        "probes: {taken: {kind: gpu}}": "taken is a plain STRING, and the config needs a consumable INT",
        "probes: {sh1: {kind: gpu}}": "already the shortcut of the complex taken",
        "probes: {each: {kind: gpu, per: job}}": "each is YES, and the config needs JOB",
        "probes: {once: {kind: gpu, per: slot}}": "once is JOB, and the config needs YES",
        "tags: {fast: {queues: al.q}}": 'no queue al.q (did you mean "all.q"?)',
        "tags: {fast: {hosts: node9}}": "node9 is not an exec host",
    }.items():
        site.configure(config)
        assert cause in refusal()
    assert "the sensor would read" in refusal("-c", write(tmp_path / "other.yaml", CONFIG))
    site.configure(CONFIG).chmod(0o666)
    assert "others can write" in refusal()


def test_silent_hosts_are_listed_and_calls_do_not_grow_with_hosts(site):
    calls = site.count_calls()
    config = "probes: {gpu: {kind: gpu, push: true}, scratch: {kind: disk, path: /tmp}}"

    def cycle():
        start = len(calls())
        printed = site.setup(config)
        site.loadsensors("doctor", check=False)
        site.loadsensors("setup", "--remove", "--apply")
        wait_for(lambda: not any("gpu" in site.load_values(host) for host in site.nodes))
        return printed, [call for call in calls()[start:] if not call.startswith("qhost")]

    site.make_plain_exec_host("node2")
    _, few = cycle()
    site.add_absent_hosts(40)
    printed, many = cycle()
    assert len(many) == len(few)
    assert "scratch on absent[1-40]: no report yet" in printed
    assert "+ exechost absent[1-40],node[1-2]: complex_values gpu=0" in printed


def test_a_tag_keeps_what_a_host_inherits_from_its_group(site):
    site.qconf("-mattr", "queue", "complex_values", "h_vmem=3G", "all.q@@allhosts")
    site.setup("tags: {build: {queues: all.q@node1}}")
    assert "h_vmem=3G build=true" in site.qconf("-sq", "all.q@node1").replace(",", " ")
    site.qconf("-Ahgrp", write(site.dir / "group", "group_name @some\nhostlist node2\n"))
    site.configure("tags: {build: {queues: all.q@@some}}")
    assert "would drop both" in site.loadsensors("setup", check=False).stderr


def test_an_install_that_others_can_write_is_refused(site):
    site.programs = programs.copy_install(site.programs, site.dir / "install")
    site.configure(CONFIG)
    (library,) = site.dir.glob("install/lib/*/site-packages/yaml/nodes.py")
    for path in (site.programs / "loadsensors-prolog", library, site.dir / "install"):
        shutil.chown(path, "bob")
        done = site.loadsensors("setup", "--apply", check=False)
        assert done.returncode == 2 and f"others can write {path}," in done.stderr
        assert f"others can write {path}," in site.loadsensors("doctor", check=False).stdout
        shutil.chown(path, "root")
    site.loadsensors("setup")


def test_removal_names_the_services_that_would_undo_it(site):
    before = site.configuration()
    site.add_pool(
        "ids: c1, hosts: node1",
        """qos: {classes: {gold: {users: [alice], start_within: 5m}}}
            probes:
              own: {kind: static, value: 1, consumable: true, push: true, hosts: node1}
              shared: {kind: static, value: 1, consumable: true, push: true, scope: global, hosts: master}""",
    )
    services = [site.serve("node1"), site.serve("master"), site.serve("master", "qos")]
    site.wait_for_values(loadsensors_push="ok")
    site.wait_for_capacity("global", shared="1")
    wait_for(lambda: "qos started" in site.log())
    refusal = site.loadsensors("setup", "--remove", "--apply", check=False).stderr
    for name in ("loadsensors-qos", "loadsensors-cells", "loadsensors on master,node1"):
        assert name in refusal
    for service in (*services, site.cell_server):
        service.terminate()
        service.wait()
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before
