"""What the kinds that run a program share."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from loadsensors.options import CommandLine, Doc
from loadsensors.probes.base import Probe
from loadsensors.runtime import commands

SHOWN_LINES = 20


class RunsProgram(Probe):
    run: Annotated[CommandLine, Doc("The program and its arguments. No shell reads them.")]
    user: Annotated[str | None, Doc("Whom to run it as. Default: the agent's user.")] = None

    _last_run: commands.Finished | None = None

    @property
    def script_pid(self) -> int | None:
        """The id of a process that must go on running between samples."""
        return None

    def run_program(self, most_output: int = commands.MOST_OUTPUT) -> commands.Finished:
        self._last_run = None
        self._last_run = commands.run(
            self.run, timeout=self.timeout, user=self.user, most_output=most_output
        )
        return self._last_run

    def explain(self) -> Iterator[str]:
        yield f"ran: {shlex.join(self.run)}"
        if not self._last_run:
            return
        yield f"exit status: {self._last_run.status}"
        for stream, text in (("stdout", self._last_run.stdout), ("stderr", self._last_run.stderr)):
            lines = text.splitlines()
            yield from (f"{stream}: {line}" for line in lines[:SHOWN_LINES])
            if len(lines) > SHOWN_LINES:
                yield f"{stream}: and {len(lines) - SHOWN_LINES} more lines"
