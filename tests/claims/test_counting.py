"""What the scheduler is told of things that are counted out. No cell runs."""

from dataclasses import replace

import pytest

from loadsensors.claims import counting
from loadsensors.claims.counting import Counts
from loadsensors.gridengine import pending
from loadsensors.gridengine.pending import Pending, PendingJobs
from loadsensors.readings import Reading
from tests.support.jobs import details_of


def waiting(gpus, reserves=False):
    return Pending(replace(details_of({"gpu": gpus}), reserves=reserves), 1)


class Host:
    def __init__(self, monkeypatch, is_pushed, *jobs, **options):
        self.counts, self.now, self.asked = Counts(PendingJobs(1), is_pushed, **options), 0, 0
        monkeypatch.setattr(pending, "_ask", lambda _: self._ask(jobs))
        monkeypatch.setattr(pending, "_could_reserve", lambda *_: self.could_reserve)
        self.could_reserve = True
        for module in (counting, pending):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)

    def _ask(self, jobs):
        self.asked += 1
        return list(jobs)

    def told(self, held, outside, **options):
        """The load value without push, and the capacity with it."""
        reading = Reading("gpu", 4 - held - outside, capacity=4 - outside, total=4)
        told = self.counts.told(reading, **options)
        return told.value, told.capacity


def test_while_only_jobs_have_any_the_load_value_is_the_total_and_qmaster_is_not_asked(monkeypatch):
    host = Host(monkeypatch, False, waiting(4, reserves=True))
    assert [host.told(held, 0) for held in (0, 1, 4, 2)] == [(4, 4)] * 4 and not host.asked


@pytest.mark.parametrize("is_pushed", [False, True])
@pytest.mark.parametrize(
    "jobs",
    [(), (waiting(4),), (waiting(5, reserves=True),), (waiting(1), waiting(4, reserves=True))],
)
def test_outside_use_gives_the_free_count_if_no_reservation_is_next(monkeypatch, is_pushed, jobs):
    host = Host(monkeypatch, is_pushed, *jobs)
    host.told(1, 0)
    assert host.told(1, 1) == host.told(1, 1) == (2, 3) and host.asked == 1


@pytest.mark.parametrize("is_pushed", [False, True])
def test_a_dip_under_a_reservation_is_not_told_for_a_minute(monkeypatch, is_pushed):
    host = Host(monkeypatch, is_pushed, waiting(4, reserves=True), waiting(1))
    host.told(1, 0)
    for host.now, told in ((1, (4, 4)), (61, (4, 4)), (70, (2, 3))):
        assert host.told(1, 1) == told


@pytest.mark.parametrize(("held", "is_checked"), [(0, True), (1, False)])
def test_a_dip_offers_nothing_if_a_job_might_start_on_what_is_taken(monkeypatch, held, is_checked):
    host = Host(monkeypatch, True, waiting(4, reserves=True), is_checked=is_checked)
    host.told(1, 0)
    assert [host.told(held, 1), host.told(held, 0)] == [(0, 0), (4, 4)]


def test_a_dip_that_the_scheduler_has_heard_of_is_not_taken_back(monkeypatch):
    jobs = []
    host = Host(monkeypatch, True)
    monkeypatch.setattr(pending, "_ask", lambda _: jobs)
    assert [host.told(1, 0), host.told(1, 1)] == [(4, 4), (2, 3)]
    jobs.append(waiting(4, reserves=True))
    assert host.told(1, 1) == (0, 0)


def test_a_reservation_beside_lasting_outside_use_needs_our_help_only_without_push(monkeypatch):
    jobs = waiting(3, reserves=True), waiting(1)
    assert Host(monkeypatch, True, *jobs).told(1, 1) == (2, 3)
    host = Host(monkeypatch, False, *jobs)
    assert [host.told(1, 1), host.told(0, 1)] == [(0, 0), (3, 3)]


def test_nothing_is_kept_for_long_for_a_job_that_cannot_run_or_has_waited_an_hour(monkeypatch):
    host = Host(monkeypatch, False, waiting(3, reserves=True))
    for host.now, told in ((0, (0, 0)), (3700, (2, 3)), (7300, (0, 0))):
        assert host.told(1, 1) == told
    host.now, host.could_reserve = 7700, False
    assert host.told(1, 1) == (2, 3)


def test_a_capacity_above_the_total_gives_the_free_count(monkeypatch):
    host = Host(monkeypatch, False)
    assert [host.told(3, 0, counted=n)[0] for n in (4, 6)] == [4, 1]


def test_a_count_that_has_proved_too_high_is_replaced_by_the_free_count(monkeypatch):
    reading = Reading("gpu", 1, capacity=4, total=4)
    told = Host(monkeypatch, True).counts.told(reading, is_trusted=False)
    assert (told.value, told.total) == (1, 1)


def test_outside_use_above_a_lower_limit_of_the_sites_changes_nothing(monkeypatch):
    assert Host(monkeypatch, False).told(2, 1, most=3) == (3, 3)


def test_what_has_left_the_total_is_not_left_to_the_bookkeeping(monkeypatch):
    three = Reading("gpu", 1, capacity=3, total=3)
    assert Host(monkeypatch, False).counts.told(three, missing=1).value == 1
    host = Host(monkeypatch, False)
    host.told(2, 0)
    assert host.counts.told(three).value == 1
