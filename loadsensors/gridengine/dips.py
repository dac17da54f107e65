"""A count that has fallen, and may rise again soon. No I/O."""

#: A dip of up to a minute must not cost a job its reservation. We may see its end a little late.
LONGEST = 65.0


class Dip:
    def __init__(self) -> None:
        self._count = 0
        #: Each count that we have fallen from, and when.
        self._falls: dict[int, float] = {}

    def highest(self, count: int, now: float) -> int:
        """The highest count lately, given the present one."""
        if count < self._count:
            self._falls[self._count] = now
        self._count = count
        self._falls = {high: at for high, at in self._falls.items() if 0 <= now - at < LONGEST}
        return max([count, *self._falls])
