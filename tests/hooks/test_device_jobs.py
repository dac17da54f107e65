from tests.support.waiting import wait_for

SHOW = 'echo "[$SGE_HGR_fpga] [$SGE_HGR_port] [$PORTS]"'


def test_devices_are_counted_pushed_drained_and_given_once(start_cluster):
    site = start_cluster()
    site.add_pe("mpi", "$round_robin")
    (nodes := site.dir / "dev").mkdir()
    for name in ("x0", "x1", "x2"):
        (nodes / name).touch()
    before = site.configuration()
    site.setup(f"""
        probes:
          fpga: {{kind: devices, paths: "{nodes}/x*", push: true, hosts: node1}}
          port: {{kind: devices, ids: "p[1-4]", export: PORTS}}
        """)
    services = [site.serve(host) for host in site.nodes]
    wait_for(lambda: "0 problems" in site.loadsensors("doctor", check=False).stdout, 40)

    first = site.submit(f"{SHOW}; exec sleep 600", "-l", "fpga=1,port=2")
    assert wait_for(lambda: site.output(first), 40) == "[x0] [p1 p2] [p1,p2]\n"
    site.wait_for_values(port_free="2", port_total="4")
    site.loadsensors("devices", "drain", "x1", host="node1")
    (nodes / "x2").unlink()
    site.wait_for_capacity(fpga="1")
    second = site.submit(SHOW, "-l", "fpga=2")
    site.wait_until_scheduler_refuses(second)
    site.loadsensors("devices", "resume", "x1", host="node1")
    (nodes / "x2").touch()
    assert wait_for(lambda: site.output(second), 40) == "[x1 x2] [] []\n"

    request = "-pe", "mpi", "2", "-masterq", "all.q@node1", "-l", "port=2"
    both = site.runs(*request, script=f"{SHOW}; qrsh -inherit -V node2 'echo $PORTS'")
    assert both.splitlines() == ["[] [p3 p4] [p3,p4]", "p1,p2"]

    site.delete_all_jobs()
    for service in services:
        service.kill()
    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before


def test_mistakes_in_the_config_are_told_and_give_nothing_twice(start_cluster):
    site = start_cluster(nodes=1)
    site.add_complexes("key key INT <= YES YES 1 0")
    config = "probes: {port: {kind: devices, ids: p1}, key: {kind: devices, paths: /dev/nosuch*}}"
    site.setup(config)
    said = site.loadsensors("doctor", check=False).stdout
    assert "key finds nothing on any host" in said and "key has the default 1" in said

    job = site.submit(f"{SHOW}; exec sleep 600", "-l", "port=1,key=0")
    wait_for(lambda: site.output(job), 40)
    site.configure(config.replace("port", "plug"))
    for command in (["setup", "--apply"], ["doctor"]):
        done = site.loadsensors(*command, check=False)
        assert f"job {job} still has port, which plug could give" in done.stdout + done.stderr
    site.delete_all_jobs()
    site.loadsensors("setup", "--apply")


def test_with_push_the_next_job_needs_no_scheduler_run_of_the_sites(start_cluster):
    site = start_cluster(nodes=1, schedule_interval=3600)
    site.set_scheduler(flush_submit_sec=0, flush_finish_sec=0)
    site.setup("probes: {port: {kind: devices, ids: p1, push: true}}")
    site.serve()
    site.wait_for_values(loadsensors_push="ok", port="1")
    first = site.submit(f"until [ -e {site.dir}/go ]; do sleep 0.1; done", "-l", "port=1")
    site.qconf("-tsm")
    site.wait_for_values(port_free="0")
    second = site.submit("echo $SGE_HGR_port", "-l", "port=1")
    site.wait_until_scheduler_refuses(second)
    (site.dir / "go").touch()
    wait_for(lambda: site.output(second) == "p1\n" and site.state(first) is None)
