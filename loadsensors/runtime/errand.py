"""A child for one answer, for a process that has no event loop and must never wait."""

import socket
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from loadsensors.errors import Error
from loadsensors.runtime.channel import Channel
from loadsensors.runtime.children import Child

T = TypeVar("T")
TIMEOUT = 30.0


class PolledErrand(Generic[T]):
    def __init__(self, title: str, incoming: type[T]) -> None:
        self._title, self._incoming = title, incoming
        self._child: Child | None = None
        self._channel: Channel[T] | None = None
        self._started_at = monotonic()

    def has_rested(self, seconds: float) -> bool:
        """Whether the last child started so long ago, and is gone. A child can outlive SIGKILL."""
        is_due = monotonic() - self._started_at > seconds
        return is_due and not self._channel and (not self._child or self._child.is_gone())

    def start(self, work: Callable[[], T]) -> None:
        def main(connection: socket.socket) -> None:
            Channel(connection, self._incoming).send(work())

        self._started_at, self._child = monotonic(), Child(self._title, main)
        self._channel = Channel(self._child.socket, self._incoming)

    def poll(self) -> T | Error | None:
        """The outcome, once."""
        if not self._child or not self._channel:
            return None
        outcome: T | Error | None = None
        try:
            outcome = next(iter(self._channel.receive()), None)
        except EOFError:
            outcome = Error("its helper has died")
        if outcome is None and monotonic() - self._started_at > TIMEOUT:
            outcome = Error("its helper does not answer")
        if outcome is not None:
            self._child.kill()
            self._channel = None
        return outcome
