"""What is in a job's way, and when the job starts. The clock stands at 12:00."""

import math
import time
from dataclasses import replace

import pytest

from loadsensors.gridengine import quotas as qquota
from loadsensors.gridengine import verdicts
from loadsensors.gridengine.consumables import Demand, Stock
from loadsensors.gridengine.quotas import Limit
from loadsensors.gridengine.requests import PER_SLOT
from loadsensors.gridengine.verdicts import Verdict
from loadsensors.why import forecast, quotas
from loadsensors.why.scene import AdvanceReservation, Job, Running, Scene, Scheduler
from tests.support.jobs import details_of

NOW = time.mktime((2030, 6, 1, 12, 0, 0, 0, 0, -1))
HOSTS = ("node1", "node2")
CAPACITY = {("gpu", "node1"): 4, ("lic", "global"): 4, **{("slots", at): 8 for at in HOSTS}}
UNKNOWN = "No start time is known"


def demand(slots=1, **requests):
    return Demand.of(details_of({**requests, "slots": 1}, counted=PER_SLOT), slots)


def job(number, minutes=math.inf, reserves=False, owner="alice", hosts=HOSTS, **requests):
    return Job(number, owner, demand(**requests), minutes * 60, reserves, hosts)


def running(number, minutes=math.inf, host="node1", **more):
    own = job(number, minutes, **more)
    return Running(own, NOW, [(host, own.demand.slots)])


def advance(start, end, **requests):
    times = NOW + start * 60, NOW + end * 60
    return AdvanceReservation(3, "bob", *times, demand(**requests), [("node1", 1)])


def told(own, *others, limits=(), under=HOSTS, verdict=None, **scheduler):
    def each(kind):
        return [other for other in others if isinstance(other, kind)]

    stock = Stock(CAPACITY)
    for task in each(Running):
        stock.take(task.job.demand, task.layout)
    rest = each(Running), each(Job), each(AdvanceReservation)
    scheduler = Scheduler(**{"makes_reservations": True, **scheduler})
    scene = Scene(NOW, own, stock, *rest, scheduler, verdict or Verdict())
    return forecast.of(scene, quotas.find(scene, limits, lambda _limit: under))


def by(clock):
    return f"It should start by {clock} at the latest, if nothing more urgent comes."


def test_a_reservation_in_front_holds_back_a_job_that_would_not_end_in_time():
    others = running(1, 10, gpu=1), job(2, 5, reserves=True, owner="bob", gpu=4)
    long = told(job(9, 60, gpu=1), *others)
    assert long.obstacles == [
        "In front of it, job 2 (bob) reserves gpu with -R y, from about 12:11. "
        "Only a job whose h_rt ends earlier can go first."
    ]
    assert (long.is_held_back, long.start) == (True, by("12:17"))
    assert not told(job(9, 9, gpu=1), *others).is_held_back
    assert not told(job(9, 60, gpu=1), *others, makes_reservations=False).is_held_back
    unsure = told(job(9, 60, gpu=1), *others, makes_reservations=None)
    assert "job 2 (bob) asks to reserve gpu" in unsure.obstacles[0]


def test_a_reservation_of_slots_holds_back_a_job_only_on_its_own_host():
    def behind(host):
        wide = job(2, 5, reserves=True, slots=8, hosts=[host])
        return told(job(9, 60, gpu=1), running(1, 10, host), wide)

    assert "job 2 (alice) reserves slots" in behind("node1").obstacles[0]
    assert behind("node2").obstacles == []


@pytest.mark.parametrize("holds", [True, False])
def test_the_forks_differ_in_reserving_behind_an_endless_job(holds):
    others = replace(running(1, gpu=1), started=NOW - 5), job(2, 5, reserves=True, gpu=4)
    assert told(job(9, gpu=1), *others, reserves_behind_endless_jobs=holds).is_held_back == holds


def test_an_advance_reservation_holds_back_a_job_that_would_reach_into_it():
    said = told(job(9, 60, lic=1), advance(30, 45, lic=4))
    assert said.obstacles[0].startswith("The advance reservation 3 (bob) holds lic from 12:30 to")
    assert said.start == by("12:45")
    assert not told(job(9, 20, lic=1), advance(30, 45, lic=4)).is_held_back
    assert not told(job(9, 60, lic=1), advance(30, 45, lic=3)).is_held_back


def test_a_job_inside_an_advance_reservation_is_not_counted_twice():
    inside = replace(running(1, 10, lic=2), is_in_reservation=True)
    assert not told(job(9, 5, lic=2), inside, advance(-5, 45, lic=2)).is_held_back


HOLDERS = running(1, 10, gpu=1), running(2, 20, gpu=3)


