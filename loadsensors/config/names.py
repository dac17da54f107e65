"""Keeps two things from reporting under one name."""

from collections.abc import Iterable

from loadsensors.config.document import Entry
from loadsensors.gridengine import wire
from loadsensors.gridengine.complexes import BUILT_IN


class Names:
    def __init__(self) -> None:
        self._owners: dict[str, Entry] = {}

    def claim(self, names: Iterable[str], owner: Entry) -> None:
        for name in names:
            try:
                wire.check_name(name)
            except ValueError as error:
                raise owner.error(str(error)) from None
            if name in BUILT_IN:
                raise owner.error(f'"{name}" is one of Grid Engine\'s own names; pick another')
            if name.lower().startswith("loadsensors_"):
                raise owner.error(f'"{name}": names that start with loadsensors_ are the agent\'s')
            if other := self._owners.get(name.lower()):
                where = "twice" if other is owner else f"by {'.'.join(other.keys)} too"
                line = f" (line {other.line})" if other.line and other is not owner else ""
                raise owner.error(f'"{name}" is defined {where}{line}')
            self._owners[name.lower()] = owner
