"""The lines that keep consumables at 0 when no config, or no Python, can name them.

They lie in execd's spool folder, where the launcher finds them without reading the config.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from loadsensors.errors import describe
from loadsensors.gridengine import wire
from loadsensors.gridengine.wire import LoadValue
from loadsensors.runtime import files, logs
from loadsensors.sampler.state import ProbeState

FILE = Path("loadsensors.failsafe.v1")


def save(states: Iterable[ProbeState]) -> None:
    _write(tuple(zero for state in states if not state.elsewhere for zero in state.zeros))


def for_the_rest(states: Iterable[ProbeState]) -> ProbeState:
    """Stands in for the probes that a config with a fault leaves out."""
    known = {zero.name for state in states for zero in state.zeros}
    zeros = [zero for zero in load() if zero.name not in known]
    return ProbeState(name="", kind="", critical=False, lifetime=0, zeros=zeros)


@cache
def load() -> list[LoadValue]:
    with suppress(OSError, ValueError):
        return [wire.parse_line(line)._replace(text="0") for line in FILE.read_text().splitlines()]
    return []


@lru_cache(maxsize=1)
def _write(zeros: tuple[LoadValue, ...]) -> None:
    if not Path("execd.pid").exists():
        return  # Started by hand.
    try:
        with files.as_owner_of(FILE.parent):
            files.write_whole(FILE, b"".join(zero.line() for zero in zeros))
    except OSError as error:
        logs.warning("cannot save the fail-safe values", reason=describe(error))
