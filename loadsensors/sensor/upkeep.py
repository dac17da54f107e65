"""What the sensor does for the hooks, since it runs as root on every host that has them."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from loadsensors.claims import failed_starts
from loadsensors.claims.manifest import Manifest
from loadsensors.claims.records import Records
from loadsensors.config.model import Config
from loadsensors.errors import Error, describe
from loadsensors.runtime import logs
from loadsensors.runtime.background import Background
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.supervisor import Errand
from loadsensors.sensor import slave_claims

LOOK_EVERY = 1.0
RETRY_AFTER = 5.0


class HookState(NamedTuple):
    #: Why starts have failed. None on a host without hooks.
    failures: str | None = None
    fences: bool = False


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

    def _looked(self, found: tuple[HookState, list[Path]] | OSError) -> None:
        self._next_look.start(LOOK_EVERY)
        if isinstance(found, OSError):
            return
        state, unclaimed = found
        if state != self.state:
            self.state = state
            self._on_change()
        if unclaimed and self._may_claim and self.config:
            self._may_claim = False
            self._claims.run(partial(_claim, self.config, unclaimed), slave_claims.TIMEOUT)

    def _claimed(self, has_worked: bool | Error) -> None:
        self._rest.start(0 if has_worked is True else RETRY_AFTER)

    def _rested(self) -> None:
        self._may_claim = True


def _claim(config: Config, folders: list[Path]) -> bool:
    try:
        return slave_claims.claim(config, folders)
    except Error as error:
        logs.warning("cannot claim for a parallel job", reason=describe(error))
        return False


def _tidy(config: Config, probes_here: Collection[str] | None) -> tuple[HookState, list[Path]]:
    host_dir = config.site.host_dir
    failures = failed_starts.summary(host_dir) if config.needs() else None
    with suppress(Error, OSError):  # A probe that reads a damaged file reports it.
        (records := Records(host_dir)).sweep()
        if probes_here is not None:
            Manifest.keep_only(host_dir, probes_here)
            if not any(inventory.keeps_accounts for inventory in config.inventories()):
                records.keep_no_ended()
        # execd starts the sensor in its spool folder.
        unclaimed = slave_claims.unclaimed(Path("active_jobs").absolute(), host_dir)
        return HookState(failures, Manifest.read(host_dir).fences), unclaimed
    return HookState(failures), []
