"""A pool's bookings. Each keeps its cells from whatever would still have them as it begins."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from math import inf
from operator import or_
from typing import NamedTuple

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


class _Outlook(NamedTuple):
    """The bookings that are not over, in order. It holds until any booking begins or ends."""

    made_at: float
    good_until: float
    starts: list[float]
    #: The cells of none of them, of the first, of the first two, and so on.
    cells: list[int]


class Calendar:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._bookings: dict[str, tuple[Lease, int]] = {}
        self._of_user = defaultdict[str, dict[str, Lease]](dict)
        #: By the user whose bookings are left out.
        self._outlooks: dict[str, _Outlook] = {}

    def __iter__(self) -> Iterator[Lease]:
        return iter(sorted((each for each, _ in self._bookings.values()), key=lambda b: b.since))

    def __len__(self) -> int:
        return len(self._bookings)

    def add(self, booking: Lease) -> None:
        self._bookings[booking.id] = booking, self._layout.mask(booking.cells)
        self._outlooks.clear()
        for user in booking.counts_for:
            self._of_user[user][booking.id] = booking

    def remove(self, booking: Lease) -> None:
        self._outlooks.clear()
        for user in self._bookings.pop(booking.id)[0].counts_for:
            self._of_user[user].pop(booking.id, None)

    def counting_for(self, user: str) -> Iterable[Lease]:
        return self._of_user.get(user, {}).values()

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

    def kept_from_now(self, now: float, end: float, but: str = "") -> int:
        """The same as `kept`, for the line, which asks it for each place."""
        outlook = self._outlooks.get(but)
        if not outlook or not outlook.made_at <= now < outlook.good_until:
            ahead = sorted(self.during(now, inf, but=but), key=lambda booking: booking.since)
            cells = accumulate((self.cells_of(booking.id) for booking in ahead), or_, initial=0)
            moments = (at for b, _ in self._bookings.values() for at in (b.since, b.latest_end))
            good_until = min((at for at in moments if at > now), default=inf)
            starts = [booking.since for booking in ahead]
            outlook = self._outlooks[but] = _Outlook(now, good_until, starts, list(cells))
        return outlook.cells[bisect_left(outlook.starts, end)]

    def describe(self, bookings: Iterable[Lease], asked: int) -> str:
        """The first of them, with those of its cells that were asked for."""
        first = min(bookings, key=lambda each: each.since)
        cells = ranges.fold(self._layout.cells(self.cells_of(first.id) & asked))
        period = f"from {when(first.since)} until {when(first.latest_end)}"
        return f"{first.owner} has booked {cells} {period}"
