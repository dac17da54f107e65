"""`loadsensors cells serve`."""

import asyncio
import resource
import signal
import ssl
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from loadsensors import __version__
from loadsensors.cellserver.jobs.rounds import Rounds
from loadsensors.cellserver.leases.clock import Clock
from loadsensors.cellserver.leases.recovery import open_ledger
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.cellserver.leases.tasks import LeaseTasks
from loadsensors.cellserver.reloading import Reloading, load_certificate
from loadsensors.cellserver.web import callers, job_routes, page, token_routes
from loadsensors.cellserver.web.lease_routes import LeaseRoutes
from loadsensors.cellserver.web.messages import MOST_BODY_BYTES, errors_as_json
from loadsensors.cellserver.web.metrics import Metrics
from loadsensors.cellserver.web.stalls import Stalls
from loadsensors.config.model import SET_STATE_DIR, Config
from loadsensors.errors import ConfigError, Error, describe
from loadsensors.runtime import files, logs, sockets
from loadsensors.runtime.systemd import Notifier


def serve(config: Config) -> None:
    if not config.cell_server.pools:
        nothing = f"{config.source} has no pools under cell_server"
        raise ConfigError(config.faults.within("cell_server") or nothing)
    logs.configure(config.log.level, config.log.file or "stderr")
    for fault in config.faults.values():
        logs.error("config refused", reason=fault)
    if warning := config.state_warning():
        logs.warning(warning, cure=SET_STATE_DIR)
    # Each watching host keeps a connection open.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    site = config.site
    database = (
        config.cell_server.database or (site.state_dir or site.run_dir) / "cells.db"
    ).resolve()
    with ExitStack() as stack:
        _own(stack, database)
        pools = config.cell_server.pools
        ledger, clock = open_ledger(database, pools, config.faults.within("cell_server")), Clock()
        rules = LeaseRules(ledger, pools, clock, config.unreadable_pools())
        stack.callback(lambda: rules.ledger.close())
        asyncio.run(_run(config, rules, clock, stack))


def _own(stack: ExitStack, path: Path) -> None:
    lock = files.make_folder(path.parent) / f"{path.name}.lock"
    stack.enter_context(files.locked(lock, busy=f"another cell server is using {path}"))


async def _run(config: Config, rules: LeaseRules, clock: Clock, stack: ExitStack) -> None:
    systemd, stop, tasks = Notifier(), asyncio.Event(), LeaseTasks(rules, clock)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    settings, rounds = config.cell_server, Rounds(tasks)
    known = callers.Callers(settings, rules)
    rules.is_exempt = known.is_manager
    rules.set_default_pool(settings.default_pool)
    tls = (
        load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), settings.tls)
        if settings.tls
        else None
    )
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until we can reload.
    stalls = Stalls()
    app = web.Application(
        middlewares=[errors_as_json, stalls.note], client_max_size=MOST_BODY_BYTES
    )
    app.on_response_prepare.append(partial(callers.prove, settings))
    app.add_routes(
        [
            *LeaseRoutes(tasks, known).routes(),
            *Metrics(rules).routes(),
            *job_routes.routes(rounds, rules, known),
            *token_routes.routes(rules, known),
            *page.routes(),
        ]
    )
    # Cancelling lets a caller that hangs up leave the line.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await rounds.audit()
        tasks.waiting.restore()
        for address in settings.listen:
            await _listen(runner, address, tls, stack)
        tasks.start()
        rounds.start()
        assert runner.server
        tasks.spawn(stalls.close_them(runner.server))
        tasks.spawn(Reloading(config, tasks, rounds, tls).run())
        logs.info("cell server started", leases=len(rules.leases), version=__version__)
        systemd.ready()
        while not stop.is_set():
            systemd.alive()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stop.wait(), systemd.period)
        systemd.stopping()
    finally:
        tasks.waiting.is_stopping = True
        await runner.cleanup()


async def _listen(
    runner: web.AppRunner, address: str, tls: ssl.SSLContext | None, stack: ExitStack
) -> None:
    if address.startswith("unix:"):
        _own(stack, path := Path(address.removeprefix("unix:")))
        await web.SockSite(runner, sockets.listen(path), backlog=1024).start()
        return
    try:
        await web.TCPSite(
            runner, *sockets.parse_address(address), backlog=1024, ssl_context=tls
        ).start()
    except OSError as error:
        raise Error(f"cannot listen on {address}: {describe(error)}") from None
