"""One look at the jobs: their order, and the tickets that would bring it about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loadsensors.config.membership import Membership
from loadsensors.config.qos import Qos
from loadsensors.gridengine import qstat
from loadsensors.gridengine.overrides import Issued
from loadsensors.gridengine.qstat import Row
from loadsensors.qos import tickets
from loadsensors.qos.policy import Job, Running
from loadsensors.qos.runner import Runner


@dataclass(frozen=True)
class Place:
    #: None for a job that is not in line.
    place: int | None
    job: Job
    state: str
    tickets: int
    new_tickets: int
    reason: str


@dataclass(frozen=True)
class Plan:
    #: Every job's override tickets, and the changes to them.
    current: dict[int, int]
    orders: dict[int, int]
    pending: dict[int, tuple[Job, Row]]
    #: For the jobs that the policy ordered.
    reasons: dict[int, str]

    def places(self) -> list[Place]:
        """The pending jobs as the scheduler will take them, once the orders are sent."""
        planned = self.current | self.orders

        def rank(number: int) -> tuple[object, ...]:
            _, row = self.pending[number]
            return not _is_in_line(row), tickets.Entry(row.since, number, planned[number]).rank()

        places = []
        for place, number in enumerate(sorted(self.pending, key=rank), 1):
            job, row = self.pending[number]
            reason = self.reasons.get(number) or _why_left_alone(row)
            if number in self.reasons and not row.can_start:
                reason += "; held, as when parked for cells"
            shown = place if _is_in_line(row) else None
            places.append(
                Place(shown, job, row.state, row.override_tickets, planned[number], reason)
            )
        return places


def query() -> list[Row]:
    # -ext adds the tickets and drops the submission time, which -pri brings back.
    return qstat.jobs("-ext", "-pri")


def first_submissions(rows: Sequence[Row], known: Mapping[int, float]) -> dict[int, float]:
    """A requeue, as by our own prolog, resets a job's submit time. Its deadline must stand."""
    first: dict[int, float] = {}
    for row in rows:
        first[row.number] = min(row.since, first.get(row.number, known.get(row.number, row.since)))
    return first


def plan(
    rows: Sequence[Row],
    qos: Qos,
    members: Membership,
    issued: Issued,
    runner: Runner,
    now: float,
    submitted: Mapping[int, float] | None = None,
) -> Plan:
    submitted = submitted or first_submissions(rows, {})
    pending: dict[int, tuple[Job, Row]] = {}
    for row in rows:
        # An array has a row for each state of its tasks, and tickets only as a whole.
        if row.is_pending and (row.number not in pending or _is_in_line(row)):
            pending[row.number] = _job(row, submitted[row.number], qos, members), row
    ours, foreign = [], []
    for job, row in pending.values():
        if issued.is_foreign(row.number, row.override_tickets):
            foreign.append(row.override_tickets)  # Also a held job's: a release raises no event.
        elif _is_in_line(row):
            ours.append(job)
    ours.sort(key=lambda job: (job.submitted, job.number))
    running = [_running(row, members) for row in rows if not row.is_pending]
    reasons = runner.order(qos, ours, running, now)
    current = {row.number: row.override_tickets for row in rows}
    order = [tickets.Entry(pending[n][1].since, n, current[n]) for n in reasons]
    return Plan(current, tickets.assign(order, foreign), pending, reasons)


def _is_in_line(row: Row) -> bool:
    # A job that is parked for cells is requeued and held. The cell server goes by its tickets.
    return row.can_start or ("R" in row.state and not set(row.state) & set("Ed"))


def _why_left_alone(row: Row) -> str:
    if _is_in_line(row):
        return "left alone: an administrator's override"
    if "h" in row.state:
        return "left alone: held, or waits for another job"
    return "left alone: in error" if "E" in row.state else "left alone: being deleted"


def _job(row: Row, submitted: float, qos: Qos, members: Membership) -> Job:
    name = members.class_of(row.owner, row.project)
    return Job(
        number=row.number,
        owner=row.owner,
        service_class=name,
        submitted=submitted,
        deadline=submitted + qos.classes[name].start_within,
        project=row.project,
        name=row.name,
        slots=row.slots,
        priority=row.priority,
    )


def _running(row: Row, members: Membership) -> Running:
    return Running(
        number=row.number,
        owner=row.owner,
        service_class=members.class_of(row.owner, row.project),
        started=row.since,
        project=row.project,
        name=row.name,
        slots=row.slots,
    )
