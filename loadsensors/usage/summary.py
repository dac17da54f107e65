"""The line about its GPUs that ends a job's error file."""

from contextlib import suppress
from pathlib import Path

from loadsensors.errors import Error
from loadsensors.runtime import files
from loadsensors.text.units import format_size
from loadsensors.usage import tally
from loadsensors.usage.store import Use
from loadsensors.usage.tally import Tally


def line(tally_path: Path, job: str, since: float, gpus: str) -> str:
    """The tally is up to two seconds old, so a shorter job has no figures."""
    use: Use | None = None
    with suppress(Error, OSError):
        kept = files.read_record(tally_path, Tally, tally.VERSION) or Tally()
        uses = (each.use for each in kept.running.values())
        use = next((each for each in uses if (each.job, each.started) == (job, since)), None)
    share, memory = (use.share_used, use.peak_memory) if use else (None, None)
    mean = "not measured" if share is None else f"{share:.0%}"
    peak = "not measured" if memory is None else format_size(memory)
    return f"loadsensors: job {job} had {gpus}; mean use {mean}, peak memory {peak}"
