"""What a worker sends, and what is kept of it. Times are CLOCK_MONOTONIC, the same host-wide."""

from typing import Literal

from msgspec import Struct

from loadsensors.gridengine.wire import LoadValue


class Offer(Struct, array_like=True):
    """What to push for one consumable."""

    host: str
    name: str
    capacity: str
    #: Its load value while the capacity is in force.
    total: str
    ids: tuple[str, ...] = ()


class Sample(Struct, kw_only=True, omit_defaults=True):
    """One run of a probe."""

    finished_at: float
    seconds: float = 0.0
    #: None if the probe failed as a whole, so that its earlier values stand until they expire.
    values: list[LoadValue] | None = None
    offers: list[Offer] = []
    error: str | None = None
    #: The probe's host groups turned out not to include this host.
    elsewhere: bool = False
    #: The worker asks to be replaced.
    last: bool = False
    #: No sample: it only says that the first one begins now.
    is_warm_up: bool = False
    #: No sample: it only says which entry of `on_hosts` the worker goes by.
    is_choice: bool = False
    variant: int | None = None
    explanation: list[str] = []
    traceback: str | None = None

    def differs(self, other: "Sample") -> bool:
        return (
            self.values != other.values
            or self.offers != other.offers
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
    pushed: bool = False
    #: Values that are no consumables, and are pushed all the same.
    pushed_counts: list[str] = []
    values: list[LoadValue] = []
    offers: list[Offer] = []
    read_at: float | None = None
    seconds: float | None = None
    error: str | None = None
    failures: int = 0
    answered: bool = False
    elsewhere: bool = False


class Push(Struct, kw_only=True, frozen=True):
    """How pushing goes."""

    #: The consumables whose capacity the last read-back confirmed.
    in_force: list[str] = []
    #: The global probes that another host pushes.
    standby: list[str] = []
    problem: str | None = None


NO_SERVICE = Push(problem="no service")


class Request(Struct):
    """A client's one message to the service."""

    want: Literal["readings", "snapshot", "hook"]
    #: Of a hook, as loadsensors-client encodes them.
    arguments: str = ""


class Origin(Struct, frozen=True):
    """Which config a program runs."""

    source: str
    checksum: int

    def agrees_with(self, other: "Origin") -> bool:
        """One file is taken up at different moments, and a copy is as good."""
        return self.source == other.source or self.checksum == other.checksum


class Update(Struct, kw_only=True, omit_defaults=True):
    """The service's message to a client. An empty one says that the service is alive."""

    #: It replaces all that the client knew.
    whole: bool = False
    states: list[ProbeState] = []
    push: Push | None = None
    faults: list[str] = []
    #: With `whole`. The first release does not say.
    origin: Origin | None = None
