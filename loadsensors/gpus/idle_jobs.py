"""Mails the owner of a job that leaves its GPUs idle, and may then delete the job.

Only a measured 0% counts, on GPUs that the job has to itself, while the job is not suspended.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from loadsensors.errors import Error, GridEngineError, describe
from loadsensors.gridengine import client, mail, processes, qstat, requests
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import logs
from loadsensors.runtime.errand import PolledErrand
from loadsensors.text import plural
from loadsensors.text.units import format_duration
from loadsensors.usage.tally import Running, Tally

#: In the job's context, so that the tasks of an array get one mail between them.
MAILED = "loadsensors_idle_mail"
#: Hosts that want to mail at the same moment each write their name, and the last one mails.
TIME_TO_AGREE = 2.0
FIRST_RETRY = 60.0


class _Outcome(Struct):
    name: str
    #: A job is spared if it is suspended, is ending, or runs on other hosts too.
    deed: Literal["warned", "deleted", "spared", "failed"]
    problem: str | None = None


@dataclass
class IdleJobs:
    host: str
    idle_after: float
    deletes: bool
    problem: str | None = None

    def __post_init__(self) -> None:
        self._errand, self._attended = PolledErrand("idle jobs", _Outcome), ""
        #: By job: when to try again, and the pause before that.
        self._retries: dict[str, tuple[float, float]] = {}

    def attend(self, tally: Tally, folders: Mapping[str, str]) -> None:
        """`folders` has each job's spool folder."""
        if isinstance(outcome := self._errand.poll(), Error):
            outcome = _Outcome(self._attended, "failed", str(outcome))
        if outcome:
            self._take(outcome, tally)
        self._retries = {name: own for name, own in self._retries.items() if name in tally.running}
        self.problem = self.problem if self._retries else None
        for name, job in tally.running.items():
            folder = Path(folders.get(job.use.job, ""))
            if job.idle_since and _is_stopped(folder):
                job.idle_since = {}
            if self.deletes and not job.is_threatened:
                job.warned_at = None  # The config has changed since the owner was mailed.
            has_failed = name in self._retries and time.time() < self._retries[name][0]
            if self._is_due(job) and not has_failed and self._errand.has_rested(1):
                self._attended = name
                with suppress(OSError):
                    self._errand.start(partial(self._act, name, job, folder))

    def _is_due(self, job: Running) -> bool:
        now, idle_for = job.use.ended, [job.use.ended - since for since in job.idle_since.values()]
        if not idle_for or job.whole_gpus != job.use.amount:
            return False
        if job.warned_at is None:
            return max(idle_for) >= self.idle_after
        are_all_idle = len(idle_for) == job.whole_gpus and min(idle_for) >= 2 * self.idle_after
        return self.deletes and are_all_idle and now - job.warned_at >= self.idle_after

    def _take(self, outcome: _Outcome, tally: Tally) -> None:
        if not (job := tally.running.get(outcome.name)):
            return
        _, pause = self._retries.pop(outcome.name, (0, FIRST_RETRY / 4))
        if outcome.deed == "failed":
            # Ever more seldom, since a mailer that fails may deliver all the same.
            self._retries[outcome.name] = time.time() + 4 * pause, 4 * pause
            self.problem = f"cannot act on the idle job {job.use.job}: {outcome.problem}"
        elif outcome.deed == "warned":
            job.warned_at, job.is_threatened = time.time(), self.deletes
        else:
            job.idle_since = {}
        if outcome.deed != "spared":
            logs.warning("idle job", job=job.use.job, deed=outcome.deed, reason=outcome.problem)

    def _act(self, name: str, job: Running, folder: Path) -> _Outcome:
        """In a child, since qmaster and the mailer may hang."""
        number, task = map(int, job.use.job.split("."))
        try:
            rows = qstat.jobs("-f", "-ne", states="rs", timeout=10)
            own = [row for row in rows if row.number == number and row.covers(task)]
            if not own or any(set(row.state) - set("rR") for row in own):
                return _Outcome(name, "spared")
            if job.warned_at is None:
                self._warn_once(number, job, folder)
                return _Outcome(name, "warned")
            if len({row.host for row in own}) > 1:  # Its GPUs on the other hosts may be busy.
                return _Outcome(name, "spared")
            client.call("qdel", f"{number}.{task}", timeout=10)
        except (Error, OSError) as error:
            return _Outcome(name, "failed", describe(error))
        return _Outcome(name, "deleted")

    def _warn_once(self, number: int, job: Running, folder: Path) -> None:
        # The value has the job's number, since qresub copies the context to another job.
        sent = f"{number}.{'threatened' if self.deletes else 'sent'}"
        claim = f"{number}.{self.host}"
        if requests.of_job(number).context.get(MAILED) == sent:
            return
        if _note(number, claim):
            time.sleep(TIME_TO_AGREE)
            if requests.of_job(number).context.get(MAILED) != claim:
                time.sleep(TIME_TO_AGREE)
                if requests.of_job(number).context.get(MAILED) == sent:
                    return
                raise Error("another host has yet to mail its owner")
        mail_list = ""
        with suppress(OSError):  # A slave host has no such file.
            mail_list = ActiveJob(folder).config.get("mail_list", "")
        subject = f"Job {number} leaves its GPUs idle"
        mail.send(self.host, job.use.owner, mail_list, subject, self._text(job))
        _note(number, sent)

    def _text(self, job: Running) -> str:
        idle = sum(job.use.ended - since >= self.idle_after for since in job.idle_since.values())
        text = (
            f"Job {job.use.job} has {plural(job.whole_gpus, 'GPU')} on {self.host}, and has left "
            f"{idle} at 0% for {format_duration(self.idle_after)}.\n"
            "If the job does not need them, please delete it or ask for fewer.\n"
        )
        if self.deletes:
            limit = format_duration(2 * self.idle_after)
            text += f"A task on one host is deleted once all its GPUs have been idle for {limit}.\n"
        return f"{text}This is the only mail about this job.\n"


def _note(number: int, value: str) -> bool:
    """Whether qmaster took it. If not, each task mails."""
    with suppress(GridEngineError):
        client.call("qalter", "-ac", f"{MAILED}={value}", str(number), timeout=5)
        return True
    return False


def _is_stopped(folder: Path) -> bool:
    """Grid Engine's usual way to suspend. For any other way, qstat is asked before we act."""
    with suppress(OSError, ValueError):
        return processes.is_stopped(int((folder / "job_pid").read_text()))
    return False
