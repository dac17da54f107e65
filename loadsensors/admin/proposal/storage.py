"""Probes for this host's scratch space and network mounts. No I/O."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from loadsensors.admin.proposal import draft
from loadsensors.admin.proposal.cell import Cell
from loadsensors.admin.proposal.draft import Setting
from loadsensors.admin.proposal.host import Host
from loadsensors.gridengine.hosts import HostIndex
from loadsensors.probes.mount import PROTECTED


def probes(cell: Cell, host: Host) -> Iterator[Setting]:
    is_usable = not cell.exists or HostIndex(cell.exec_hosts).find(host.name)
    path = host.scratch if is_usable else "/tmp"
    said = "Free scratch space: qsub -l scratch=10G"
    scratch = draft.probe("scratch", said, kind="disk", path=path)
    if path != host.scratch:
        scratch.comments.append(
            f"{host.name} has {host.scratch}. Use that if each exec host has it."
        )
    elif path != "/tmp":
        _confine(scratch, cell, host)
    if "scratch" in cell.resources and "scratch_total" not in cell.resources:
        scratch.off = "Left out, since you have a complex scratch, which may mean another disk."
    yield scratch
    names: set[str] = set()
    for mount in host.network_mounts:
        name = "_".join(["mount", *re.findall(r"[a-z0-9]+", mount.path.lower())])[:100]
        while name in names:
            name += "_"
        names.add(name)
        said = f"Whether {mount.path} is mounted and answers: qsub -l {name}=true"
        setting = draft.probe(name, said, kind="mount", path=mount.path, type=mount.type)
        if not mount.is_writable or any(map(PurePath(mount.path).is_relative_to, PROTECTED)):
            draft.add(setting, Setting("writable", False))
        _confine(setting, cell, host)
        yield setting


def _confine(setting: Setting, cell: Cell, host: Host) -> None:
    """The probe would fail on each host that lacks the path."""
    if own := HostIndex(cell.exec_hosts).find(host.name):
        draft.add(setting, Setting("hosts", own, ["Add the other hosts that have it."]))
    elif cell.exists:
        setting.off = f"Left out, since it was seen on {host.name}, and not on an exec host."
