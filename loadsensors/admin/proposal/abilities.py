"""Whether `fence` and `push` can work here, and would stop no job."""

import re

from loadsensors.admin.proposal.cell import Cell
from loadsensors.admin.proposal.draft import Setting
from loadsensors.admin.proposal.host import Host
from loadsensors.gridengine.forks import Fork

START_SERVICE = "systemctl enable --now loadsensors"


def fence(cell: Cell, host: Host, hosts: set[str]) -> Setting:
    """`hosts` would have the fence. This host stands for them."""
    said = ["A job can open only the GPUs that it was given."]
    if host.cgroup_version == 1:
        said.append("Under cgroup v1, give execd's systemd unit Delegate=yes.")
    obstacle = _obstacle_to_fence(cell, host, hosts)
    return Setting("fence", True, said, obstacle and f"Left out, since {obstacle}.")


def push(cell: Cell, host: Host) -> Setting:
    said = ["Changes reach the scheduler at once. Setup makes the probe's hosts admin hosts."]
    if not cell.exists:
        return Setting("push", True, said, "Left out, since it needs a cell.")
    if not host.has_unit and not host.runs_service:
        why = f"Left out, since it needs the service, which {host.name} does not have."
        return Setting("push", True, said, why)
    return Setting("push", True, [*said, f"On each of them, run: {START_SERVICE}"])


def _obstacle_to_fence(cell: Cell, host: Host, hosts: set[str]) -> str | None:
    if not host.cgroup_version:
        return f"{host.name} has neither cgroup v2 nor the `devices` controller of v1"
    if not cell.exists:
        return None
    if not cell.layout:
        return "only qconf can tell whether parallel jobs would need the service"
    cluster = cell.layout.cluster
    params = [own.get("execd_params", "").upper() for own in cluster.configurations.values()]
    if any("USE_CGROUPS=SYSTEMD" in own for own in params):
        return "with USE_CGROUPS=systemd a job leaves its fence"
    shuns_systemd = all(re.search("ENABLE_SYSTEMD=(FALSE|0)", own) for own in filter(None, params))
    if host.cgroup_version == 1 and _has_scopes(cluster.fork) and not shuns_systemd:
        return "under cgroup v1 it needs ENABLE_SYSTEMD=false in execd_params"
    if not host.runs_service and (pes := cell.layout.pes_with_tasks(hosts)):
        return (
            f"the tasks of jobs with -pe {' or '.join(pes)} would fail without the service. "
            f"First run on each GPU host: {START_SERVICE}"
        )
    return None


def _has_scopes(fork: Fork) -> bool:
    return fork.label in ("OCS", "GCS") and not fork.version.startswith("9.0")
