"""Ends what a finished job has left in its fence. Only a member of that cgroup gets a signal."""

import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic

from loadsensors.claims.fence import Fence
from loadsensors.claims.records import Record
from loadsensors.gridengine import processes
from loadsensors.runtime import cgroups, logs

#: From SIGTERM to SIGKILL.
TIME_TO_STOP = 10.0


class Leftovers:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        #: By fence, since when its job has been gone.
        self._since: dict[str, float] = {}
        self._asked_to_stop: set[str] = set()

    def attend(self, gone: Iterable[Record], running: Iterable[Record]) -> None:
        # Under systemd, the next try of a job has the same cgroup.
        in_use = {record.fence.name for record in running if record.fence}
        own = {r.fence.name: r for r in gone if r.fence and r.fence.name not in in_use}
        self._since = {name: self._since.get(name, monotonic()) for name in own}
        self._asked_to_stop &= own.keys()
        for name, record in own.items():
            overdue = monotonic() - self._since[name] - self._patience
            if record.fence and overdue > 0 and name not in self._asked_to_stop:
                self._asked_to_stop.add(name)
                logs.warning("ending what a job has left", job=record.job, owner=record.owner)
                _signal(record.fence, signal.SIGTERM)
            elif record.fence and overdue > TIME_TO_STOP:
                _signal(record.fence, signal.SIGKILL)


def _signal(fence: Fence, number: int) -> None:
    import psutil

    for path in fence.cgroups if number == signal.SIGKILL else ():
        with suppress(OSError), Path(path, "cgroup.kill").open("w") as file:  # From Linux 5.14.
            file.write("1")
    for pid in fence.inmates():
        with suppress(psutil.Error):
            process = psutil.Process(pid)  # It will not signal another that gets the same id.
            if processes.is_within(fence.name, cgroups.names_of(pid)):
                process.send_signal(number)
