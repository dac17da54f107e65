"""What this host has. No network mount is touched, since a dead one would hang."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

import psutil

from loadsensors.config.source import RUN_DIR
from loadsensors.errors import Error, describe
from loadsensors.gpus.devices import Device
from loadsensors.gridengine.hosts import this_host
from loadsensors.runtime import cgroups
from loadsensors.runtime.site import Site
from loadsensors.sampler import relay

NETWORK_TYPES = re.compile(r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|glusterfs|panfs|wekafs")
SCRATCH_PLACES = ("/scratch", "/scratch/local", "/local/scratch", "/localscratch", "/local")
UNIT_FOLDERS = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")


class Mount(NamedTuple):
    path: str
    type: str
    is_writable: bool = True


@dataclass
class Host:
    name: str
    gpus: list[Device] = field(default_factory=list)
    #: Why the driver could not be asked.
    gpu_fault: str = ""
    scratch: str = "/tmp"
    network_mounts: list[Mount] = field(default_factory=list)
    #: 1 or 2. None if it has no cgroups that can deny devices.
    cgroup_version: int | None = None
    has_unit: bool = False
    runs_service: bool = False


def look() -> Host:
    partitions = psutil.disk_partitions(all=True)
    mounts = [Mount(p.mountpoint, p.fstype, "ro" not in p.opts.split(",")) for p in partitions]
    host = Host(this_host(), scratch=scratch(mounts), network_mounts=network_mounts(mounts))
    host.gpus, host.gpu_fault = _gpus()
    host.cgroup_version = _cgroup_version()
    host.runs_service = os.path.exists(relay.socket_path(Site(host.name, RUN_DIR)))
    host.has_unit = os.path.isdir("/run/systemd/system") and any(
        Path(folder, "loadsensors.service").exists() for folder in UNIT_FOLDERS
    )
    return host


def network_mounts(mounts: list[Mount]) -> list[Mount]:
    """Without those that an automounter makes below a folder, as for each user's home."""
    automatic = {PurePath(each.path) for each in mounts if each.type == "autofs"}
    return [
        each
        for each in {each.path: each for each in mounts}.values()
        if _is_network(each) and automatic.isdisjoint(PurePath(each.path).parents)
    ]


def scratch(mounts: list[Mount], places: tuple[str, ...] = SCRATCH_PLACES) -> str:
    remote = [each.path for each in mounts if _is_network(each) or each.type == "autofs"]
    for place in map(PurePath, places):
        if any(map(place.is_relative_to, remote)):
            continue
        # A link may lead to a network mount.
        if not any(map(os.path.islink, [*reversed(place.parents), place])) and os.path.isdir(place):
            return str(place)
    return "/tmp"


def _is_network(mount: Mount) -> bool:
    return bool(NETWORK_TYPES.fullmatch(mount.type.removeprefix("fuse.")))


def _gpus() -> tuple[list[Device], str]:
    from loadsensors.gpus.nvml import Driver

    driver = Driver()
    try:
        return driver.survey(), ""
    except Error as error:
        return [], describe(error)
    finally:
        driver.close()


def _cgroup_version() -> int | None:
    try:
        return 2 if cgroups.of(os.getpid()).is_v2 else 1
    except (Error, OSError):
        return None
