"""The one path from a job to its resources: `start` claims them, and `end` gives them back.

The epilog also runs after a prolog that failed, so `end` is what makes the claims all or nothing.
`start` may run twice for one job, as when the service is restarted half-way.
"""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Thread
from time import monotonic
from typing import NamedTuple

from loadsensors.claims import earlier_releases, failed_starts, fence
from loadsensors.claims.contract import Claimer, Grant, Job, Stage
from loadsensors.claims.fence import Fence
from loadsensors.claims.health import Health
from loadsensors.claims.manifest import Manifest
from loadsensors.claims.records import Records
from loadsensors.errors import Error, describe
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.gridengine.wire import granted_variable
from loadsensors.runtime import logs
from loadsensors.text import decode

GRANTED = granted_variable("")
ROCM_VARIABLES = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


class Started(NamedTuple):
    variables: dict[str, str]
    #: The claimers that the job wanted something of.
    served: list[Claimer]
    #: The cgroup that the caller has entered, if any.
    cgroup: str


def start(job: Job, claimers: Sequence[Claimer], host_dir: Path, caller: int | None) -> Started:
    """`caller` is the process that will start the job, and so must enter the job's fence."""
    records, granted, served = Records(host_dir), dict[str, str](), list[Claimer]()
    with _moving_shepherd(job.spool, host_dir, caller):
        for claimer in sorted(claimers, key=lambda claimer: claimer.stage):
            if grant := _claim(claimer, job, records):
                served.append(claimer)
                granted |= {granted_variable(n): " ".join(ids) for n, ids in grant.ids.items()}
                granted |= grant.variables

    manifest, record = Manifest.read(host_dir), records.of(job.spool)
    cgroup = None
    if record or manifest.fences:
        with records.editing(job.spool) as record:
            if not record.is_complete:
                record.variables = _for_rocm(
                    blanks(job.spool, manifest, granted) | record.variables
                )
                if manifest.fences:
                    record.fence = Fence(fence.name_for(job.spool), manifest.denied(record.nodes))
                record.is_complete = True
            record.group = record.group or job.spool.group  # On a slave host, the first task's.
            if record.fence and caller:
                cgroup = fence.put_up(host_dir, job.spool, record.fence, caller)
        if cgroup and caller:  # Outside the lock, since the kernel takes its time over this.
            fence.enter(host_dir, job.spool, cgroup, caller)
    own = record.variables if record else blanks(job.spool, manifest, granted)
    failed_starts.clear(host_dir, job.spool.number)
    return Started(own | granted, served, str(cgroup.path) if cgroup else "")


def restore_variables(job: ActiveJob, host_dir: Path) -> None:
    """After the site's prolog, which may have picked a GPU of its own."""
    record, now = Records(host_dir).of(job), job.environment()
    ours = record.variables if record else blanks(job, Manifest.read(host_dir), {})
    if theirs := {name: now[name] for name in ours if now.get(name, ours[name]) != ours[name]}:
        # The site's epilog may find its locks by these.
        lines = "".join(f"{name}={value}\n" for name, value in theirs.items())
        job.leave_note("site-variables", lines.encode(errors="replace"))
    if any(now.get(name) != value for name, value in ours.items()):
        job.export(ours)


def restore_sites_variables(job: ActiveJob) -> None:
    """Before the site's epilog, which may look for its locks in the job's `environment` file."""
    if lines := decode(job.note("site-variables") or b"").splitlines():
        job.replace_variables(dict(line.partition("=")[::2] for line in lines))


def end(
    job: Job,
    claimers: Sequence[Claimer],
    host_dir: Path,
    as_here: Callable[[Claimer], Claimer],
    deadline: float | None = None,
) -> None:
    """`as_here` gives a claimer this host's options, and can fail as a release can.

    A release that is still running at the `deadline` fails. If the epilog were killed instead, the
    items would count as free.
    """
    by_name = {claimer.name: claimer for claimer in claimers}
    for name, ids in owed_by(job.spool, host_dir).items():
        try:
            if name not in by_name:
                raise Error("the config no longer has it, or has a fault")
            with _until(deadline) if deadline else nullcontext():
                as_here(by_name[name]).release(job, ids)
        except Exception as error:
            logs.warning("not released", probe=name, job=job.key, reason=describe(error))
            reason = f"was not released by {name}: {describe(error)}"
            failed_starts.note(host_dir, job.spool.number, reason)
            _take_out_of_service(job.spool, name, host_dir, f"job {job.key} {reason}")
    Records(host_dir).close(job.spool)


def owed_by(job: ActiveJob, host_dir: Path) -> dict[str, list[str]]:
    """The claimers that `end` must call, each with the ids that it gave."""
    record = Records(host_dir).of(job)
    return record.owed if record and record.owed else earlier_releases.owed_by(job)


def blanks(job: ActiveJob, manifest: Manifest, granted: Mapping[str, str]) -> dict[str, str]:
    """The variables of a job that gets none of the host's things."""
    ours = manifest.blanks()
    given = (name for name, ids in job.environment().items() if ids and name.startswith(GRANTED))
    if all(name in ours or name in granted for name in given):
        return ours
    # The job has ids of another RSMAP, which may be the site's own way to give out the same GPUs.
    return {name: value for name, value in ours.items() if name.startswith(GRANTED)}


def _for_rocm(variables: dict[str, str]) -> dict[str, str]:
    """AMD's runtime reads CUDA's variable too, and takes an empty one for "no device"."""
    if not any(map(variables.get, ROCM_VARIABLES)):
        return variables
    return {n: v for n, v in variables.items() if v or not n.endswith("CUDA_VISIBLE_DEVICES")}


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise Error("its release took too long")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - monotonic(), 1))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@contextmanager
def _moving_shepherd(job: ActiveJob, host_dir: Path, caller: int | None) -> Iterator[None]:
    """Moving a process to a cgroup takes as long as the claims, so both are done at once."""
    moving = Thread(target=fence.move_shepherd, args=[job])
    if caller and not job.is_parallel_task and Manifest.read(host_dir).fences:
        moving.start()
    try:
        yield
    finally:
        if moving.ident:
            moving.join()


def _take_out_of_service(job: ActiveJob, probe: str, host_dir: Path, reason: str) -> None:
    """By the manifest, which knows the probe even while the config does not."""
    entry, record = Manifest.read(host_dir).probes.get(probe), Records(host_dir).of(job)
    if entry and entry.health and record:
        for key in record.keys_of(entry.consumables):
            Health(Path(entry.health), host_dir).add(key, reason, drained=False)


def _claim(claimer: Claimer, job: Job, records: Records) -> Grant | None:
    if claimer.stage is not Stage.SERVER:
        return claimer.claim(job)
    with records.editing(job.spool) as record:
        record.owed[claimer.name] = []  # The server may give something, and its answer be lost.
    if (grant := claimer.claim(job)) and grant.ids:
        with records.editing(job.spool) as record:
            record.owed[claimer.name] = [id for ids in grant.ids.values() for id in ids]
    return grant
