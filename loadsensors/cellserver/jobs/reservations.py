"""Each advance reservation of cells is a booking, whose cells only its own jobs get."""

from collections.abc import Mapping

from msgspec.structs import replace

from loadsensors.cells import jobs
from loadsensors.cells.model import Code
from loadsensors.cellserver.leases import bookings, calendar
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules, terms
from loadsensors.errors import Busy, Refused
from loadsensors.gridengine.reservations import Reservation


def booking_id(pool: PoolState, reservation: int) -> str | None:
    return f"{calendar.RESERVATION}{reservation}-{pool.name}" if reservation else None


def follow(rules: LeaseRules, pool: PoolState, reservations: Mapping[int, Reservation]) -> None:
    by_id = {booking_id(pool, number): each for number, each in reservations.items()}
    for booking in pool.calendar:
        if booking.id.startswith(calendar.RESERVATION) and booking.id not in by_id:
            bookings.cancel(rules, booking, "reservation deleted")
    trouble = None
    for id, each in by_id.items():
        start = max(each.start, rules.now())
        try:
            ask = jobs.asked_in(jobs.PoolNames(pool.name), each.requests)
            if ask and id not in rules.bookings and start < each.end:
                note = f"advance reservation {each.number}"
                wanted = replace(terms(each.owner, each.end - start, note), id=id)
                bookings.book(rules, pool, pool.layout.wish(ask), wanted, start)
        except (Busy, Refused) as error:
            trouble = (
                f"advance reservation {each.number} of {each.owner} has no cells: {error}; "
                "qrdel it, and find a time with `loadsensors cells offers --from`"
            )
    rules.set_trouble(pool, Code.RESERVATION_UNMET, trouble)
