"""Jobs that the scheduler has sent here, and that this host's items cannot serve now.

The prolog leaves a note. While that job waits, the probe offers less, so that it is not sent again.
"""

import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from loadsensors.errors import Busy, Error
from loadsensors.gridengine.pending import PendingJobs
from loadsensors.runtime import files

VERSION = 1
#: A job is not among the waiting ones while its prolog runs.
LONGEST_PROLOG = 60.0
#: How long a note counts if qmaster does not say whether its job still waits.
LONGEST_UNCHECKED = 180.0


class Note(Struct, frozen=True):
    version: int
    job: int
    amount: int
    #: The keys of the items that would do for it.
    suitable: tuple[str, ...]
    #: The host has other items, which would not do.
    is_choosy: bool
    at: float

    @property
    def can_never_fit(self) -> bool:
        return self.is_choosy and len(self.suitable) < self.amount


class Shortage(Busy):
    def __init__(self, why: str, note: Note | None) -> None:
        """There is no note if the probe's count already keeps such jobs away."""
        super().__init__(why)
        self.note = note


class TurnedAway:
    def __init__(self, host_dir: Path, probe: str) -> None:
        self._folder = host_dir / f"{probe}.turned-away"

    def add(self, note: Note) -> None:
        files.write_record(files.make_folder(self._folder) / str(note.job), note)

    def remove(self, job: int) -> None:
        with suppress(OSError):  # A user who only looks cannot write.
            (self._folder / str(job)).unlink()

    def current(self, pending: PendingJobs) -> list[Note]:
        """The notes of the jobs that still wait."""
        notes = []
        for path in self._folder.glob("[0-9]*"):
            with suppress(Error, OSError):
                if note := files.read_record(path, Note, VERSION):
                    notes += [note] if self._counts(note, pending) else []
        return notes

    def _counts(self, note: Note, pending: PendingJobs) -> bool:
        if (age := abs(time.time() - note.at)) < LONGEST_PROLOG:
            return True
        jobs = pending.get()
        if jobs is None and age < LONGEST_UNCHECKED:
            return True
        if not (still_waits := any(job.details.number == note.job for job in jobs or ())):
            self.remove(note.job)
        return still_waits
