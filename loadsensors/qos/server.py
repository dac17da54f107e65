"""`loadsensors qos serve`."""

import math
import signal
import time
from pathlib import Path

from loadsensors import __version__
from loadsensors.config import membership
from loadsensors.config.load import load_sound
from loadsensors.config.model import Config
from loadsensors.config.watch import ConfigWatch
from loadsensors.errors import ConfigError, Error, GridEngineError, describe
from loadsensors.gridengine import overrides, qalter
from loadsensors.gridengine.cluster import Cluster
from loadsensors.qos import backlog, metrics
from loadsensors.qos.events import Events
from loadsensors.qos.orders import Orders, Setting, withdraw_when_killed
from loadsensors.qos.runner import Runner
from loadsensors.runtime import children, collector, logs
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.systemd import Notifier

MEMBERS_LIFETIME = 60.0
#: Orders go out for at least this long. Then we look again, for new jobs, overrides and signals.
SENDING_TIME = 1.0
LEAST_REST = 0.1
#: Without events we look this often, but take at most a fifth of the time.
QUICKEST_POLL = 1.0
RETRY = 5.0


def serve(config_path: Path | None) -> None:
    config = load_sound(config_path)
    runner = Runner()
    # Only a wrong config stops the start. qmaster may come up later, and a policy may recover.
    try:
        membership.resolve(config, Cluster())
        runner.order(config.qos, [], [], time.time())
    except ConfigError:
        raise
    except Error:
        pass
    try:
        with overrides.sole_writer(), children.guardianship():
            withdraw_when_killed()
            Server(config, config_path, runner).run()
    except OSError as error:
        overrides.note_unsaved_problem(config.run_dir, describe(error))
        raise


class Server:
    def __init__(self, config: Config, config_path: Path | None, runner: Runner) -> None:
        self._config, self._orders = config, Orders(runner)
        self._submitted: dict[int, float] = {}
        self._systemd = Notifier()
        self._loop = loop = Loop()
        self._events = Events(loop, self._wake)
        self._metrics = metrics.Metrics(loop)
        self._watch = ConfigWatch(loop, config_path, self._configure)
        self._next_cycle = loop.timer(self._cycle)
        self._watchdog = loop.timer(self._feed_watchdog)
        #: The last config whose classes could be resolved, and what is wrong with a newer one.
        self._in_force: Setting | None = None
        self._config_problem: str | None = None
        self._problem: str | None = None
        self._resolve_at = self._rested_at = -math.inf

    def run(self) -> None:
        stop, reload = self._loop.stop, self._watch.reload
        self._loop.on_signals({signal.SIGHUP: reload, signal.SIGTERM: stop, signal.SIGINT: stop})
        self._watch.start()
        self._events.start()
        self._metrics.serve_at(self._config.qos.metrics)
        self._wake()
        logs.info("qos started", config=self._config.source, version=__version__)
        self._systemd.ready()
        self._feed_watchdog()
        try:
            self._loop.run()
        finally:
            self._stop()

    def _stop(self) -> None:
        self._systemd.stopping()
        try:
            logs.info("qos stopped", taken_back=self._orders.take_back())
        except GridEngineError as error:
            raise Error(f"our orders stay until the next clean stop: {error}") from None

    def _configure(self) -> None:
        if self._watch.config and not self._watch.error:
            self._config, self._resolve_at = self._watch.config, -math.inf
            logs.configure(self._config.log.level, self._config.log.file or "stderr")
            self._metrics.serve_at(self._config.qos.metrics)
            self._wake()

    def _wake(self) -> None:
        self._next_cycle.start_at(self._rested_at)

    @collector.paused()
    def _cycle(self) -> None:
        if not self._config.qos.is_used:
            logs.warning("the config no longer has classes under qos")
            self._loop.stop()
            return
        began = time.monotonic()
        rest, wait = LEAST_REST, self._config.qos.interval
        try:
            orders = self._plan()
            took = time.monotonic() - began
            # On a busy cluster the events never end, and qmaster has other work.
            rest = max(took / 4, LEAST_REST)
            if not self._events.connected:
                wait = min(wait, max(4 * took, QUICKEST_POLL))
            finished, refusal = self._send(orders, max(2 * took, SENDING_TIME))
            if not finished and not refusal:
                rest = wait = 0
            self._report(refusal or self._config_problem)
        except (Error, OSError) as error:
            rest = wait = min(wait, RETRY)
            self._report(describe(error))
        self._rested_at = time.monotonic() + rest
        self._next_cycle.start(max(wait, rest))

    def _plan(self) -> list[qalter.Call]:
        setting = self._resolve()
        self._orders.leave_other_mode(setting.config.qos.mode)
        rows = backlog.query(setting.config.qos)
        self._submitted = backlog.first_submissions(rows, self._submitted)
        jobs = backlog.Backlog(
            rows, setting.config.qos, setting.members, time.time(), self._submitted
        )
        calls = self._orders.prepare(jobs, setting)
        self._metrics.send(metrics.by_class(jobs, self._orders.promoted))
        return calls

    def _resolve(self) -> Setting:
        if not self._in_force or time.monotonic() >= self._resolve_at:
            try:
                self._in_force, self._config_problem = Setting.of(self._config), None
            except ConfigError as error:
                if not self._in_force:
                    raise
                self._config_problem = f"using the last good classes: {error}"
            self._resolve_at = time.monotonic() + MEMBERS_LIFETIME
        return self._in_force

    def _send(self, orders: list[qalter.Call], seconds: float) -> tuple[bool, str | None]:
        """Whether all were sent, and the first refusal. One job's does not hold up the others."""
        deadline, refusal = time.monotonic() + seconds, None
        sent = calls = 0
        for call in orders:
            said = call.send()
            refusal, sent, calls = refusal or said, sent + len(call.jobs), calls + 1
            if time.monotonic() > deadline:
                break
        if calls:
            left = sum(len(call.jobs) for call in orders[calls:])
            logs.debug("orders sent", jobs=sent, calls=calls, left=left)
        return calls == len(orders), refusal

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            logs.error("qos is failing", reason=problem)
        elif self._problem and not problem:
            logs.info("qos works again")
        self._problem = problem
        unsaved = None
        try:
            self._orders.issued.note(problem)
        except OSError as error:  # The problem may be that this very file cannot be written.
            unsaved = describe(error)
        overrides.note_unsaved_problem(self._config.run_dir, unsaved)

    def _feed_watchdog(self) -> None:
        self._systemd.alive()
        self._watchdog.start(self._systemd.period)
