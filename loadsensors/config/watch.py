"""A config follower for a program with an event loop, which must never wait for the file."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from loadsensors.config.follower import CHECK_EVERY, ConfigFollower
from loadsensors.runtime import logs
from loadsensors.runtime.loop import Loop


class ConfigWatch(ConfigFollower):
    """Calls `on_change` after each attempt to load."""

    def __init__(self, loop: Loop, path: Path | None, on_change: Callable[[], None]) -> None:
        super().__init__(path)
        #: Some probe or pool has had a fault since the start, so we do not know all there are.
        self.is_incomplete = True
        self._on_change = on_change
        self._has_never_been_whole = True
        self._changed = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        loop.add_reader(self._changed, self._take_up_change)

    @property
    def faults(self) -> list[str]:
        own = [self.error] if self.error else self.config.faults.values() if self.config else []
        how = "" if self._has_never_been_whole else "using the last good config: "
        return [f"{how}{fault}" for fault in dict.fromkeys(own)]

    def start(self) -> None:
        self.reload()
        # The thread takes no lock, so a forked child cannot inherit one that is held.
        threading.Thread(target=self._poll, daemon=True).start()

    def reload(self) -> None:
        self.read()
        self._load_latest()

    def _take_up_change(self) -> None:
        try:
            os.eventfd_read(self._changed)
        except BlockingIOError:
            return
        self._load_latest()
        if self.config and not self.faults:
            logs.info("config reloaded", config=self.config.source)

    def _load_latest(self) -> None:
        self.load()
        if self.config and not self.error:
            faults = self.config.faults
            self._has_never_been_whole &= bool(faults)
            self.is_incomplete &= any(map(faults.within, ("probes", "cell_server")))
        self._on_change()
        for fault in self.faults:
            logs.error("config refused", reason=fault)

    def _poll(self) -> None:
        """In a thread: on a dead NFS mount it hangs, and execd keeps a hung sensor's values."""
        while True:
            time.sleep(CHECK_EVERY)
            if self.has_changed():
                os.eventfd_write(self._changed, 1)
