"""The server's time of day, which an administrator or NTP may step at any moment."""

import time
from collections.abc import Callable

#: A smaller difference is no step.
LEAST_STEP = 1.0
#: A step forward may be a mistake that is soon undone. It is believed after so long.
SETTLING = 300.0


def since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    """A step takes effect only in `follow`, so that the leases can be moved at the same moment."""

    def __init__(
        self,
        wall: Callable[[], float] = time.time,
        steady: Callable[[], float] = since_boot,
    ) -> None:
        self._wall, self._steady = wall, steady
        self._offset = wall() - steady()
        #: When each recent step was followed, with the offset before it.
        self._earlier: list[tuple[float, float]] = []

    def __call__(self) -> float:
        wall, unstepped = self._wall(), self._steady() + self._offset
        return wall if abs(wall - unstepped) < LEAST_STEP else unstepped

    def step(self) -> float:
        """By how many seconds the system's clock has been set, since the last `follow`."""
        step = self._wall() - self._steady() - self._offset
        return step if abs(step) >= LEAST_STEP else 0.0

    def follow(self, step: float) -> None:
        self._earlier.append((self._steady(), self._offset))
        self._offset += step

    def at_least(self) -> float:
        """The time for what cannot be undone, such as the start or the end of a booking."""
        now = self._steady()
        self._earlier = [(at, offset) for at, offset in self._earlier if now - at < SETTLING]
        return min([self(), *(now + offset for _, offset in self._earlier)])
