"""Files that 0.1.0 wrote, opened by today's programs."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests.support.programs import BIN, environment, loadsensors, script, write
from tests.support.waiting import wait_for

WRITTEN = Path(__file__).parent / "0.1.0"


def restore(name, folder, site="/srv/site"):
    folder.mkdir(parents=True, exist_ok=True)
    return write(folder / name, (WRITTEN / name).read_text().replace("/srv/site", str(site)))


def test_the_ledger(start_cell_server, tmp_path):
    with closing(sqlite3.connect(tmp_path / "cells.db")) as ledger:
        ledger.executescript((WRITTEN / "cells.sql").read_text())
    server = start_cell_server(
        f"pools: {{cells: {{ids: 'c[1-4]'}}}}\ndatabase: {tmp_path}/cells.db"
    )
    with closing(server.client()) as client:
        pool = client.pool()
        assert [(c.state, c.owner, c.job, c.note, c.reason) for c in pool.cells] == [
            ("leased", "bob", None, "bring-up", None),
            ("drained", None, None, None, "bad fan [root]"),
            ("leased", "alice", "1.1", None, None),
            ("free", None, None, None, None),
        ]
        assert [(each.job, each.wants) for each in pool.waiting] == [("2.1", "c1")]
        (past,) = client.history(ids="c4", until=2e9).uses
        assert (past.owner, past.note, past.outcome) == ("root", "over", "released")
        assert client.reserve(1).cells == ("c4",)


def test_the_gpus_health(config, nvml, tmp_path):
    nvml.host("node1", gpus=4)
    shutil.copy(nvml.directory / "node1.state", nvml.directory / "default.state")
    restore("gpu-health.json", tmp_path / "run/node1")
    done = loadsensors("gpus", "--json", "-c", config("probes: {gpu: {kind: gpu}}"), **nvml.env)
    assert [(row["state"], row["reason"]) for row in json.loads(done.stdout)] == [
        ("free", ""),
        ("drained", "bad fan"),
        ("sick", "XID 79"),
        ("free", ""),
    ]


def test_the_fail_safe_sidecar(config, start_agent, tmp_path):
    restore("loadsensors.failsafe.v1", tmp_path)
    broken = config("[")
    for env in ({}, {"PYTHONHOME": "/nonexistent"}):
        start_agent(broken, **env).wait_for(gpu="0", cells="0", loadsensors_alarm="1")


def test_the_jsvs_sidecar(tmp_path):
    common = restore("loadsensors.jsv.v1", tmp_path / "root/default/common", tmp_path).parent
    script(
        tmp_path / "own-jsv",
        """
        while read -r line; do case $line in
            START) echo STARTED ;;
            BEGIN) echo "PARAM A site"; echo "RESULT STATE CORRECT" ;;
        esac; [ "$line" = QUIT ] && exit; done
        """,
    )

    def answer():
        said, env = (
            "START\nPARAM l_hard cells=1\nBEGIN\nQUIT\n",
            environment(SGE_ROOT=common.parents[1]),
        )
        return subprocess.check_output([BIN / "loadsensors-jsv"], input=said, env=env, text=True)

    assert "RESULT STATE REJECT_WAIT" in answer()
    write(common / "loadsensors.yaml", "cell_server: {pools: {cells: {ids: c1, hosts: node1}}}")
    assert "PARAM A site\n" in answer() and "cells_host=true" in answer()


def test_the_starters_sidecar(start_cluster):
    site = start_cluster(nodes=1)
    restore("loadsensors.starter.v1", site.common, site.dir)
    script(site.dir / "own-starter", 'echo own; exec "$@"')
    site.qconf("-mattr", "queue", "starter_method", site.programs / "loadsensors-starter", "all.q")
    assert site.runs(script="#!/bin/sh\necho job") == "own\njob"


def test_setups_journal(start_cluster):
    site = start_cluster(nodes=1)
    site.set_global(prolog="/bin/true", jsv_url=script(site.dir / "own-jsv", ""), wait=False)
    site.qconf("-mattr", "queue", "starter_method", site.dir / "own-starter", "all.q")
    site.make_plain_exec_host("node1")
    before = site.configuration()

    # The cell as that setup left it, in each of the stores that the journal knows.
    journal = restore("loadsensors.setup.json", site.common, site.dir)
    made = {}
    for record in json.loads(journal.read_text())["records"]:
        store, target, name = record["setting"]
        made.setdefault(store, []).append((target, name, record["after"]))
    site.add_complexes("\n".join(f"{name} {row}" for name, _, row in made.pop("complex")))
    for host, name, value in made.pop("exechost"):
        site.qconf("-mattr", "exechost", "complex_values", f"{name}={value}", host)
    for queue, name, value in made.pop("queue"):
        site.qconf("-mattr", "queue", name, value, queue)
    for name, _, content in made.pop("file"):
        write(site.common / name, content)
    for host, *_ in made.pop("submithost"):
        site.qconf("-as", host)
    site.set_scheduler(**{name: value for name, _, value in made.pop("scheduler")})
    hooks = {
        name: value.replace("/opt/loadsensors/bin", str(site.programs))
        for _, name, value in made.pop("conf")
    }
    site.set_global(**hooks, wait=False)
    assert not made

    site.loadsensors("setup", "--remove", "--apply")
    assert site.configuration() == before and not list(site.common.glob("loadsensors.*"))


def test_the_qos_state(start_cluster):
    site = start_cluster(nodes=1)
    site.run("qmod", "-d", "all.q")
    assert [site.submit("true") for _ in range(4)] == [1, 2, 3, 4]
    site.run("qalter", "-ot", 499500001, "2,3,4")
    restore("loadsensors.qos.json", site.common)
    site.configure("qos: {classes: {gold: {users: [alice], start_within: 5m}}}")
    server = site.serve("master", "qos")
    wait_for(lambda: "qos started" in site.log())
    server.terminate()
    assert server.wait(60) == 0
    planned = json.loads(site.loadsensors("qos", "plan", "--json").stdout)
    assert {each["job"]["number"] for each in planned if each["tickets"]} == {3}
