"""Runs as root before each job that may have something to be assigned."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loadsensors import logs
from loadsensors.errors import Busy, ConfigError, Error, Refused, describe
from loadsensors.gridengine import requests, spool
from loadsensors.gridengine.hosts import this_host
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.sampler.processes import discard_output
from loadsensors.text import printable

# The launcher turns these into 0, 99 and 100, and every other status into 99.
START, WAIT, REFUSE = 75, 76, 77


def main(config_path: str, folder: str, work: str, run_dir: str) -> int:
    """`work` is what the launcher saw a reason for: gpus, licences, cells."""
    job = ActiveJob(Path(folder))
    logs.configure("info", "syslog")
    output = os.dup(2)
    discard_output()
    try:
        _adopt_execds_environment(job)
        _prepare(job, config_path, work.split(), Path(run_dir))
    except Refused as error:
        status, outcome = REFUSE, f"is refused: {error}"
    except Busy as error:
        status, outcome = WAIT, f"waits: {error}"
    except Exception as error:
        status, outcome = WAIT, f"waits: {describe(error)}"
        trace = {} if isinstance(error, Error | OSError) else {"exc_info": True}
        logs.error("prolog failed", job=job.key, reason=describe(error), **trace)
    else:
        return START
    message = printable(f"loadsensors: on {this_host()}, job {job.key} {outcome}")
    os.write(output, f"{message}\n".encode())
    return status


def _adopt_execds_environment(job: ActiveJob) -> None:
    """The shepherd has it. A submitter could point SGE_QMASTER_PORT at a qmaster of their own."""
    trusted = spool.environment_of(job.shepherd)
    os.environ.update(trusted | {"HOST": this_host()})
    sys.path += [path for path in trusted.get("PYTHONPATH", "").split(":") if path.startswith("/")]


def _prepare(job: ActiveJob, config_path: str, work: list[str], run_dir: Path) -> None:
    with ThreadPoolExecutor(1) as background:
        # qmaster answers while the config loads, which is most of a prolog's time.
        asked = background.submit(requests.of_job, job.number) if work != ["cells"] else None
        from loadsensors.config.load import built_in, load

        try:
            config = built_in() if config_path == "-" else load(Path(config_path))
        except ConfigError:
            if asked and work == ["gpus"] and _start_without_gpus(job, asked.result(), run_dir):
                return
            raise
    logs.configure(config.log.level, config.log.file or "syslog")
    if asked and "licences" in work and config.licence_checkers():
        from loadsensors.hooks import licences

        licences.recheck(config, job, asked.result())
    if asked and "gpus" in work:
        from loadsensors import claims
        from loadsensors.gpus import presence

        if probes := claims.gpu_probes(config):
            job.export(claims.claim_gpus(probes, job, asked.result()))
        else:
            presence.unmark(config.site.host_dir)
    # Cells last: GPUs come back by themselves if the job has to wait after all.
    if "cells" in work and config.job_pools():
        from loadsensors.hooks import cells

        job.export(cells.claim(config.cell_server, job))
    if work != ["gpus"]:  # Or `qsub -V` would pass the JSV's marks on to other jobs.
        job.export({"LOADSENSORS_CELLS": "", "LOADSENSORS_LICENCES": ""})


def _start_without_gpus(job: ActiveJob, details: requests.JobDetails, run_dir: Path) -> bool:
    """So that a typo in the config holds back only the jobs that ask for something of ours."""
    from loadsensors import claims
    from loadsensors.gpus import presence
    from loadsensors.probes.base import Site

    names = presence.marked(Site(this_host(), run_dir).host_dir)
    asked_for = {name for name, request in details.requests.items() if request.amount}
    if not names or names & asked_for:
        return False
    job.export(claims.no_gpus(names))
    return True
