"""The one place that runs Grid Engine's commands."""

from loadsensors import commands
from loadsensors.errors import CommandError, GridEngineError
from loadsensors.gridengine import install
from loadsensors.text import excerpt

TIMEOUT = 30.0


def call(program: str, *arguments: str, timeout: float = TIMEOUT) -> str:
    """What the program printed. Any failure is a GridEngineError that quotes it."""
    argv = [install.program(program), *arguments]
    try:
        done = commands.run(argv, timeout=timeout, env={"SGE_SINGLE_LINE": "1"})
    except CommandError as error:
        raise GridEngineError(str(error)) from None
    if done.status:
        said = excerpt(done.stderr + done.stdout) or f"exit status {done.status}"
        raise GridEngineError(f"{program} {arguments[0]}: {said}")
    return done.stdout


def group_members(group: str, timeout: float = TIMEOUT) -> list[str]:
    return call("qconf", "-shgrp_resolved", group, timeout=timeout).split()
