"""The mode `promote`: which jobs go ahead of the site's own order, and how far. No I/O."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from loadsensors.gridengine import priorities
from loadsensors.qos.backlog import Backlog, is_in_line, why_left_alone
from loadsensors.qos.policy import Job, Running
from loadsensors.qos.runner import LEFT_OUT, Runner
from loadsensors.text import plural
from loadsensors.text.units import format_duration


@dataclass(frozen=True)
class Standing:
    #: None for a job that is not in line.
    place: int | None
    job: Job
    state: str
    promoted: bool
    priority: int
    new_priority: int
    reason: str


@dataclass(frozen=True)
class Plan:
    backlog: Backlog
    #: Every job's priority, and the changes to them.
    current: dict[int, int]
    orders: dict[int, int]
    promoted: list[Job]
    #: For the jobs in line.
    reasons: dict[int, str]

    def places(self) -> list[Standing]:
        """The promoted jobs, and then the others as the scheduler last ranked them."""
        planned, promoted = self.current | self.orders, {job.number for job in self.promoted}

        def rank(number: int) -> tuple[object, ...]:
            _, row = self.backlog.pending[number]
            return not is_in_line(row), -planned[number] * (number in promoted), -row.standing

        places = []
        for place, number in enumerate(sorted(self.backlog.pending, key=rank), 1):
            job, row = self.backlog.pending[number]
            reason = self.reasons.get(number) or why_left_alone(row)
            about = job, row.state, number in promoted, row.priority, planned[number], reason
            places.append(Standing(place if is_in_line(row) else None, *about))
        return places


def plan(
    backlog: Backlog, own_priority: Callable[[int, int], int], has_fair_share: bool, runner: Runner
) -> Plan:
    qos, current = backlog.qos, {row.number: row.priority for row in backlog.rows}
    wanted = {number: own_priority(number, priority) for number, priority in current.items()}
    jobs = {job.number: replace(job, priority=wanted[job.number]) for job in backlog.in_line}
    if qos.policy:
        said = runner.order(qos, list(jobs.values()), backlog.running, backlog.now)
        verdicts = [(jobs[number], why != LEFT_OUT, why) for number, why in said.items()]
    else:
        by_owners_wish = sorted(jobs.values(), key=lambda job: -job.priority)
        verdicts = [(job, *_by_target(backlog, job)) for job in by_owners_wish]
    promoted, reasons, use = [], {}, _Use(backlog.running)
    for job, is_due, why in verdicts:
        if is_due and (cap := _cap_reached(backlog, use, job)):
            is_due, why = False, cap
        if is_due:
            use.add(job, backlog.pending[job.number][1].task_count)
            promoted.append(job)
        reasons[job.number] = f"{'promoted' if is_due else 'not promoted'}: {why}"
    levels = qos.levels(has_fair_share)
    for job, level in zip(promoted, _levels(backlog, promoted, has_fair_share), strict=True):
        # An owner's lower -p goes on ordering their jobs, and an administrator's higher one stays.
        lowered = 0 if qos.policy else max(min(job.priority, 0), -priorities.room_in(levels))
        given = priorities.at_level(min(level, levels - 1), levels) + lowered
        wanted[job.number] = max(given, job.priority)
    orders = {number: value for number, value in wanted.items() if value != current[number]}
    return Plan(backlog, current, orders, promoted, reasons)


class _Use:
    """What each user has in each class."""

    def __init__(self, running: Iterable[Running]) -> None:
        self.slots, self.jobs = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for task in running:
            self.add(task)

    def add(self, job: Job | Running, tasks: int = 1) -> None:
        self.slots[_user(job)] += job.slots * tasks
        self.jobs[_user(job)] += tasks


def _user(job: Job | Running) -> tuple[str, str]:
    return job.service_class, job.owner


def _by_target(backlog: Backlog, job: Job) -> tuple[bool, str]:
    def span(seconds: float) -> str:
        return format_duration(max(round(abs(seconds)), 1))

    if job.deadline == math.inf:
        return False, "its class has no target"
    due, early = job.deadline - backlog.now, backlog.time_to_risk(job)
    if early > 0:
        return False, f"due in {span(due)}, and at risk only in {span(early)}"
    return True, f"due in {span(due)}" if due >= 0 else f"overdue by {span(due)}"


def _cap_reached(backlog: Backlog, use: _Use, job: Job) -> str | None:
    caps = backlog.qos.classes[job.service_class]
    slots, jobs = use.slots[_user(job)], use.jobs[_user(job)]
    # An array takes orders only as a whole, and one scheduler run can start all of it.
    tasks = backlog.pending[job.number][1].task_count
    needs = "it needs" if tasks == 1 else f"its {tasks} waiting tasks need"
    if caps.max_slots is not None and slots + job.slots * tasks > caps.max_slots:
        has = f"{job.owner} has {plural(slots, 'slot')} running or promoted"
        return f"{needs} {job.slots * tasks}, {has}, and max_slots is {caps.max_slots}"
    if caps.max_jobs is not None and jobs + tasks > caps.max_jobs:
        has = f"{job.owner} has {plural(jobs, 'job')} running or promoted"
        if tasks > 1:
            return f"it has {tasks} waiting tasks, {has}, and max_jobs is {caps.max_jobs}"
        return f"{has}, which is max_jobs"
    return None


def _levels(backlog: Backlog, promoted: list[Job], has_fair_share: bool) -> Iterable[int]:
    """0 goes first. Among the jobs of one level, the site's own rules decide."""
    if backlog.qos.policy:
        return range(len(promoted))
    classes, targets = backlog.qos.classes, backlog.qos.targets
    ranks = [targets.index(classes[job.service_class].target) for job in promoted]
    if has_fair_share:
        return ranks
    turns = _turns(promoted, _Use(backlog.running))
    return [2 * rank + (not has_turn) for rank, has_turn in zip(ranks, turns, strict=True)]


def _turns(promoted: list[Job], use: _Use) -> Iterator[bool]:
    """A job has its turn until its owner has caught up with the class's busiest waiting user."""
    most = Counter[str]()
    for job in promoted:
        most[job.service_class] = max(most[job.service_class], use.slots[_user(job)])
    for job in promoted:
        yield use.slots[_user(job)] < most[job.service_class]
        use.add(job)