@pytest.mark.parametrize(
    ("own", "others", "start"),
    [
        (job(9, gpu=1), HOLDERS, by("12:11")),
        (job(9, reserves=True, gpu=2), HOLDERS, by("12:21")),
        (job(9, gpu=1), [running(1, 10, gpu=1), running(2, gpu=3)], by("12:11")),
        (job(9, gpu=1), [*HOLDERS, job(3, 5, gpu=1)], by("12:17")),
        (job(9, gpu=1), [*HOLDERS, replace(job(3, 2, gpu=1), tasks=3)], by("12:20")),
        # It would fit into the gap before job 3, but job 2 may end early.
        (job(9, 1, gpu=1), [*HOLDERS, job(3, 30, gpu=4)], by("12:52")),
        (job(9, gpu=1), [*HOLDERS, job(3, gpu=8), job(4, lic=4)], by("12:11")),
        (job(9, gpu=1), [running(1, -5, gpu=4)], by("12:01")),
        (job(9, gpu=1), [running(1, 2880, gpu=4)], by("2030-06-03 12:01")),
        (job(9), [running(n, 9 + n, HOSTS[n], slots=8) for n in (0, 1)], by("12:10")),
        (job(9, reserves=True, slots=12), [running(1, 10, slots=6)], by("12:11")),
        (job(9, gpu=1), [running(1, gpu=4)], f"{UNKNOWN}: job 1 (alice) has no h_rt."),
        (job(9, gpu=1), [*HOLDERS, job(3, gpu=4)], f"{UNKNOWN}: job 3 (alice) has no h_rt."),
        (job(9, gpu=2), HOLDERS, f"{UNKNOWN}: smaller jobs can overtake it, since it has no -R y."),
        (job(9, gpu=5), [], f"{UNKNOWN}: it would lack gpu even if all jobs ended."),
        (job(9, hosts=[]), [], f"{UNKNOWN}: no host is open to it."),
        (
            job(9, gpu=1),
            [*HOLDERS, replace(job(3, 1, gpu=1), tasks=10**6)],
            f"{UNKNOWN}: more than 100 jobs or tasks wait in front of it.",
        ),
    ],
)
def test_the_latest_start(own, others, start):
    assert told(own, *others).start == start


def test_a_large_job_has_a_start_time_only_if_its_reservation_counts():
    large = job(9, reserves=True, gpu=4)
    assert "max_reservation is 0" in told(large, *HOLDERS, makes_reservations=False).start
    assert "if the scheduler makes res" in told(large, *HOLDERS, makes_reservations=None).start


def test_the_jobs_in_the_way_are_named():
    assert told(job(9, gpu=1), *HOLDERS, running(5, lic=1), job(3, gpu=1), job(4)).obstacles == [
        "Running with the gpu that it needs: job 1 (alice), job 2 (alice).",
        "Waiting in front of it for gpu: job 3 (alice).",
    ]


QQUOTA = """<?xml version='1.0'?>
<qquota_result xmlns="http://arc.liv.ac.uk/repos/darcs/sge/source/qquota.xsd">
 <qquota_rule name='caps/each'>
   <users>alice</users>
   <limit resource='lic' limit='2' value='2'/>
 </qquota_rule>
 <qquota_rule name='caps/2'>
   <users>*</users>
   <limit resource='lic' limit='1' value='1'/>
 </qquota_rule>
 <qquota_rule name='wide/1'>
   <pes>smp</pes>
   <limit resource='slots' limit='1' value='1'/>
 </qquota_rule>
</qquota_result>
"""


def test_a_quota_is_named_and_frees_room_when_its_own_users_job_ends():
    limits = list(quotas.on(details_of({}), qquota.parse(QQUOTA)))
    others = running(1, 30, lic=2), running(2, 5, owner="bob", lic=1)
    said = told(job(9, lic=1), *others, limits=limits)
    assert said == forecast.Forecast(
        ["The resource quota caps/each holds the job back: it allows lic=2, with 2 in use."],
        by("12:31"),
        is_held_back=True,
    )
    assert not told(job(9, gpu=1), *others, limits=limits).is_held_back
    assert not told(job(9, lic=1), *others, limits=limits, verdict=Verdict(True)).is_held_back


def test_a_quota_whose_users_we_cannot_find_gives_no_start_time():
    limit = Limit("lab/1", "lic", "2", "2", {"users": ("@lab",)})
    said = told(job(9, lic=1), running(1, 30, lic=2), limits=[limit])
    assert (said.is_held_back, said.start) == (True, f"{UNKNOWN} under that quota.")


def test_a_quota_on_a_host_matters_only_to_a_job_that_may_use_the_host():
    limits = [Limit("each/1", "slots", "1", "1", {"hosts": ("node1",)})]
    said = told(job(9, gpu=1), running(1, 30), limits=limits, under=["node1"])
    assert "each/1 holds the job back on node1" in said.obstacles[0] and said.start == by("12:31")
    elsewhere = job(9, hosts=["node2"])
    assert told(elsewhere, running(1, 30), limits=limits, under=["node1"]).obstacles == []


def test_a_quota_that_only_grid_engine_sees_is_named_unless_its_message_is_stale():
    message = 'cannot run because it exceeds limit "alice/////" in rule "caps/each"'
    details = "<detailed_job_info></detailed_job_info>"
    refusal = verdicts.parse(9, f"Job 9 {message}\nverification: no suitable queues\n", details)
    line = "The resource quota caps/each holds the job back."
    for verdict in (refusal, Verdict(messages=(message,))):
        assert told(job(9, lic=3), verdict=verdict).obstacles == [line]
    with_room = [Limit("caps/each", "lic", "9", "1", {})]
    stale = told(job(9, lic=3), limits=with_room, verdict=Verdict(messages=(message,)))
    assert line not in stale.obstacles


def test_grid_engine_is_quoted_where_we_find_nothing():
    said = told(job(9, slots=2), verdict=Verdict(False, ("it only offers 0 slots",)))
    assert (said.obstacles, said.is_held_back) == (
        ["Grid Engine says: it only offers 0 slots"],
        True,
    )
