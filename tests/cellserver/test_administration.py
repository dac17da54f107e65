"""What an administrator does to pools and clocks gives no cell twice. No server runs here."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

from loadsensors.cells.model import Ask
from loadsensors.cells.pools import Limits, Pool
from loadsensors.cellserver.leases import bookings
from loadsensors.cellserver.leases.clock import SETTLING, Clock
from loadsensors.cellserver.leases.ledger import MIGRATIONS, Ledger
from loadsensors.cellserver.leases.life import Event
from loadsensors.cellserver.leases.rules import LeaseRules, terms
from loadsensors.errors import Busy, Refused
from loadsensors.text import ranges

HOUR, DAY = 3600, 86400


def pools(**cells):
    return {name: Pool(ids=ranges.expand(ids)) for name, ids in cells.items()}


class Lab:
    def __init__(self, path, stack):
        self._path, self._stack = path, stack
        self.uptime, self.offset = 0.0, 1.8e9
        self.clock = Clock(lambda: self.uptime + self.offset, lambda: self.uptime)

    def start(self, pools, unreadable=()):
        ledger = self._stack.enter_context(closing(Ledger(self._path)))
        self.rules = LeaseRules(ledger, pools, self.clock, unreadable)
        self.rules.is_exempt = "root".__eq__

    def take(self, pool, ids, seconds=HOUR):
        pool = self.rules.pool(pool)
        return self.rules.take(pool, pool.layout.mask(ranges.expand(ids)), terms("alice", seconds))

    def book(self, pool, ids, after):
        pool = self.rules.pool(pool)
        wish, start = pool.layout.wish(Ask(ids=(ids,))), self.clock() + after
        return bookings.book(self.rules, pool, wish, terms("bob", HOUR), start)

    def free(self, pool):
        pool = self.rules.pool(pool)
        return ranges.fold(pool.layout.cells(pool.free))

    def wait(self, seconds, step=0):
        """Lets time pass, and does what the server's tick does."""
        self.uptime, self.offset = self.uptime + seconds, self.offset + step
        if step := self.clock.step():
            self.rules.follow_clock(step)
            self.clock.follow(step)
        self.rules.expire()
        for booking in bookings.due(self.rules, self.clock.at_least()):
            bookings.begin(self.rules, booking)


@pytest.fixture
def lab(tmp_path):
    with ExitStack() as stack:
        yield Lab(tmp_path / "cells.db", stack)


@pytest.fixture(params=["live", "across a restart"])
def change(request, lab):
    return lambda *new: (lab.rules.configure if request.param == "live" else lab.start)(*new)


def test_a_renamed_pool_keeps_its_leases_drains_and_bookings(lab, change):
    lab.start(pools(old="c[1-4]"))
    lease, booking = lab.take("old", "c1"), lab.book("old", "c3", after=60)
    lab.rules.drain(lab.rules.pool("old"), ["c2"], "fan")
    change(pools(new="c[1-4]"))
    assert lab.free("new") == "c[3-4]" and lab.rules.held(lease.id).pool == "new"
    lab.wait(61)
    assert lab.rules.held(booking.id).cells == ("c3",)
    lab.rules.resume(lab.rules.pool("new"), ["c2"])
    lab.start(pools(new="c[1-4]"))
    assert lab.free("new") == "c[2,4]"


def test_a_cell_that_moves_out_of_a_lease_stays_taken_until_that_lease_ends(lab, change):
    lab.start(pools(left="c[1-4]", right="r1"))
    lease = lab.take("left", "c[1-2]")
    lab.rules.drain(lab.rules.pool("left"), ["c3"], "fan")
    change(pools(left="c1", right="r1,c[2-4]"))
    right = lab.rules.pool("right")
    assert lab.free("right") == "c4,r1" and right.cell("c2").owner == "alice"
    assert not right.bookable(lab.clock() + 60, lab.clock() + 120) & right.layout.mask(["c2"])
    lab.rules.give_back(lab.rules.held(lease.id), "released")
    assert lab.free("right") == "c[2,4],r1" and right.cell("c3").reason == "fan"


@pytest.mark.parametrize(("left", "unreadable"), [({}, ["left"]), ({"left": "c3"}, [])])
def test_pools_with_the_same_ids_stay_apart(lab, change, left, unreadable):
    both = pools(left="c[1-3]", right="c[1-3]")
    lab.start(both)
    lease = lab.take("left", "c1")
    lab.rules.drain(lab.rules.pool("left"), ["c2"], "smoking")
    change(pools(**left, right="c[1-3]"), unreadable)
    assert lab.free("right") == "c[1-3]" and lab.rules.pool_of(lease) is not lab.rules.pool("right")
    lab.rules.resume(lab.rules.pool("right"), ["c2"])
    change(both)
    assert lab.free("left") == "c3"


@pytest.mark.parametrize("step", [-DAY, DAY])
def test_a_lease_lasts_its_true_time_however_the_clock_is_set(lab, step):
    lab.start(pools(cells="c[1-2]"))
    lab.take("cells", "c1")
    lab.wait(1, step)
    lab.take("cells", "c2", seconds=400)
    lab.wait(401)
    assert lab.free("cells") == "c2"
    lab.wait(HOUR - 403)
    assert lab.free("cells") == "c2"
    lab.wait(2)
    assert lab.free("cells") == "c[1-2]"


