from dataclasses import replace

import pytest

from loadsensors.config.load import load
from loadsensors.config.membership import Membership
from loadsensors.gridengine.consumables import Demand, Stock
from loadsensors.gridengine.qstat import Row
from loadsensors.qos import metrics, promotion
from loadsensors.qos.backlog import Backlog
from loadsensors.qos.demands import Shortages
from loadsensors.qos.runner import Runner
from tests.support.jobs import details_of
from tests.support.programs import write

MEMBERS = Membership({"alice": "gold", "ann": "gold", "sam": "silver"}, {}, "others")
NOW = 10_000


def row(number, owner, state="qw", waited=0, slots=1, priority=0):
    host = "node1" if state == "r" else None
    return Row(number, "1", state, owner, None, NOW - waited, host, slots, 0, {}, priority=priority)


def plenty(_jobs):
    return Shortages({}, Stock({}), ["node1"])


def shortages(left, requests):
    demands = {number: Demand.of(details_of(asked), 1) for number, asked in requests.items()}
    return lambda _jobs: Shortages(demands, Stock(left), ["node1", "node2"])


@pytest.fixture
def plan(config):
    def plan(*rows, gold="", more="", has_fair_share=True, own=lambda _, has: has, short=plenty):
        classes = (
            f"gold: {{users: a, start_within: 5m, {gold}}}, silver: {{users: s, start_within: 2h}}"
        )
        qos = load(config(f"qos: {{mode: promote, classes: {{{classes}}}, {more}}}")).qos
        return promotion.plan(
            Backlog(rows, qos, MEMBERS, NOW), own, has_fair_share, Runner(), short
        )

    return plan


def test_only_jobs_at_risk_are_touched_and_the_shorter_target_goes_further(plan):
    made = plan(
        row(1, "bob", waited=9000, priority=-5),
        row(2, "sam", waited=3700),
        row(3, "sam", waited=3000),
        row(4, "alice", waited=400),
        row(5, "ann", waited=-2),
        row(6, "alice", "hqw"),
    )
    assert made.orders == {2: 511, 4: 1021, 5: 1021}
    assert [(each.job.number, each.reason) for each in made.places()] == [
        (4, "would be promoted: overdue by 100s"),
        (5, "would be promoted: due in 5m"),
        (2, "would be promoted: due in 58.3m"),
        (1, "not promoted: its class has no target"),
        (3, "not promoted: due in 70m, and at risk only in 10m"),
        (6, "left alone: held, or waits for another job"),
    ]
    assert metrics.by_class(made.backlog, {2, 4, 5}) == {
        "gold": metrics.Counts(waiting=2, at_risk=1, late=1, promoted=2),
        "silver": metrics.Counts(waiting=2, at_risk=1, promoted=1),
        "others": metrics.Counts(waiting=1),
    }


def test_an_owners_priority_goes_on_counting_and_comes_back_once_the_job_runs(plan):
    rows = (
        row(1, "alice", priority=-100),
        row(2, "alice", priority=1024),
        row(3, "ann", "r", priority=1014),
    )
    assert plan(*rows, own=lambda job, has: -7 if job == 3 else has).orders == {1: 921, 3: -7}


@pytest.mark.parametrize(
    ("cap", "promoted", "why"),
    [
        (
            "max_slots: 4",
            [3, 4, 6],
            "it needs 3, alice has 2 slots running or promoted, and max_slots is 4",
        ),
        ("max_jobs: 1", [6], "alice has 1 job running or promoted, which is max_jobs"),
    ],
)
def test_a_cap_counts_each_users_running_and_promoted_jobs(plan, cap, promoted, why):
    alices = [row(1, "alice", "r", slots=2), row(2, "alice", slots=3)]
    made = plan(*alices, *(row(n, "alice") for n in (3, 4, 5)), row(6, "ann"), gold=cap)
    assert (sorted(made.orders), made.reasons[2]) == (promoted, why)


def test_a_job_is_called_promoted_only_once_qmaster_has_the_order(plan):
    rows = row(1, "alice", priority=1021), row(2, "alice", priority=511), row(3, "alice")
    made = plan(*rows, own=lambda _job, _has: 0)
    assert [(each.promoted, each.reason) for each in made.places()] == [
        (True, "promoted: due in 5m"),
        (True, "promoted: due in 5m"),
        (False, "would be promoted: due in 5m"),
    ]


@pytest.mark.parametrize("cap", ["max_slots: 2", "max_jobs: 2"])
def test_a_cap_goes_first_to_the_jobs_that_no_consumable_holds_back(plan, cap):
    short = shortages({("lic", "global"): 0}, {1: {"lic": 1}, 2: {"lic": 1}, 3: {}})
    made = plan(*(row(n, "alice") for n in (1, 2, 3)), gold=cap, short=short)
    assert [job.number for job in made.promoted] == [1, 3]
    assert made.reasons[2].startswith("it waits for lic, so jobs that can run come first; ")
    assert cap.partition(":")[0] in made.reasons[2]


def test_one_free_unit_makes_only_one_job_able_to_run(plan):
    left = {("gpu", "node1"): 1, ("gpu", "node2"): 1}
    short = shortages(left, {1: {"gpu": 2}, 2: {"gpu": 1}, 3: {"gpu": 1}, 4: {"gpu": 1}, 5: {}})
    made = plan(*(row(n, "alice") for n in range(1, 6)), gold="max_jobs: 3", short=short)
    assert sorted(made.orders) == [2, 3, 5]


def test_consumables_are_not_looked_at_while_no_cap_is_reached(plan):
    made = plan(row(1, "alice"), row(2, "ann"), gold="max_jobs: 1", short=pytest.fail)
    assert sorted(made.orders) == [1, 2]


def test_without_fair_share_a_flood_does_not_shut_out_another_user(plan):
    flood = [row(1, "alice", "r"), row(2, "alice", "r"), row(3, "alice"), row(4, "alice")]
    made = plan(*flood, *(row(n, "ann") for n in (5, 6, 7)), has_fair_share=False)
    assert [each.job.number for each in made.places()] == [5, 6, 3, 4, 7]


def test_a_policy_promotes_what_it_returns_in_its_order(plan, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "newest.py", "def first(pending, *_): return pending[:0:-1]")
    made = plan(row(1, "alice"), row(2, "bob"), row(3, "bob"), more="policy: newest:first")
    assert [each.job.number for each in made.places()] == [3, 2, 1]
    assert made.orders == {3: 1021, 2: 958}


def test_an_array_is_promoted_only_if_all_its_waiting_tasks_fit(plan):
    arrays = [
        replace(row(n, "alice"), tasks=t) for n, t in enumerate(["1-9:2", "1,4-5:1", "1-2:1"])
    ]
    for cap in ("max_slots: 4", "max_jobs: 4"):
        made = plan(*arrays, gold=cap)
        assert (list(made.orders), "5 waiting tasks" in made.reasons[0]) == ([1], True)


def test_a_job_whose_time_has_not_come_takes_nothing_of_the_cap(plan):
    made = plan(replace(row(1, "alice"), is_deferred=True), row(2, "alice"), gold="max_jobs: 1")
    assert (list(made.orders), made.places()[1].reason[-6:]) == ([2], "its -a")


def test_the_lowest_priority_still_goes_before_the_next_class(plan):
    made = plan(row(1, "alice", priority=-1023), row(2, "sam", waited=7000))
    assert made.orders[1] > made.orders[2] > 0
