"""The mode `replace`: the order of all jobs, and the tickets that would bring it about."""

from dataclasses import dataclass

from loadsensors.gridengine.overrides import Issued
from loadsensors.gridengine.qstat import Row
from loadsensors.qos import tickets
from loadsensors.qos.backlog import Backlog, is_in_line, why_left_alone
from loadsensors.qos.policy import Job
from loadsensors.qos.runner import Runner


@dataclass(frozen=True)
class Ranking:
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

    def places(self) -> list[Ranking]:
        """The pending jobs as the scheduler will take them, once the orders are sent."""
        planned = self.current | self.orders

        def rank(number: int) -> tuple[object, ...]:
            _, row = self.pending[number]
            return not is_in_line(row), tickets.Entry(row.since, number, planned[number]).rank()

        places = []
        for place, number in enumerate(sorted(self.pending, key=rank), 1):
            job, row = self.pending[number]
            reason = self.reasons.get(number) or why_left_alone(row)
            if number in self.reasons and not row.can_start:
                reason += "; held, as when parked for cells"
            shown = place if is_in_line(row) else None
            places.append(
                Ranking(shown, job, row.state, row.override_tickets, planned[number], reason)
            )
        return places


def plan(backlog: Backlog, issued: Issued, runner: Runner) -> Plan:
    current = {row.number: row.override_tickets for row in backlog.rows}
    # Also a held job's: a release raises no event.
    foreign = {n: current[n] for n in backlog.pending if issued.is_foreign(n, current[n])}
    ours = [job for job in backlog.in_line if job.number not in foreign]
    reasons = runner.order(backlog.qos, ours, backlog.running, backlog.now)
    order = [tickets.Entry(backlog.pending[n][1].since, n, current[n]) for n in reasons]
    return Plan(current, tickets.assign(order, foreign.values()), backlog.pending, reasons)
