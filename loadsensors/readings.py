"""What a probe declares (complexes) and what it measures (readings)."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Literal

from msgspec import Struct

Value = int | float | bool | str
Per = Literal["slot", "job", "host"]
Scope = Literal["host", "global"]


class ValueType(Enum):
    """Grid Engine's types for a complex."""

    INT = "INT"
    DOUBLE = "DOUBLE"
    MEMORY = "MEMORY"
    TIME = "TIME"
    BOOL = "BOOL"
    STRING = "STRING"
    CSTRING = "CSTRING"
    RESTRING = "RESTRING"
    HOST = "HOST"

    @property
    def numeric(self) -> bool:
        return self.value in ("INT", "DOUBLE", "MEMORY", "TIME")


INT, DOUBLE, MEMORY, TIME = ValueType.INT, ValueType.DOUBLE, ValueType.MEMORY, ValueType.TIME
BOOL, STRING = ValueType.BOOL, ValueType.STRING


@dataclass(frozen=True)
class Complex:
    """A resource that Grid Engine must know by name."""

    name: str
    type: ValueType = INT
    _: KW_ONLY
    consumable: bool = False
    per: Per = "slot"
    #: The most of a consumable that there can be, where the config says.
    capacity: Value | None = None
    requestable: Literal["YES", "NO", "FORCED"] = "YES"
    #: How a request is compared with the value. The default is <= for numbers, else ==.
    relation: str | None = None
    #: None keeps what the site has set.
    urgency: int | None = None
    #: Its readings have `ids`, so a site may define it as an RSMAP.
    has_ids: bool = False
    #: Those ids count from 0, so their number tells them.
    is_numbered: bool = False


class Reading(Struct, frozen=True):
    """One measured value."""

    name: str
    value: Value
    #: What Grid Engine may hand out of a consumable, including what its jobs hold now.
    capacity: Value | None = None
    #: Reported in place of `value` while a pushed capacity is in force.
    total: Value | None = None
    #: `global` or another host, where the value is not for the probe's own scope.
    host: str | None = None
    #: The things that make up `capacity`, by every id that a site's RSMAP may have for them.
    ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fault:
    """Part of a sample that could not be measured. The probe is failing; its readings count."""

    reason: str


def counted_complexes(
    name: str, per: Per = "slot", most: int | None = None, *, has_ids: bool = False
) -> list[Complex]:
    """The three complexes of a thing that is counted out."""
    return [
        Complex(name, consumable=True, per=per, capacity=most, has_ids=has_ids),
        Complex(f"{name}_free"),
        Complex(f"{name}_total"),
    ]
