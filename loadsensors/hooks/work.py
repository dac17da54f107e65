"""The work of the prolog and the epilog, in the hook's own process or in a child of the service."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from loadsensors.claims import Claimer, Job, Needs, Stage, failed_starts, lifecycle
from loadsensors.claims.manifest import Manifest
from loadsensors.claims.records import Records, link_to_spool
from loadsensors.config.load import broken, built_in, load_sound
from loadsensors.config.model import Config
from loadsensors.errors import Busy, ConfigError, Error, Refused, describe
from loadsensors.gridengine import requests, restarts
from loadsensors.gridengine.hosts import set_this_host
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.gridengine.wire import granted_variable
from loadsensors.probes.placement import as_here, is_placed_here
from loadsensors.runtime import logs
from loadsensors.runtime.children import discard_output
from loadsensors.text import printable

#: Exit statuses that no broken install gives by accident.
START, WAIT, REFUSE = 75, 76, 77
#: The client kills us after 59 s.
TIME_TO_RELEASE = 50.0
#: The status, and a text for the launcher. Unless the job starts, that is a line for its owner.
Answer = tuple[int, str]


class Hook(NamedTuple):
    """What a launcher says."""

    #: `prolog`, `after-prolog`, `before-epilog`, `epilog` or `task`.
    name: str
    host: str
    run_dir: str
    folder: str
    #: The config's path, or `-` for the built-in one.
    config: str = "-"
    #: The consumables that the job asks for, and the variables of ours that it has.
    seen: str = ""
    #: `gives:NAME:NAME`, the consumables that setup knew.
    set_up: str = ""

    @property
    def host_dir(self) -> Path:
        return Path(self.run_dir, self.host.partition(".")[0])


class NeedsOwnProcess(Exception):
    """A site's claimer keeps the process that it was written for, outside the service's sandbox."""


def main(*arguments: str) -> int:
    launcher = os.dup(1)
    discard_output()
    status, text = run(Hook(*arguments))
    os.write(launcher, os.fsencode(text))
    return status


def run(hook: Hook, services_config: Config | None = None) -> Answer:
    set_this_host(hook.host)
    logs.configure("info", "syslog")
    spool = ActiveJob(Path(hook.folder))
    work = {
        "prolog": _prolog,
        "after-prolog": _after_sites_prolog,
        "before-epilog": _before_sites_epilog,
        "epilog": _epilog,
        "task": _task_without_service,
    }[hook.name]
    return answer(hook.host_dir, spool, partial(work, hook, spool, services_config))


def answer(host_dir: Path, spool: ActiveJob, work: Callable[[], str]) -> Answer:
    """Turns a failure into a line for the job's owner, and a note for doctor."""
    try:
        return START, work()
    except NeedsOwnProcess:
        raise
    except Exception as error:
        status, verb = (REFUSE, "is refused") if isinstance(error, Refused) else (WAIT, "waits")
        outcome = f"{verb}: {describe(error)}"
        if isinstance(error, Busy) and not spool.is_parallel_task:
            failed_starts.clear(host_dir, spool.number)
        else:
            failed_starts.note(host_dir, spool.number, outcome)
        if not isinstance(error, Busy | Refused):
            trace = {} if isinstance(error, Error | OSError) else {"exc_info": True}
            logs.error("hook failed", job=spool.key, reason=describe(error), **trace)
    return status, printable(f"loadsensors: on {host_dir.name}, job {spool.key} {outcome}")


def starting(spool: ActiveJob) -> Job:
    return Job(spool, cache(lambda: requests.of_starting(spool.key, spool.host)))


def claimers_for(job: Job, config: Config, host_dir: Path, asked: set[str]) -> list[Claimer]:
    """Raises Error if the job asks for something that has left the config. The scheduler goes on
    booking that until setup runs again."""
    on_host = Manifest.read(host_dir).consumables & (job.spool.requested or set())
    if missing := (asked | on_host) - {name for needs in config.needs() for name in needs.gives}:
        cure = f"restore it in {config.source}, or run loadsensors setup --apply"
        fault = config.faults.within("probes") or config.faults.within("cell_server")
        raise Error(fault or f"the config has nothing that hands out {min(missing)}: {cure}")
    needed = [
        claimer
        for claimer in config.claimers()
        if asked.intersection((claimer.needs() or Needs()).gives) or claimer.is_needed_for(job)
    ]
    on_this_host = [c for c in needed if c.stage is Stage.HOST and is_placed_here(c)]
    others = [c for c in needed if c.stage is not Stage.HOST and not job.spool.is_parallel_task]
    return list(map(as_here, on_this_host + others))


