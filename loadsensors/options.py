"""How a dataclass describes its options, once, for the config reader and for the manual."""

import dataclasses
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

from loadsensors.text import ranges, units


@dataclass(frozen=True)
class Doc:
    """Health a field as an option, and says what it is for."""

    text: str


@dataclass(frozen=True)
class Parse:
    """How the text in a config becomes the option's value. Bad text raises ValueError."""

    function: Callable[[str], Any]
    label: str
    #: For an option that may also be written as a list.
    from_list: Callable[[list[str]], Any] | None = None


class KeysSuffice:
    """Health a mapping that may be written as a list of its keys, or as one key."""


class OptionError(ValueError):
    """Raised by a `check()` method, so that the message points at the option's line."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    doc: str
    required: bool
    #: Text that is read as if it stood in the config, else the field's own default.
    default: object


def _command(words: list[str]) -> tuple[str, ...]:
    if not words or not words[0]:
        raise ValueError("expected a command")
    return tuple(words)


Count = Annotated[int, Parse(units.parse_count, "count")]
Duration = Annotated[float, Parse(units.parse_duration, "duration")]
Size = Annotated[int, Parse(units.parse_size, "size")]
Hosts = Annotated[
    tuple[str, ...], Parse(ranges.expand, "names", lambda names: ranges.expand(" ".join(names)))
]
CommandLine = Annotated[
    tuple[str, ...], Parse(lambda line: _command(shlex.split(line)), "command", _command)
]

_hints_of = cache(get_type_hints)


def options_of(cls: Any) -> dict[str, Option]:
    """The documented fields of a dataclass. Its `defaults` may give any of them a default."""
    hints = _hints_of(cls, include_extras=True)
    defaults: dict[str, str] = getattr(cls, "defaults", {})
    options = {}
    for field in dataclasses.fields(cls):
        docs = [note for note in get_args(hints[field.name]) if isinstance(note, Doc)]
        if not docs:
            continue
        missing = dataclasses.MISSING
        default = defaults.get(field.name, field.default)
        options[field.name] = Option(
            field.name,
            hints[field.name],
            docs[-1].text,
            required=default is missing and field.default_factory is missing,
            default=None if default is missing else default,
        )
    return options
