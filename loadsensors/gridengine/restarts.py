"""Grid Engine sets RESTARTED=1 after any requeue, and scripts then look for their checkpoint.

So a task that we requeue before its first run gets a note in its job's context, where the next
host finds it. Jobs are given as JOB.TASK.
"""

from contextlib import suppress

from loadsensors.errors import Error, GridEngineError, Refused
from loadsensors.gridengine import client
from loadsensors.gridengine.requests import JobDetails

VARIABLE = "RESTARTED"
TIMEOUT = 5.0


def note_requeue(job: str, restarted: str | None, cause: Error) -> None:
    """`restarted` is what Grid Engine has told this try of the job."""
    if restarted != "0" or isinstance(cause, Refused):  # A refused job goes into error instead.
        return
    number, name = _names(job)
    with suppress(GridEngineError):  # Without the note, the job sees what Grid Engine says.
        # The value is the job's number, since qresub copies the context to another job.
        client.call("qalter", "-ac", f"{name}={number}", number, timeout=TIMEOUT)


def correction(job: str, details: JobDetails) -> dict[str, str]:
    """For a task that starts now. The note must go first, or it would hide a real restart."""
    number, name = _names(job)
    if details.context.get(name) != number:
        return {}
    client.call("qalter", "-dc", name, number, timeout=TIMEOUT)
    return {VARIABLE: "0"}


def _names(job: str) -> tuple[str, str]:
    number, _, task = job.partition(".")
    return number, f"loadsensors_unstarted_{task}"
