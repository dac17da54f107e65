"""Abstract resources that stand on queues and hosts."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from loadsensors.gridengine import wire
from loadsensors.options import Doc, KeysSuffice, OptionError
from loadsensors.readings import BOOL, Complex, ValueType
from loadsensors.text import ranges

Places = Annotated[dict[str, str], KeysSuffice()]


@dataclass(kw_only=True)
class Tag:
    type: Annotated[ValueType, Doc("Grid Engine's type for the value.")] = BOOL
    queues: Annotated[
        Places, Doc("`queue: value`, or `queue@host: value`. For a BOOL, a list of names.")
    ] = field(default_factory=dict)
    hosts: Annotated[
        Places, Doc("`hosts: value`, with ranges and @groups. For a BOOL, a list of names.")
    ] = field(default_factory=dict)
    forced: Annotated[bool, Doc("Only jobs that ask for the tag run where it stands.")] = False
    urgency: Annotated[
        int | None, Doc("Grid Engine's urgency for jobs that ask for it. Default: as it is, or 0.")
    ] = None

    def check(self) -> None:
        if not self.queues and not self.hosts:
            raise OptionError("queues", 'say where the tag stands, with "queues" or "hosts"')
        self.queues = {queue: self._spell("queues", queue, v) for queue, v in self.queues.items()}
        by_host: dict[str, str] = {}
        for written, value in self.hosts.items():
            try:
                hosts = ranges.expand(written)
            except ValueError as error:
                raise OptionError("hosts", f'{error}, in "{written}"') from None
            text = self._spell("hosts", written, value)
            for host in hosts:
                if by_host.setdefault(host, text) != text:
                    raise OptionError("hosts", f"{host} is given two values")
        self.hosts = by_host

    def define(self, name: str) -> Complex:
        return Complex(
            name, self.type, requestable="FORCED" if self.forced else "YES", urgency=self.urgency
        )

    def _spell(self, option: str, place: str, value: str) -> str:
        if not value and self.type is not BOOL:
            raise OptionError(option, f'give a value, as in "{place}: VALUE"')
        try:
            text = wire.spell(value or True, self.type)
            if not re.fullmatch(r"[\w.+:/@-]+", text, re.ASCII):
                raise ValueError("qconf takes only letters, digits and _ . + : / @ -")
        except ValueError as error:
            raise OptionError(
                option, f'{place}: {error} for a {self.type.value}, in "{value}"'
            ) from None
        return text
