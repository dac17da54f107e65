"""Follows the config file as it is edited, and keeps the last good version of each part."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from loadsensors.config import source
from loadsensors.config.load import built_in, from_content
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError

CHECK_EVERY = 1.0
#: A file that is being written may parse, and lack half its probes.
SETTLE = 0.1


class _Snapshot(NamedTuple):
    """All that loading needs of the file, so that loading need not touch the file system."""

    path: Path | None
    version: object
    content: bytes = b""
    error: str | None = None


class ConfigFollower:
    """`read` and `has_changed` may hang with a dead mount. `load` does no I/O of its own."""

    def __init__(self, path: Path | None, config: Config | None = None) -> None:
        self.config = config
        #: Why nothing of the file can be used now.
        self.error: str | None = None
        self._named, self._latest = path, _Snapshot(path, version=None)

    def read(self) -> None:
        self._latest = self._snapshot()

    def has_changed(self) -> bool:
        """Reads the file if it has changed, or if the last try failed, as in an NFS outage."""
        seen = self._latest
        if not seen.error and source.version_of(self._path()) == seen.version:
            return False
        while (current := self._snapshot()) != seen:
            seen = current
            time.sleep(SETTLE)
        earlier, self._latest = self._latest, seen
        return seen != earlier

    def load(self, with_pools: bool = True) -> None:
        """Sets `config`, or `error`, from what was read last."""
        path, _, content, self.error = self._latest
        if self.error:
            return
        try:
            config = from_content(content, path, with_pools) if path else built_in()
        except ConfigError as error:
            self.error = str(error)
            return
        if self.config:
            config.fall_back_on(self.config)
        self.config = config

    def _snapshot(self) -> _Snapshot:
        path = self._path()
        found = _Snapshot(path, source.version_of(path))
        try:
            if path and os.path.exists(path) and not os.path.isfile(path):
                raise ConfigError(f"{path}: not a regular file")  # A pipe would hang the reader.
            return found._replace(content=source.content_of(path)) if path else found
        except ConfigError as error:
            return found._replace(error=str(error))

    def _path(self) -> Path | None:
        found, in_use = self._named or source.locate(), self.config and self.config.path
        # A config that vanishes, as with its mount, is an error and no reason to take a later one.
        return in_use if in_use and found in (source.SYSTEM_CONFIG, None) else found
