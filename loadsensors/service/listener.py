"""The service's socket and lock, which it makes again if `run_dir` is deleted."""

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack

from loadsensors.errors import Error, describe
from loadsensors.runtime import files, logs, sockets
from loadsensors.runtime.background import Background
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.site import Site
from loadsensors.sampler import relay

LOOK_EVERY = 1.0


class Listener:
    def __init__(self, loop: Loop, site: Site, accept: Callable[[socket.socket], None]) -> None:
        self._loop, self._site, self._accept = loop, site, accept
        self._path, self._open = relay.socket_path(site), ExitStack()
        self._background, self._next_look = Background(loop), loop.timer(self._look)
        self._failure: str | None = None
        self._bind()
        self._next_look.start(LOOK_EVERY)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._open.close()

    def _bind(self) -> None:
        self._open.close()
        lock = files.make_folder(self._site.host_dir) / "service.lock"
        busy = f"another `loadsensors serve` is running on {self._site.host}"
        self._open.enter_context(files.locked(lock, busy))
        listener = self._open.enter_context(sockets.listen(self._path))
        self._loop.add_reader(listener.fileno(), lambda: self._accept(listener))
        self._open.callback(self._loop.remove_reader, listener.fileno())
        self._inode = self._path.stat().st_ino

    def _look(self) -> None:
        self._background.run(lambda: os.stat(self._path).st_ino, self._bind_if_gone)

    def _bind_if_gone(self, inode: int | OSError) -> None:
        self._next_look.start(LOOK_EVERY)
        if inode == self._inode and not self._failure:
            return
        try:
            self._bind()
        except (Error, OSError) as error:
            if describe(error) != self._failure:
                logs.error("cannot listen", socket=str(self._path), reason=describe(error))
            self._failure = describe(error)
        else:
            self._failure = None
            logs.warning("listening again, since the socket was deleted", socket=str(self._path))
