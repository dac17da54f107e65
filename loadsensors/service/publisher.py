"""The service's socket. No client can make it wait."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from loadsensors.runtime import sockets
from loadsensors.runtime.channel import Channel
from loadsensors.runtime.loop import Loop
from loadsensors.sampler.state import Request, Update

MOST_CLIENTS_OF_A_USER = 128
MOST_REQUEST_BYTES = 8192
HEARTBEAT = 1.0
MOST_UNREAD_BYTES = 2**22
_SO_SNDBUFFORCE = 32


@dataclass(eq=False)
class _Client:
    channel: Channel[Request]
    peer: sockets.Peer
    has_asked: bool = False
    subscribed: bool = False
    has_whole: bool = False
    #: A hook hangs up when its job is deleted.
    stop_work: Callable[[], None] | None = None


class Publisher:
    def __init__(
        self,
        loop: Loop,
        snapshot: Callable[[], Update],
        begin_hook: Callable[[sockets.Peer, str, Callable[[bytes], None]], Callable[[], None]],
    ) -> None:
        self._loop, self._snapshot, self._begin_hook = loop, snapshot, begin_hook
        self._clients: list[_Client] = []
        self._released = False
        self._heartbeat = loop.timer(self._beat)
        self._beat()

    def release(self) -> None:
        """Begin to relay. Before all probes have answered, a sensor's own readings are better."""
        if not self._released:
            self._released = True
            self.publish(self._snapshot())

    def publish(self, update: Update) -> None:
        for client in list(self._clients):
            if client.subscribed and self._released and (update.whole or client.has_whole):
                client.has_whole = True
                self._send(client, update)

    def _beat(self) -> None:
        for client in [client for client in self._clients if client.subscribed]:
            self._send(client, Update())
        self._heartbeat.start(HEARTBEAT)

    def accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        peer = sockets.peer(connection)
        if (
            peer.uid
            and sum(c.peer.uid == peer.uid for c in self._clients) >= MOST_CLIENTS_OF_A_USER
        ):
            connection.close()
            return
        connection.setblocking(False)
        with suppress(PermissionError):  # The default is too small for a thousand probes.
            option = socket.SO_SNDBUF if peer.uid else _SO_SNDBUFFORCE
            connection.setsockopt(socket.SOL_SOCKET, option, MOST_UNREAD_BYTES)
        client = _Client(Channel(connection, Request, MOST_REQUEST_BYTES), peer)
        self._clients.append(client)
        self._loop.add_reader(connection.fileno(), lambda: self._read(client))

    def _read(self, client: _Client) -> None:
        try:
            requests = client.channel.receive()
        except EOFError:
            self._drop(client)
            return
        if not requests:
            return
        if client.has_asked:
            self._drop(client)
            return
        client.has_asked = True
        if requests[0].want == "snapshot":
            self._answer(client, self._snapshot())
        elif requests[0].want == "hook":
            self._take_hook(client, requests[0].arguments)
        else:
            client.subscribed, client.has_whole = True, self._released
            self._send(client, self._snapshot() if self._released else Update())

    def _take_hook(self, client: _Client, arguments: str) -> None:
        def reply(answer: bytes) -> None:
            with suppress(OSError):
                client.channel.socket.sendall(answer)
            self._drop(client)

        try:
            client.channel.socket.send(b"\n")
        except OSError:  # We were stuck, and the hook has done its work itself.
            self._drop(client)
        else:
            client.stop_work = self._begin_hook(client.peer, arguments, reply)

    def _answer(self, client: _Client, message: object) -> None:
        self._send(client, message)
        self._drop(client)

    def _send(self, client: _Client, message: object) -> None:
        try:
            client.channel.send(message)
        except OSError:
            self._drop(client)  # Too slow, or gone. It can connect again.

    def _drop(self, client: _Client) -> None:
        if client in self._clients:
            self._clients.remove(client)
            self._loop.remove_reader(client.channel.socket.fileno())
            client.channel.socket.close()
            if client.stop_work:
                client.stop_work()
