"""The accounting file: one line for each try of each task."""

import re
from typing import NamedTuple

FIELDS = 45
#: What follows the job's requests: iow, pe_taskid, maxvmem, arid and ar_submission_time.
_ENDING = re.compile(r"[\d.]+:[^:]+:[\d.]+:\d+:\d+(:|\s*$)")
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


def parse(line: str) -> Try:
    """Raises ValueError for a line that is cut off, also where the next was appended to it."""
    fields = line.split(":")
    if len(fields) < FIELDS:
        raise ValueError("the line is cut off")
    # Where two lines have run together, the second one's names stand in these columns.
    for number in (*fields[7:31], *fields[34:39]):
        float(number)
    # A request may hold colons, but fewer than a second line would bring.
    if len(fields) < FIELDS + 20 and not _ENDING.match(":".join(fields[40:])):
        del fields[40 : 40 + len(fields) - FIELDS]
    if not _ENDING.match(":".join(fields[40:])):
        raise ValueError("the line is cut off")
    return Try(
        number=int(fields[5]),
        task=int(fields[35]),
        owner=fields[3],
        project=None if fields[31] == "NONE" else fields[31],
        submitted=_seconds(fields[8]),
        started=_seconds(fields[9]),
        is_final=int(fields[11]) in _FINAL,
        is_subtask=fields[41] != "NONE",
    )


def _seconds(text: str) -> float:
    count = int(text)
    return count / 1000 if count > 1e11 else count  # Univa counts in milliseconds.
