import re

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.config.qos import Qos
from loadsensors.errors import Error
from loadsensors.qos import Job, Running, earliest_deadline_first
from loadsensors.qos.runner import LEFT_OUT, Runner
from tests.support.programs import CHECKOUT, is_alive, write
from tests.support.waiting import wait_for


def job(number, owner="bob", within=7200, submitted=None):
    at = number if submitted is None else submitted
    return Job(number=number, owner=owner, service_class="", submitted=at, deadline=at + within)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    runner = Runner()

    def run(source, pending=None, running=(), name="order", timeout=60):
        write(tmp_path / "site_policy.py", source)
        qos = Qos(policy=f"site_policy:{name}", policy_timeout=timeout)
        return runner.order(qos, pending or [job(1), job(2), job(3)], running, 100)

    return run


def test_gold_goes_first_until_a_standard_job_is_due_sooner():
    pending = [job(1, submitted=0), job(2, submitted=500), job(3, "alice", 300, submitted=7000)]
    assert list(Runner().order(Qos(), pending, [], 7260).items()) == [
        (1, "overdue by 60s"),
        (3, "due in 40s"),
        (2, "due in 7.3m"),
    ]


@given(st.lists(st.tuples(st.integers(0, 9000), st.sampled_from([300, 7200]))))
def test_no_job_is_overtaken_by_one_submitted_after_its_deadline(arrivals):
    pending = [job(n, within=within, submitted=at) for n, (at, within) in enumerate(arrivals)]
    order = [each for each, _ in earliest_deadline_first(pending, [], 9000)]
    assert sorted(order, key=lambda each: each.number) == pending
    for place, each in enumerate(order):
        assert all(ahead.submitted <= each.deadline for ahead in order[:place])


def test_the_manuals_policy_takes_turns_after_the_overdue(run):
    source = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/qos-policy.md").read_text(), re.S)[
        1
    ]
    pending = [job(1), job(2), job(3, within=10), *(job(n, "alice") for n in (4, 5, 6))]
    running = [Running(number=9, owner="bob", service_class="", started=0)]
    order = run(source, pending, running, "fewest_slots_first")
    assert list(order) == [3, 4, 1, 5, 2, 6]
    assert order[1] == "bob has 1 slots ahead of it"


def test_jobs_left_out_come_last(run):
    order = run("def order(pending, running, now): return [pending.pop()]")
    assert list(order) == [3, 1, 2] and order[1] == LEFT_OUT


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", r"ZeroDivisionError: division by zero \(.*site_policy.py:1\)"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("import os; os.kill(os.getpid(), 9)", "died of signal 9"),
        ("pending.sort(key=id)", "returned None, not jobs"),
        ("return [1]", "returned 1, which is not a pending job"),
        ("return pending * 2", "returned job 1 twice"),
    ],
)
def test_a_failing_policy_is_named_with_its_cause(run, body, message):
    with pytest.raises(Error, match=f"the policy site_policy:order .*{message}") as caught:
        run(f"def order(pending, running, now): {body}")
    assert caught.value.exit_status == 1


@pytest.mark.parametrize("source", ["import no_such_module", "order = 3", "def other(): pass", "("])
def test_a_policy_that_cannot_be_loaded_is_a_config_error(run, source):
    with pytest.raises(Error, match="cannot be loaded") as caught:
        run(source)
    assert caught.value.exit_status == 2


def test_a_hung_policy_is_killed_and_the_next_cycle_works(run):
    before = set(psutil.Process().children())
    with pytest.raises(Error, match="took over 200ms"):
        run("while True: pass", timeout=0.2)
    wait_for(lambda: not any(map(is_alive, set(psutil.Process().children()) - before)))
    assert list(run("def order(pending, running, now): return pending[::-1]")) == [3, 2, 1]
