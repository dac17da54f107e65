"""Follows the config file as it is edited."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from loadsensors import logs
from loadsensors.config.load import load
from loadsensors.config.model import Config
from loadsensors.config.source import locate, version_of
from loadsensors.errors import ConfigError
from loadsensors.sampler.loop import Loop

CHECK_EVERY = 1.0
#: A file that is being written may parse, and lack half its probes.
SETTLE = 0.1


class ConfigWatch:
    """Calls `on_change` after each attempt to load. `config` is the last good one."""

    def __init__(self, loop: Loop, path: Path | None, on_change: Callable[[], None]) -> None:
        self.config: Config | None = None
        self.error: str | None = None
        self._named = path
        self._on_change = on_change
        self._loaded = version_of(self._path())
        self._changed = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        loop.add_reader(self._changed, self._take_up_change)
        threading.Thread(target=self._poll, daemon=True).start()

    @property
    def faults(self) -> list[str]:
        return [f"using the last good config: {self.error}"] if self.error else []

    def reload(self) -> None:
        self._loaded = version_of(self._path())
        try:
            path = self._path()
            if path and os.path.exists(path) and not os.path.isfile(path):
                raise ConfigError(f"{path}: not a regular file")  # A pipe would hang the sensor.
            self.config, self.error = load(path), None
        except ConfigError as error:
            self.error = str(error)
        self._on_change()
        if self.error:
            logs.error("config refused", reason=self.error, keeping_last=self.config is not None)

    def _path(self) -> Path | None:
        # A config that vanishes is an error, and no reason to go back to the built-in one.
        return self._named or locate() or (self.config.path if self.config else None)

    def _poll(self) -> None:
        """In a thread: on a dead NFS mount it hangs, and execd keeps a hung sensor's values."""
        while True:
            time.sleep(CHECK_EVERY)
            seen = self._loaded
            while (current := version_of(self._path())) != seen:
                seen = current
                time.sleep(SETTLE)
            if seen != self._loaded:
                os.eventfd_write(self._changed, 1)

    def _take_up_change(self) -> None:
        try:
            os.eventfd_read(self._changed)
        except BlockingIOError:
            return
        self.reload()
        if self.config and not self.error:
            logs.info("config reloaded", config=self.config.source)
