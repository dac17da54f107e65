"""For the tests of a probe. These names are public and stay as they are."""

from pathlib import Path

from loadsensors.config.load import lone_probe
from loadsensors.errors import ProbeError
from loadsensors.probes.base import Probe, Site
from loadsensors.sampler.measure import Meter
from loadsensors.sampler.state import Sample

__all__ = ["make_probe", "sample"]


def make_probe(kind: str | type[Probe], name: str, /, **options: object) -> Probe:
    """The probe that a config would give for these options, on a host called `testhost`."""
    return lone_probe(kind, name, options, Site("testhost", Path("/nonexistent")))


def sample(probe: Probe) -> dict[str, str]:
    """Sample once, in this process, and return each value as execd would get it.

    Raises what the probe raises, and ProbeError for a Fault or a value that does not fit its type.
    """
    taken = Sample(finished_at=0)
    Meter(probe).measure_into(taken)
    if taken.error:
        raise ProbeError(taken.error)
    return {value.name: value.text for value in taken.values or ()}
