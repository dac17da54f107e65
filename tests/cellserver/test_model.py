"""The rules on a real ledger, against a model made of dicts and sets."""

import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from loadsensors.cells.model import Ask
from loadsensors.cells.pools import Limits, Pool
from loadsensors.cellserver.leases import bookings
from loadsensors.cellserver.leases import view as pool_view
from loadsensors.cellserver.leases.ledger import Ledger, Retry
from loadsensors.cellserver.leases.rules import GRACE, LeaseRules, terms
from loadsensors.errors import Busy, NotFound

CELLS = tuple(f"c{number}" for number in range(1, 9))
SOME_CELLS = st.sets(st.sampled_from(CELLS), min_size=1, max_size=3)
SECONDS = st.sampled_from([10, 100, 1000])
LIMIT = 5
INDEX = st.integers(0, len(CELLS))


@dataclass
class Promise:
    owner: str
    cells: set
    seconds: float
    expires: float


class Leases(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "cells.db"
        self.now = 1e9
        self.held, self.resetting, self.drained = {}, set(), set()
        #: By id, each booking's start and what it promises.
        self.job_leases = {}
        self.keys, self.ended, self.history = {}, set(), Counter()
        self.open(len(CELLS), resets=False)

    def teardown(self):
        self.rules.ledger.close()
        self.folder.cleanup()

    def open(self, size, resets):
        self.pool, self.resets, self.back_at = set(CELLS[:size]), resets, self.now
        pool = Pool(
            ids=CELLS[:size], release=("reset",) if resets else None, limits=Limits(cells=LIMIT)
        )
        self.rules = LeaseRules(Ledger(self.path), {"cells": pool}, lambda: self.now)
        self.state = self.rules.pool("cells")

    def leased(self):
        return {cell for promise in self.held.values() for cell in promise.cells}

    def free(self):
        return self.pool - self.leased() - self.resetting - self.drained

    def overlapping(self, start, end):
        return [p for at, p in self.job_leases.values() if at < end and start < p.expires]

    def kept(self, start, end):
        return {cell for promise in self.overlapping(start, end) for cell in promise.cells}

    def room(self, owner, start, end):
        booked = [
            (at, p) for at, p in self.job_leases.values() if p in self.overlapping(start, end)
        ]

        def count_at(moment):
            held = (p for p in self.held.values() if moment <= self.now or p.expires > moment)
            begun = (p for at, p in booked if at <= moment < p.expires)
            return len({cell for p in (*held, *begun) if p.owner == owner for cell in p.cells})

        return LIMIT - max(count_at(max(at, start)) for at, _ in [*booked, (start, None)])

    def choose(self, index):
        lease_id = list(self.held)[index % len(self.held)]
        return self.rules.held(lease_id), self.held[lease_id]

    def end(self, lease_id, cells, outcome):
        self.history.update((lease_id, cell, outcome) for cell in cells)
        self.resetting |= cells if self.resets else set()
        self.held[lease_id].cells = self.held[lease_id].cells - cells
        if not self.held[lease_id].cells:
            del self.held[lease_id]
            self.ended.add(lease_id)

    @rule(
        wanted=st.integers(1, 4) | SOME_CELLS,
        owner=st.sampled_from("ab"),
        seconds=SECONDS,
        offered=st.none() | st.lists(SOME_CELLS, max_size=6),
    )
    def reserve(self, wanted, owner, seconds, offered):
        if isinstance(wanted, int):
            ask, count, eligible = Ask(count=wanted), wanted, self.free()
        else:
            ids = tuple(sorted(wanted & self.pool)) or CELLS[:1]
            ask, count, eligible = Ask(ids=ids), len(ids), self.free().intersection(ids)
        eligible -= self.kept(self.now, self.now + seconds)
        place = self.state.place(self.state.layout.wish(ask), owner, seconds)
        is_possible = len(eligible) >= count
        if offered is not None:
            offered = [cells for cells in offered if cells <= self.pool]
            place.offered = place.wish.among(map(self.state.layout.mask, offered))
            fitting = [cells for cells in offered if len(cells) == count and cells <= eligible]
            is_possible, eligible = bool(fitting), next(iter(fitting), None)
        offer = place.best(self.state.free)
        assert bool(offer) == (
            is_possible and count <= self.room(owner, self.now, self.now + seconds)
        )
        if offer:
            retry = Retry(str(len(self.keys)), b"digest")
            lease = self.rules.take(self.state, offer, terms(owner, seconds), retry)
            assert len(lease.cells) == count and set(lease.cells) <= eligible
            assert lease.id not in self.held.keys() | self.ended
            self.held[lease.id] = Promise(owner, set(lease.cells), seconds, self.now + seconds)
            self.keys[owner, retry] = lease.id

    @precondition(lambda self: self.held)
    @rule(index=INDEX, seconds=st.none() | SECONDS)
    def renew(self, index, seconds):
        lease, promise = self.choose(index)
        until = self.now + (seconds or promise.seconds)
        if until > promise.expires and promise.cells & self.pool & self.kept(self.now, until):
            with pytest.raises(Busy):
                self.rules.renew(lease, seconds, by_manager=True)
            return
        self.rules.renew(lease, seconds, by_manager=True)
        promise.seconds = seconds or promise.seconds
        promise.expires = self.now + promise.seconds

    @precondition(lambda self: self.held)
    @rule(index=INDEX, count=st.none() | st.integers(1, 3))
    def release(self, index, count):
        lease, promise = self.choose(index)
        cells = set(sorted(promise.cells)[:count])
        self.rules.give_back(lease, "released", count and cells)
        self.end(lease.id, cells, "released")

    @precondition(lambda self: self.held)
    @rule(index=INDEX)
    def release_more_than_the_lease_has(self, index):
        with pytest.raises(NotFound):
            self.rules.give_back(self.choose(index)[0], "released", [*CELLS, "c9"])

    @rule(count=st.integers(1, 3), owner=st.sampled_from("ab"), delay=SECONDS, seconds=SECONDS)
    def book(self, count, owner, delay, seconds):
        start, end = self.now + delay, self.now + delay + seconds
        lasting = {cell for p in self.held.values() if p.expires > start for cell in p.cells}
        eligible = self.pool - self.drained - lasting - self.kept(start, end)
        arguments = (
            self.state,
            self.state.layout.wish(Ask(count=count)),
            terms(owner, seconds),
            start,
        )
        if count > min(len(eligible), self.room(owner, start, end)):
            with pytest.raises(Busy):
                bookings.book(self.rules, *arguments)
            return
        booking = bookings.book(self.rules, *arguments)
        assert len(booking.cells) == count and set(booking.cells) <= eligible
        self.job_leases[booking.id] = start, Promise(owner, set(booking.cells), seconds, end)

    @precondition(lambda self: self.job_leases)
    @rule()
    def cancel(self):
        bookings.cancel(self.rules, self.rules.bookings[self.job_leases.popitem()[0]], "released")

    @precondition(lambda self: self.resetting)
    @rule(fails=st.booleans())
    def finish_a_reset(self, fails):
        lease = self.state.holders[min(self.resetting)]
        self.rules.drop(lease, "stuck" if fails else None)
        self.resetting -= set(lease.cells)
        self.drained |= set(lease.cells) if fails else set()

    @rule(cells=SOME_CELLS)
    def drain(self, cells):
        self.rules.drain(self.state, cells & self.pool, "repair")
        self.drained |= cells & self.pool

    @rule(cells=SOME_CELLS)
    def resume(self, cells):
        self.rules.resume(self.state, cells & self.pool)
        self.drained -= cells & self.pool

    @rule(seconds=st.sampled_from([1, 10, 60, 400]))
    def pass_time(self, seconds):
        self.now += seconds
        self.rules.expire()
        for lease_id, promise in list(self.held.items()):
            could_renew = self.now - self.back_at > min(promise.seconds, GRACE)
            if self.now > promise.expires and could_renew:
                self.end(lease_id, promise.cells, "expired")
        for booking in bookings.due(self.rules, self.now):
            bookings.begin(self.rules, booking)
        for booking_id, (start, promise) in list(self.job_leases.items()):
            if promise.expires <= self.now:
                del self.job_leases[booking_id]
            elif start <= self.now and not promise.cells <= self.pool:
                promise.cells.intersection_update(self.pool)
                if not promise.cells:
                    del self.job_leases[booking_id]
            elif start <= self.now and promise.cells <= self.free():
                self.held[booking_id] = self.job_leases.pop(booking_id)[1]

    @rule(away=st.sampled_from([0, 50, 5000]), size=st.integers(4, 8), resets=st.booleans())
    def restart(self, away, size, resets):
        self.rules.ledger.close()
        self.now += away
        self.open(size, resets)

    @invariant()
    def the_pool_shows_what_was_promised(self):
        view = pool_view.of(self.state)
        assert {
            lease.id: Promise(lease.owner, set(lease.cells), lease.seconds, lease.expires)
            for lease in view.leases
            if lease.state == "held"
        } == self.held
        assert {cell.id: cell.state for cell in view.cells} == (
            dict.fromkeys(self.pool, "free")
            | dict.fromkeys(self.drained & self.pool, "drained")
            | dict.fromkeys(self.leased(), "leased")
            | dict.fromkeys(self.resetting, "resetting")
        )
        assert {each.id: set(each.cells) for each in view.bookings} == {
            id: promise.cells for id, (_, promise) in self.job_leases.items()
        }
        assert (view.free, view.total) == (len(self.free()), len(self.pool))

    @invariant()
    def a_retry_finds_its_own_lease_or_hears_that_it_ended(self):
        for (owner, retry), lease_id in self.keys.items():
            assert self.rules.earlier_try("someone else", retry) is None
            if lease_id in self.held:
                assert self.rules.earlier_try(owner, retry).id == lease_id
            else:
                with pytest.raises(NotFound):
                    self.rules.earlier_try(owner, retry)

    @invariant()
    def all_is_committed(self):
        with closing(sqlite3.connect(self.path)) as db:
            taken = {cell for (cell,) in db.execute("SELECT cell FROM held")}
            assert taken == self.leased() | self.resetting
            assert Counter(db.execute("SELECT lease, cell, outcome FROM history")) == self.history


TestLeases = Leases.TestCase
# Shrinking a failure takes five minutes here.
TestLeases.settings = settings(max_examples=60, stateful_step_count=50, phases=[Phase.generate])