@pytest.mark.parametrize("jump", [1.5 * HOUR, DAY])
def test_a_short_jump_forward_neither_begins_nor_cancels_a_booking(lab, jump):
    lab.start(pools(cells="c1"))
    booking = lab.book("cells", "c1", after=HOUR)
    lab.wait(1, jump)
    lab.wait(30, -jump)
    lab.wait(SETTLING)
    assert list(lab.rules.bookings.values()) == [booking]
    lab.wait(HOUR)
    assert lab.rules.held(booking.id).expires == booking.expires


def test_a_jump_forward_that_stays_is_believed(lab):
    lab.start(pools(cells="c1"))
    booking = lab.book("cells", "c1", after=DAY)
    lab.wait(1, DAY)
    lab.wait(SETTLING)
    assert lab.rules.held(booking.id)


def test_a_lease_that_waits_with_a_held_job_ends_with_the_term(lab):
    lab.start({"cells": Pool(ids=("c1",), limits=Limits(term=HOUR))})
    lab.rules.undergo(lab.take("cells", "c1", seconds=60), Event.SUBMITTED, job="7.1")
    lab.wait(HOUR - 1)
    assert lab.free("cells") == ""
    lab.wait(2)
    assert [row[8] for row in lab.rules.ledger.rows("history")] == ["over limits.term"]


@pytest.mark.parametrize("receiver", ["root", "nobody"])
def test_a_lease_that_was_handed_over_counts_for_its_giver_until_it_is_used(lab, receiver):
    lab.start({"cells": Pool(ids=("c1", "c2", "c3"), limits=Limits(cells=2))})
    lease = lab.rules.transfer(lab.take("cells", "c[1-2]"), receiver)

    def room():
        return lab.rules.pool("cells").room_of("alice", lab.clock(), lab.clock() + 60)

    assert room() == 0
    lab.rules.renew(lease, 60)
    assert room() == 2


def test_only_a_manager_renews_beyond_the_term_and_nobody_into_a_booking(lab):
    lab.start({"cells": Pool(ids=("c1",), limits=Limits(term=2 * HOUR))})
    lease = lab.take("cells", "c1")
    lab.book("cells", "c1", after=4 * HOUR)
    lab.wait(HOUR - 1)
    lease = lab.rules.renew(lease, HOUR)
    with pytest.raises(Refused, match=r"limits\.term"):
        lab.rules.renew(lease, 2 * HOUR)
    lease = lab.rules.renew(lease, 2 * HOUR, by_manager=True)
    with pytest.raises(Busy, match="bob has booked"):
        lab.rules.renew(lease, 4 * HOUR, by_manager=True)


def test_a_lease_is_handed_over_within_its_receivers_limit_and_leaves_history(lab):
    lab.start({"cells": Pool(ids=("c1", "c2"), limits=Limits(cells=1))})
    first, second = lab.take("cells", "c1"), lab.take("cells", "c2")
    lab.wait(60)
    moved = lab.rules.transfer(first, "bob")
    assert (moved.owner, moved.since, moved.expires) == ("bob", lab.clock(), first.expires)
    assert [row[8] for row in lab.rules.ledger.rows("history")] == ["transferred to bob"]
    with pytest.raises(Busy, match="bob would be over"):
        lab.rules.transfer(second, "bob")
    assert lab.rules.transfer(second, "bob", by_manager=True).counts_for == {"bob"}


def test_a_booking_waits_for_a_drained_cell_drops_one_that_left_and_lapses_at_its_end(lab):
    lab.start(pools(cells="c[1-3]"))
    late, cut = lab.book("cells", "c1", after=60), lab.book("cells", "c[2-3]", after=60)
    lab.rules.drain(lab.rules.pool("cells"), ["c1"], "fan")
    lab.rules.configure(pools(cells="c[1-2]"))
    lab.wait(60)
    lab.wait(1)
    assert list(lab.rules.bookings) == [late.id] and lab.rules.held(cut.id).cells == ("c2",)
    lab.wait(HOUR)
    assert not lab.rules.bookings


def test_a_cell_that_is_being_reset_is_not_free_and_a_failed_reset_drains_it(lab):
    lab.start({"cells": Pool(ids=("c1", "c2", "c3"), release=("reset",))})
    lab.rules.give_back(lease := lab.take("cells", "c[1-3]"), "released", ["c1", "c2"])
    (resetting,) = (other for other in lab.rules.leases.values() if other.id != lease.id)
    assert lab.free("cells") == "" and lab.rules.held(lease.id).cells == ("c3",)
    lab.rules.drain(pool := lab.rules.pool("cells"), ["c1"], "fan")
    lab.rules.drop(resetting, "release failed")
    assert [(cell.state, cell.code) for cell in map(pool.cell, ["c1", "c2"])] == [
        ("drained", "administrator"),
        ("drained", "release_failed"),
    ]


def test_the_drains_of_format_2_get_their_codes(tmp_path):
    reasons = {
        "bad fan [root]": "administrator",
        "release failed: reset exited with 1: [Errno 5]": "release_failed",
        "job 7.1 vanished, and node1 cannot tell if it runs": "job_vanished",
        "the ledger was missing or empty, so who uses it is unknown": "ledger_lost",
    }
    with closing(sqlite3.connect(tmp_path / "cells.db")) as db, db:
        db.executescript("".join(MIGRATIONS[:2]) + "PRAGMA user_version = 2")
        db.executemany("INSERT INTO drains VALUES ('cells', ?, ?, 0)", enumerate(reasons))
    with closing(Ledger(tmp_path / "cells.db")) as ledger:
        assert {why.reason: why.code for _, _, why in ledger.drains()} == reasons
