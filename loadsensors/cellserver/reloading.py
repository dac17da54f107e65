"""Takes up an edited config. A part with a fault stays as it was."""

import asyncio
import signal
import ssl
from contextlib import suppress

from loadsensors.cellserver.jobs.rounds import Rounds
from loadsensors.cellserver.leases.ledger import Damaged
from loadsensors.cellserver.leases.tasks import LeaseTasks
from loadsensors.config.cell_server import Tls
from loadsensors.config.follower import CHECK_EVERY, ConfigFollower
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, Error, describe
from loadsensors.runtime import logs

NEED_A_RESTART = ("listen", "database", "tls", "munge_socket")


def load_certificate(context: ssl.SSLContext, tls: Tls) -> ssl.SSLContext:
    try:
        # First into another, since a failure half-way would leave no usable pair.
        for each in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), context):
            each.load_cert_chain(tls.certificate, tls.key, password=b"")
    except OSError as error:
        raise ConfigError(
            f"cannot use {tls.certificate} with {tls.key}: {describe(error)}"
        ) from None
    return context


class Reloading:
    def __init__(
        self, config: Config, tasks: LeaseTasks, rounds: Rounds, tls: ssl.SSLContext | None
    ) -> None:
        self._config, self._tasks, self._rounds, self._tls = config, tasks, rounds, tls
        #: The callers are judged by this very object.
        self._settings = config.cell_server

    async def run(self) -> None:
        asked, follower = asyncio.Event(), ConfigFollower(self._config.path, self._config)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
        while self._config.path:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asked.wait(), CHECK_EVERY)
            was_asked = asked.is_set()
            asked.clear()
            if not await asyncio.to_thread(follower.has_changed) and not was_asked:
                continue
            try:
                if was_asked and self._tls and self._settings.tls:
                    load_certificate(self._tls, self._settings.tls)
                await asyncio.to_thread(follower.load)
                if follower.error or not follower.config:
                    raise ConfigError(follower.error)
                self._take_up(follower.config)
            except (Error, Damaged) as error:
                logs.error("config refused", reason=str(error))
                follower.config = self._config

    def _take_up(self, config: Config) -> None:
        if config.checksum == self._config.checksum:
            return
        for fault in config.faults.values():
            logs.error("config refused", reason=fault)
        if not (new := config.cell_server).pools:
            raise ConfigError(f"{config.source} has no pools under cell_server")
        self._config, self._settings.managers = config, new.managers
        if stale := [
            key for key in NEED_A_RESTART if getattr(new, key) != getattr(self._settings, key)
        ]:
            logs.warning("restart the cell server to use the new " + " and ".join(stale))
        if touched := self._tasks.rules.configure(new.pools, config.unreadable_pools()):
            self._tasks.follow(touched)
            self._rounds.reconfigure()
            logs.info("pools reloaded", pools=",".join(pool.name for pool in touched))
        self._tasks.rules.set_default_pool(new.default_pool)
