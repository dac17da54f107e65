import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import psutil

from loadsensors.options import Doc, Size
from loadsensors.probes.base import Probe
from loadsensors.readings import MEMORY, Complex, Fault, Per, Reading
from loadsensors.text.units import format_size


class Disk(Probe, kind="disk", interval="250ms"):
    """Free space on one file system, as the consumable NAME, and its size as NAME_total."""

    is_light = True

    path: Annotated[Path, Doc("Any path on the file system.")]
    consumable: Annotated[bool, Doc("Jobs use it up.")] = True
    capacity: Annotated[Size | None, Doc("The most that jobs may book. Default: its size.")] = None
    per: Annotated[Per, Doc("What a request counts for: each slot, the job, or each host.")] = (
        "slot"
    )

    def complexes(self) -> list[Complex]:
        free = Complex(
            self.name, MEMORY, consumable=self.consumable, per=self.per, capacity=self.capacity
        )
        return [free, Complex(f"{self.name}_total", MEMORY)]

    def sample(self) -> Iterator[Reading | Fault]:
        # `free` leaves out the blocks kept for root, which a job cannot use.
        usage, inodes = psutil.disk_usage(str(self.path)), os.statvfs(self.path)
        free, total = usage.free, usage.used + usage.free
        if inodes.f_files and not inodes.f_favail:  # Some file systems count no inodes at all.
            free = 0
            yield Fault(f"{self.path} has run out of inodes")
        yield Reading(self.name, free, capacity=_coarse(free), total=total)
        yield Reading(f"{self.name}_total", total)

    def explain(self) -> list[str]:
        usage = psutil.disk_usage(str(self.path))
        return [f"{self.path}: {format_size(usage.used)} used, {format_size(usage.free)} free"]


def _coarse(size: int) -> int:
    """Rounded down by up to 2%, so that not every written block is pushed."""
    unused_bits = max(size.bit_length() - 7, 0)
    return size >> unused_bits << unused_bits
