import os
import select
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import field
from typing import Annotated

from loadsensors.errors import CommandError, CommandTimeout
from loadsensors.gridengine import wire
from loadsensors.gridengine.hosts import same_host
from loadsensors.options import Doc, OptionError
from loadsensors.probes.running import RunsProgram
from loadsensors.readings import DOUBLE, INT, MEMORY, STRING, Complex, Per, Reading, ValueType
from loadsensors.runtime import commands, logs
from loadsensors.text import decode, excerpt
from loadsensors.text.units import MIB, format_duration

MOST_LINES = 10_000


class Script(RunsProgram, kind="script"):
    """A site's existing load sensor, kept running behind us. Its names pass through unchanged."""

    consumables: Annotated[
        tuple[str, ...], Doc("Names that must report 0 when the script fails.")
    ] = ()
    types: Annotated[
        dict[str, ValueType], Doc("`name: TYPE`, for values that should be checked and defined.")
    ] = field(default_factory=dict)
    per: Annotated[Per, Doc("What a request counts for: each slot, the job, or each host.")] = (
        "slot"
    )

    _sensor: "_Sensor | None" = None
    _dropped: tuple[str, ...] = ()

    @property
    def script_pid(self) -> int | None:
        return self._sensor.pid if self._sensor else None

    def check(self) -> None:
        for name in self.consumables:
            if not self.types.get(name, INT).numeric:
                raise OptionError("consumables", f"{name} is not a number")

    def complexes(self) -> list[Complex]:
        types = dict.fromkeys(self.consumables, INT) | self.types
        return [
            Complex(name, kind, consumable=name in self.consumables, per=self.per)
            for name, kind in types.items()
        ]

    def undeclared(self, name: str) -> Complex:
        return Complex(name, STRING)

    def sample(self) -> list[Reading]:
        readings: dict[tuple[str | None, str], Reading] = {}
        dropped = []
        for line in self._ask():
            try:
                reading = self._clean(wire.parse_line(line))
                readings[reading.host, reading.name] = reading
            except ValueError as error:
                dropped.append(f'dropped "{excerpt(line, 80)}": {error}')
        if dropped and len(dropped) != len(self._dropped):
            logs.warning("bad lines dropped", probe=self.name, count=len(dropped), first=dropped[0])
        self._dropped = tuple(dropped)
        return list(readings.values())

    def explain(self) -> Iterator[str]:
        yield from super().explain()
        yield from self._dropped[:20]

    def _clean(self, value: wire.LoadValue) -> Reading:
        consumable = value.name in self.consumables
        kind = self.types.get(value.name, INT if consumable else STRING)
        try:
            text = wire.spell(value.text, kind, consumable=consumable)
        except ValueError as error:
            if kind is INT and value.name not in self.types and _is_amount(value.text):
                raise ValueError(f'{error}: give its type under "types"') from None
            raise
        if value.host.lower() == wire.GLOBAL:
            return Reading(value.name, text, host=wire.GLOBAL)
        if same_host(value.host, self.site.host) or value.host == "localhost":
            return Reading(value.name, text)
        return Reading(value.name, text, host=value.host)

    def _ask(self) -> list[str]:
        deadline = time.monotonic() + self.timeout
        while True:
            fresh = self._sensor is None
            self._sensor = self._sensor or _Sensor(self)
            try:
                return self._sensor.ask(deadline)
            except CommandError as error:
                self._sensor.close()
                self._sensor = None
                # Some sensors print one report and exit, and execd starts those again too.
                if fresh or isinstance(error, CommandTimeout):
                    raise


def _is_amount(text: str) -> bool:
    for kind in (DOUBLE, MEMORY):
        with suppress(ValueError):
            return wire.parse_amount(text, kind) >= 0
    return False


class _Sensor:
    """The running script, asked as execd would ask it."""

    def __init__(self, probe: Script) -> None:
        self._name, self._timeout = probe.run[0], probe.timeout
        self._process = commands.start(
            probe.run,
            user=probe.user,
            env={"HOST": probe.site.host},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdin and self._process.stdout
        self.pid = self._process.pid
        self._requests, self._reports = self._process.stdin, self._process.stdout
        os.set_blocking(self._requests.fileno(), False)  # It may never read its input.

    def ask(self, deadline: float) -> list[str]:
        with suppress(BrokenPipeError):
            self._requests.write(b"\n")
        report: list[str] | None = None
        complete: list[str] | None = None
        for count, line in enumerate(self._lines(deadline)):
            if count > MOST_LINES:
                raise CommandError(f"{self._name} printed more than {MOST_LINES} lines")
            if line is None:
                # Only now: a script that reports unasked may have printed several since.
                if complete is not None:
                    break
            elif line.lower() in ("begin", "start"):
                report = []
            elif line.lower() == "end" and report is not None:
                complete, report = report, None
            elif line and report is not None:
                report.append(line)
        assert complete is not None
        return complete

    def close(self) -> None:
        commands.kill_tree(self._process)
        self._requests.close()
        self._reports.close()

    def _lines(self, deadline: float) -> Iterator[str | None]:
        """Its lines, and None after each batch that arrived together."""
        unfinished, size = bytearray(), 0
        while select.select([self._reports], [], [], max(deadline - time.monotonic(), 0))[0]:
            chunk = self._reports.read(65536)
            size += len(chunk)
            if size > commands.MOST_OUTPUT:
                raise CommandError(
                    f"{self._name} printed more than {commands.MOST_OUTPUT // MIB} MiB"
                )
            unfinished += chunk or b"\n"
            if b"\n" in chunk or not chunk:
                *lines, unfinished = unfinished.split(b"\n")
                yield from (decode(bytes(line)).strip() for line in lines)
                yield None
            if not chunk:
                raise CommandError(f"{self._name} ended without a full report")
        limit = format_duration(self._timeout)
        raise CommandTimeout(f"{self._name} gave no full report in {limit}")
