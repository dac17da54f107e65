"""`loadsensors serve`."""

import signal
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from loadsensors import __version__
from loadsensors.config.load import load_sound
from loadsensors.config.watch import ConfigWatch
from loadsensors.runtime import children, logs, sockets
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.site import Site
from loadsensors.runtime.systemd import Notifier
from loadsensors.sampler.board import Board
from loadsensors.sampler.sampler import Sampler
from loadsensors.sampler.state import Update
from loadsensors.service import hook_requests
from loadsensors.service.listener import Listener
from loadsensors.service.metrics import Metrics
from loadsensors.service.publisher import Publisher
from loadsensors.service.pusher import Pusher


def serve(config_path: Path | None) -> None:
    site = load_sound(config_path).site
    with logs.in_background(), children.guardianship():
        Service(config_path, site).run()


class Service:
    def __init__(self, config_path: Path | None, site: Site) -> None:
        self._site = site
        self._systemd = Notifier()
        self._loop = loop = Loop()
        self._publisher = Publisher(loop, self._snapshot, self._begin_hook)
        self._listener = Listener(loop, site, self._publisher.accept)
        self._board = Board(loop, self._changed, self._publisher.publish)
        self._sampler = Sampler(loop, self._board)
        self._pusher = Pusher(loop, self._board, site)
        self._metrics = Metrics(loop, site)
        self._watch = ConfigWatch(loop, config_path, self._configure)
        self._watchdog = loop.timer(self._feed_watchdog)

    def run(self) -> None:
        self._loop.on_signals(
            {
                signal.SIGHUP: self._reload,
                signal.SIGTERM: self._loop.stop,
                signal.SIGINT: self._loop.stop,
            }
        )
        self._watch.start()
        self._systemd.ready()
        self._feed_watchdog()
        with closing(self._listener):
            self._loop.run()
        self._systemd.stopping()
        logs.info("service stopped")

    def _reload(self) -> None:
        self._systemd.reloading()
        self._watch.reload()
        self._systemd.ready()

    def _configure(self) -> None:
        config = self._watch.config
        if config and not self._watch.error:
            logs.configure(config.log.level, config.log.file or "stderr")
            logs.info("service configured", config=config.source, version=__version__)
            if config.site != self._site:
                logs.warning("restart the service to use the new run_dir")
            with suppress(ImportError):  # The probe will say so.
                hook_requests.import_ahead(config)
            self._sampler.run(config.probes.values())
            self._metrics.serve_at(config.service.metrics)
        self._publisher.publish(self._snapshot())

    def _changed(self) -> None:
        self._pusher.update()
        if self._board.settled:
            self._publisher.release()

    def _snapshot(self) -> Update:
        return Update(
            whole=True,
            states=list(self._board.states.values()),
            push=self._board.push,
            faults=self._watch.faults,
            origin=self._watch.config.origin if self._watch.config else None,
        )

    def _begin_hook(
        self, peer: sockets.Peer, arguments: str, reply: Callable[[bytes], None]
    ) -> Callable[[], None]:
        assert self._watch.config
        return hook_requests.begin(self._loop, self._watch.config, peer, arguments, reply)

    def _feed_watchdog(self) -> None:
        self._systemd.alive()
        self._watchdog.start(self._systemd.period)
