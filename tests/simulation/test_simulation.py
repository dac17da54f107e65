import pytest

from loadsensors.cellserver.jobs.earmarks import Earmarks
from loadsensors.cellserver.jobs.lease_turns import LeaseTurns
from loadsensors.cellserver.leases.line import Place
from tests.simulation.scenario import KINDS, simulate


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_nothing_is_given_twice_and_each_request_starts_within_the_bound(seed):
    outcome = simulate(seed)
    assert outcome.starts > 40 and outcome.requeues <= 0.02 * outcome.starts


def test_a_seed_gives_the_same_run_each_time():
    assert simulate(7).trace == simulate(7).trace


def find_starvation(kind):
    with pytest.raises(AssertionError, match="starved"):
        for seed in range(list(KINDS).index(kind), 10 * len(KINDS), len(KINDS)):
            simulate(seed)


def test_it_finds_the_starvation_of_a_request_that_keeps_only_what_offers_lists(monkeypatch):
    monkeypatch.setattr(Place, "could_have", lambda place, usable: bool(place.best(usable)))
    find_starvation("offers")


def test_it_finds_the_starvation_behind_an_array_if_only_the_first_job_earmarks(monkeypatch):
    pick = Earmarks._pick

    def first_only(earmarks, waiting):
        several = [place for place in waiting if place.wish.count > 1]
        return pick(earmarks, [place for place in waiting if place not in several[1:]])

    monkeypatch.setattr(Earmarks, "_pick", first_only)
    find_starvation("plain")


def test_it_finds_the_requeues_if_all_jobs_on_a_lease_have_their_turn_at_once(monkeypatch):
    monkeypatch.setattr(LeaseTurns, "called", lambda _, jobs: [j for j in jobs if j.can_start])
    assert any(simulate(seed).requeues for seed in range(0, 10 * len(KINDS), len(KINDS)))
