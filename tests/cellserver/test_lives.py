"""The lives of a lease and of a parked job, without a cluster."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from loadsensors.cells.model import Attempt, JobRun
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.jobs import parked_life
from loadsensors.cellserver.jobs.parked_life import State
from loadsensors.cellserver.leases import life
from loadsensors.cellserver.leases.ledger import Ledger
from loadsensors.cellserver.leases.life import Event, Phase
from loadsensors.cellserver.leases.rules import LeaseRules, terms
from loadsensors.gridengine.qstat import Row

BOOKING = JobRun(Attempt("node1", "1.1", "/spool/7.1", 100), at=0, count=1)
CHANGES = {
    Event.SUBMITTED: {"job": "7.1"},
    Event.CLAIMED: {"job": "7.1", "booking": replace(BOOKING, reserved=True)},
    Event.BORROWED: {"job": "7.1", "booking": replace(BOOKING, borrowed=True)},
}


def live(folder, is_own, events):
    """The phase after each event, until the lease ends, and the outcome in its history."""
    rules = LeaseRules(Ledger(folder / "cells.db"), {"cells": Pool(ids=("c1",))})
    wanted = replace(terms("alice", 60, job="7.1"), booking=BOOKING) if is_own else terms("a", 60)
    lease, phases = rules.take(rules.pool("cells"), rules.pool("cells").free, wanted), []
    for event in events:
        expected = life.after(lease, event) or life.phase(lease)
        rules.undergo(lease, event, **CHANGES.get(event, {}))
        lease = rules.leases.get(lease.id)
        phases.append(life.phase(lease) if lease else Phase.ENDED)
        assert phases[-1] is expected and bool(rules.pool("cells").free) == (not lease)
        if not lease:
            break
    outcomes = [row[8] for row in rules.ledger.rows("history")]
    rules.ledger.close()
    return phases, outcomes


@pytest.mark.parametrize(
    ("is_own", "events", "last", "outcomes"),
    [
        (False, "EXPIRED", "ENDED", ["expired"]),
        (False, "SUBMITTED EXPIRED NOT_RUNNING", "WAITING", []),
        (False, "SUBMITTED JOB_GONE", "ENDED", ["job deleted"]),
        (False, "CLAIMED REQUEUED CLAIMED FINISHED", "ENDED", ["finished"]),
        (False, "CLAIMED NOT_RUNNING CLAIMED", "RESERVED_LOST", []),
        (False, "CLAIMED NOT_RUNNING NO_SURVIVORS CLAIMED", "RESERVED", []),
        (False, "BORROWED EXPIRED SUBMITTED", "LENT", ["lent to a job"]),
        (False, "BORROWED FINISHED EXPIRED", "ENDED", ["lent to a job", "finished", "expired"]),
        (False, "BORROWED JOB_GONE BORROWED", "LENT_LOST", ["lent to a job"]),
        (False, "BORROWED JOB_GONE NO_SURVIVORS", "HELD", ["lent to a job", "job vanished"]),
        (True, "REQUEUED", "ENDED", ["requeued"]),
        (True, "EXPIRED NO_SURVIVORS", "OWN", []),
        (True, "JOB_GONE JOB_GONE", "OWN_LOST", []),
        (True, "JOB_GONE NO_SURVIVORS", "ENDED", ["job vanished"]),
        (True, "JOB_GONE FINISHED", "ENDED", ["finished"]),
    ],
)
def test_a_leases_life(tmp_path, is_own, events, last, outcomes):
    phases, history = live(tmp_path, is_own, [Event[name] for name in events.split()])
    assert (phases[-1].name, history) == (last, outcomes)


@given(st.lists(st.sampled_from(sorted(set(Event) - {Event.REQUEUED, Event.FINISHED}, key=str))))
def test_without_its_epilog_a_job_keeps_its_cells_until_its_host_sees_no_survivors(
    tmp_path_factory, events
):
    phases, _ = live(tmp_path_factory.mktemp("life"), True, events)
    if Phase.ENDED in phases:
        assert events[len(phases) - 1] is Event.NO_SURVIVORS and phases[-2] is Phase.OWN_LOST


@pytest.mark.parametrize(
    ("state", "listed", "turn_for", "then", "lifts"),
    [
        ("HELD", "hRq", None, "HELD", False),
        ("HELD", "hRq", 0, "HELD", True),
        ("HELD", "hRq", 999, "HELD", True),
        ("HELD", "hr", 0, "HELD", False),
        ("HELD", "Rq", None, "LIFTED", False),
        ("HELD", None, 0, "FORGOTTEN", False),
        ("LIFTED", "hRq", 1, "LIFTED", True),
        ("LIFTED", "Rq", 29, "LIFTED", False),
        ("LIFTED", "Rq", 31, "FORGOTTEN", False),
        ("LIFTED", "Rq", None, "LIFTED", False),
        ("LIFTED", None, None, "FORGOTTEN", False),
    ],
)
def test_a_parked_jobs_life(state, listed, turn_for, then, lifts):
    row = listed and Row(7, "1", listed, "alice", None, 0, None if "q" in listed else "n", 1, 0, {})
    assert parked_life.after(State[state], row, turn_for) == (State[then], lifts)
