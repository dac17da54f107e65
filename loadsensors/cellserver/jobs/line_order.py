"""Where each job stands in line, among jobs and among outside users."""

from collections.abc import Collection

from loadsensors.cellserver.jobs.snapshot import Snapshot
from loadsensors.gridengine.requests import JobDetails


class LineOrder:
    def __init__(self) -> None:
        # Grid Engine resets a job's submit time whenever a prolog requeues it.
        self._submitted: dict[int, float] = {}
        self._ranks: dict[int, float] = {}

    def remember(self, number: int, submitted: float) -> float:
        """The earliest submit time that we know of."""
        return self._submitted.setdefault(number, submitted)

    def submitted(self, details: JobDetails) -> float:
        return self.remember(details.number, details.submitted)

    def rank(self, details: JobDetails) -> float:
        self.submitted(details)
        return self.rank_of(details.number)

    def rank_of(self, number: int) -> float:
        """A time, comparable with when an outside user began to wait. Lower goes first."""
        return self._ranks.get(number) or self._by_age(number)

    def follow(
        self, snapshot: Snapshot, waiting: Collection[int], taking_turns: Collection[int]
    ) -> None:
        """Jobs trade their places by what `qos serve` gives: override tickets, or a priority."""
        for details in snapshot.details.values():
            self.submitted(details)
        self._submitted = {
            number: at
            for number, at in self._submitted.items()
            if number in snapshot.rows or number in waiting
        }

        def urgency(number: int) -> tuple[int, int, float]:
            rows = snapshot.rows.get(number, ())
            tickets = max([0, *(row.override_tickets for row in rows)])
            return -tickets, -max([0, *(row.priority for row in rows)]), self._by_age(number)

        places = sorted(map(self._by_age, waiting))
        self._ranks = dict(zip(sorted(waiting, key=urgency), places, strict=True))

        def standing(number: int) -> tuple[float, ...]:
            by_scheduler = max(row.standing for row in snapshot.rows[number] if row.is_pending)
            return *urgency(number)[:2], -by_scheduler, self._ranks[number]

        # The scheduler never sees two of these at once, so we apply its order, such as fair share.
        places = sorted(self._ranks[number] for number in taking_turns)
        self._ranks |= dict(zip(sorted(taking_turns, key=standing), places, strict=True))

    def _by_age(self, number: int) -> float:
        """Submit times are whole seconds, so the job's number decides among equals."""
        return self._submitted[number] + number % 1_000_000 / 1e6
