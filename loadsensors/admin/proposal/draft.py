"""A config as commented YAML. The site's names and paths stay text in it. No I/O."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import yaml

from loadsensors.text import printable

Value = str | int | bool | tuple[str, ...] | Mapping[str, str | int]
WIDTH = 100


@dataclass
class Setting:
    """One `key: value`, or a key with settings under it."""

    key: str
    value: "Value | list[Setting]"
    comments: list[str] = field(default_factory=list)
    #: Why it is written as a comment. None if it is in force.
    off: str | None = None

    def lines(self, indent: str = "") -> Iterator[str]:
        yield from comment([*self.comments, *filter(None, [self.off])], indent)
        key = _scalar(self.key)
        if isinstance(self.value, list):
            own = [f"{key}:", *(line for each in self.value for line in each.lines("  "))]
        else:
            own = [f"{key}: {_scalar(self.value)}"]
        yield from (f"{indent}{'' if self.off is None else '# '}{line}" for line in own)


def probe(name: str, comment: str, **options: Value) -> Setting:
    return Setting(name, [Setting(key, value) for key, value in options.items()], [comment])


def add(setting: Setting, *options: Setting) -> None:
    assert isinstance(setting.value, list)
    setting.value += options


def comment(paragraphs: Iterable[str], indent: str = "") -> Iterator[str]:
    for paragraph in paragraphs:
        room = WIDTH - len(indent) - 6
        lines = textwrap.wrap(
            printable(paragraph), room, break_long_words=False, break_on_hyphens=False
        )
        yield from (f"{indent}# {line}" for line in lines)


def probes_section(probes: Iterable[Setting]) -> str:
    return "probes:\n" + "\n\n".join("\n".join(each.lines("  ")) for each in probes) + "\n"


def _scalar(value: Value) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_scalar(own)}" for key, own in value.items()) + "}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_scalar, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', width=math.inf).strip()
