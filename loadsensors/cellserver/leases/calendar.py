"""A pool's bookings. Each keeps its cells from whatever would still have them as it begins."""

import time
from collections.abc import Iterable, Iterator

from loadsensors.cells.model import Lease
from loadsensors.cells.picking import Layout

#: With its number, the id of an advance reservation's booking. That never becomes a lease: the
#: reservation's jobs take theirs from it.
RESERVATION = "ar-"


class Calendar:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._bookings: dict[str, tuple[Lease, int]] = {}

    def __iter__(self) -> Iterator[Lease]:
        return iter(sorted((each for each, _ in self._bookings.values()), key=lambda b: b.since))

    def __bool__(self) -> bool:
        return bool(self._bookings)

    def add(self, booking: Lease) -> None:
        self._bookings[booking.id] = booking, self._layout.mask(booking.cells)

    def remove(self, booking: Lease) -> None:
        del self._bookings[booking.id]

    def cells_of(self, booking_id: str | None) -> int:
        return self._bookings[booking_id][1] if booking_id in self._bookings else 0

    def during(self, start: float, end: float, cells: int = -1) -> list[Lease]:
        """Those that have any of these cells at some time in between."""
        return [
            booking
            for booking, own in self._bookings.values()
            if own & cells and booking.since < end and start < booking.latest_end
        ]

    def kept(self, start: float, end: float) -> int:
        kept = 0
        for booking in self.during(start, end):
            kept |= self._bookings[booking.id][1]
        return kept

    @staticmethod
    def describe(bookings: Iterable[Lease]) -> str:
        first = min(bookings, key=lambda each: each.since)
        begins = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(first.since))
        more = " and more" * (len(first.cells) > 1)
        return f"{first.owner} has booked {first.cells[0]}{more} from {begins}"
