"""Jobs that started before our prolog was installed. They get a record like any other job.

Their requests say how many items they have. Their variables and their processes say which. Until
that is known, no other job gets an item that they might have.
"""

from __future__ import annotations

import glob
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from loadsensors.claims.items import Item, Verdict
from loadsensors.claims.records import Record, Records
from loadsensors.gridengine import processes, requests
from loadsensors.gridengine.spool import ActiveJob, SlaveJob

if TYPE_CHECKING:
    from loadsensors.claims.inventory import Inventory


def unknown_jobs(
    active_jobs: Path, consumables: Collection[str], records: Records
) -> list[ActiveJob]:
    """The running jobs that ask for these, and that neither a hook nor `adopt` has seen."""
    found = []
    # Path.glob raises if a job's folder goes meanwhile.
    for name in glob.glob("[0-9]*.[0-9]*", root_dir=active_jobs):
        with suppress(OSError, ValueError, KeyError):
            job, names = _without_hooks(active_jobs / name, consumables)
            if job and names and not names.isdisjoint(job.requested or names):
                record = records.of(job)
                if not record or names.isdisjoint([*record.adopted, *record.booked]):
                    found.append(job)
    return found


def adopt(jobs: Sequence[ActiveJob], consumables: Collection[str], records: Records) -> None:
    """Notes how many items each job has. It asks qmaster."""
    details = requests.of_jobs(sorted({job.number for job in jobs}), timeout=20)
    for job in jobs:
        with suppress(FileNotFoundError), records.editing(job) as record:  # It may have ended.
            record.is_complete = True  # It keeps its own variables, and gets no fence.
            for name in set(consumables) - record.booked.keys():
                # qmaster forgets a job after `qdel -f`, which may run on all the same.
                known = details.get(job.number)
                asks = name in (job.requested or consumables)
                share = known.share(name, job) if known else requests.Share(asks)
                record.adopted[name] = max(int(share.amount), int(not share.is_whole))


def disown(job: ActiveJob, records: Records) -> None:
    """A job whose prolog calls us is no older job, even if a site's wrapper hides our name."""
    record = None if job.is_parallel_task or job.has_run else records.of(job)
    if record and record.adopted and not record.booked:
        with records.editing(job) as own:
            own.adopted, own.is_complete = {}, False


def place(
    inventory: Inventory, record: Record, verdicts: Sequence[Verdict], records: Records
) -> None:
    """Gives an adopted job the items that it turns out to have."""
    folder = Path(record.folder)
    job = ActiveJob(folder) if record.shepherd else _on_slave_host(folder, record.owner, "")
    shepherds = list(_shepherds(folder))
    pids = {pid for shepherd in shepherds for pid in shepherd.pids()}
    environments = [*(shepherd.environment() for shepherd in shepherds), *_environments(pids)]
    for name in record.unplaced(inventory.consumables):
        items = [each.item for each in verdicts if each.item.counts_for(name)]
        unheld = [each.item for each in verdicts if each.item in items and not each.holder]
        named = {item.key for each in environments for item in inventory.named_in(each, items)}
        used = [item for item in unheld if pids.intersection(inventory.users_of(item))]
        if given := _its_items(record.adopted[name], unheld, named, used):
            with records.editing(job) as own:
                if name not in own.booked:
                    own.add({name: given}, (each.item for each in verdicts))


def _its_items(
    amount: int, unheld: list[Item], named: set[str | None], used: list[Item]
) -> list[Item] | None:
    shown = [item for item in unheld if item.key in named or item in used]
    if len(shown) == amount:
        return shown
    # A job that sees more than it asked for has those that it uses. But one that uses another
    # than it was given, as a stray context on the first GPU, may yet take its own.
    is_astray = named and not {item.key for item in used} <= named
    return used[:amount] if len(used) >= amount and not is_astray else None


def _without_hooks(folder: Path, consumables: Collection[str]) -> tuple[ActiveJob | None, set[str]]:
    """The job, and the consumables that its hooks knew nothing of."""
    if (config := folder / "config").exists():
        job, prolog = ActiveJob(folder), _prolog_in(folder, config.stat().st_mtime_ns)
        known = re.search(r"loadsensors-prolog .*? gives(\S*)", prolog)
        # The prolog of the first release had no such list, and gave every job a record.
        if not known and "loadsensors-prolog" in prolog:
            return None, set()
        names = set(consumables).difference(known[1].split(":") if known else ())
        # The site's own prolog may have picked for a job that is still in it. Ours will claim.
        has_begun = job.has_run or not known
        return (job if names and has_begun and processes.start_time(job.shepherd) else None), names
    for task in _shepherds(folder):
        if "loadsensors-starter" not in task.config.get("starter_method", ""):
            slots = task.config.get("host_slots", "")
            return _on_slave_host(folder, task.owner, task.host, slots), set(consumables)
    return None, set()


@lru_cache(1024)
def _prolog_in(folder: Path, _written_at: int) -> str:
    """The sensor asks this of each job once a second."""
    return ActiveJob(folder).config.get("prolog", "")


def _on_slave_host(folder: Path, owner: str, host: str, slots: str = "") -> SlaveJob:
    return SlaveJob(folder, {"job_owner": owner, "host": host, "host_slots": slots})


def _shepherds(folder: Path) -> Iterator[ActiveJob]:
    """The job's own, and those of its tasks."""
    for name in glob.glob("**/pid", root_dir=folder, recursive=True):
        yield ActiveJob((folder / name).parent)


def _environments(pids: Iterable[int]) -> Iterator[dict[str, str]]:
    for pid in pids:
        with suppress(OSError):
            yield processes.environment_of(pid)
