"""One process for all the light probes, with a thread for each. A process costs 3 MiB."""

import socket
import threading
from collections.abc import Collection, Mapping
from typing import Protocol

from loadsensors.probes.base import Probe
from loadsensors.probes.placement import Placement, runs_here
from loadsensors.runtime.channel import Channel
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.supervisor import Supervisor
from loadsensors.sampler import worker
from loadsensors.sampler.state import Sample


class Member(Protocol):
    probe: Probe | None

    def started(self) -> None: ...
    def received(self, message: Sample) -> None: ...
    def failed(self, reason: str) -> None: ...


def may_share(probe: Probe) -> bool:
    """Not one that must ask qconf whether, or how, it runs here."""
    return bool(vars(type(probe)).get("is_light") and runs_here(probe) and not probe.host_variants)


class SharedWorker(Supervisor[tuple[str, Sample]]):
    def __init__(self, loop: Loop, members: Mapping[str, Member], taken: Collection[str]) -> None:
        super().__init__(loop, "light", tuple[str, Sample])
        self.members, self._taken = dict(members), taken

    def main(self, connection: socket.socket) -> None:
        channel, sending, ended = Channel(connection, Sample), threading.Lock(), threading.Event()

        def work(probe: Probe) -> None:
            try:
                for sample in worker.news(probe, Placement(probe), self._taken):
                    with sending:
                        channel.send((probe.name, sample))
            finally:
                ended.set()

        for member in self.members.values():
            threading.Thread(target=work, args=[member.probe], daemon=True).start()
        ended.wait()

    def started(self) -> None:
        for member in self.members.values():
            member.started()

    def received(self, message: tuple[str, Sample]) -> None:
        self.forgive()
        if member := self.members.get(message[0]):
            member.received(message[1])

    def failed(self, reason: str) -> None:
        for member in self.members.values():
            member.failed(reason)
