"""What a probe's program leaves in the background. Each sample would else add to it."""

import os
from contextlib import suppress

from loadsensors.probes.running import RunsProgram
from loadsensors.runtime import children, commands


class Leftovers:
    """For a worker's process alone: it takes all of that process's children for the probe's."""

    def __init__(self, probe: RunsProgram) -> None:
        self._probe = probe
        self._script_pid: int | None = None
        commands.adopt_orphans()

    def clear(self) -> None:
        """Spares a daemon, which has left our process group, and a running script's helpers."""
        earlier, self._script_pid = self._script_pid, self._probe.script_pid
        has_ended = self._script_pid is None or earlier not in (None, self._script_pid)
        if has_ended and commands.has_child_in(os.getpgrp()):
            self._kill()
        children.reap(but=self._script_pid)

    def _kill(self) -> None:
        import psutil

        script = psutil.Process(self._script_pid) if self._script_pid else None
        for child in psutil.Process().children():
            with suppress(psutil.Error, ProcessLookupError):
                is_older = not script or child.create_time() < script.create_time()
                if is_older and os.getpgid(child.pid) == os.getpgrp():
                    commands.kill_descendants(child.pid)
                    child.kill()
