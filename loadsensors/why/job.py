"""Why a job waits: its state, its requests, what is in its way, and its turn."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from loadsensors.cells.jobs import PoolNames, takes_turns
from loadsensors.config.model import Config
from loadsensors.errors import Error, GridEngineError, NotFound
from loadsensors.gridengine import overrides, qstat, quotas, requests, reservations
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.requests import JobDetails
from loadsensors.qos import backlog
from loadsensors.qos.orders import Orders, Setting
from loadsensors.qos.runner import Runner
from loadsensors.text import ranges
from loadsensors.why import forecast, survey
from loadsensors.why import quotas as why_quotas
from loadsensors.why import turn as why_turn
from loadsensors.why.forecast import UNKNOWN, Forecast
from loadsensors.why.requests import Inquiry


def explain(config: Config, number: int) -> Iterator[str]:
    everything = qstat.jobs("-pri")
    if not (rows := [row for row in everything if row.number == number]):
        raise NotFound(
            f"qmaster does not know job {number}; if it has ended, see: qacct -j {number}"
        )
    if hosts := [row.host for row in rows if row.host]:
        yield f"Job {number} runs on {ranges.fold(hosts)}."
    if not (pending := [row for row in rows if row.is_pending]):
        return
    row = next((row for row in pending if row.can_start), pending[0])
    job = requests.of_job(number)
    yield f"{'More tasks wait' if hosts else f'Job {number} waits'}, in the state {row.state}."
    if "E" in row.state:
        yield f"It is in error: its output file or qstat -j says why. Then: qmod -cj {number}"
    if "h" in row.state:
        yield "It is held: by qhold, until other jobs end, or by the cell server."
    if job.not_before > time.time():
        yield f"It was submitted to start no sooner than {time.ctime(job.not_before)}."
    inquiry = Inquiry(config, job, row)
    try:
        outlook = _forecast(config, job, row, everything, inquiry)
    except GridEngineError as error:
        outlook = Forecast(
            [f"Quotas and reservations cannot be read: {error}"], f"{UNKNOWN}.", False
        )
    yield from inquiry.lines(outlook.is_held_back)
    if not inquiry.cannot_start:
        yield from outlook.obstacles
        # The cell server has said when the turn of such a job comes.
        if not any(takes_turns(pool, job) for pool in config.job_pools()):
            yield outlook.start
    yield from (f"A part of the config is left out: {each}" for each in set(config.faults.values()))
    if config.qos.is_used:
        yield from _turn(config, number)
    yield f"For slots, queues and Grid Engine's own limits, see: qalter -w p {number}"


def _forecast(
    config: Config, job: JobDetails, row: Row, rows: Sequence[Row], inquiry: Inquiry
) -> Forecast:
    if not row.can_start or job.not_before > (now := time.time()):
        return Forecast([], f"{UNKNOWN}.", is_held_back=True)
    if job.reservation:
        held = reservations.current({}).get(job.reservation)
        starts = f", which starts at {forecast.clock(held.start, now)}" if held else ""
        is_early = bool(held and held.start > now)
        line = f"It can use only what the advance reservation {job.reservation} holds"
        return Forecast([f"{line}{starts * is_early}."], f"{UNKNOWN}.", is_held_back=True)
    pools = [PoolNames(pool) for pool in config.job_pools()]
    tags = {*config.tags, *(names.host for names in pools)}
    scene = survey.around(job, rows, inquiry.suitable_hosts(), tags)
    limits = list(why_quotas.on(job, quotas.in_use(job)))
    findings = why_quotas.find(scene, limits, partial(survey.hosts_under, job=job))
    # The scheduler counts cells. Only their server knows which cells suit the job.
    has_cells = any(names.is_among(job.requests) for names in pools)
    return forecast.of(scene, findings, "the cells that come free suit it" * has_cells)


def _turn(config: Config, number: int) -> list[str]:
    try:
        setting = Setting.of(config)
        jobs = backlog.Backlog(backlog.query(config.qos), config.qos, setting.members, time.time())
        plan = Orders(Runner()).plan(jobs, setting)
    except Error as error:
        return [f"Its class and place in line cannot be told from here: {error}"]
    return why_turn.explain(number, jobs, plan, overrides.is_known_stopped())
