"""When to wake the scheduler for items that a job has given back.

The items' capacity does not change, and qmaster hears of the job's end up to a second after we do.
execd removes the job's spool folder once qmaster has confirmed that, so we need not ask qmaster.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic

from loadsensors.claims.records import Records
from loadsensors.errors import Error

LOOK_EVERY = 0.02
#: With KEEP_ACTIVE in `execd_params`, the folder stays.
PATIENCE = 2.0
#: It never goes, so we wait for all of `PATIENCE`.
UNKNOWN_FOLDER = "/"


class EndedJobs:
    def __init__(self, host_dir: Path) -> None:
        self._records, self._booked = Records(host_dir), dict[str, int]()
        self._running: set[str] = set()
        #: The folders of the jobs that have ended, each with the moment at which we give up on it.
        self.awaited: dict[str, float] = {}

    def note(self, booked: Mapping[str, int]) -> None:
        """`booked` says how many of each consumable the host's jobs have."""
        if booked == self._booked:
            return
        before, self._booked, ended = self._booked, dict(booked), set[str]()
        with suppress(Error, OSError):
            records = self._records.all().values()
            running = {job.folder for job in records if job.keys and job.is_running()}
            ended, self._running = self._running - running, running
        has_fallen = any(count < before.get(name, 0) for name, count in booked.items())
        if has_fallen and not any(map(os.path.exists, ended)):
            ended.add(UNKNOWN_FOLDER)  # We missed the job's start, since another ended just then.
        self.awaited |= dict.fromkeys(ended, monotonic() + PATIENCE)

    def have_arrived(self) -> bool:
        """True once after each job's end."""
        before, now = len(self.awaited), monotonic()
        self.awaited = {
            folder: at for folder, at in self.awaited.items() if now < at and os.path.exists(folder)
        }
        return len(self.awaited) < before
