"""Settings of the site's that can work against us: qstat's defaults, and daimh/sge's systemd mode."""

from types import SimpleNamespace

import pytest

from loadsensors.admin import systemd_mode
from tests.admin.test_doctor import findings
from tests.support.programs import write
from tests.support.waiting import wait_for

MODE = "USE_CGROUPS=systemd"
#: Each kind of call that we make to qstat, qselect and qhost.
CALLS = """
from loadsensors.gridengine import client, qhost, qstat, requests
def show(rows):
    print(sorted((row.number, row.tasks, row.host or "", row.slots) for row in rows))
show(qstat.jobs("-ext", "-pri"))
show(qstat.jobs(states="p"))
show(qstat.running(60))
show(qstat.jobs("-g", "t", "-q", "*@node2", states="rs"))
print(sorted(requests.of_jobs([1, 2, 3, 4])), sorted(client.hosts_with("-U", "alice")))
print(sorted(client.queues_with("-q", "*")), sorted(qhost.values(["arch"])))
"""


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"global": "none"}, []),
        ({"global": f"KEEP_ACTIVE=true,{MODE.lower()}"}, ["global"]),
        ({"global": "USE_CGROUPS=true", "n2": f"A=1 {MODE}"}, ["n2"]),
        ({"global": MODE, "n1": "none"}, ["global"]),
        ({"global": MODE, "n1": "none", "n2": "A=1"}, []),
        ({"global": f"{MODE};USE_CGROUPS=false"}, []),
        ({"global": "none", "master": MODE}, []),
    ],
)
def test_the_systemd_mode_counts_where_an_execd_gets_it(params, named):
    found = {"n1": {}} | {name: {"execd_params": text} for name, text in params.items()}
    cluster = SimpleNamespace(configurations=found, exec_hosts=["n1", "n2"])
    assert systemd_mode.configurations(SimpleNamespace(needs=lambda: ["gpu"]), cluster) == named
    assert systemd_mode.configurations(SimpleNamespace(needs=list), cluster) == []


def test_setup_refuses_the_systemd_mode_and_doctor_finds_it_later(start_cluster):
    site = start_cluster(nodes=1)
    (site.dir / "card0").touch()
    site.configure(f"probes: {{fpga: {{kind: devices, paths: {site.dir}/card*}}}}")
    own = site.qconf("-sconf", "node1")
    site.qconf("-Mconf", write(site.dir / "node1", f"{own}execd_params {MODE}\n"))
    before = site.configuration(), sorted(site.common.iterdir())
    for flags in ([], ["--apply"]):
        done = site.loadsensors("setup", *flags, check=False)
        assert done.returncode == 1 and f"node1: execd_params has {MODE}" in done.stderr
    left = sorted(path for path in site.common.iterdir() if path.suffix != ".lock")
    assert (site.configuration(), left) == before

    site.qconf("-Mconf", write(site.dir / "node1", own))
    site.loadsensors("setup", "--apply")
    site.set_global(wait=False, execd_params=MODE)
    assert f"global: execd_params has {MODE}" in findings(site)
    site.loadsensors("setup", "--remove", "--apply")


def test_no_default_of_qstat_changes_what_we_see(start_cluster):
    site = start_cluster()
    site.add_pe("mpi", "$round_robin", job_is_first_task="TRUE")
    site.submit("sleep 600", "-pe", "mpi", "4", "-masterq", "all.q@node1")
    site.submit("sleep 600")
    site.submit("true", "-l", "arch=none")  # `-q '*'` would hide it.
    site.submit("true", "-h", "-t", "1-3")
    wait_for(lambda: site.running() == [1, 2], 60)

    def seen(defaults, selection=""):
        write(site.common / "sge_qstat", defaults)
        write(site.common / "sge_qselect", selection)
        return site.run(site.programs / "python", "-c", CALLS).stdout

    plain = seen("")
    assert "(1, '1', 'node1', 4)" in plain and "(3, '1', '', 1), (4, '1-3:1', '', 1)" in plain
    filters = "-q no.q -l arch=other -U nobody -pe none"
    write(site.common / "sge_qhost", "-h node1 -l arch=other -j")
    assert seen(f"{filters} -u bob -s z -g c -g d", filters) == plain
    assert seen("-f -F arch -explain a -ne -r -ext -urg -pri -xml") == plain
    assert seen("-t") == plain

    site.configure("probes: {}")
    assert "sge_qstat has -t" in findings(site)
    write(site.common / "sge_qstat", "-qs d")
    found = findings(site)
    assert found.count("sge_qstat has -qs") == 1 and "cannot read" not in found
    write(site.common / "sge_qstat", "-wrong")
    assert "sge_qstat has -wrong, which qstat refuses" in findings(site)
