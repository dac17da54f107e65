"""What the sensor does for the hooks, since it runs as root on every host that has them."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from loadsensors.claims import adoption, failed_starts
from loadsensors.claims.manifest import Manifest
from loadsensors.claims.records import Records, link_to_spool
from loadsensors.config.model import Config
from loadsensors.errors import Error, describe
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import delegation, logs
from loadsensors.runtime.background import Background
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.supervisor import Errand
from loadsensors.sensor import slave_claims

LOOK_EVERY = 1.0
RETRY_AFTER = 5.0
ASK_SYSTEMD_EVERY = 60.0


class HookState(NamedTuple):
    #: Why starts have failed. None on a host without hooks.
    failures: str | None = None
    fences: bool = False
    #: execd's unit, if systemd would take jobs out of their fences.
    lacking_unit: str | None = None


class Upkeep:
    def __init__(
        self,
        loop: Loop,
        background: Background,
        probes_here: Callable[[], Collection[str] | None],
        on_change: Callable[[], None],
    ) -> None:
        """`probes_here` returns None while a fault in the config may hide some."""
        self.config: Config | None = None
        self.state = HookState()
        self._background, self._probes_here, self._on_change = background, probes_here, on_change
        self._next_look = loop.timer(self._look)
        self._claims = Errand(loop, "slave", bool, self._claimed)
        self._may_claim, self._rest = True, loop.timer(self._rested)
        self._next_look.start(0)

    def _look(self) -> None:
        if self.config:
            self._background.run(partial(_tidy, self.config, self._probes_here()), self._looked)
        else:
            self._next_look.start(LOOK_EVERY)

    def _looked(self, found: tuple[HookState, bool] | OSError) -> None:
        self._next_look.start(LOOK_EVERY)
        if isinstance(found, OSError):
            return
        state, has_work = found
        if state != self.state:
            self.state = state
            self._on_change()
        if has_work and self._may_claim and self.config:
            self._may_claim = False
            self._claims.run(partial(_claim, self.config), slave_claims.TIMEOUT)

    def _claimed(self, has_worked: bool | Error) -> None:
        self._rest.start(0 if has_worked is True else RETRY_AFTER)

    def _rested(self) -> None:
        self._may_claim = True


def _claim(config: Config) -> bool:
    host_dir = config.site.host_dir
    try:
        if older := _older_jobs(host_dir):
            adoption.adopt(older, Manifest.read(host_dir).consumables, Records(host_dir))
        folders = slave_claims.unclaimed(_active_jobs(), host_dir)
        return not folders or slave_claims.claim(config, folders)
    except Error as error:
        logs.warning("cannot claim for a running job", reason=describe(error))
        return False


def _older_jobs(host_dir: Path) -> list[ActiveJob]:
    consumables = Manifest.read(host_dir).consumables
    return (
        adoption.unknown_jobs(_active_jobs(), consumables, Records(host_dir)) if consumables else []
    )


def _active_jobs() -> Path:
    return Path("active_jobs").absolute()  # execd starts the sensor in its spool folder.


def _tidy(config: Config, probes_here: Collection[str] | None) -> tuple[HookState, bool]:
    host_dir = config.site.host_dir
    failures = failed_starts.summary(host_dir) if config.needs() else None
    with suppress(Error, OSError):  # A probe that reads a damaged file reports it.
        (records := Records(host_dir)).sweep()
        if config.inventories() and _active_jobs().is_dir():
            link_to_spool(host_dir, _active_jobs())
        if probes_here is not None:
            Manifest.keep_only(host_dir, probes_here)
            records.keep_ended_in([each.ended_folder for each in config.inventories()])
        has_work = bool(_older_jobs(host_dir) or slave_claims.unclaimed(_active_jobs(), host_dir))
        fences = Manifest.read(host_dir).fences
        unit = _lacking_unit(time.monotonic() // ASK_SYSTEMD_EVERY) if fences else None
        return HookState(failures, fences, unit), has_work
    return HookState(failures), False


@lru_cache(maxsize=1)
def _lacking_unit(period: float) -> str | None:
    """The sensor is in execd's unit. The answer is kept until `period` changes."""
    return delegation.lacking_unit(os.getpid())
