"""When to wake the scheduler for items that a job has given back.

The items' capacity does not change, and qmaster hears of the job's end up to a second after we do.
"""

from collections.abc import Mapping
from contextlib import suppress
from time import monotonic

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import qhost

LOOK_EVERY = 0.1
PATIENCE = 2.0


class EndedJobs:
    def __init__(self, host: str) -> None:
        self._host, self._until = host, 0.0
        self._booked: Mapping[str, int] = {}
        #: By consumable: how many qmaster should come to show as left.
        self.awaited: dict[str, int] = {}

    def note(self, free: Mapping[str, int], booked: Mapping[str, int]) -> None:
        if ended := {n: free[n] for n in booked if booked[n] < self._booked.get(n, 0)}:
            self.awaited, self._until = ended, monotonic() + PATIENCE
        self._booked = booked

    def have_arrived(self) -> bool:
        """True once after each job's end. It asks qmaster."""
        with suppress(GridEngineError, ValueError):
            if monotonic() < self._until and not self._are_shown():
                return False
        self.awaited = {}
        return True

    def _are_shown(self) -> bool:
        hosts = qhost.values(self.awaited, only=self._host, timeout=PATIENCE).values()
        left = {name: text for host in hosts for name, text in host.values.items()}
        return all(float(left.get(name, 0)) >= count for name, count in self.awaited.items())
