"""Our hold on the driver, which an administrator can have all our processes let go."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path

from loadsensors.errors import Error
from loadsensors.gpus.devices import Device
from loadsensors.runtime import files

DETACH_WAIT = 20.0


class Detached(Error):
    def __init__(self) -> None:
        super().__init__("detached from the driver; undo with: loadsensors gpus attach")


class Attachment:
    def __init__(self, host_dir: Path) -> None:
        from loadsensors.gpus.nvml import Driver  # Most hooks and commands never need pynvml.

        self.folder, self.driver = host_dir / "gpus", Driver()
        self._detached = self.folder / "detached"
        self._attachment: ExitStack | None = None

    def detach(self) -> None:
        """Returns once none of our processes has the driver open."""
        self.ask_to_detach()
        deadline = time.monotonic() + DETACH_WAIT
        while True:
            try:
                with files.locked(
                    self.folder / "driver.lock", busy="a probe still has the driver open"
                ):
                    return
            except Error:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def ask_to_detach(self) -> None:
        files.write_whole(files.make_folder(self.folder) / self._detached.name, b"")

    def attach(self) -> None:
        self._detached.unlink(missing_ok=True)

    def warm_up(self) -> None:
        with suppress(Detached):
            self._hold()
            self.driver.try_to_open()

    def devices(self) -> list[Device]:
        self._hold()
        return self.driver.survey()

    def _hold(self) -> None:
        if not self._attachment:
            self._attachment = ExitStack()
            with suppress(OSError):  # A user who only looks cannot take it.
                lock = files.make_folder(self.folder) / "driver.lock"
                self._attachment.enter_context(files.locked(lock, shared=True))
        if self._detached.exists():
            self.driver.close()
            self._attachment.close()
            self._attachment = None
            raise Detached
