"""The accounting files: one line for each try of each task."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec import Struct

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import install
from loadsensors.gridengine.xml import epoch_seconds
from loadsensors.text import decode, excerpt
from loadsensors.text.units import KIB, MIB

#: Grid Engine 6.1's. Later ones have two more, or with Univa several.
FIELDS = 43
#: What follows the job's requests: iow, pe_taskid, maxvmem, and then arid and ar_submission_time.
_ENDING = re.compile(r"[\d.]+:[^:]+:[\d.]+:\d+:\d+(:|\s*$)")
_OLD_ENDING = re.compile(r":[\d.]+:[^:]+:\d+\.\d{6}\s*$")
_AFTER_REQUESTS = re.compile(r":\d+\.\d+:")
_TASK_ID = re.compile(rb":\d+\.\d+:([^:]+):")
#: Of any 150 tasks in a row, one is taken to have run for less.
LONGEST_TASK = 7 * 86400
#: `failed` for a task that is over: it ran to its end, or was killed while it ran.
_FINAL = (0, 37, 100)


class Try(NamedTuple):
    number: int
    #: 0 for a job that is no array.
    task: int
    owner: str
    project: str | None
    #: 0 if the try was taken from its host by `qmod -rj`. Each requeue sets it anew.
    submitted: float
    #: 0 if the job itself never ran, as after a prolog's exit 99.
    started: float
    is_final: bool
    #: A task that a parallel job started with `qrsh -inherit`.
    is_subtask: bool


class Placement(NamedTuple):
    queue: str
    host: str
    pe: str
    slots: int
    #: Its requests, as options of qsub.
    category: str


class _JsonPlacement(Struct):
    qname: str = ""
    hostname: str = ""
    granted_pe: str = ""
    slots: int = 1
    category: str = ""


class _JsonStart(Struct):
    submission_time: int
    start_time: int
    category: str = ""
    pe_taskid: str = "NONE"


_JSON_START = msgspec.json.Decoder(_JsonStart)


class _JsonLine(Struct):
    job_number: int
    owner: str
    submission_time: int
    start_time: int
    failed: int
    task_number: int = 0
    project: str = "NONE"
    pe_taskid: str = "NONE"


def files() -> list[Path]:
    """The cell's, oldest first. One that has moved to Open Cluster Scheduler has both."""
    return [install.required_common_dir() / name for name in ("accounting", "accounting.jsonl")]


def lines_of(path: Path) -> Iterator[str]:
    # Grid Engine leaves a carriage return in a job's request as it is.
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as lines:
        yield from (line for line in lines if line.strip() and not line.startswith("#"))


def last_lines(path: Path, most_bytes: int) -> list[str]:
    with path.open("rb") as file:
        start = file.seek(max(file.seek(0, os.SEEK_END) - most_bytes, 0))
        lines = decode(file.read(most_bytes)).split("\n")[bool(start) :]
    return [line for line in lines if line.strip() and not line.startswith("#")]


def check(path: Path) -> None:
    """Raises GridEngineError for a file that has lines, and none that we can read."""
    first = ""
    for line in lines_of(path):
        with suppress(ValueError):
            parse(line)
            return
        first = first or line
    if first:
        raise GridEngineError(
            f'no line of {path} is accounting; the first is "{excerpt(first, 80)}"'
        )


def parse(line: str) -> Try:
    """Raises ValueError for a line that is cut off, also where the next was appended to it."""
    return _from_json(line) if line.startswith("{") else _from_columns(line)


def placement(line: str) -> Placement:
    """Of a line that `parse` accepts. Raises ValueError."""
    if line.startswith("{"):
        try:
            told = msgspec.json.decode(line, type=_JsonPlacement)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from None
        found = Placement(told.qname, told.hostname, told.granted_pe, told.slots, told.category)
    else:
        fields = line.split(":", 39)
        category = _AFTER_REQUESTS.split(fields[39], maxsplit=1)[0]
        found = Placement(fields[0], fields[1], fields[33], int(fields[34]), category)
    return found._replace(pe="") if found.pe == "NONE" else found


