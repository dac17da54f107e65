"""The load sensor: one report for each request line, from readings that are already there."""

import gc
import os
import signal

from loadsensors.config.watch import ConfigWatch
from loadsensors.gridengine import wire
from loadsensors.gridengine.hosts import host_variable, set_this_host, this_host
from loadsensors.probes.placement import runs_here
from loadsensors.runtime import children, logs
from loadsensors.runtime.background import Background
from loadsensors.runtime.loop import Loop
from loadsensors.sampler import report
from loadsensors.sampler.board import Board
from loadsensors.sampler.relay import Feed
from loadsensors.sampler.state import NO_SERVICE
from loadsensors.sensor import failsafe
from loadsensors.sensor.upkeep import Upkeep

# The launcher hands us execd's pipe here, where no stray print can reach it.
REQUESTS, REPORTS = 0, 3
#: Tells the launcher that execd is done. A broken install may exit 0 by accident.
QUIT_STATUS = 75
#: execd waits one second for a line, and Python's start takes a part of that.
FIRST_REPORT_WAIT = 0.6


class Sensor:
    def __init__(self) -> None:
        self._loop = Loop()
        self._board = Board(self._loop, self._render)
        self._background = Background(self._loop)
        self._feed = Feed(self._loop, self._board, self._background)
        self._watch = ConfigWatch(self._loop, None, self._configure)
        self._opening = self._loop.timer(self._open)
        self._upkeep = Upkeep(self._loop, self._background, self._probes_here, self._render)
        self._is_open = False
        self._report = b""
        self._unfinished = b""

    def run(self) -> None:
        self._opening.start(FIRST_REPORT_WAIT)
        self._watch.start()
        gc.freeze()  # Or each collection would copy the pages that we share with the workers.
        self._loop.run()

    def _configure(self) -> None:
        config = self._watch.config
        if config and not self._watch.error:
            logs.configure(config.log.level, config.log.file or "syslog")
            self._upkeep.config = config
            self._feed.run(config.site, config.probes.values(), config.origin)
        self._render()

    def _probes_here(self) -> list[str] | None:
        """Those that hand things out on this host, or may."""
        config, states = self._watch.config, self._board.states
        if not config or config.faults.within("probes"):
            return None
        names = (probe.name for probe in config.inventories() if runs_here(probe) is not False)
        return [name for name in names if name not in states or not states[name].elsewhere]

    def _render(self) -> None:
        host, watch = this_host(), self._watch
        if watch.config:
            states = list(self._board.states.values())
            states += [failsafe.for_the_rest(states)] if watch.is_incomplete else []
            faults = watch.faults or self._feed.faults
            # A probe that we have never been able to read may be a critical one.
            alarm = watch.is_incomplete and bool(watch.config.faults.within("probes"))
            values = report.compose(host, states, faults, self._board.push, alarm)
            if failures := self._upkeep.state.failures:
                told = wire.spell_reason(failures)
                values.append(wire.LoadValue(host, report.PROLOG, told))
            if self._upkeep.state.fences:
                has_service = str(self._board.push != NO_SERVICE).lower()
                values.append(wire.LoadValue(host, report.FENCE, has_service))
                unit = self._upkeep.state.lacking_unit or report.DELEGATED
                values.append(wire.LoadValue(host, report.DELEGATE, wire.spell_reason(unit)))
            failsafe.save(states)
        else:
            values = failsafe.load() + report.health(host, 0, 1, [str(watch.error)])
        self._report = wire.report(values)
        if not self._is_open and self._board.settled:
            self._opening.start(0)

    def _open(self) -> None:
        # Until now a request stayed in the pipe, where it survives a crash of ours.
        self._is_open = True
        try:
            self._loop.add_reader(REQUESTS, self._answer)
        except PermissionError:  # A file or /dev/null cannot be polled, and never blocks.
            while self._answer_lines(os.read(REQUESTS, 4096)):
                pass

    def _answer(self) -> None:
        requests = os.read(REQUESTS, 256)
        if requests == b"\n" and not self._unfinished:
            os.write(REPORTS, self._report)
        else:
            self._answer_lines(requests)

    def _answer_lines(self, requests: bytes) -> bool:
        """Whether to go on."""
        *lines, unfinished = (self._unfinished + requests).split(b"\n")
        self._unfinished = unfinished[:100]
        for line in lines:
            if line.strip() == b"quit":
                break
            os.write(REPORTS, self._report)
        else:
            if requests:
                return True
        self._loop.stop()
        return False


def main() -> int:
    set_this_host(host_variable())
    os.set_inheritable(REPORTS, False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logs.configure("info", "syslog")
    # The launcher quotes the end of our stderr if we fail, and would keep all that we print.
    launcher = os.dup(2)
    children.discard_output()
    try:
        with logs.in_background(), children.guardianship():
            Sensor().run()
    except BrokenPipeError:
        pass  # execd is gone.
    except Exception:
        os.dup2(launcher, 2)
        logs.error("sensor failed", exc_info=True)
        raise
    return QUIT_STATUS