def _prolog(hook: Hook, spool: ActiveJob, services_config: Config | None) -> str:
    """Returns the job's cgroup, in which the launcher runs the site's own prolog."""
    seen, set_up = set(hook.seen.split()) - {"."}, hook.set_up.split(":")[1:]
    config, job = _prepare(hook, spool, services_config, with_pools=bool(seen)), starting(spool)
    claimers = claimers_for(job, config, hook.host_dir, seen.intersection(set_up))
    _check_process(claimers, services_config)
    started = _start(job, claimers, hook.host_dir)

    # `qsub -V` brings what another job was given, and would pass on the JSV's marks.
    inherited = {n for n in seen if n.startswith("LOADSENSORS_")}
    marks = {n for n in inherited if not n.startswith(("LOADSENSORS_LEASE", "LOADSENSORS_ASK_"))}
    served = {(claimer.needs() or Needs()).mark for claimer in started.served}
    if (fault := config.faults.within("probes")) and marks - served:
        raise Error(fault)  # It may hide what the job was marked for.
    inherited |= seen.intersection(map(granted_variable, set_up))
    spool.export(dict.fromkeys(inherited, "") | started.variables)
    if spool.is_login:
        link_to_spool(hook.host_dir, spool.folder.parent)
    return started.cgroup


def _start(job: Job, claimers: list[Claimer], host_dir: Path) -> lifecycle.Started:
    """A job that we requeue before its first run is not told afterwards that it was restarted."""
    # For cells the server sees to that, since their hosts need no rights in Grid Engine.
    own = (claimer for claimer in claimers if (claimer.needs() or Needs()).hosts != ())
    if not any(Claimer.is_needed_for(claimer, job) for claimer in own):
        return lifecycle.start(job, claimers, host_dir, job.spool.shepherd)
    try:
        started = lifecycle.start(job, claimers, host_dir, job.spool.shepherd)
    except Error as error:
        restarts.note_requeue(job.key, job.spool.environment().get(restarts.VARIABLE), error)
        raise
    if restarts.VARIABLE not in started.variables:
        started.variables.update(restarts.correction(job.key, job.details()))
    return started


def _after_sites_prolog(hook: Hook, spool: ActiveJob, _: Config | None) -> str:
    lifecycle.restore_variables(spool, hook.host_dir)
    return ""


def _before_sites_epilog(_: Hook, spool: ActiveJob, __: Config | None) -> str:
    lifecycle.restore_sites_variables(spool)
    return ""


def _epilog(hook: Hook, spool: ActiveJob, services_config: Config | None) -> str:
    claimers: list[Claimer] = []
    if owed := lifecycle.owed_by(spool, hook.host_dir):
        config = _prepare(hook, spool, services_config, with_pools=True)
        claimers = [claimer for claimer in config.claimers() if claimer.name in owed]
        _check_process(claimers, services_config)
    job = Job(spool, partial(requests.of_job, spool.number))
    line = _summary(spool, hook.host_dir)
    lifecycle.end(job, claimers, hook.host_dir, as_here, monotonic() + TIME_TO_RELEASE)
    return line


def _summary(spool: ActiveJob, host_dir: Path) -> str:
    """For the job's error file."""
    record = None
    with suppress(Error, OSError):
        record = Records(host_dir).of(spool) if spool.has_run else None
    if not record or not record.summary:
        return ""
    from loadsensors.usage import summary

    tally_path, gpus = record.summary
    return summary.line(Path(tally_path), record.job, record.since, gpus)


def _task_without_service(hook: Hook, task: ActiveJob, _: Config | None) -> str:
    """As the job's owner, who can claim nothing. The prolog or the sensor may have done so."""
    manifest, record = Manifest.read(hook.host_dir), Records(hook.host_dir).of(task)
    if manifest.fences or (record and record.fence):
        raise Busy("its task cannot be fenced, since no service answers")
    if record and record.is_complete:
        return format_variables(record.variables)
    if task.requested is not None and task.requested.isdisjoint(manifest.consumables):
        return format_variables(lifecycle.blanks(task, manifest, {}))
    raise Busy("nothing is claimed for its task here, and no service answers; see doctor")


def format_variables(variables: dict[str, str]) -> str:
    return "\n".join(f"{name}={value}" for name, value in variables.items())


def _prepare(hook: Hook, spool: ActiveJob, config: Config | None, *, with_pools: bool) -> Config:
    """A fault in the config holds back only the jobs that need what it hides."""
    spool.adopt_execds_environment()
    try:
        if not config:
            path = Path(hook.config)
            config = built_in() if hook.config == "-" else load_sound(path, with_pools=with_pools)
    except ConfigError as error:
        config = broken(Path(hook.config), str(error), Path(hook.run_dir))
    logs.configure(config.log.level, config.log.file or "syslog")
    return config


def _check_process(claimers: list[Claimer], services_config: Config | None) -> None:
    if services_config and not all("service_imports" in vars(type(c)) for c in claimers):
        raise NeedsOwnProcess
