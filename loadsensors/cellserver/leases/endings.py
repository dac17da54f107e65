"""How the latest leases and bookings ended, for whoever still names one."""

from loadsensors.text.moments import when

MOST = 10_000


class Endings:
    def __init__(self) -> None:
        #: By id, the oldest first.
        self._outcomes: dict[str, tuple[float, str]] = {}

    def add(self, lease_id: str, at: float, outcome: str) -> None:
        self._outcomes[lease_id] = at, outcome
        if len(self._outcomes) > MOST:
            del self._outcomes[next(iter(self._outcomes))]

    def describe(self, lease_id: str) -> str:
        if lease_id not in self._outcomes:
            return "it may have ended"
        at, outcome = self._outcomes[lease_id]
        return f"it ended at {when(at)} ({outcome})"
