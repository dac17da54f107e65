"""Jobs' override tickets: knowing which are ours, and who may give orders."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from loadsensors.errors import Error
from loadsensors.gridengine import install, qalter, qstat
from loadsensors.runtime import files
from loadsensors.text import decode

VERSION = 1
PATIENCE = 4.0
UNSAVED_PROBLEM = "qos-problem.v1"


class _File(Struct):
    version: int
    #: For each job, the values that we may have given it. The last is the latest.
    tickets: dict[int, list[int]]
    problem: str | None = None
    #: The highest job number seen.
    newest: int = 0


def record_path() -> Path:
    return install.required_common_dir() / "loadsensors.qos.json"


def lock_path() -> Path:
    return record_path().with_suffix(".lock")


@contextmanager
def sole_writer() -> Iterator[None]:
    """It waits a little, since a killed server's promotions may just be being taken back."""
    deadline = time.monotonic() + PATIENCE
    while has_writer() and time.monotonic() < deadline:
        time.sleep(0.1)
    busy = "another `loadsensors qos serve` is running in this cell"
    with files.locked_as_owner(lock_path(), busy):
        yield


def has_writer() -> bool:
    if not lock_path().exists():
        return False
    try:
        with files.locked_as_owner(lock_path(), busy="taken", shared=True):
            return False
    except Error:
        return True


def is_known_stopped() -> bool:
    """Only the server's own user, and root, can open its lock. Others cannot tell."""
    try:
        return not has_writer()
    except OSError:
        return False


def note_unsaved_problem(run_dir: Path, problem: str | None) -> None:
    """For doctor, while the server cannot write to `common`. Its unit may forbid only it that."""
    with suppress(OSError):
        if problem:
            path = files.make_folder(run_dir) / UNSAVED_PROBLEM
            files.write_whole(path, problem.encode(errors="replace"), durable=False)
        else:
            (run_dir / UNSAVED_PROBLEM).unlink()


def unsaved_problem(run_dir: Path) -> str | None:
    with suppress(FileNotFoundError):
        return decode((run_dir / UNSAVED_PROBLEM).read_bytes())
    return None


class Issued:
    """Grid Engine does not say who set an override, so ours are on disk before they are sent."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path or record_path()
        self._remember(files.read_record(self._path, _File, VERSION) or _File(VERSION, {}))

    @property
    def problem(self) -> str | None:
        """Why the server's last cycle failed."""
        return self._saved.problem

    @property
    def has_any(self) -> bool:
        return bool(self._saved.tickets)

    def is_foreign(self, job: int, tickets: int) -> bool:
        if job > self._saved.newest and tickets in self._values:
            return False  # qresub copies a job's tickets.
        return tickets != 0 and tickets not in self._saved.tickets.get(job, ())

    def record(self, current: Mapping[int, int], orders: Mapping[int, int]) -> None:
        """`current` has every job's tickets. Call this before `orders` are sent."""
        known = {}
        for job, tickets in current.items():
            if not self.is_foreign(job, tickets):
                # An order whose qalter timed out, or outlived its server, may yet arrive.
                values = [tickets, *self._saved.tickets.get(job, [])[-1:], orders.get(job, 0)]
                if ours := [value for value in dict.fromkeys(values) if value]:
                    known[job] = ours
        self._save(_File(VERSION, known, self.problem, max(current, default=0) if known else 0))

    def note(self, problem: str | None) -> None:
        self._save(replace(self._saved, problem=problem))

    def take_back(self) -> int:
        """Clear our overrides, on running jobs too. Returns how many there were."""
        rows = qstat.jobs("-ext") if self._saved.tickets else []
        current = {row.number: row.override_tickets for row in rows}
        ours = [job for job, has in current.items() if has and not self.is_foreign(job, has)]
        # Last in line first: what is left at any moment is still the head of the order.
        ours.sort(key=current.__getitem__)
        qalter.send_all(qalter.calls("-ot", 0, ours))
        files.remove_as_owner(self._path)
        self._remember(_File(VERSION, {}))
        return len(ours)

    def _save(self, record: _File) -> None:
        if record != self._saved:
            with files.as_owner_of(self._path.parent):
                files.write_record(self._path, record)
            self._remember(record)

    def _remember(self, record: _File) -> None:
        self._saved: _File = record
        self._values = {value for values in record.tickets.values() for value in values}
