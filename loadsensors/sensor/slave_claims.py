"""Claims a parallel job's share of a slave host when the job starts. No prolog runs there.

Its first task may come hours later. The GPUs would look free until then, and might be drained.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from loadsensors.claims import lifecycle
from loadsensors.claims.manifest import Manifest
from loadsensors.claims.records import Records
from loadsensors.config.model import Config
from loadsensors.gridengine import qstat
from loadsensors.gridengine.spool import ActiveJob, SlaveJob
from loadsensors.hooks import work

TIMEOUT = 60.0


def unclaimed(active_jobs: Path, host_dir: Path) -> list[Path]:
    """The folders of the jobs that ask for this host's things, and have no shepherd here."""
    with suppress(FileNotFoundError):
        if consumables := Manifest.read(host_dir).consumables:
            records = Records(host_dir).all().values()
            done = {record.job for record in records if record.is_complete and record.is_running()}
            return [
                folder
                for folder in active_jobs.glob("[0-9]*.[0-9]*")
                if folder.name not in done and not (folder / "config").exists()
                if not consumables.isdisjoint(ActiveJob(folder).requested or ())
            ]
    return []


def claim(config: Config, folders: list[Path]) -> bool:
    """Whether all went well. A failure shows in doctor, and the job's tasks will fail too."""
    host, host_dir, failures = config.site.host, config.site.host_dir, []
    rows = qstat.jobs("-g", "t", "-q", f"*@{host}", states="rs", timeout=20)

    def start(spool: SlaveJob) -> str:
        job = work.starting(spool)
        with Records(host_dir).editing(spool):
            pass  # Also where the job gets nothing here, so that its tasks know that.
        lifecycle.start(job, work.claimers_for(job, config, host_dir, set()), host_dir, None)
        return ""

    for folder in folders:
        # A row for each slot. On the master host, the shepherd is about to start.
        own = [row for row in rows if f"{row.number}.{row.tasks}" == folder.name]
        if own and not any(row.is_master for row in own):
            facts = {"job_owner": own[0].owner, "host": host, "host_slots": str(len(own))}
            spool = SlaveJob(folder, facts)
            failures.append(work.answer(host_dir, spool, partial(start, spool))[0] != work.START)
    return not any(failures)
