"""Whether we understand what this Grid Engine prints. Each parser is tried on the real thing."""

import time
from collections.abc import Iterator
from contextlib import suppress

from loadsensors.admin.checks.checkup import Checkup, Finding
from loadsensors.errors import GridEngineError
from loadsensors.gridengine import accounting, default_options, qstat, requests

MOST_JOBS = 20
#: A time further off than this has been misread.
TEN_YEARS = 10 * 365 * 86400


def defaults(checkup: Checkup) -> Iterator[Finding]:
    for program in default_options.HIDING:
        default_options.undoing(program, ())  # Doctor makes a finding of what this raises.
    if path := default_options.of("qstat").get("-t"):
        problem = f"{path} has -t, with which we can count one slot too many for a parallel job"
        yield Finding(problem, "remove -t there; a shell alias can add it for people")


def parsers(checkup: Checkup) -> Iterator[Finding]:
    for trial in (_jobs, _accounting):
        try:
            trial(checkup)
        except default_options.BadDefault as error:
            yield Finding(error.problem, error.cure)
        except GridEngineError as error:
            cure = f"report this, and that it is {checkup.cluster.fork}, to loadsensors' authors"
            yield Finding(f"cannot read Grid Engine's output: {error}", cure)


def _jobs(checkup: Checkup) -> None:
    rows = qstat.jobs("-ext", "-pri")
    # Running jobs come first, and pending ones last.
    some = {row.number: row for row in (*rows[:MOST_JOBS], *rows[-MOST_JOBS:])}
    details = requests.of_jobs(list(some))
    if some and not details and some.keys() & {row.number for row in qstat.jobs()}:
        raise GridEngineError("qstat -j shows none of the jobs that qstat lists")
    for number, job in details.items():
        if max(abs(time.time() - at) for at in (job.submitted, some[number].since)) > TEN_YEARS:
            raise GridEngineError(f"qstat gives job {number} no time that can be right")
    for row in qstat.running(timeout=60):
        asked = details[row.number].requests if row.number in details else row.requests
        if row.requests and not asked:
            raise GridEngineError(f"qstat -j shows none of the requests of job {row.number}")


def _accounting(checkup: Checkup) -> None:
    for path in accounting.files() if checkup.config.qos.is_used else ():
        with suppress(OSError):
            accounting.check(path)
