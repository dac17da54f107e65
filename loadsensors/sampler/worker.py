"""What runs in a probe's own process."""

import resource
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from math import inf
from time import monotonic

from loadsensors.errors import GridEngineError
from loadsensors.probes.base import Probe
from loadsensors.probes.placement import Placement, is_silent_until_placed, variant_of
from loadsensors.probes.running import RunsProgram
from loadsensors.runtime.channel import Channel
from loadsensors.sampler.leftovers import Leftovers
from loadsensors.sampler.measure import Meter
from loadsensors.sampler.state import Sample
from loadsensors.text.units import KIB, MIB

#: Some failures last as long as the process: a leak of descriptors, an old driver library.
LONGEST_FAILURE = 10.0
MOST_GROWTH = 256 * MIB


def work(probe: Probe, taken: Collection[str], explain: bool, connection: socket.socket) -> None:
    channel, placement = Channel(connection, Sample), Placement(probe)
    try:
        variant = placement.variant()
    except GridEngineError as error:
        channel.send(_unplaced(probe, error, last=True))
        return
    has_variants, probe = bool(probe.host_variants), variant_of(probe, variant)
    if has_variants:
        channel.send(Sample(finished_at=monotonic(), is_choice=True, variant=variant))
    if probe.warm_up_time:
        if not _excuse(probe, placement):
            probe.warm_up()
        channel.send(Sample(finished_at=monotonic(), is_warm_up=True))
    for sample in news(probe, placement, taken, explain):
        with suppress(GridEngineError):
            sample.last |= placement.variant() != variant
        channel.send(sample)
        if sample.last:
            return


def news(
    probe: Probe, placement: Placement, taken: Collection[str], explain: bool = False
) -> Iterator[Sample]:
    """Samples for ever, and yields what the sampler should hear.

    A sample's `last` is set when the process should be replaced.
    """
    worked_at, first_size = monotonic(), 0
    for sample in _changes(probe, placement, taken, explain):
        if sample.values is not None or sample.elsewhere:
            worked_at = sample.finished_at
        failing_for = sample.finished_at - sample.seconds - worked_at
        size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KIB
        first_size = first_size or size
        sample.last |= failing_for > LONGEST_FAILURE or size - first_size > MOST_GROWTH
        yield sample


def _changes(
    probe: Probe, placement: Placement, taken: Collection[str], explain: bool
) -> Iterator[Sample]:
    meter, leftovers = Meter(probe, taken), None
    if isinstance(probe, RunsProgram):
        leftovers = Leftovers(probe)
    sent, quiet = Sample(finished_at=-inf), quiet_time(probe)
    while True:
        started = monotonic()
        if leftovers:  # Only now, so that a daemon has had time to leave our group.
            leftovers.clear()
        sample = _excuse(probe, placement) or meter.sample(explain)
        if sample.error or sample.differs(sent) or sample.finished_at - sent.finished_at >= quiet:
            yield (sent := sample)
        probe.between_samples()
        probe.wait(max(started + probe.interval - monotonic(), 0))


def quiet_time(probe: Probe) -> float:
    """How long a worker keeps an unchanged sample to itself. Waking the parent is a third of
    what an idle agent costs, and readings only seem older for it, never newer."""
    quiet = min(2.0, probe.timeout / 3, (probe.reading_lifetime - probe.interval) / 3)
    return quiet if quiet > probe.interval else 0


def _excuse(probe: Probe, placement: Placement) -> Sample | None:
    """What to send in place of a sample, if the probe must not run."""
    try:
        return None if placement.is_here() else Sample(finished_at=monotonic(), elsewhere=True)
    except GridEngineError as error:
        return _unplaced(probe, error)


def _unplaced(probe: Probe, error: GridEngineError, last: bool = False) -> Sample:
    silent = is_silent_until_placed(probe)
    return Sample(finished_at=monotonic(), error=str(error), elsewhere=silent, last=last)
