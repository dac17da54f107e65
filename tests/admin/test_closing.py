"""A host's health, on a real cell."""

from tests.admin.test_doctor import findings
from tests.support.programs import write
from tests.support.waiting import wait_for


def test_a_failing_critical_probe_closes_its_host_until_it_recovers(start_cluster):
    site = start_cluster()
    site._load("-Ahgrp", "group_name @big\nhostlist node2\n")
    site.qconf("-rattr", "queue", "load_thresholds", "np_load_avg=90", "all.q")
    site.qconf("-aattr", "queue", "load_thresholds", "np_load_avg=80", "all.q@node1")
    before, heat = site.configuration(), write(site.dir / "heat", 70)
    site.setup(f"""
        close_on_alarm: true
        probes:
          heat: {{kind: file, path: {heat}, max: 80, critical: true, on_hosts: {{"@big": {{max: 90}}}}}}
          minor: {{kind: file, path: /no/such}}
        """)
    assert site.runs("-l", "h=node1") == "ran on node1"

    write(heat, 85)
    site.wait_for_values(loadsensors_alarm="1", heat="85")
    site.wait_for_values("node2", loadsensors_alarm="0", heat="85")
    job = site.submit("echo ran", "-l", "h=node1")
    assert "loadsensors_alarm" in site.wait_until_scheduler_refuses(job)
    assert site.runs() == "ran on node2"
    assert "node1: closed to new jobs, and failing: heat: heat is 85" in findings(site)
    said = site.loadsensors("why", job, user="alice").stdout
    assert "On node1: closed by an alarm: heat: heat is 85; over its max of 80" in said

    write(heat, 70)
    wait_for(lambda: site.output(job) == "ran\n")
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before


def test_thresholds_that_the_site_adds_later_outlast_ours(start_cluster):
    site = start_cluster(nodes=1)
    site.setup("close_on_alarm: yes")
    site.qconf("-aattr", "queue", "load_thresholds", "mem_free=1M", "all.q")
    site.setup("probes: {}")
    queue = site.qconf("-sq", "all.q")
    assert "mem_free=1M" in queue and "loadsensors_alarm" not in queue


def test_a_careless_administrator_does_not_close_the_cluster(start_cluster):
    site = start_cluster(nodes=1)
    heat = "close_on_alarm: true\nprobes: {heat: {kind: static, value: %d, max: 80, critical: true, %s}}"
    site.configure(heat % (99, ""))
    assert "would close every host" in site.loadsensors("setup", "--apply", check=False).stderr
    site.setup(heat % (60, ""))

    site.configure(heat % (61, 'on_hosts: {"@bgi": {max: 90}}'))
    site.wait_for_values(heat="61", loadsensors_alarm="0")
    assert "not set up: submithost node1" in findings(site)
    site.qconf("-as", "node1")
    assert findings(site) == ": probes.heat names @bgi, and there is no such host group"

    site._load("-Aq", site.qconf("-sq", "all.q").replace("all.q", "copy.q"))
    site.loadsensors("setup", "--remove", "--apply")
    assert site.runs("-q", "copy.q") == "ran on node1"


def test_devices_and_capacities_go_by_each_hosts_options(start_cluster):
    site = start_cluster()
    site._load("-Ahgrp", "group_name @big\nhostlist node1 node2\n")
    site._load("-Ahgrp", "group_name @empty\nhostlist NONE\n")
    site.make_plain_exec_host("node2")
    site.setup("""
        probes:
          port: {kind: devices, ids: x, on_hosts: {"@empty": {ids: y}, "@big": {ids: "b[1-3]"}, node1: {ids: "a[1-2]"}}}
          seats: {kind: static, value: 9, consumable: true, capacity: 1, on_hosts: {"@big": {capacity: 5}, node1: {capacity: 2}}}
        """)
    assert site.complex_values("node1") == {"port": "2", "seats": "2"}
    assert site.complex_values("node2") == {"port": "3", "seats": "5"}
    assert site.runs("-l", "port=3", script="echo $SGE_HGR_port") == "b1 b2 b3"
    assert site.runs("-l", "port=2,h=node1", script="echo $SGE_HGR_port") == "a1 a2"
    assert findings(site) == ""
