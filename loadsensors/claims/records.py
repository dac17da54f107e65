"""One record for each job on this host: what it has, its fence, its variables, and what it owes.

A record counts only while something is left of its job, so no lock can go stale. A copy in the
job's spool folder brings the record back if `run_dir` is deleted.
"""

import glob
import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loadsensors.claims import earlier_releases
from loadsensors.claims.fence import Fence
from loadsensors.claims.items import Holder, Item
from loadsensors.errors import Busy, Error
from loadsensors.gridengine import processes
from loadsensors.gridengine.processes import Process, identify
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import files
from loadsensors.runtime.device_nodes import Node

VERSION = 1
#: As the first release named it, whose jobs and service may still run.
FOLDER = "gpus"
#: The record of each job that ends is copied into each folder whose name starts so. Each probe
#: that keeps accounts has one.
ENDED = "ended"
#: To execd's `active_jobs`. The login script has no variable that names the spool.
SPOOL_LINK = "active_jobs"


def link_to_spool(host_dir: Path, active_jobs: Path) -> None:
    link, active_jobs = files.make_folder(host_dir) / SPOOL_LINK, active_jobs.resolve()
    with suppress(OSError):
        if os.readlink(link) == str(active_jobs):
            return
    with suppress(FileExistsError):
        link.unlink(missing_ok=True)
        link.symlink_to(active_jobs)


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
    #: What the job may open.
    nodes: list[Node] = []
    #: The claimers whose `release` must run, each with the ids that it gave.
    owed: dict[str, list[str]] = {}
    #: Its copy in the spool, if one could be written. That goes with this try of the job.
    copy: str | None = None
    #: Every claim has succeeded.
    is_complete: bool = True
    #: Of a job that started without our prolog: how many it has of each consumable.
    adopted: dict[str, int] = {}
    project: str | None = None
    #: None on a slave host.
    queue: str | None = None
    #: For the epilog's line: the path of a tally, and the job's GPUs in words.
    summary: tuple[str, str] | None = None

    @classmethod
    def new(cls, job: ActiveJob) -> "Record":
        shepherd = None if job.is_parallel_task else processes.identity(job.shepherd)
        whose = job.key, job.owner, str(job.job_folder), processes.boot_id(), job.group, shepherd
        record = cls(VERSION, *whose, [], since=time.time(), is_complete=False)
        project, record.queue = job.config.get("acct_project", "none"), job.config.get("queue")
        record.project = None if project == "none" else project
        return record

    def add(self, booked: Mapping[str, Sequence[Item]], present: Iterable[Item]) -> None:
        given = {item.key or "": item for items in booked.values() for item in items}
        self.keys += dict.fromkeys(key for item in given.values() for key in item.keys)
        self.nodes += (node for item in given.values() for node in item.nodes)
        self.given_as |= {key: (item.consumable or "", item.id) for key, item in given.items()}
        self.booked |= {name: [item.key or "" for item in own] for name, own in booked.items()}
        self.beside += tuple(item.key or "" for item in present)

    def unplaced(self, consumables: Sequence[str]) -> list[str]:
        """Those of which it has items, and we do not know which."""
        return [name for name in consumables if self.adopted.get(name) and name not in self.booked]

    def keys_of(self, consumables: Sequence[str]) -> list[str]:
        return [key for key, (consumable, _) in self.given_as.items() if consumable in consumables]

    def holder(self, key: str, survivors: tuple[Process, ...]) -> Holder:
        booked_as = tuple(name for name, keys in self.booked.items() if key in keys)
        fence, given_as = self.fence.name if self.fence else None, self.given_as.get(key)
        whose = self.job, self.owner, survivors, given_as, booked_as, fence, self.since, self.beside
        return Holder(*whose, self.project, self.queue, self.folder)

    def is_running(self) -> bool:
        if self.boot != processes.boot_id():
            return False
        if self.shepherd:
            return processes.identity(self.shepherd[0]) == self.shepherd
        with suppress(FileNotFoundError):  # Any other error leaves it unknown, and is raised.
            return bool(os.stat(self.copy or self.folder))
        return False

    def survivors(self, suspects: Iterable[int] = ()) -> list[int]:
        """Once it is not running: its fence's processes, or else its epilog and its group id's."""
        if self.boot != processes.boot_id():
            return []
        if self.fence:
            return self.fence.inmates(suspects)
        left = partial(processes.survivors, Path(self.folder), owner=self.owner, suspects=suspects)
        # On a slave host each task has another group id, and we know only the first task's.
        return left(self.group) or (left(0) if self.group and not self.shepherd else [])


