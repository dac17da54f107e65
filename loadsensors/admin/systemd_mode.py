"""daimh/sge's `USE_CGROUPS=systemd`, under which our prolog cannot be used."""

import re

from loadsensors.config.model import Config
from loadsensors.errors import Error
from loadsensors.gridengine.cluster import Cluster
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.text import ranges

PROBLEM = (
    "execd_params has USE_CGROUPS=systemd. In that mode a prolog that runs as root, as ours does, "
    "makes jobs fail, and systemd moves jobs out of their fence"
)


def configurations(config: Config, cluster: Cluster) -> list[str]:
    """The configurations that put an exec host in that mode, if `config` needs our prolog."""
    if not config.needs():
        return []
    found = cluster.configurations
    # A host's own execd_params replace the global ones.
    in_force = {h if "execd_params" in found.get(h, {}) else GLOBAL for h in cluster.exec_hosts}
    names = sorted(in_force or [GLOBAL])
    return [name for name in names if _is_on(found[name].get("execd_params", ""))]


def cure(names: list[str]) -> str:
    return f"remove USE_CGROUPS=systemd with qconf -mconf {names[0] if len(names) == 1 else 'NAME'}"


def refuse(config: Config, cluster: Cluster) -> None:
    if names := configurations(config, cluster):
        raise Error(f"{ranges.fold(names)}: {PROBLEM}. Nothing was changed. First {cure(names)}")


def _is_on(execd_params: str) -> bool:
    """As execd reads it: in any case, and the last one counts."""
    words = re.split(r"[,;\s]+", execd_params.lower())
    settings = [word for word in words if word.partition("=")[0] == "use_cgroups"]
    return settings[-1:] == ["use_cgroups=systemd"]
