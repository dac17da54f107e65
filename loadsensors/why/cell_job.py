"""Why a job has its cells, or waits for them, in plain words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from loadsensors.cells import jobs
from loadsensors.cells.model import Ask, Code, Lease
from loadsensors.errors import GridEngineError, NotFound, Refused
from loadsensors.gridengine import qhost
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.requests import JobDetails
from loadsensors.text import ranges
from loadsensors.why import hosts as why_hosts
from loadsensors.why.cells import latest_turn, obstacles

if TYPE_CHECKING:
    from loadsensors.cellserver.jobs.parking import Parking
    from loadsensors.cellserver.jobs.snapshot import Snapshot
    from loadsensors.cellserver.jobs.turns import Turns
    from loadsensors.cellserver.leases.line import Place
    from loadsensors.cellserver.leases.pool_state import PoolState

MOST_REFUSALS_SHOWN = 8


class OnLease(NamedTuple):
    """The lease or the booking on which a job waits for its turn."""

    lease: Lease
    obstacle: str | None


FindLease = Callable[["PoolState", JobDetails, Ask | str], OnLease | None]


def explain(
    number: int,
    snapshot: Snapshot,
    turns: Mapping[PoolState, Turns],
    parking: Parking,
    find_lease: FindLease,
) -> list[str]:
    if number not in snapshot.details:
        raise NotFound(f"qmaster does not know job {number}; see `loadsensors cells history`")
    lines = [
        line
        for pool, own in turns.items()
        for line in _in_pool(number, snapshot, pool, parking, own, find_lease)
    ]
    return lines or [f"Job {number} has not asked for cells."]


def awaited_pools(number: int, snapshot: Snapshot, pools: list[PoolState]) -> list[str]:
    if not any(row.is_pending for row in snapshot.rows[number]):
        return []
    asked = snapshot.details[number].requests
    return [pool.name for pool in pools if jobs.PoolNames(pool.name).is_among(asked)]


def on_hosts(number: int, pools: list[str]) -> list[str]:
    """What is wrong with the hosts that could run it. It asks qmaster."""
    tags = {jobs.PoolNames(pool).host for pool in pools}
    try:
        hosts = qhost.values([*why_hosts.NAMES, *tags])
    except GridEngineError as error:
        return [f"Its hosts cannot be checked: {error}"]
    own = {name: host for name, host in hosts.items() if tags <= host.values.keys()}
    return why_hosts.for_job(number, pools, own)


def _in_pool(
    number: int,
    snapshot: Snapshot,
    pool: PoolState,
    parking: Parking,
    turns: Turns,
    find_lease: FindLease,
) -> Iterator[str]:
    def is_own(job: str | None) -> bool:
        return job is not None and job.partition(".")[0] == str(number)

    leases = [each for each in pool.leases() if is_own(each.job)]
    for lease in leases:
        has = "has" if lease.run else "waits to start, and has reserved"
        yield f"Job {lease.job} {has} {ranges.fold(lease.cells)}, as lease {lease.id}."
    details = snapshot.details[number]
    pending = [row for row in snapshot.rows[number] if row.is_pending]
    try:
        ask = jobs.wanted(pool.name, pool.settings, details)
        if ask and not pending and not leases:
            yield f"Job {number} is starting or ending, or has given its cells back."
        if ask and pending and (awaited := find_lease(pool, details, ask)):
            yield from _on_lease(number, pool, awaited, pending)
            return
        if isinstance(ask, str) and pending and not leases:
            yield f"Job {number} cannot have the lease {ask}; its output file says why."
        if not pending or not isinstance(ask, Ask):
            return
        wish = pool.layout.wish(ask)
        pool.require_within_limits(details.owner, wish.count, details.longest_run)
    except Refused as error:
        yield f"Job {number} can never start: {error}."
        return

    yield f"Job {number} waits for {wish.text} of the pool {pool.name}."
    own = parking.place_for(pool, wish, details, str(number))
    rank = own.rank
    in_line = turns.place_of(number) or next((p for p in pool.line.places if is_own(p.job)), None)
    own.offered = in_line.offered if in_line else () if pool.settings.offers else None
    if in_line and in_line.never:
        yield f"It can never start: {in_line.never}."
        return
    if _has_turn(pool, own, in_line, details):
        yield "Its cells are free, so it is about to start, or waits for something else."
        if in_line and in_line.stands_back:
            yield "It has left its turn unused, so others may take these cells."
    else:
        yield f"In its way: {obstacles(pool, own)}."
        for lease in pool.leases():
            if (
                lease.keep
                and lease.owner == details.owner
                and wish.is_exact
                and pool.layout.mask(lease.cells) & wish.eligible
            ):
                request = f"{jobs.PoolNames(pool.name).lease}={lease.id}"
                yield f"Its owner keeps these cells. A job runs on them with -l {request}."
        if in_line and in_line.stands_back:
            yield "It has left a turn unused, and so stands behind all others for a while."
        if jobs.takes_turns(pool.name, details):  # For the others, the scheduler decides.
            yield latest_turn(pool, in_line)
    refusals = [each for each in pool.refusals.among(wish.eligible).items() if wish.among(each[:1])]
    for cells, refusal in refusals[-MOST_REFUSALS_SHOWN:]:
        refused = ranges.fold(pool.layout.cells(cells))
        yield f"The hardware manager refused {refused}: {refusal.words}"
    if len(refusals) > MOST_REFUSALS_SHOWN:
        yield f"It has refused {len(refusals) - MOST_REFUSALS_SHOWN} more sets lately."
    ahead = {
        place.job.partition(".")[0] if place.job else id(place)
        for place in pool.line.places
        if place.rank < rank and place.wish.eligible & wish.eligible
    }
    rivals = _rivals(snapshot, pool, wish.eligible)
    ahead.update(str(rival.number) for rival in rivals if parking.order.rank(rival) < rank)
    yield f"It is number {len(ahead) + 1} in line for these cells."
    if any(is_own(place.job) and parking.is_holding(place.job or "") for place in pool.line.places):
        yield "The cell server holds it (hqw), and lifts that hold when its turn comes."
    elif not any(row.can_start for row in pending):
        yield f"It is held or in error ({pending[0].state}), and keeps no cell from anybody."
    if problem := pool.troubles.get(Code.MIRROR_FAILED):
        yield f"The cell server {problem}"


def _on_lease(number: int, pool: PoolState, awaited: OnLease, pending: list[Row]) -> Iterator[str]:
    lease, obstacle = awaited
    yield f"Job {number} waits for its turn on {ranges.fold(lease.cells)}, as lease {lease.id}."
    place = next((each.place for each in pool.borrowers if each.job == str(number)), 1)
    can_start = any(row.can_start for row in pending)
    if obstacle:
        yield f"In its way: {obstacle}."
    elif place == 1 and can_start:
        yield "The lease is idle, so the job is about to start, or waits for something else."
    if can_start:
        yield f"It is number {place} in line for this lease."
    else:
        yield f"It is held or in error ({pending[0].state}), and so other jobs go first."
    if problem := pool.troubles.get(Code.MIRROR_FAILED):
        yield f"The cell server {problem}"


def _has_turn(pool: PoolState, own: Place, in_line: Place | None, details: JobDetails) -> bool:
    if jobs.takes_turns(pool.name, details):
        return any(turn.offer and turn.place is in_line for turn in pool.turns())
    if in_line:
        return in_line in pool.in_turn()
    hidden = pool.earmarked | (0 if own.books_cells else pool.booked_away)
    return bool(own.best(pool.free & ~hidden))


def _rivals(snapshot: Snapshot, pool: PoolState, cells: int) -> Iterator[JobDetails]:
    for row, details in snapshot.pending():
        with suppress(Refused):
            ask = jobs.wanted(pool.name, pool.settings, details)
            if row.can_start and isinstance(ask, Ask) and pool.layout.wish(ask).eligible & cells:
                yield details
