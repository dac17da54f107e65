"""Jobs that a lost ledger does not know, by snapshots of qstat and a clock of our own."""

from contextlib import closing

import pytest

from loadsensors.cells.model import Attempt, Ending
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.jobs.audit import Audit
from loadsensors.cellserver.jobs.snapshot import Snapshot
from loadsensors.cellserver.leases.ledger import Ledger
from loadsensors.cellserver.leases.rules import LeaseRules
from tests.support.jobs import snapshot_of

NAMED, ANY = {"cells": 1, "cells.c2": 1, "cells_host": 1}, {"cells": 1}
ATTEMPT = Attempt("node1", "1.1", "/spool/7.1", 100)


@pytest.fixture
def rules(tmp_path):
    with closing(Ledger(tmp_path / "cells.db")) as ledger:
        yield LeaseRules(ledger, {"cells": Pool(ids=("c1", "c2", "c3"), release=("true",))})


def audited(rules, requests, since=0):
    audit = Audit(rules, rules.pool("cells"))
    audit.follow(snapshot_of(requests, since=since), now=1)
    return audit


def states(rules):
    return " ".join(rules.pool("cells").cell(cell).state for cell in ("c1", "c2", "c3"))


@pytest.mark.parametrize(
    ("requests", "meanwhile"), [(NAMED, "free busy free"), (ANY, "unknown unknown unknown")]
)
def test_a_jobs_cells_are_released_after_its_epilog_and_not_before(rules, requests, meanwhile):
    audit = audited(rules, requests)
    assert states(rules) == meanwhile
    audit.follow(Snapshot(), now=2)  # As after qdel -f.
    assert states(rules) == meanwhile
    audit.ended("7.1", Ending(ATTEMPT, 137, "0acb34c1ff9b", {"cells": ("c2",)}))
    assert states(rules) == "free resetting free"
    (lease,) = rules.leases.values()
    assert (lease.id.partition(".")[0], lease.owner) == ("0acb34c1ff9b", "alice")


@pytest.mark.parametrize(("requests", "drained"), [(NAMED, {"c2"}), (ANY, {"c1", "c2", "c3"})])
def test_without_an_epilog_what_the_job_may_have_is_drained(rules, requests, drained):
    audit = audited(rules, requests)
    for now in (2, 100):
        audit.follow(Snapshot(), now)
    assert rules.pool("cells").drains.keys() == drained and not rules.pool("cells").doubt


def test_a_job_whose_prolog_found_the_server_down_costs_no_cell(rules):
    audit = audited(rules, ANY, since=rules.now() + 1)
    audit.follow(Snapshot(), now=2)
    assert states(rules) == "free free free"
