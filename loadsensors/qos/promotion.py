"""The mode `promote`: which jobs go ahead of the site's own order, and how far. No I/O."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from loadsensors.gridengine import priorities
from loadsensors.qos.backlog import Backlog, is_in_line, why_left_alone
from loadsensors.qos.demands import Shortages
from loadsensors.qos.policy import Job, Running
from loadsensors.qos.runner import LEFT_OUT, Runner
from loadsensors.text import excerpt, plural
from loadsensors.text.units import format_duration


@dataclass(frozen=True)
class Standing:
    #: None for a job that is not in line.
    place: int | None
    job: Job
    state: str
    #: qmaster has our order. With `new_priority`, a plan shows an order that is still to come.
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
    #: Once the orders are sent.
    promoted: list[Job]
    #: The jobs among those whose promotion qmaster has already.
    in_effect: set[int]
    #: For the jobs in line: why each is promoted, or is not.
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
            is_promoted = number in self.in_effect
            verdict = "would be promoted" if number in promoted else "not promoted"
            reason = why_left_alone(row)
            if number in self.reasons:
                reason = f"{'promoted' if is_promoted else verdict}: {self.reasons[number]}"
            about = job, row.state, is_promoted, row.priority, planned[number], reason
            places.append(Standing(place if is_in_line(row) else None, *about))
        return places


def plan(
    backlog: Backlog,
    own_priority: Callable[[int, int], int],
    has_fair_share: bool,
    runner: Runner,
    shortages: Callable[[Sequence[Job]], Shortages],
) -> Plan:
    """`shortages` is called only if a user has more jobs due than a cap allows."""
    qos, current = backlog.qos, {row.number: row.priority for row in backlog.rows}
    wanted = {number: own_priority(number, priority) for number, priority in current.items()}
    jobs = {job.number: replace(job, priority=wanted[job.number]) for job in backlog.in_line}
    if qos.policy:
        said = runner.order(qos, list(jobs.values()), backlog.running, backlog.now)
        verdicts = [(jobs[number], why != LEFT_OUT, why) for number, why in said.items()]
    else:
        by_owners_wish = sorted(jobs.values(), key=lambda job: -job.priority)
        verdicts = [(job, *_by_target(backlog, job)) for job in by_owners_wish]
    due = [job for job, is_due, _ in verdicts if is_due]
    capped = _beyond_caps(backlog, due, shortages)
    promoted = [job for job in due if job.number not in capped]
    reasons = {job.number: why for job, _, why in verdicts} | capped
    levels = qos.levels(has_fair_share)
    for job, level in zip(promoted, _levels(backlog, promoted, has_fair_share), strict=True):
        # An owner's lower -p goes on ordering their jobs, and an administrator's higher one stays.
        lowered = 0 if qos.policy else max(min(job.priority, 0), -priorities.room_in(levels))
        given = priorities.at_level(min(level, levels - 1), levels) + lowered
        wanted[job.number] = max(given, job.priority)
    orders = {number: value for number, value in wanted.items() if value != current[number]}
    in_effect = {
        job.number
        for job in promoted
        if job.number not in orders or current[job.number] > job.priority
    }
    return Plan(backlog, current, orders, promoted, in_effect, reasons)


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


def _beyond_caps(
    backlog: Backlog, due: list[Job], shortages: Callable[[Sequence[Job]], Shortages]
) -> dict[int, str]:
    """The jobs that a cap keeps from promotion, each with the reason."""
    use, capped = _Use(backlog.running), dict[int, str]()

    def admit(job: Job) -> bool:
        if cap := _cap_reached(backlog, use, job):
            capped[job.number] = cap
        else:
            use.add(job, backlog.pending[job.number][1].task_count)
        return not cap

    if not (crowded := {_user(job) for job in due if not admit(job)}):
        return {}
    # A job that waits for a licence would use up the cap, and gain nothing by it.
    rivals = [job for job in due if _user(job) in crowded]
    use, capped, short, held_back = _Use(backlog.running), {}, shortages(rivals), []
    for job in rivals:
        if lacking := short.lacking(job.number):
            held_back.append((job, lacking))
        elif admit(job):
            short.take(job.number, backlog.pending[job.number][1].task_count)
    for job, lacking in held_back:
        if not admit(job):
            waits = f"it waits for {excerpt(', '.join(lacking), 60)}"
            capped[job.number] = f"{waits}, so jobs that can run come first; {capped[job.number]}"
    return capped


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
