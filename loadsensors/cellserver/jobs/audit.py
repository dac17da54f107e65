"""Running jobs that have cells, and that the ledger does not know: it is new, lost or set back."""

import time
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from loadsensors.cells import jobs
from loadsensors.cells.jobs import PoolNames
from loadsensors.cells.model import DEFAULT_SECONDS, Ask, Code, Ending
from loadsensors.cellserver.jobs.job_leases import LONGEST_SILENCE
from loadsensors.cellserver.jobs.snapshot import LONGEST_PROLOG, Snapshot
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules, new_id, terms
from loadsensors.errors import Refused
from loadsensors.text import excerpt


@dataclass
class _Stranger:
    owner: str
    #: Those that it named. Empty if it asked for any cells, or for a lease.
    cells: tuple[str, ...]
    #: Else it may still be in a prolog that found the server down, and have nothing.
    has_cells: bool
    #: Since when qstat has not shown it running.
    gone_since: float | None = None


class Audit:
    """Such a job keeps the cells that it named. If it named none, the pool gives nothing out."""

    def __init__(self, rules: LeaseRules, pool: PoolState) -> None:
        self._rules, self._pool = rules, pool
        #: By job. None until qmaster has answered.
        self._strangers: dict[str, _Stranger] | None = None

    def note_silence(self) -> None:
        """A ledger that has been in use is believed meanwhile, so that outsiders can work."""
        pool = self._pool
        if self._strangers is None and not (
            pool.holders or self._rules.ledger.has_history(pool.name)
        ):
            doubt = "the ledger is new, and qmaster has not said whether any job has cells"
            self._rules.set_doubt(pool, Code.UNRECORDED_JOBS, doubt)

    def follow(self, snapshot: Snapshot, now: float) -> None:
        """qmaster may drop a job before its epilog has run, so only the epilog frees its cells."""
        if self._strangers is None:
            self._strangers = self._find(snapshot)
        for job, stranger in list(self._strangers.items()):
            if not stranger.gone_since and (row := snapshot.row(job)) and not row.is_pending:
                continue
            stranger.gone_since = stranger.gone_since or now
            if not stranger.has_cells:
                del self._strangers[job]
            elif now - stranger.gone_since > LONGEST_SILENCE:
                self._drain_after(job, stranger)
        self._publish()

    def excuse(self, job: str) -> None:
        """Its prolog has spoken, so this try has no cells yet. An earlier try may have some."""
        if self._strangers and job in self._strangers and not self._strangers[job].gone_since:
            del self._strangers[job]
            self._publish()

    def ended(self, job: str, ending: Ending) -> None:
        """The epilog says which cells the job had, so that the pool's `release` can run."""
        if not self._strangers or job not in self._strangers:
            return
        stranger = self._strangers[job]
        if ending.exit_status is None and stranger.gone_since:
            return  # This epilog is a later try's, which never ran.
        named = ending.cells.get(self._pool.name) or stranger.cells
        self._give_back(
            job, named if ending.exit_status is not None else (), ending.lease, "finished"
        )

    def _drain_after(self, job: str, stranger: _Stranger) -> None:
        pool = self._pool
        cells = stranger.cells or [cell for cell in pool.settings.ids if cell not in pool.holders]
        reason = f"job {job} vanished without its epilog, and the ledger did not know the job"
        self._rules.drain_for_fault(pool.name, cells, Code.JOB_VANISHED, reason)
        self._give_back(job, stranger.cells, "", "job vanished")

    def _give_back(self, job: str, cells: tuple[str, ...], lease_id: str, outcome: str) -> None:
        assert self._strangers
        pool, rules = self._pool, self._rules
        if own := tuple(c for c in cells if c in pool.settings.known and c not in pool.holders):
            wanted = terms(self._strangers[job].owner, DEFAULT_SECONDS, job=job)
            # The site's server may know the cells by their lease's id. Its commands get the
            # part before the dot.
            id = f"{lease_id}.{new_id()}" if lease_id.isalnum() else new_id()
            lease = replace(wanted, id=id, pool=pool.name, cells=own, since=rules.now())
            rules.change([], [lease])
            rules.give_back(lease, outcome)
        del self._strangers[job]
        self._publish()

    def _publish(self) -> None:
        pool, strangers = self._pool, self._strangers or {}
        named = {cell: job for job, stranger in strangers.items() for cell in stranger.cells}
        if named != pool.unrecorded:
            pool.unrecorded = named
            pool.withhold()
            self._rules.changed(pool)
        unknown = excerpt(", ".join(sorted(job for job in strangers if not strangers[job].cells)))
        doubt = f"the ledger does not say which cells these running jobs have: {unknown}"
        self._rules.set_doubt(pool, Code.UNRECORDED_JOBS, doubt if unknown else None)

    def _find(self, snapshot: Snapshot) -> dict[str, _Stranger]:
        pool, names, found = self._pool, PoolNames(self._pool.name), {}
        known = {lease.job for lease in pool.job_leases.values()}
        past_prolog = max(self._rules.ledger.made_at(), time.time() - LONGEST_PROLOG)
        for number, details in snapshot.details.items():
            asks, cells = names.is_among(details.requests), tuple[str, ...]()
            with suppress(Refused):
                ask = jobs.wanted(pool.name, pool.settings, details)
                # A note alone may be anybody's.
                asks = asks or (names.host in details.requests and bool(ask))
                cells = pool.layout.known(ask.ids) if isinstance(ask, Ask) and ask.ids else ()
            for row in snapshot.rows[number] if asks else ():
                job = f"{number}.{row.tasks}"
                if row.is_pending or job in known:
                    continue
                if not self._rules.ledger.has_history(pool.name, job, row.since):
                    found[job] = _Stranger(row.owner, cells, row.since < past_prolog)
        return found
