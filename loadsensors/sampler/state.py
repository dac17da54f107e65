"""What a worker sends, and what is kept of it. Times are CLOCK_MONOTONIC, the same host-wide."""

from msgspec import Struct

from loadsensors.gridengine.wire import LoadValue


class Sample(Struct, kw_only=True, omit_defaults=True):
    """One run of a probe."""

    finished_at: float
    seconds: float = 0.0
    #: None if the probe failed as a whole, so that its earlier values stand until they expire.
    values: list[LoadValue] | None = None
    error: str | None = None
    #: The probe's host groups turned out not to include this host.
    elsewhere: bool = False
    #: The worker asks to be replaced.
    last: bool = False
    explanation: list[str] = []
    traceback: str | None = None

    def differs(self, other: "Sample") -> bool:
        return (
            self.values != other.values
            or self.error != other.error
            or self.elsewhere != other.elsewhere
            or self.explanation != other.explanation
        )


class ProbeState(Struct, kw_only=True):
    name: str
    kind: str
    critical: bool
    lifetime: float
    #: What its consumables report while there is no reading.
    zeros: list[LoadValue]
    values: list[LoadValue] = []
    read_at: float | None = None
    seconds: float | None = None
    error: str | None = None
    failures: int = 0
    answered: bool = False
    elsewhere: bool = False
