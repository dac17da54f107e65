"""Runs each probe in a worker, and posts what it finds on the board."""

import socket
from collections.abc import Callable, Iterable
from itertools import count
from time import monotonic

from msgspec.structs import replace

from loadsensors.gridengine.wire import LoadValue
from loadsensors.probes.base import Probe
from loadsensors.probes.placement import is_silent_until_placed, runs_here, variant_of
from loadsensors.runtime import children, logs
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.supervisor import Supervisor
from loadsensors.sampler import report, worker
from loadsensors.sampler.board import Board
from loadsensors.sampler.shared_worker import SharedWorker, may_share
from loadsensors.sampler.state import ProbeState, Sample
from loadsensors.text.units import format_duration

#: Lets a probe's own timeout come first, since it can say what it was waiting for.
GRACE = 0.3
REAP_EVERY = 5.0
#: A probe that comes and goes, or whose message varies, must not flood the log.
LOG_EVERY = 60.0
MOST_FOREIGN_ZEROS = 500
#: Between the starts of workers, so that hundreds of forks do not hold up a reply.
START_GAP = 0.01

Listener = Callable[[Sample], None]


class Sampler:
    def __init__(self, loop: Loop, board: Board, explain_to: Listener | None = None) -> None:
        self.loop, self.board, self.explain_to = loop, board, explain_to
        self.taken: set[str] = set()
        # Kept when a probe leaves the config, so that a stuck worker is still remembered.
        self._runners: dict[str, _Runner] = {}
        self._shared = SharedWorker(loop, {}, ())
        self._regrouping = loop.timer(self._regroup)
        self._reaper = loop.timer(self._reap)
        self._reap()

    def run(self, probes: Iterable[Probe]) -> None:
        """Run just these. A probe that has not changed keeps its worker and its readings."""
        here = self.expect(probes)
        taken = {complex.name for probe in here.values() for complex in probe.complexes()}
        newly_taken, self.taken = taken - self.taken, taken
        for name, runner in self._runners.items():
            # A script may be reporting a name that a new probe has just been given.
            reported = self.board.states[name].values if name in here else ()
            if runner.probe != here.get(name) or any(v.name in newly_taken for v in reported):
                runner.retire()
        delays = count(0, START_GAP)
        for name, probe in here.items():
            if name not in self._runners:
                self._runners[name] = _Runner(self, name)
            if (runner := self._runners[name]).probe is None:
                runner.probe, runner.variant, runner.has_chosen = probe, None, False
                runner.is_sharing = may_share(probe) and not self.explain_to
                if runner.is_sharing:
                    self._regrouping.start(0)
                else:
                    runner.start(next(delays))

    def expect(self, probes: Iterable[Probe]) -> dict[str, Probe]:
        """Put those that run here on the board, and start nothing yet."""
        here = {probe.name: probe for probe in probes if runs_here(probe) is not False}
        self.board.replace_all(self._starting_state(probe) for probe in here.values())
        return here

    def stop(self) -> None:
        """End the workers, and leave their readings on the board."""
        for runner in self._runners.values():
            runner.retire()

    def dismiss(self, name: str) -> None:
        """From the shared worker. A thread cannot be killed, so the others get a new process."""
        self._shared.members.pop(name, None)
        self._regrouping.start(0)

    def _regroup(self) -> None:
        self._shared.stop()  # The new one does not wait for it: a thread may be stuck for good.
        members = {name: runner for name, runner in self._runners.items() if runner.is_sharing}
        self._shared = SharedWorker(self.loop, members, self.taken)
        if members:
            self._shared.start()

    def _starting_state(self, probe: Probe) -> ProbeState:
        critical = probe.critical or any(own.critical for _, own in probe.host_variants)
        runner = self._runners.get(probe.name)
        if runner and runner.probe == probe and runner.has_chosen:
            probe = runner.as_here
            critical = probe.critical
        state = ProbeState(
            name=probe.name,
            kind=probe.kind,
            critical=critical,
            lifetime=probe.reading_lifetime,
            zeros=report.zeros(probe),
            pushed_counts=report.pushed_counts(probe),
            pushed=probe.push,
            elsewhere=is_silent_until_placed(probe),
        )
        old = self.board.states.get(probe.name)
        if old and (old.kind, old.pushed, _names(old)) == (state.kind, state.pushed, _names(state)):
            elsewhere = old.elsewhere and runs_here(probe) is None
            return replace(
                old, critical=state.critical, lifetime=state.lifetime, elsewhere=elsewhere
            )
        return state

    def _reap(self) -> None:
        children.reap()
        self._reaper.start(REAP_EVERY)


def _names(state: ProbeState) -> set[str]:
    return {zero.name for zero in state.zeros}


