import re
from collections.abc import Iterator
from dataclasses import field
from typing import Annotated

from loadsensors.errors import ProbeError
from loadsensors.gridengine.complexes import BUILT_IN
from loadsensors.options import Doc, KeysSuffice, OptionError
from loadsensors.probes.running import RunsProgram
from loadsensors.probes.single import ValueOptions
from loadsensors.readings import Complex, Fault, Reading
from loadsensors.text import excerpt

_PAIR = re.compile(r"\s*([\w.-]+)\s*=(.*)")
MOST_PAIRS = 2000


class Command(ValueOptions, RunsProgram, kind="command"):
    """What a program prints: one value, or `key=value` lines, each reported as NAME_key."""

    values: Annotated[
        dict[str, ValueOptions],
        KeysSuffice(),
        Doc("The keys to report, each with a type or `{type, consumable, capacity, per}`."),
    ] = field(default_factory=dict)

    def check(self) -> None:
        super().check()
        if self.values and self.consumable:
            raise OptionError("consumable", 'say it for each key under "values"')

    def complexes(self) -> list[Complex]:
        several = [value.define(f"{self.name}_{key}") for key, value in self.values.items()]
        return several or [self.define(self.name)]

    def undeclared(self, name: str) -> Complex:
        if name in BUILT_IN:
            raise ProbeError(f"{name} is one of Grid Engine's own names; rename the probe")
        return Complex(name, self.type)

    def sample(self) -> Iterator[Reading | Fault]:
        printed = self.run_program().checked().stdout.strip()
        # One line of text with "=" in it is a value of its own.
        several = _PAIR.match(printed) and (self.type.numeric or "\n" in printed)
        if not (self.values or several):
            yield Reading(self.name, printed)
            return
        if self.consumable:
            raise ProbeError('printed key=value lines: list the consumables under "values"')
        pairs = _parse_pairs(printed)
        for key in self.values or pairs:
            if key in pairs:
                yield Reading(f"{self.name}_{key}", pairs[key])
            else:
                yield Fault(f"{self.run[0]} printed no {key}= line")


def _parse_pairs(printed: str) -> dict[str, str]:
    if printed.count("\n") > MOST_PAIRS:
        raise ProbeError(f"printed more than {MOST_PAIRS} lines")
    pairs: dict[str, str] = {}
    for line in printed.splitlines():
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not (pair := _PAIR.fullmatch(line)):
            raise ProbeError(f'expected key=value, not "{excerpt(line, 60)}"')
        if pair[1] in pairs:
            raise ProbeError(f"printed {pair[1]}= twice")
        pairs[pair[1]] = pair[2]
    return pairs
