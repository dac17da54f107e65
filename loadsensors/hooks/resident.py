"""A hook's work in a child of the service, which has Python running and the config loaded."""

import os
import zlib
from importlib import import_module
from pathlib import Path

from loadsensors.claims import Claimer, giving
from loadsensors.config import source
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError
from loadsensors.gridengine import install
from loadsensors.gridengine.hosts import trust_host_variable
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.hooks import epilog, prolog

#: The launcher then starts Python itself.
DECLINED = 74, ""
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def prepare(config: Config) -> None:
    for claimer in filter(lambda each: each.needs(), config.claimers()):
        for module in _modules(claimer) or ():
            import_module(module)
    if config.fenced():
        import_module("loadsensors.runtime.device_filter")


def work(config: Config, host: str, root: str, hook: str, path: str, *rest: str) -> tuple[int, str]:
    """It declines wherever a process of the hook's own might come to another result."""
    if host != config.site.host or not _is_current(config, path):
        return DECLINED
    if hook == "_prolog":
        _, folder, seen, _ = rest
        called = [c for c in config.claimers() if prolog.may_be_called(c, set(seen.split()))]
    else:
        owed = giving.owed_by(ActiveJob(Path(folder := rest[0])))
        called = [each for each in config.claimers() if each.name in owed]
    written = (folder, config.log.file.parent if config.log.file else folder)
    if None in map(_modules, called) or any(map(_is_read_only, written)):
        return DECLINED
    os.environ.clear()
    os.environ.update(PATH=PATH, HOST=host, SGE_ROOT=root)
    trust_host_variable()
    install.program.cache_clear()
    if hook == "_prolog":
        return prolog.run(lambda: config, *rest)
    epilog.run(lambda: config, folder)
    return 0, ""


def _modules(claimer: Claimer) -> tuple[str, ...] | None:
    return claimer.resident_with if "resident_with" in vars(type(claimer)) else None


def _is_current(config: Config, path: str) -> bool:
    try:
        return not config.faults and zlib.crc32(source.content_of(Path(path))) == config.checksum
    except ConfigError:
        return False


def _is_read_only(folder: str | Path) -> bool:
    """As the unit's sandbox makes /usr and /etc."""
    return os.path.exists(folder) and bool(os.statvfs(folder).f_flag & os.ST_RDONLY)
