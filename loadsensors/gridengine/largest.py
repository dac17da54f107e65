"""The most that any one host has of a counted thing, for a JSV, which must answer at once."""

from contextlib import suppress
from math import inf
from time import monotonic

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import qhost

TIMEOUT = 1.0
LIFETIME = 300.0


class LargestHosts:
    def __init__(self) -> None:
        self._known: dict[str, tuple[float, float]] = {}

    def of(self, name: str) -> float:
        """Infinite if no host has said."""
        asked_at, most = self._known.get(name, (-inf, inf))
        if monotonic() - asked_at > LIFETIME:
            with suppress(GridEngineError, ValueError):
                hosts = qhost.resources([total := f"{name}_total"], None, TIMEOUT).values()
                most = max((float(own[total]) for own in hosts if total in own), default=inf)
            self._known[name] = monotonic(), most
        return most
