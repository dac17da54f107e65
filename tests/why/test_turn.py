from dataclasses import replace

import pytest

from loadsensors.config.load import load
from loadsensors.qos import promotion
from loadsensors.qos.backlog import Backlog
from loadsensors.qos.runner import Runner
from loadsensors.why import turn
from tests.qos.test_promotion import MEMBERS, NOW, plenty, row


@pytest.mark.parametrize(
    ("priority", "is_stopped", "first", "second"),
    [
        (1021, False, "number 1 in line, in the class gold: promoted: due in 5m.", ""),
        (0, False, "number 2 in line, in the class gold: due in 5m.", "qmaster has no order yet"),
        (0, True, "number 2 in line, in the class gold: due in 5m.", "`loadsensors qos serve` is"),
    ],
)
def test_a_job_is_not_told_of_a_promotion_or_a_place_that_is_only_planned(
    config, priority, is_stopped, first, second
):
    qos = load(config("qos: {mode: promote, classes: {gold: {users: a, start_within: 5m}}}")).qos
    rows = replace(row(1, "bob"), standing=0.5), row(2, "alice", priority=priority)
    jobs = Backlog(rows, qos, MEMBERS, NOW)
    plan = promotion.plan(jobs, lambda _job, _has: 0, True, Runner(), plenty)
    said, *more = turn.explain(2, jobs, plan, is_stopped)
    assert said == f"It is {first}"
    assert "".join(more).startswith(second) and bool(more) == bool(second)
