"""The one place that runs Grid Engine's commands."""

import re

from loadsensors.errors import CommandError, GridEngineError
from loadsensors.gridengine import default_options, install
from loadsensors.runtime import commands
from loadsensors.text import excerpt
from loadsensors.text.units import GIB

TIMEOUT = 120.0

_EMPTY_LIST = re.compile(r"no [\w ]+ defined\s*")


class NoSuchGroup(GridEngineError):
    pass


class NoRight(GridEngineError):
    """This host is neither a submit host nor an admin host."""


def run(program: str, *arguments: str, timeout: float = TIMEOUT) -> commands.Finished:
    env = {"SGE_SINGLE_LINE": "1", "SGE_ROOT": str(install.root() or "")}
    try:
        argv = [install.program(program), *arguments, *default_options.undoing(program, arguments)]
        return commands.run(argv, timeout=timeout, env=env, most_output=GIB)
    except CommandError as error:
        raise GridEngineError(str(error)) from None


def call(program: str, *arguments: str, timeout: float = TIMEOUT) -> str:
    """What the program printed. Any failure is a GridEngineError that quotes it."""
    done = run(program, *arguments, timeout=timeout)
    # Open Cluster Scheduler's qconf exits 0 after some refusals.
    if done.status or (program == "qconf" and done.stderr and not done.stdout):
        raise refusal(program, done)
    return done.stdout


def refusal(program: str, done: commands.Finished) -> GridEngineError:
    said = excerpt(done.stderr or done.stdout, 300) or f"exit status {done.status}"
    kind = NoRight if "neither submit nor admin" in said else GridEngineError
    return default_options.blamed(program, done.stderr) or kind(f"{program} {done.argv[1]}: {said}")


def names(option: str) -> list[str]:
    """A list such as `qconf -sel`. It is empty only if qconf says so in words."""
    done = run("qconf", option)
    if _EMPTY_LIST.fullmatch(done.stderr + done.stdout):
        return []
    if done.status or not done.stdout.split():
        raise refusal("qconf", done)
    return done.stdout.split()


def group_members(group: str, timeout: float = TIMEOUT) -> list[str]:
    """Son of Grid Engine tells a mere submit host only of the members that have a queue."""
    try:
        return call("qconf", "-shgrp_resolved", group, timeout=timeout).split()
    except GridEngineError as error:
        if "does not exist" in str(error):
            raise NoSuchGroup(str(error)) from None
        if "not an admin host" not in str(error):
            raise
    return hosts_with("-q", f"*@{group}", timeout=timeout)


def hosts_with(*selection: str, timeout: float = TIMEOUT) -> list[str]:
    """Those that have a queue which qselect finds."""
    queues = queues_with(*selection, timeout=timeout)
    return list(dict.fromkeys(queue.partition("@")[2] for queue in queues))


def queues_with(*selection: str, timeout: float = TIMEOUT) -> list[str]:
    """Names such as all.q@node1."""
    done = run("qselect", *selection, timeout=timeout)
    if done.status and done.stderr.strip() and "no queues remaining" not in done.stderr:
        raise refusal("qselect", done)
    return done.stdout.split()


def limited_by_quotas() -> set[str]:
    """The complexes that resource quota sets name."""
    shown = call("qconf", "-srqs") if names("-srqsl") else ""
    return set(re.findall(r"([\w.-]+)=", shown))
