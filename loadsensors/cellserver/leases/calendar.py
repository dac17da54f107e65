"""A pool's bookings. Each keeps its cells from whatever would still have them as it begins."""

from collections.abc import Iterable, Iterator
from math import inf

from loadsensors.cells.model import Lease
from loadsensors.cells.picking import Layout
from loadsensors.text import ranges
from loadsensors.text.moments import when

#: With its number, the id of an advance reservation's booking. That never becomes a lease: the
#: reservation's jobs take theirs from it.
RESERVATION = "ar-"
#: A job with no time limit keeps off the cells of a booking that begins within so many seconds.
NEAR = 86400.0


def expected_end(start: float, seconds: float) -> float:
    """Else one booking for next year would stop every job that has no limit."""
    return start + (NEAR if seconds == inf else seconds)


class Calendar:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._bookings: dict[str, tuple[Lease, int]] = {}

    def __iter__(self) -> Iterator[Lease]:
        return iter(sorted((each for each, _ in self._bookings.values()), key=lambda b: b.since))

    def __len__(self) -> int:
        return len(self._bookings)

    def add(self, booking: Lease) -> None:
        self._bookings[booking.id] = booking, self._layout.mask(booking.cells)

    def remove(self, booking: Lease) -> None:
        del self._bookings[booking.id]

    def cells_of(self, booking_id: str | None) -> int:
        return self._bookings[booking_id][1] if booking_id in self._bookings else 0

    def during(self, start: float, end: float, cells: int = -1, but: str = "") -> list[Lease]:
        """Those that have any of these cells at some time in between.

        `but` leaves out this user's own, unless they are due or are advance reservations.
        """
        return [
            booking
            for booking, own in self._bookings.values()
            if own & cells and booking.since < end and start < booking.latest_end
            if booking.owner != but or booking.since <= start or booking.id.startswith(RESERVATION)
        ]

    def kept(self, start: float, end: float, but: str = "") -> int:
        kept = 0
        for booking in self.during(start, end, but=but):
            kept |= self._bookings[booking.id][1]
        return kept

    def describe(self, bookings: Iterable[Lease], asked: int) -> str:
        """The first of them, with those of its cells that were asked for."""
        first = min(bookings, key=lambda each: each.since)
        cells = ranges.fold(self._layout.cells(self.cells_of(first.id) & asked))
        period = f"from {when(first.since)} until {when(first.latest_end)}"
        return f"{first.owner} has booked {cells} {period}"
