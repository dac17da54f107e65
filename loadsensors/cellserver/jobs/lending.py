"""Which lease a job waits on, and what keeps the job from it. No I/O.

A job borrows a kept lease that it names. It also borrows its owner's booking, once that has begun,
if it names cells of that booking.
"""

from loadsensors.cells.model import Ask, Lease
from loadsensors.cellserver.leases import calendar
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.errors import Refused
from loadsensors.gridengine.requests import JobDetails
from loadsensors.text import ranges
from loadsensors.text.moments import when

#: A job that has not named the booking which it borrows gets the booking's id with this suffix.
#: So a script that releases `$LOADSENSORS_LEASE` does not end its owner's booking.
LOAN = ".loan"


def owned(rules: LeaseRules, pool: PoolState, owner: str, lease_id: str) -> Lease:
    """The lease or booking that a job names. Raises Refused if the job can never have it."""
    lease = rules.bookings.get(lease_id) or rules.leases.get(lease_id)
    if not lease or lease.pool != pool.name or lease.ending or lease.state == "releasing":
        fate = rules.endings.describe(lease_id)
        raise Refused(f"the pool {pool.name} has no lease {lease_id}; {fate}")
    if lease.owner != owner:
        raise Refused(f"the lease {lease_id} is {lease.owner}'s")
    if lease_id.startswith(calendar.RESERVATION):
        raise Refused(f"{lease_id} is an advance reservation; submit the job with -ar")
    return lease


def awaited(rules: LeaseRules, pool: PoolState, owner: str, ask: Ask | str) -> Lease | None:
    if isinstance(ask, str):
        lease = rules.bookings.get(ask) or rules.leases.get(ask)
        is_shared = lease and (lease.keep or lease.was_booked or lease.state == "booked")
    else:
        cells = named(pool, ask)
        lease = pool.holders.get(cells[0]) if cells else None
        is_shared = lease and lease.was_booked and set(cells) <= set(lease.cells)
    if not lease or not is_shared or (lease.pool, lease.owner) != (pool.name, owner):
        return None
    is_over = lease.ending or lease.state == "releasing" or (lease.job and not lease.is_lent)
    return None if is_over or lease.id.startswith(calendar.RESERVATION) else lease


def for_job(rules: LeaseRules, pool: PoolState, job: JobDetails, ask: Ask | str) -> Lease | None:
    """A job in an advance reservation gets the cells that it names from that reservation."""
    is_ours = isinstance(ask, str) or not job.reservation
    return awaited(rules, pool, job.owner, ask) if is_ours else None


def named(pool: PoolState, ask: Ask | str) -> tuple[str, ...]:
    """The cells that a job asks for by their ids."""
    return pool.layout.known(ask.ids) if isinstance(ask, Ask) and ask.ids else ()


def obstacle(pool: PoolState, lease: Lease, cells: tuple[str, ...], seconds: float) -> str | None:
    """Why a job of that length cannot start on the lease now. `cells` are those that it named."""
    if lease.state == "booked" and lease.since > pool.now():
        return f"the booking {lease.id} begins at {when(lease.since)}"
    if lease.state != "held":
        return f"the booking {lease.id} is late, since its cells are not ready"
    if lease.job:
        return f"job {lease.job} is running on the lease {lease.id}"
    if (lease.expires or 0) <= pool.now():
        return f"the lease {lease.id} has expired"
    if unusable := pool.layout.cells(pool.layout.mask(cells or lease.cells) & ~pool.usable):
        return f"the lease {lease.id} has {ranges.fold(unusable)} out of service"
    return booked_against(pool, lease, seconds)


def booked_against(pool: PoolState, lease: Lease, seconds: float) -> str | None:
    """Says which other user's booking a job of that length would run into."""
    now, cells = pool.now(), pool.layout.mask(lease.cells)
    end = calendar.expected_end(now, seconds)
    if not (bookings := pool.calendar.during(now, end, cells, but=lease.owner)):
        return None
    return f"{pool.calendar.describe(bookings, cells)}; give the job an h_rt that ends before that"