class _Runner(Supervisor[Sample]):
    def __init__(self, sampler: Sampler, name: str) -> None:
        super().__init__(sampler.loop, name, Sample)
        self.probe: Probe | None = None
        self.variant: int | None = None
        self.has_chosen = self.is_sharing = self._was_late = False
        self._sampler = sampler
        self._deadline = sampler.loop.timer(self._overdue)
        #: How much longer a worker that is still warming up may take, and how long it has had.
        self._spare_time = self._allowed = 0.0
        self._logged_at = -LOG_EVERY
        self._logged_failure = False

    @property
    def as_here(self) -> Probe:
        assert self.probe
        return variant_of(self.probe, self.variant)

    def retire(self) -> None:
        self._stop_sharing()
        self.probe = None
        self.stop()

    def _stop_sharing(self) -> None:
        if self.is_sharing:
            self.is_sharing = False
            self._sampler.dismiss(self._title)

    def stop(self) -> None:
        self._deadline.cancel()
        super().stop()

    def main(self, connection: socket.socket) -> None:
        assert self.probe
        worker.work(self.probe, self._sampler.taken, bool(self._sampler.explain_to), connection)

    def started(self) -> None:
        probe = self.as_here
        self._spare_time = max(probe.warm_up_time - probe.timeout, 0)
        self._allowed = probe.timeout
        self._deadline.start(probe.timeout + GRACE)

    def received(self, message: Sample) -> None:
        self._was_late = False
        if message.is_choice:
            self._adopt(message.variant)
            return
        probe = self.as_here
        if message.is_warm_up:
            self._spare_time, self._allowed = 0, probe.timeout
            self._deadline.start(probe.timeout + GRACE)
            return
        if message.last:
            self._stop_sharing()  # It may be restarted often, and the others need not be.
            self.restart()
        else:
            silence = worker.quiet_time(probe) + probe.interval + probe.timeout
            self._deadline.start(silence + GRACE)
            self.forgive()
        self._post(message)

    def _adopt(self, variant: int | None) -> None:
        self.variant, self.has_chosen = variant, True
        probe, board = self.as_here, self._sampler.board
        state = board.states[probe.name]
        board.put(replace(state, critical=probe.critical, lifetime=probe.reading_lifetime))
        self.started()

    def failed(self, reason: str) -> None:
        assert self.probe
        elsewhere = self._sampler.board.states[self.probe.name].elsewhere
        self._post(Sample(finished_at=monotonic(), error=reason, elsewhere=elsewhere))

    def _overdue(self) -> None:
        assert self.probe
        waited, board = format_duration(self._allowed), self._sampler.board
        if spare_time := self._spare_time:
            self._spare_time, self._allowed = 0, self._allowed + spare_time
            self._deadline.start(spare_time)
            board.put(
                replace(board.states[self.probe.name], error=f"still starting after {waited}")
            )
        elif self.is_sharing and not self._was_late:
            self._was_late = True  # After a pause of the host all are late, and none hangs.
            self._deadline.start(GRACE)
        else:
            self._stop_sharing()
            self.restart()
            self.failed(f"timed out after {waited}")

    def _post(self, sample: Sample) -> None:
        assert self.probe
        board = self._sampler.board
        state = replace(board.states[self.probe.name], error=sample.error, answered=True)
        state.failures += sample.error is not None
        state.elsewhere = sample.elsewhere
        if sample.elsewhere:
            state.values, state.offers = [], []
        elif sample.values is not None:
            state.values, state.offers = sample.values, sample.offers
            state.zeros = _zeros_where_reported(state)
            state.read_at, state.seconds = sample.finished_at, sample.seconds
        board.put(state)
        self._log(self.probe.name, sample)
        if self._sampler.explain_to:
            self._sampler.explain_to(sample)

    def _log(self, name: str, sample: Sample) -> None:
        if sample.error and sample.finished_at - self._logged_at > LOG_EVERY:
            trace = {"traceback": sample.traceback} if sample.traceback else {}
            logs.warning("probe failing", probe=name, reason=sample.error, **trace)
            self._logged_at, self._logged_failure = sample.finished_at, True
        elif self._logged_failure and not sample.error:
            logs.info("probe recovered", probe=name)
            self._logged_failure = False


def _zeros_where_reported(state: ProbeState) -> list[LoadValue]:
    """A script may report a consumable for `global` or other hosts; its 0 must go there too."""
    names = _names(state)
    seen = [value._replace(text="0") for value in state.values if value.name in names]
    moved = {zero.name for zero in seen} if state.read_at is None else set()
    zeros = [zero for zero in state.zeros if zero.name not in moved]
    return list(dict.fromkeys([*zeros, *seen]))[: len(names) + MOST_FOREIGN_ZEROS]
