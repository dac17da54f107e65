"""Jobs that the scheduler counts, and that have waited long for named cells or with `-R y`.
They stand in line, so that outside users and smaller jobs stop overtaking them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from loadsensors.cellserver.jobs.unused_turns import LONGEST_TURN, REST
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules

#: How long a job waits before it earmarks its cells.
PATIENCE = 10.0


@dataclass
class _Earmark:
    place: Place
    since: float
    turn_since: float | None = None


class Earmarks:
    """Those of one pool, by their job numbers."""

    def __init__(self, rules: LeaseRules, pool: PoolState) -> None:
        self._rules, self._pool = rules, pool
        self._chosen: dict[str, _Earmark] = {}
        self._resting: dict[str, float] = {}

    def collects(self, job: str) -> bool:
        """Whether the job keeps cells even from the other jobs that the scheduler counts."""
        if job not in self._chosen:
            return False
        own = self._chosen[job].place
        if own.wish.ask.ids:
            return own.wish.count > 1
        # The scheduler's own reservation is better while it lasts, since it lets short jobs in.
        return self._is_unreserved(own)

    def _is_unreserved(self, place: Place) -> bool:
        return not place.wish.ask.ids and self._pool.least_offered < place.wish.count

    def choose(self, pending: Iterable[Place], parked: Collection[str]) -> None:
        """A parked job is in line already, and needs no second place."""
        now, pool = self._rules.now(), self._pool
        self._let_lapse(now)
        due = (p for p in pending if now - p.since > PATIENCE or self._is_unreserved(p))
        waiting = (place for place in due if place.job not in self._resting)
        chosen = self._pick(sorted(waiting, key=lambda place: place.rank))
        for job in self._chosen.keys() - chosen.keys():
            self.dismiss(job)
        for job, fresh in chosen.items():
            place = self._chosen.setdefault(job, _Earmark(fresh, now)).place
            is_counted = fresh.books_cells or not fresh.wish.ask.ids
            place.rank, place.yields = fresh.rank, is_counted and not self.collects(job)
            if (place in pool.line.places) == (job in parked):
                (pool.line.leave if job in parked else pool.line.join)(place)
                self._rules.changed(pool)

    def dismiss(self, job: str) -> None:
        if earmark := self._chosen.pop(job, None):
            self._pool.line.leave(earmark.place)
            self._rules.changed(self._pool)

    def _pick(self, waiting: list[Place]) -> dict[str, Place]:
        """Each job that is the first for all its cells, among those that name one or several."""
        picked, taken = {}, dict.fromkeys(("one", "several", "any"), 0)
        for place in waiting:
            group = (
                "any" if not place.wish.ask.ids else "one" if place.wish.count == 1 else "several"
            )
            if not place.wish.eligible & taken[group] and place.could_have(self._pool.usable):
                picked[place.job or ""] = place
                taken[group] |= place.wish.eligible
        return picked

    def _let_lapse(self, now: float) -> None:
        term = self._pool.settings.earmark_for
        self._resting = {job: until for job, until in self._resting.items() if until > now}
        in_turn = {place.job for place in self._pool.in_turn()}
        for job, earmark in self._chosen.items():
            has_turn = job in in_turn
            earmark.turn_since = (earmark.turn_since or now) if has_turn else None
            if now - (earmark.turn_since or now) > LONGEST_TURN:
                self._resting[job] = now + REST
            elif not has_turn and now - earmark.since > term:
                self._resting[job] = now + term
