"""Each advance reservation of cells is a booking, whose cells only its own jobs get."""

from collections.abc import Mapping

from msgspec.structs import replace

from loadsensors.cells import jobs
from loadsensors.cells.jobs import PoolNames
from loadsensors.cells.model import Ask, Code
from loadsensors.cellserver.leases import bookings, calendar
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules, terms
from loadsensors.errors import Busy, Refused
from loadsensors.gridengine.reservations import Reservation
from loadsensors.text import ranges


def booking_id(pool: PoolState, reservation: int) -> str | None:
    return f"{calendar.RESERVATION}{reservation}-{pool.name}" if reservation else None


def is_uncounted(pool: PoolState, booking: str | None) -> bool:
    """Whether it named its cells, and reserved no count that its jobs could ask for."""
    return bool(pool.calendar.cells_of(booking)) and booking not in pool.counted_bookings


def follow(rules: LeaseRules, pool: PoolState, reservations: Mapping[int, Reservation]) -> None:
    by_id = {booking_id(pool, number) or "": each for number, each in reservations.items()}
    pool.counted_bookings = {id for id, each in by_id.items() if pool.name in each.requests}
    for booking in pool.calendar:
        if booking.id.startswith(calendar.RESERVATION) and booking.id not in by_id:
            bookings.cancel(rules, booking, "reservation deleted")
    trouble = None
    for reservation in reservations.values():
        try:
            _book(rules, pool, reservation)
        except Refused as error:
            trouble = str(error)
    rules.set_trouble(pool, Code.RESERVATION_UNMET, trouble)


def admit(rules: LeaseRules, pool: PoolState, reservation: Reservation, ask: Ask) -> list[str]:
    """The consumables that a job in it may ask for. Raises Refused if the job could never start."""
    names, about = PoolNames(pool.name), f"advance reservation {reservation.number}"
    if not names.is_among(reservation.requests):
        cure = f"qrsub -l {pool.name}=N, or qrsub -l {names.ids}=ID+ID"
        raise Refused(f"{about} has no cells of the pool {pool.name}; make one with {cure}")
    if ask.ids or pool.name not in reservation.requests:
        _book(rules, pool, reservation)
        booked = pool.calendar.cells_of(booking_id(pool, reservation.number))
        if not ask.ids or not any(pool.layout.wish(ask).offers(booked)):
            has = f"{about} has {ranges.fold(pool.layout.cells(booked)) or 'no cells'}"
            raise Refused(f"{has}; name some of those with -l {names.ids}=ID+ID")
    return list(reservation.requests)


def _book(rules: LeaseRules, pool: PoolState, reservation: Reservation) -> None:
    id, start = booking_id(pool, reservation.number), max(reservation.start, rules.now())
    if id in rules.bookings or start >= reservation.end:
        return
    about = f"advance reservation {reservation.number}"
    try:
        if ask := _asked_by(PoolNames(pool.name), reservation):
            wanted = replace(terms(reservation.owner, reservation.end - start, about), id=id)
            bookings.book(rules, pool, pool.layout.wish(ask), wanted, start)
    except (Busy, Refused) as error:
        raise Refused(
            f"{about} of {reservation.owner} has no cells: {error}; "
            "qrdel it, and find a time with `loadsensors cells offers --from`"
        ) from None


def _asked_by(names: PoolNames, reservation: Reservation) -> Ask | None:
    """No JSV sees a qrsub, so its requests are as they were typed."""
    if ids := reservation.requests.get(names.ids):
        return Ask(ids=(ids,))
    if named_set := reservation.requests.get(names.set):
        return Ask(set=named_set)
    one_cell = {names.pool: "1"} if names.where in reservation.requests else {}
    return jobs.asked_in(names, one_cell | reservation.requests)
