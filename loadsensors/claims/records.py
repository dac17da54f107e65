"""Which job has which items: one file for each job, which counts only while the job lives.

So no lock can go stale. The epilog's removal of the file only saves looking for survivors.
A copy in the job's spool folder brings the file back if `run_dir` is deleted.
"""

import glob
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from loadsensors.claims.fence import Fence, inmates
from loadsensors.claims.items import Holder, Item
from loadsensors.errors import Busy
from loadsensors.gridengine import processes
from loadsensors.gridengine.processes import Process, identify
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import files

VERSION = 1
#: As the first release named it, whose jobs and service may still run.
FOLDER = "gpus"
#: While this folder is there, the epilog copies each record into it.
ENDED = "ended"


class Record(Struct):
    version: int
    job: str
    owner: str
    folder: str
    boot: str
    group: int
    #: Its id and start time. None on a slave host, where shepherds come and go with the tasks.
    shepherd: tuple[int, int | None] | None
    keys: list[str] = msgspec.field(name="uuids")
    variables: dict[str, str] = {}
    #: By key, each item's consumable and id.
    given_as: dict[str, tuple[str, str]] = {}
    #: By consumable, the keys of the items that meet the request for it.
    booked: dict[str, list[str]] = {}
    fence: Fence | None = None
    since: float = 0.0
    #: The keys of all that the host had when the job started.
    beside: tuple[str, ...] = ()

    def holder(self, key: str, survivors: tuple[Process, ...]) -> Holder:
        booked_as = tuple(name for name, keys in self.booked.items() if key in keys)
        fence = self.fence.name if self.fence else None
        given_as = self.given_as.get(key)
        return Holder(
            self.job, self.owner, survivors, given_as, booked_as, fence, self.since, self.beside
        )

    def is_running(self) -> bool:
        if self.boot != _boot():
            return False
        if self.shepherd:
            return processes.start_time(self.shepherd[0]) == self.shepherd[1]
        with suppress(FileNotFoundError):  # Any other error leaves it unknown, and is raised.
            return bool(os.stat(self.folder))
        return False


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Records:
    def __init__(self, host_dir: Path) -> None:
        self._folder = host_dir / FOLDER
        #: Each record seen last time, with its job's folder.
        self._seen: dict[Path, str] = {}
        self._survivors: dict[Path, tuple[Process, ...]] = {}

    def holders(self) -> dict[str, Holder]:
        """By key. Records of jobs that have left nothing behind are removed."""
        holders: dict[str, Holder] = {}
        records = self._records()
        for folder in {self._seen[path] for path in self._seen.keys() - records.keys()}:
            self.restore(Path(folder).parent)
            records = self._records()
        self._seen = {path: record.folder for path, record in records.items()}
        for path, record in records.items():
            running = record.is_running()
            survivors = () if running else self._survivors_of(path, record)
            if running or survivors:
                holders |= {key: record.holder(key, survivors) for key in record.keys}
            else:
                del self._seen[path]
                with suppress(PermissionError):
                    path.unlink(missing_ok=True)
        self._survivors = {path: left for path, left in self._survivors.items() if path in records}
        return holders

    def ended(self) -> dict[Path, tuple[Record, float]]:
        """Each copy that an epilog has left, and when. Remove it once it is dealt with."""
        found = {}
        for path in files.make_folder(self._folder / ENDED).iterdir():
            at = path.stat().st_mtime
            try:
                found[path] = msgspec.json.decode(path.read_bytes(), type=Record), at
            except msgspec.DecodeError:
                if time.time() - at > 60:  # Else it is still being written.
                    path.unlink()
        return found

    def keep_no_ended(self) -> None:
        if (self._folder / ENDED).exists():
            shutil.rmtree(self._folder / ENDED, ignore_errors=True)

    @contextmanager
    def locked(self, job: ActiveJob) -> Iterator[None]:
        with files.locked(lock := files.make_folder(self._folder) / "claim.lock") as descriptor:
            self.restore(job.job_folder.parent)
            yield
            if not os.fstat(descriptor).st_nlink:  # Then another job may hold a new lock.
                raise Busy(f"{lock} was deleted meanwhile")

    def given_to(self, job: ActiveJob) -> Record | None:
        """What the prolog, or an earlier task of this parallel job, has got for it here."""
        own = (record for record in self._records().values() if record.job == job.key)
        return next((record for record in own if record.is_running()), None)

    def restore(self, active_jobs: Path) -> None:
        # Path.glob raises if a job's folder goes meanwhile.
        for name in glob.glob("*/loadsensors.*.json", root_dir=active_jobs):
            copy = active_jobs / name
            path = self._folder / copy.name.removeprefix("loadsensors.")
            with suppress(FileNotFoundError, PermissionError):  # Its job has just ended.
                if not path.exists():
                    files.write_whole(
                        files.make_folder(self._folder) / path.name, copy.read_bytes()
                    )

    def add(
        self,
        job: ActiveJob,
        booked: dict[str, list[Item]],
        variables: dict[str, str],
        fence: Fence | None,
        beside: Sequence[str],
    ) -> None:
        shepherd = (
            None if job.is_parallel_task else (job.shepherd, processes.start_time(job.shepherd))
        )
        given = {i.key or "": (i.consumable or "", i.id) for own in booked.values() for i in own}
        keys = {name: [item.key or "" for item in own] for name, own in booked.items()}
        whose = job.key, job.owner, str(job.job_folder), _boot(), job.group, shepherd
        taken = list({key: None for own in booked.values() for item in own for key in item.keys})
        record = Record(
            VERSION, *whose, taken, variables, given, keys, fence, time.time(), (*beside,)
        )
        name = f"{job.key}-{job.shepherd}.json"
        with suppress(OSError):  # The service's unit may see the spool read-only.
            job.leave_note(name, msgspec.json.encode(record))
        files.write_record(self._folder / name, record)

    def _records(self) -> dict[Path, Record]:
        try:
            names = [name for name in os.listdir(self._folder) if name.endswith(".json")]
        except FileNotFoundError:
            return {}
        paths = (self._folder / name for name in names)
        return {p: record for p in paths if (record := files.read_record(p, Record, VERSION))}

    def _survivors_of(self, path: Path, record: Record) -> tuple[Process, ...]:
        known = {each.pid: each for each in self._survivors.get(path, ())}
        pids = None
        if record.boot == _boot() and record.fence:
            pids = inmates(self._folder.parent, record.fence.name, known)
        elif record.boot == _boot():
            pids = processes.survivors(Path(record.folder), record.group, record.owner, known)
        self._survivors[path] = tuple(known.get(pid) or identify(pid) for pid in (pids or [])[:5])
        return self._survivors[path]
