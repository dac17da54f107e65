"""Why a job waits: its state, its requests, and its turn."""

import time
from collections.abc import Iterator

from loadsensors.config.model import Config
from loadsensors.errors import Error, NotFound
from loadsensors.gridengine import qstat, requests
from loadsensors.qos import backlog
from loadsensors.qos.orders import Orders, Setting
from loadsensors.qos.runner import Runner
from loadsensors.text import ranges
from loadsensors.why.requests import Inquiry


def explain(config: Config, number: int) -> Iterator[str]:
    rows = [row for row in qstat.jobs() if row.number == number]
    if not rows:
        raise NotFound(
            f"qmaster does not know job {number}; if it has ended, see: qacct -j {number}"
        )
    if hosts := [row.host for row in rows if row.host]:
        yield f"Job {number} runs on {ranges.fold(hosts)}."
    if not (row := next((row for row in rows if row.is_pending), None)):
        return
    job = requests.of_job(number)
    yield f"{'More tasks wait' if hosts else f'Job {number} waits'}, in the state {row.state}."
    if "E" in row.state:
        yield f"It is in error: its output file or qstat -j says why. Then: qmod -cj {number}"
    if "h" in row.state:
        yield "It is held: by qhold, until other jobs end, or by the cell server."
    if job.not_before > time.time():
        yield f"It was submitted to start no sooner than {time.ctime(job.not_before)}."
    yield from Inquiry(config, job, row).lines()
    yield from (f"A part of the config is left out: {each}" for each in set(config.faults.values()))
    if config.qos.is_used:
        yield _turn(config, number)
    yield f"For slots, queues and Grid Engine's own limits, see: qalter -w p {number}"


def _turn(config: Config, number: int) -> str:
    try:
        setting = Setting.of(config)
        jobs = backlog.Backlog(backlog.query(config.qos), config.qos, setting.members, time.time())
        places = Orders(Runner()).plan(jobs, setting).places()
    except Error as error:
        return f"Its class and place in line cannot be told from here: {error}"
    for place in (each for each in places if each.job.number == number):
        turn = f"number {place.place}" if place.place else "not"
        return f"It is {turn} in line, in the class {place.job.service_class}: {place.reason}."
    return "It has just left the line."
