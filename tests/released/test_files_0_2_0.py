"""Files that 0.2.0 wrote, opened by today's programs."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from loadsensors.cells.pools import Pool
from loadsensors.cellserver.leases.recovery import open_ledger
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.claims.manifest import Manifest
from loadsensors.claims.records import Records
from loadsensors.gridengine.priorities import Promotions
from loadsensors.runtime import files
from loadsensors.usage import tally
from tests.support.programs import loadsensors

WRITTEN = Path(__file__).parent / "0.2.0"
WRITTEN_AT = 1_798_580_120
POOLS = {"cells": Pool(ids=("c1", "c2", "c3", "c4", "c5", "c6"))}


@pytest.fixture
def host_dir(tmp_path):
    return Path(shutil.copytree(WRITTEN, tmp_path / "run/node1"))


@pytest.fixture
def ledger_path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "cells.db")) as ledger:
        ledger.executescript((WRITTEN / "cells.sql").read_text())
    shutil.copy(WRITTEN / ".cells.db.used", tmp_path)
    return tmp_path / "cells.db"


def test_the_ledger_keeps_its_leases_drains_bookings_tokens_and_history(ledger_path):
    with closing(open_ledger(ledger_path, POOLS)) as ledger:
        pool = LeaseRules(ledger, POOLS, lambda: WRITTEN_AT).pool("cells")
        cells = map(pool.cell, ["c1", "c2", "c3", "c4"])
        assert [(c.state, c.owner, c.job, c.note, c.reason) for c in cells] == [
            ("leased", "bob", None, "bring-up", None),
            ("drained", None, None, None, "bad fan [root]"),
            ("leased", "alice", "2.1", None, None),
            ("free", None, None, None, None),
        ]
        assert [(booking.owner, booking.cells) for booking in pool.calendar] == [("alice", ("c5",))]
        assert [(token.owner, token.name) for token in ledger.tokens()] == [("alice", "ci")]
        assert [(row[1], row[8]) for row in ledger.rows("history")] == [("c4", "released")]


def test_the_count_of_commits_shows_a_ledger_that_was_set_back(ledger_path):
    with closing(sqlite3.connect(ledger_path)) as ledger, ledger:
        ledger.execute("UPDATE memos SET record = '7' WHERE key = 'commits'")
    with closing(open_ledger(ledger_path, POOLS)) as ledger:
        assert "set back" in LeaseRules(ledger, POOLS).pool("cells").cell("c4").reason


def test_the_health_of_gpus_and_devices(config, nvml, host_dir):
    nvml.host("node1", gpus=4)
    shutil.copy(nvml.directory / "node1.state", nvml.directory / "default.state")
    path = config("probes: {gpu: {kind: gpu}, port: {kind: devices, ids: 'p[1-2]'}}")
    rows = json.loads(loadsensors("devices", "--json", "-c", path, **nvml.env).stdout)
    assert {row["id"]: (row["state"], row["reason"]) for row in rows if row["reason"]} == {
        "1": ("drained", "bad fan"),
        "2": ("sick", "XID 79"),
        "p2": ("drained", "bent pin"),
    }


def test_the_tally_opens_whole():
    path = WRITTEN / "gpu-tally.json"
    opened = msgspec.to_builtins(files.read_record(path, tally.Tally, tally.VERSION))
    assert has_all_of(opened, json.loads(path.read_text()))


def has_all_of(opened, stored):
    """It may have gained fields."""
    if isinstance(stored, dict):
        return all(has_all_of(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(has_all_of, opened, stored))
    return opened == stored


def test_the_usage_files(config):
    path = config(f"probes: {{gpu: {{kind: gpu, usage_dir: {WRITTEN}/loadsensors-usage}}}}")
    done = loadsensors("gpus", "usage", "--json", "--since", "2026-12-01", "-c", path)
    (row,) = json.loads(done.stdout)
    assert [row[key] for key in ("job", "owner", "gpu_seconds", "utilisation")] == [
        *("1.1", "alice"),
        *(4.1, 47.5),
    ]
    (row,) = json.loads(loadsensors("usage", "--by", "user", "--json", "-c", path).stdout)
    assert (row["resource"], row["user"], row["held_seconds"]) == ("gpu", "alice", 4.1)


def test_the_promotions(tmp_path, monkeypatch):
    shutil.copytree(WRITTEN, tmp_path / "default/common")
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))
    assert Promotions().own(3, current=506) == -5


def test_the_fences_marks_become_the_manifest(host_dir):
    with Manifest.editing(host_dir):
        pass
    assert Manifest.read(host_dir).denied() == [("c", 195, 0, 253)]
    assert not (host_dir / "fenced").exists()


def test_a_running_jobs_record(host_dir):
    (folder := host_dir / "gpus").mkdir()
    shutil.copy(WRITTEN / "job-record.json", folder / "2.1-9721.json")
    (record,) = Records(host_dir).all().values()
    assert record.is_complete and record.variables["PORTS"] == "p1"
    assert record.holder("port:p1", ()).booked_as == ("port",)
