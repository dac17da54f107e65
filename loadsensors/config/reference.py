"""The options as the manual and `loadsensors kinds` show them."""

import inspect
from dataclasses import dataclass
from enum import Enum

from loadsensors.config.convert import label
from loadsensors.options import Option, options_of
from loadsensors.probes import kinds
from loadsensors.probes.base import Probe
from loadsensors.text.units import format_duration, format_size


@dataclass(frozen=True)
class OptionRow:
    name: str
    type: str
    default: str
    doc: str


@dataclass(frozen=True)
class Section:
    name: str
    doc: str
    options: list[OptionRow]


_ADDED = [
    OptionRow(
        "min", "number", "", "It fails while NAME is less. `{complex: limit}` bounds other values."
    ),
    OptionRow("max", "number", "", "It fails while NAME is more. The same forms as `min`."),
    OptionRow("on_hosts", "mapping", "", "`hosts: {option: value}`: other options on those hosts."),
]


def rows(cls: type) -> list[OptionRow]:
    own = [OptionRow(o.name, label(o.type), _default(o), o.doc) for o in options_of(cls).values()]
    return own + _ADDED * (cls is Probe)


def of_kind(kind: str) -> Section:
    """A kind's own options, and the common ones for which it has another default."""
    cls, common = kinds.load(kind), rows(Probe)
    own = [row for row in rows(cls) if row not in common]
    summary = " ".join((inspect.getdoc(cls) or "").partition("\n\n")[0].split())
    return Section(kind, summary, sorted(own, key=lambda row: row.default != "required"))


def _default(option: Option) -> str:
    default = option.default
    if option.required:
        return "required"
    if isinstance(default, bool):
        return str(default).lower()
    if isinstance(default, int | float) and label(option.type) in ("size", "duration"):
        return format_size(default) if label(option.type) == "size" else format_duration(default)
    if isinstance(default, tuple):
        return ", ".join(map(str, default))
    return default.name if isinstance(default, Enum) else "" if default is None else str(default)
