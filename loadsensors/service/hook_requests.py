"""A hook's work, in a child of the service. The driver, the spool and qmaster can all hang."""

import os
import pwd
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from loadsensors.claims import lifecycle
from loadsensors.claims.records import Records
from loadsensors.config import source
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, Error
from loadsensors.gridengine import install, processes
from loadsensors.gridengine.hosts import same_host
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.hooks import work
from loadsensors.hooks.work import REFUSE, WAIT, Answer, Hook
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.sockets import Peer
from loadsensors.runtime.supervisor import Errand

#: A second less than loadsensors-client waits.
TIMEOUT = 58.0
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def import_ahead(config: Config) -> None:
    """So that no child has to."""
    for claimer in (claimer for claimer in config.claimers() if claimer.needs()):
        for module in claimer.service_imports or ():
            import_module(module)
    if config.fenced():
        import_module("loadsensors.runtime.device_filter")


def begin(
    loop: Loop, config: Config, peer: Peer, sent: str, reply: Callable[[bytes], None]
) -> Callable[[], None]:
    """Returns what stops the work. An empty reply tells the hook to do the work itself."""

    def tell(outcome: Answer | Error | None) -> None:
        if isinstance(outcome, Error):
            outcome = WAIT, f"loadsensors: the service's helper: {outcome}"
        reply(b"".join(os.fsencode(f"{part}\0") for part in outcome or ()))

    errand: Errand[Answer | None] = Errand(loop, "hook", Answer | None, tell)  # type: ignore[arg-type]
    errand.run(lambda: _work(config, peer, sent), TIMEOUT)
    return errand.stop


def _work(config: Config, peer: Peer, sent: str) -> Answer | None:
    try:
        root, *arguments = os.fsdecode(bytes.fromhex(sent)).split("\0")
        hook = Hook(*arguments)
    except (ValueError, TypeError):
        return None
    if hook.name == "task":
        return _task(config, peer, hook.folder)
    if peer.uid or not _would_agree(config, hook):
        return None
    os.environ.clear()
    os.environ.update(PATH=PATH, SGE_ROOT=root)
    install.program.cache_clear()
    with suppress(work.NeedsOwnProcess):
        return work.run(hook, config)
    return None


def _would_agree(config: Config, hook: Hook) -> bool:
    """Whether a process of the hook's own would come to the same result."""
    written = Path(hook.folder), config.log.file.parent if config.log.file else Path(hook.folder)
    # The unit's sandbox makes /usr and /etc read-only.
    is_sandboxed = any(f.exists() and os.statvfs(f).f_flag & os.ST_RDONLY for f in written)
    with suppress(ConfigError):
        is_current = zlib.crc32(source.content_of(Path(hook.config))) == config.checksum
        return is_current and hook.host == config.site.host and not (config.faults or is_sandboxed)
    return False


def _task(config: Config, peer: Peer, folder: str) -> Answer:
    """A task of a parallel job gets no prolog, and its starter runs as the job's owner."""
    if not (task := _callers_task(peer, folder, config.site.host)):
        return REFUSE, "loadsensors: the caller is not that task of a parallel job"
    host_dir, job = config.site.host_dir, work.starting(task)

    def start() -> str:
        record = Records(host_dir).of(task)
        has_claimed = record and record.is_complete
        claimers = [] if has_claimed else work.claimers_for(job, config, host_dir, set())
        return work.format_variables(lifecycle.start(job, claimers, host_dir, peer.pid).variables)

    return work.answer(host_dir, task, start)


def _callers_task(peer: Peer, folder: str, this_host: str) -> ActiveJob | None:
    """Only Grid Engine can make such a folder, and have its shepherd start a process."""
    with suppress(OSError, KeyError, ValueError):
        job = ActiveJob(Path(folder).resolve())
        trusted = {0, pwd.getpwnam(install.admin_user()).pw_uid}
        made = (job.folder / "config", job.folder, job.job_folder, job.job_folder.parent)
        if (
            re.search(r"/active_jobs/\d+\.\d+/[^/]+$", str(job.folder))
            and all(path.lstat().st_uid in trusted for path in made)
            and same_host(job.host, this_host)
            and pwd.getpwnam(job.owner).pw_uid == peer.uid
            and processes.descends_from(peer.pid, job.shepherd)
        ):
            return job
    return None