class Records:
    def __init__(self, host_dir: Path) -> None:
        self._host_dir, self._folder = host_dir, host_dir / FOLDER
        #: The spool in which the last records that we saw have their copies.
        self._spools: dict[Path, Path] = {}
        self._survivors: dict[Path, tuple[Process, ...]] = {}
        #: As of the last `holders`: the adopted jobs that still run.
        self.adopted: list[Record] = []
        #: As of the last `holders`. Jobs that start together then need not each look again.
        self._are_all_running = False

    def all(self) -> dict[Path, Record]:
        try:
            names = [name for name in os.listdir(self._folder) if name.endswith(".json")]
        except FileNotFoundError:
            return {}
        return {path: found for name in names if (found := self._read(path := self._folder / name))}

    def of(self, job: ActiveJob) -> Record | None:
        return self._find(job)[1]

    def holders(self) -> dict[str, Holder]:
        """By key."""
        records, holders = self.all(), dict[str, Holder]()
        if spools := {self._spools[path] for path in self._spools.keys() - records.keys()}:
            for spool in spools:
                self._restore(spool)
            records = self.all()
        self.adopted = [
            record for record in records.values() if record.adopted and record.is_running()
        ]
        self._spools = {path: Path(record.folder).parent for path, record in records.items()}
        known, self._survivors = self._survivors, {}
        for path, record in records.items():
            if record.keys and not record.is_running():
                suspects = {process.pid: process for process in known.get(path, ())}
                pids = record.survivors(suspects)[:5]
                self._survivors[path] = tuple(suspects.get(pid) or identify(pid) for pid in pids)
            if (left := self._survivors.get(path)) != ():
                holders |= {key: record.holder(key, left or ()) for key in record.keys}
        self._are_all_running = not self._survivors
        return holders

    @contextmanager
    def choosing(self, job: ActiveJob) -> Iterator[None]:
        """One job at a time chooses items. Editing has another lock, since a driver may hang."""
        with self._locked("claim.lock") as descriptor:
            recorded = {name.partition("-")[0] for name in os.listdir(self._folder)}
            for key in set(os.listdir(job.job_folder.parent)) - recorded:
                self._restore(job.job_folder.parent, key)
            yield
            if not os.fstat(descriptor).st_nlink:  # Then another job may hold a new lock.
                raise Busy(f"{self._folder} was deleted meanwhile")

    @contextmanager
    def editing(self, job: ActiveJob) -> Iterator[Record]:
        """The job's record. It is saved unless the block raises."""
        with self._locked():
            path, record = self._find(job)
            if not record and not self._are_all_running:
                self._sweep()
            before = msgspec.json.encode(record)
            yield (record := record or Record.new(job))
            if msgspec.json.encode(record) != before or not path.exists():
                with suppress(OSError):  # The service's unit may see the spool read-only.
                    copied = replace(record, copy=str(job.note_path(path.name)))
                    job.leave_note(path.name, msgspec.json.encode(copied))
                    record.copy = copied.copy
                files.write_whole(path, msgspec.json.encode(record), durable=False)

    def close(self, job: ActiveJob) -> None:
        """In the epilog. What is left in a fence could still open the job's devices."""
        path, record = self._find(job)
        if not record:
            return
        for folder in self._folder.glob(f"{ENDED}*") if record.keys and job.has_run else ():
            with suppress(OSError):
                files.write_whole(folder / path.name, msgspec.json.encode(record), durable=False)
        if record.fence:
            self._restore(job.job_folder.parent, job.job_folder.name)
        else:
            job.remove_note(path.name)
            path.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Removes the records and the cgroups of the jobs that have left nothing behind."""
        if not all(record.is_running() for record in self.all().values()):
            with self._locked():
                self._sweep()
        earlier_releases.remove_empty_cgroups(self._host_dir)

    def ended(self, folder: str) -> dict[Path, tuple[Record, float]]:
        """Each copy that an epilog has left, and when. Remove a copy once it is dealt with."""
        paths = files.make_folder(self._folder / folder).glob("[!.]*")
        return {
            path: (found, path.stat().st_mtime) for path in paths if (found := self._read(path))
        }

    def keep_ended_in(self, folders: Collection[str]) -> None:
        for folder in self._folder.glob(f"{ENDED}*"):
            if folder.name not in folders:
                shutil.rmtree(folder, ignore_errors=True)

    def _find(self, job: ActiveJob) -> tuple[Path, Record | None]:
        """A parallel job's tasks share what the prolog, or the first claim, has got on the host."""
        path = self._folder / f"{job.attempt}.json"
        if not job.is_parallel_task:
            return path, self._read(path) or self._read(job.note_path(path.name))
        copies = job.job_folder.glob("loadsensors.*.json")
        for own in (self._folder / copy.name.removeprefix("loadsensors.") for copy in copies):
            record = self._read(own) or self._read(job.note_path(own.name))
            if record and record.is_running():
                return own, record
        # The service's unit may see the spool read-only, and then leaves no copy.
        for own in self._folder.glob(f"{job.key}-*.json"):
            if (record := self._read(own)) and record.is_running():
                return own, record
        return path, None

    def _read(self, path: Path) -> Record | None:
        try:
            record = files.read_record(path, Record, VERSION)
        except Error:
            if time.time() - path.stat().st_mtime < time.clock_gettime(time.CLOCK_BOOTTIME):
                raise
            return None  # The host crashed before the file reached the disk, and the job with it.
        if record and record.fence and not record.fence.cgroups:
            record.fence.cgroups = earlier_releases.cgroups_of(self._host_dir, record.fence.name)
        return record

    def _locked(self, name: str = "records.lock") -> AbstractContextManager[int]:
        return files.locked(files.make_folder(self._folder) / name)

    def _sweep(self) -> None:
        for path, record in self.all().items():
            with suppress(OSError):
                if not record.is_running() and not record.survivors():
                    if record.fence:
                        record.fence.take_down()
                    path.unlink()

    def _restore(self, active_jobs: Path, jobs: str = "*") -> None:
        # Path.glob raises if a job's folder goes meanwhile.
        for name in glob.glob(f"{jobs}/loadsensors.*.json", root_dir=active_jobs):
            copy = active_jobs / name
            path = self._folder / copy.name.removeprefix("loadsensors.")
            with suppress(FileNotFoundError, PermissionError):  # Its job has just ended.
                if not path.exists():
                    files.make_folder(self._folder)
                    files.write_whole(path, copy.read_bytes(), durable=False)