def waits(
    path: Path, since: float, until: float, names: Collection[str]
) -> Iterator[tuple[str, float]]:
    """The requests and the wait of each task that started then and has one of these words.

    It reads only what it needs, since a year may have millions of lines. A damaged line gives
    the wait -1.
    """
    mentions = re.compile("|".join(map(re.escape, names)).encode()).search
    with path.open("rb") as file:
        _skip_to(file, since)
        for line in filter(mentions, file):
            try:
                submitted, started, category = _start_in(line)
            except (ValueError, IndexError, msgspec.DecodeError):
                yield "", -1
                continue
            if submitted and since <= started <= until:
                yield decode(category), max(started - submitted, 0)


def _start_in(line: bytes) -> tuple[float, float, bytes]:
    """When it was submitted and started, or 0 for a task of `qrsh -inherit`, and its requests."""
    if line.startswith(b"{"):
        told = _JSON_START.decode(line)
        submitted = epoch_seconds(told.submission_time) * (told.pe_taskid == "NONE")
        return submitted, epoch_seconds(told.start_time), told.category.encode()
    fields = line.split(b":", 39)
    if not (ending := _TASK_ID.search(rest := fields[39])):
        raise ValueError("the line is cut off")
    submitted = epoch_seconds(int(fields[8])) * (ending[1] == b"NONE")
    return submitted, epoch_seconds(int(fields[9])), rest[: ending.start()]


def _skip_to(file: BinaryIO, moment: float) -> None:
    """Goes to about where the tasks that ended then stand. A task is written when it ends."""
    low, high = 0, file.seek(0, os.SEEK_END)
    while high - low > MIB:
        file.seek(middle := (low + high) // 2)
        starts = [0.0]
        for line in file.readlines(64 * KIB)[1:]:
            with suppress(ValueError, IndexError, msgspec.DecodeError):
                starts.append(_start_in(line)[1])
        # A long task started long before it was written, so only the latest start says much.
        low, high = (middle, high) if 0 < max(starts) < moment - LONGEST_TASK else (low, middle)
    file.seek(low)
    if low:
        file.readline()


def _from_json(line: str) -> Try:
    try:
        told = msgspec.json.decode(line, type=_JsonLine)
    except msgspec.DecodeError as error:  # In older versions it is no ValueError.
        raise ValueError(str(error)) from None
    return Try(
        number=told.job_number,
        task=told.task_number,
        owner=told.owner,
        project=None if told.project == "NONE" else told.project,
        submitted=epoch_seconds(told.submission_time),
        started=epoch_seconds(told.start_time),
        is_final=told.failed in _FINAL,
        is_subtask=told.pe_taskid != "NONE",
    )


def _from_columns(line: str) -> Try:
    fields = line.split(":")
    if len(fields) < FIELDS:
        raise ValueError("the line is cut off")
    # Where two lines have run together, the second one's names stand in these columns.
    for number in (*fields[7:31], *fields[34:39]):
        float(number)
    # A request may hold colons, but fewer than a second line would bring.
    is_short = len(fields) < FIELDS + 22
    if is_short and _OLD_ENDING.search(line):
        fields = [*line.rstrip().split(":"), "0", "0"]
    if is_short and not _ENDING.match(":".join(fields[40:])):
        del fields[40:-5]
    if not _ENDING.match(":".join(fields[40:])):
        raise ValueError("the line is cut off")
    return Try(
        number=int(fields[5]),
        task=int(fields[35]),
        owner=fields[3],
        project=None if fields[31] == "NONE" else fields[31],
        submitted=epoch_seconds(int(fields[8])),
        started=epoch_seconds(int(fields[9])),
        is_final=int(fields[11]) in _FINAL,
        is_subtask=fields[41] != "NONE",
    )
