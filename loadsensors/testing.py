"""For the tests of a probe. These names are public and stay as they are."""

import os
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

from loadsensors.claims import Claimer, Job, Submission, lifecycle
from loadsensors.claims.records import FOLDER
from loadsensors.config.load import lone_probe
from loadsensors.errors import ProbeError
from loadsensors.gridengine import jsv
from loadsensors.gridengine.requests import PER_JOB, JobDetails, Request
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.probes.base import Probe
from loadsensors.runtime.site import Site
from loadsensors.sampler.measure import Meter
from loadsensors.sampler.state import Sample

__all__ = ["Host", "make_probe", "sample"]


def make_probe(kind: str | type[Probe], name: str, /, **options: object) -> Probe:
    """The probe that a config would give for these options, on a host called `testhost`."""
    return lone_probe(kind, name, options, Site("testhost", Path("/nonexistent")))


def sample(probe: Probe) -> dict[str, str]:
    """Sample once, in this process, and return each value as execd would get it.

    Raises what the probe raises, and ProbeError for a Fault or a value that does not fit its type.
    """
    taken = Sample(finished_at=0)
    Meter(probe).measure_into(taken)
    if taken.error:
        raise ProbeError(taken.error)
    return {value.name: value.text for value in taken.values or ()}


class Host:
    """Starts and ends jobs as the hooks would, but for the fence, with its files in `folder`."""

    def __init__(self, folder: Path, *probes: Probe) -> None:
        self._folder, self._host_dir, self._numbers = folder, folder / "testhost", count(1)
        self._probes = [replace(probe, site=Site("testhost", folder)) for probe in probes]
        self._claimers = [each for each in self._probes if isinstance(each, Claimer)]
        self._jobs: dict[str, Job] = {}

    def sample(self) -> dict[str, str]:
        return {name: text for probe in self._probes for name, text in sample(probe).items()}

    def submit(self, **requests: object) -> dict[str, str | None]:
        """The requests as the JSV would leave them. Raises Refused as it would."""
        listed = jsv.format_list({name: str(value) for name, value in requests.items()})
        submission = Submission({"l_hard": listed})
        for claimer in self._claimers:
            claimer.submit(submission)
        return submission.requests

    def start(self, **amounts: float) -> dict[str, str]:
        """The job's variables, with its JOB_ID. Raises Busy or Refused as the prolog would."""
        number = next(self._numbers)
        (folder := self._folder / f"active_jobs/{number}.1").mkdir(parents=True)
        (folder / "config").write_text(
            "job_owner=alice\nhost=testhost\nprolog=loadsensors-prolog\n"
        )
        (folder / "pid").write_text(str(os.getpid()))
        asked = [(name, Request(str(n), float(n), PER_JOB)) for name, n in amounts.items()]
        details = JobDetails(number, "alice", asked, {}, 0, 0, {}, {}, tells_shares=False)
        variables = {"JOB_ID": str(number)}
        job = self._jobs[str(number)] = Job(ActiveJob(folder), lambda: details, may_wait=False)
        try:
            return variables | lifecycle.start(job, self._claimers, self._host_dir, None).variables
        except Exception:
            self.end(variables)
            raise

    def end(self, variables: dict[str, str]) -> None:
        """Ends the job that `start` returned these for."""
        job = self._jobs.pop(variables["JOB_ID"])
        lifecycle.end(job, self._claimers, self._host_dir, lambda claimer: claimer)
        # A fenced job's record stays while its shepherd lives, and we are that shepherd.
        (self._host_dir / FOLDER / f"{job.spool.attempt}.json").unlink(missing_ok=True)
        shutil.rmtree(job.spool.folder)
