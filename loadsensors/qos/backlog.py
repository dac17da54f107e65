"""The jobs at one moment, each with its class."""

from collections.abc import Mapping, Sequence

from loadsensors.config.membership import Membership
from loadsensors.config.qos import Qos
from loadsensors.gridengine import qstat
from loadsensors.gridengine.qstat import Row
from loadsensors.qos.policy import Job, Running


class Backlog:
    def __init__(
        self,
        rows: Sequence[Row],
        qos: Qos,
        members: Membership,
        now: float,
        submitted: Mapping[int, float] | None = None,
    ) -> None:
        self.rows, self.qos, self.now = rows, qos, now
        submitted = submitted or first_submissions(rows, {})
        #: The oldest first.
        self.pending: dict[int, tuple[Job, Row]] = {}
        for row in sorted(rows, key=lambda row: (submitted[row.number], row.number)):
            # An array has a row for each state of its tasks, and takes orders only as a whole.
            if row.is_pending and (row.number not in self.pending or is_in_line(row)):
                self.pending[row.number] = _job(row, submitted[row.number], qos, members), row
        self.in_line = [job for job, row in self.pending.values() if is_in_line(row)]
        self.running = [_running(row, members) for row in rows if not row.is_pending]

    def time_to_risk(self, job: Job) -> float:
        waited = max(self.now - job.submitted, 0)  # qmaster's clock may be ahead of ours.
        return self.qos.classes[job.service_class].at_risk_after - waited


def query(qos: Qos) -> list[Row]:
    # -ext adds the tickets and drops the submission time, which -pri brings back.
    rows = qstat.jobs("-ext", "-pri")
    return qstat.with_deferred(rows) if qos.mode == "promote" else rows


def first_submissions(rows: Sequence[Row], known: Mapping[int, float]) -> dict[int, float]:
    """A requeue, as by our own prolog, resets a job's submit time. Its deadline must stand."""
    first: dict[int, float] = {}
    for row in rows:
        first[row.number] = min(row.since, first.get(row.number, known.get(row.number, row.since)))
    return first


def is_in_line(row: Row) -> bool:
    if row.is_deferred:
        return False
    # A job that is parked for cells is requeued and held. The cell server goes by its orders.
    return row.can_start or ("R" in row.state and not set(row.state) & set("Ed"))


def why_left_alone(row: Row) -> str:
    if is_in_line(row):
        return "left alone: an administrator's override"
    if row.is_deferred:
        return "left alone: waits for the time of its -a"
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
        deadline=submitted + qos.classes[name].target,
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
