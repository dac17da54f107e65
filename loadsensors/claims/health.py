"""The items that are out of service, by key. It outlasts the agent, and a reboot."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from loadsensors.claims.items import Outage
from loadsensors.runtime import files

VERSION = 1


class _File(Struct):
    version: int
    outages: dict[str, Outage] = msgspec.field(name="marks")


class Health:
    """While `path` cannot be written, as on a full disk, a fault is stored in `host_dir`."""

    def __init__(self, path: Path, host_dir: Path) -> None:
        self.path, self._spare = path, host_dir / f"unsaved-{path.name}"

    @property
    def problem(self) -> str | None:
        unsaved = f"a fault cannot be saved in {self.path.parent}, so a reboot would forget it"
        return unsaved if self._spare.exists() else None

    def read(self) -> dict[str, Outage]:
        return _read(self._spare) | _read(self.path)

    def add(self, key: str, reason: str, *, drained: bool) -> None:
        """A fault never replaces an earlier outage, least of all an administrator's."""
        new = {key: Outage(reason, drained, int(time.time()))}
        try:
            with _editing(self.path) as outages:
                outages |= new if drained else new | outages
        except OSError:
            if drained:  # The administrator sees the error, and can make room.
                raise
            with _editing(self._spare) as outages:
                outages |= new | outages

    def save_spare(self) -> None:
        """Moves the spare file's faults to their real place, if there is room now."""
        if self._spare.exists():
            with suppress(OSError), _locked(self._spare):
                with _editing(self.path) as outages:
                    outages |= _read(self._spare) | outages
                self._spare.unlink()

    def clear(self, key: str) -> None:
        for path in (self._spare, self.path):
            if key in _read(path):
                with _editing(path) as outages:
                    outages.pop(key, None)


def _read(path: Path) -> dict[str, Outage]:
    saved = files.read_record(path, _File, VERSION)
    return saved.outages if saved else {}


def _locked(path: Path) -> AbstractContextManager[object]:
    files.make_folder(path.parent)
    return files.locked(path.with_suffix(".lock"))


@contextmanager
def _editing(path: Path) -> Iterator[dict[str, Outage]]:
    with _locked(path):
        yield (outages := _read(path))
        files.write_record(path, _File(VERSION, outages))
