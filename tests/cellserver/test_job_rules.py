"""What a job's prolog and epilog do to leases, and what the scheduler is told. No cell runs."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from loadsensors.cells.jobs import turn_request
from loadsensors.cells.model import Ask, Attempt, Ending
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.jobs import job_leases
from loadsensors.cellserver.jobs.job_leases import JobLeases
from loadsensors.cellserver.jobs.lease_turns import Borrower, LeaseTurns
from loadsensors.cellserver.jobs.mirror import capacities_of
from loadsensors.cellserver.jobs.parking import Parking
from loadsensors.cellserver.jobs.snapshot import Snapshot
from loadsensors.cellserver.jobs.turns import Called, Turns
from loadsensors.cellserver.jobs.unused_turns import UnusedTurns
from loadsensors.cellserver.leases import bookings
from loadsensors.cellserver.leases.clock import Clock
from loadsensors.cellserver.leases.ledger import Ledger
from loadsensors.cellserver.leases.rules import LeaseRules, terms
from loadsensors.cellserver.leases.tasks import LeaseTasks
from loadsensors.errors import Busy, Refused
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.requests import Request
from loadsensors.text.moments import when
from loadsensors.why.cells import situations
from tests.support.jobs import details_of, snapshot_of

FIRST, SECOND = (Attempt("node1", f"{pid}.1", "/spool/7.1", 100) for pid in (10, 20))
ANY = {"cells": 1, "cells_host": 1}
MARKS = {"LOADSENSORS_CELLS": "1"}


class Server:
    def __init__(self, ledger):
        pool = Pool(ids=("c1", "c2", "c3"), hosts=("node1",), keep_failed=600)
        self.rules = LeaseRules(ledger, {"cells": pool})
        self.pool = self.rules.pool("cells")
        self.pool.has_quota = False
        parking = Parking(self.rules, [self.pool], lambda: None, lambda: None)
        turns = {self.pool: Turns(self.rules, self.pool, parking)}
        self.parking, self.turns = parking, turns[self.pool]
        self.jobs = JobLeases(LeaseTasks(self.rules, Clock()), turns, parking)

    def claim(self, attempt, requests=ANY, **marks):
        details = details_of(requests, marks=MARKS | marks)
        (lease,) = asyncio.run(self.jobs.claim("7.1", attempt, details))
        return lease

    def claim_reserved(self, attempt, lease):
        return self.claim(attempt, {"cells_host": 1}, LOADSENSORS_ASK_cells=f"lease:{lease.id}")

    def reserve(self, owner, cell):
        return self.rules.take(self.pool, self.pool.layout.mask([cell]), terms(owner, 60))

    def taken(self):
        return sorted(self.pool.holders)

    def capacities(self):
        return " ".join(list(capacities_of(self.pool, Called()).values())[:4])


@pytest.fixture
def server(tmp_path):
    with closing(Ledger(tmp_path / "cells.db")) as ledger:
        yield Server(ledger)


def test_a_prolog_that_asks_twice_gets_the_same_lease(server):
    assert server.claim(FIRST) == server.claim(FIRST) and server.taken() == ["c1"]


def test_a_late_epilog_frees_no_cell_of_the_jobs_next_try(server):
    server.claim(FIRST)
    second = server.claim(SECOND)
    server.jobs.release("7.1", Ending(FIRST, None))
    assert server.taken() == list(second.cells) == ["c2"]


def test_a_job_takes_no_other_users_lease(server):
    with pytest.raises(Refused, match="is bob's"):
        server.claim_reserved(FIRST, server.reserve("bob", "c1"))
    assert server.claim_reserved(FIRST, server.reserve("alice", "c2")).job == "7.1"


def test_a_waiting_job_binds_no_other_users_lease(server):
    for owner, cell, job in (("bob", "c1", None), ("alice", "c2", "7.1")):
        lease = server.reserve(owner, cell)
        marks = MARKS | {"LOADSENSORS_ASK_cells": f"lease:{lease.id}"}
        server.jobs.follow(snapshot_of({"cells_host": 1}, "qw", marks=marks))
        assert server.rules.held(lease.id).job == job


def test_a_reserved_lease_goes_to_the_next_try_only_after_the_epilog_of_the_last(server):
    lease = server.claim_reserved(FIRST, server.reserve("alice", "c1"))
    with pytest.raises(Busy, match="an earlier try"):
        server.claim_reserved(SECOND, lease)
    server.jobs.release("7.1", Ending(FIRST, 99))
    assert server.claim_reserved(SECOND, lease).run.attempt == SECOND


@pytest.mark.parametrize(
    ("status", "deleted", "is_kept"), [(0, False, False), (1, False, True), (137, True, False)]
)
def test_only_a_failed_jobs_cells_are_kept_for_its_owner(server, status, deleted, is_kept):
    server.claim(FIRST)
    server.jobs.release("7.1", Ending(FIRST, status), deleted)
    assert [lease.job for lease in server.pool.leases()] == [None] * is_kept


def test_a_snapshot_from_before_the_claim_does_not_take_the_job_for_lost(server):
    before, lease = Snapshot(at=server.rules.now() - 1), server.claim(FIRST)
    server.jobs.follow(before)
    assert not server.pool.summary().lost
    server.jobs.follow(Snapshot(at=server.rules.now() + 1))
    (lost,) = server.pool.summary().lost
    server.jobs.hear(lost, survivors=1)
    assert server.taken() == list(lease.cells)
    server.jobs.hear(lost, survivors=0)
    assert server.taken() == []


@pytest.mark.parametrize(("reports", "drained"), [(True, []), (False, ["c1"])])
def test_a_lost_jobs_cells_are_drained_only_if_its_host_is_silent(
    server, monkeypatch, reports, drained
):
    server.claim(FIRST)
    for seconds in (1000, 1001, 1060, 1120):
        assert server.taken() == ["c1"]
        monkeypatch.setattr(job_leases, "time", SimpleNamespace(monotonic=lambda at=seconds: at))
        server.jobs.follow(Snapshot(at=server.rules.now() + 1))
        if reports:
            server.jobs.hear(*server.pool.summary().lost, survivors=1)
    assert list(server.pool.drains) == drained and bool(server.taken()) == reports


def test_a_reserved_lease_waits_with_its_pending_job_and_ends_with_it(server):
    marks = MARKS | {"LOADSENSORS_ASK_cells": f"lease:{server.reserve('alice', 'c1').id}"}
    later = server.rules.now() + 1
    server.jobs.follow(snapshot_of(ANY, "qw", at=later, marks=marks))
    assert server.taken() == ["c1"] and server.capacities() == "3 0 1 1"
    server.jobs.follow(Snapshot(at=later))
    assert server.taken() == []


def test_a_job_that_was_killed_to_run_again_does_not_wait_for_its_own_kept_cells(server):
    server.claim(FIRST)
    server.jobs.release("7.1", Ending(FIRST, 137))
    server.jobs.follow(snapshot_of(ANY, "r", at=server.rules.now() + 1))
    assert server.taken() == ["c1"]
    server.jobs.follow(snapshot_of(ANY, "Rq", at=server.rules.now() + 1))
    assert server.taken() == []


def test_a_job_gets_no_lease_that_has_ended_is_drained_or_would_reach_into_a_booking(server):
    ended, drained, booked = (server.reserve("alice", cell) for cell in ("c1", "c2", "c3"))
    server.rules.give_back(ended, "released")
    server.rules.drain(server.pool, ["c2"], "fan")
    wish, start = server.pool.layout.wish(Ask(ids=("c3",))), server.rules.now() + 3600
    bookings.book(server.rules, server.pool, wish, terms("bob", 60), start)
    for lease, cause in ((ended, "has no lease"), (drained, "out of service"), (booked, "booked")):
        with pytest.raises(Refused, match=cause):
            server.claim_reserved(FIRST, lease)


def test_a_jobs_lease_is_not_handed_over_and_follows_the_clock(server):
    lease = server.claim(FIRST, ANY | {"h_rt": 60})
    with pytest.raises(Refused, match="goes with its job"):
        server.rules.transfer(lease, "bob")
    server.rules.follow_clock(-100)
    moved = server.rules.held(lease.id)
    before, after = ((own.since, own.run.at, own.run.until) for own in (lease, moved))
    assert after == tuple(moment - 100 for moment in before)


def test_the_mirror_subtracts_only_what_the_scheduler_does_not(server):
    assert server.capacities() == "3 1 1 1"
    server.claim(FIRST, ANY | {"cells.c2": 1})
    assert server.capacities() == "3 1 1 1"
    server.reserve("bob", "c3")
    assert server.capacities() == "2 1 1 0"
    server.jobs.follow(Snapshot(at=server.rules.now() + 1))  # qmaster has dropped the job.
    assert server.capacities() == "1 1 0 0"


def taking_turns(*jobs, at=100):
    """A snapshot of waiting jobs, each given as its count and its standing with the scheduler."""
    rows, details = {}, {}
    for number, (count, standing) in enumerate(jobs, 1):
        job = details_of({"cells": count, "cells_host": 1}, number, marks=MARKS)
        job.scoped_requests.append(("cells_turn", Request(turn_request(number), 0, "0")))
        row = Row(number, "1", "qw", "alice", None, 1, None, 1, 0, {}, standing=standing)
        rows[number], details[number] = [row], job
    return Snapshot(at, rows, details)


def called_after(server, snapshot):
    server.rules.listeners.clear()  # No event loop runs.
    server.parking.follow(snapshot)
    server.turns.follow(snapshot)
    return server.turns.called().jobs


def test_jobs_take_turns_in_the_schedulers_order(server):
    assert called_after(server, taking_turns((3, 0.5), (3, 0.5))) == {1}
    assert called_after(server, taking_turns((3, 0.5), (3, 0.6))) == {2}


def test_a_turn_follows_a_change_of_the_request(server):
    server.reserve("bob", "c1")
    assert not called_after(server, taking_turns((3, 0)))
    assert called_after(server, taking_turns((1, 0))) == {1}


def test_cells_that_were_taken_for_a_parked_job_go_back_if_it_does_not_start(server):
    place = server.pool.place(server.pool.layout.wish(Ask(count=1)), "alice", 60)
    asyncio.run(server.jobs.reserve_ahead("7.1", server.pool, place))
    began = server.rules.now()
    for seconds, taken in ((10, ["c1"]), (70, [])):
        server.rules.now = lambda at=began + seconds: at
        server.jobs.follow(snapshot_of(ANY, "qw", at=began + seconds, marks=MARKS))
        assert server.taken() == taken


@pytest.mark.parametrize(("start_every", "stands_back"), [(2, False), (10, True)])
def test_rare_starts_do_not_excuse_many_unused_turns(start_every, stands_back):
    unused = UnusedTurns()
    for now in range(0, 120, 2):
        unused.follow({"array": False}, {"array": 3}, 3600, now)
        if now % start_every == 0:
            unused.started("array")
    assert unused.stands_back("array") == stands_back


def test_a_job_without_a_limit_makes_a_far_booking_late_and_that_is_told(server):
    now, wish = server.rules.now(), server.pool.layout.wish(Ask(count=3))
    booking = bookings.book(server.rules, server.pool, wish, terms("bob", 3600), now + 2 * 86400)
    server.claim(FIRST)
    assert bookings.due(server.rules, booking.since + 60) == []
    assert "c1 is leased to job 7.1" in bookings.late(server.rules, booking.since + 60)["cells"]
    server.jobs.release("7.1", Ending(FIRST, 0))
    assert bookings.due(server.rules, booking.since + 60) == [booking]


def test_the_longest_limit_of_the_queues_that_a_job_may_go_to_counts(server):
    server.pool.queue_limits = {"short.q": 600, "long.q": 86400}
    assert server.pool.longest_run(60) == 60 and server.pool.longest_run(None) == 86400
    assert server.pool.longest_run(None, ["sh*@node1"]) == 600


def test_a_kept_lease_that_expires_under_a_job_ends_only_after_it(server):
    wanted = replace(terms("alice", 60), keep=True)
    lease = server.claim_reserved(FIRST, server.rules.take(server.pool, server.pool.free, wanted))
    with pytest.raises(Busy, match="release all of the lease"):
        server.rules.release(lease, "released", ["c1"])
    server.rules.now = lambda: lease.expires + 1000
    server.rules.expire()
    assert server.taken() == ["c1", "c2", "c3"]
    server.jobs.release("7.1", Ending(FIRST, 0))
    server.rules.expire()
    with pytest.raises(Refused, match=r"it ended at .* \(expired\)"):
        server.claim_reserved(SECOND, lease)


def test_a_job_on_a_lease_that_leaves_its_turn_unused_lets_only_other_kinds_pass(server):
    lease = server.rules.take(server.pool, server.pool.free, replace(terms("a", 999), keep=True))
    waiting = [Borrower(n, "a", lease.id, (), 60, 0, n, kind) for n, kind in enumerate("xxy")]
    turns, start, called = LeaseTurns(server.rules, server.pool), server.rules.now(), []
    for seconds in (0, 20, 40, 60, 100):
        server.rules.now = lambda at=start + seconds: at
        turns.follow(waiting)
        called += [job.number for job in turns.called(waiting)]
    assert called == [0, 0, 2, 2, 0]


def test_a_limit_of_thousands_of_years_is_no_limit(server):
    server.claim(FIRST, ANY | {"h_rt": 99999999 * 3600})
    assert "without a time limit" in situations(server.pool, server.pool.layout.mask(["c1"]))
    assert when(1e12).startswith("9999-")


def test_its_owners_jobs_keep_off_a_booking_that_is_due(server):
    now, wish = server.rules.now(), server.pool.layout.wish(Ask(ids=("c1",)))
    bookings.book(server.rules, server.pool, wish, terms("alice", 3600), now + 60)
    place = server.parking.place_for(server.pool, wish, details_of(ANY), "7")
    assert place.best(server.pool.free)
    server.pool.now = lambda: now + 61
    assert not place.best(server.pool.free)


def test_a_job_that_is_older_than_a_quota_still_gets_its_kept_lease(server):
    lease = server.rules.take(server.pool, server.pool.free, replace(terms("alice", 60), keep=True))
    server.pool.has_quota = True
    details = details_of({"cells_host": 1}, marks={"LOADSENSORS_ASK_cells": f"lease:{lease.id}"})
    details.scoped_requests.append(("cells_turn", Request(turn_request(7), 0, "0")))
    assert asyncio.run(server.jobs.claim("7.1", FIRST, details))[0].id == lease.id
