"""What only the GPU probe can get wrong."""

from collections.abc import Iterator

from loadsensors.admin.checks.checkup import Checkup, Finding
from loadsensors.gpus import overview
from loadsensors.probes.gpu import Gpu
from loadsensors.text import excerpt
from loadsensors.usage.store import default_folder


def usage_store(checkup: Checkup) -> Iterator[Finding]:
    for probe in (each for each in checkup.config.probes.values() if isinstance(each, Gpu)):
        store = probe.usage_dir or default_folder()
        for name, host in checkup.cluster.hosts.items():
            status = overview.status_of(probe.name, host)
            if status and status.has_usage and not (store / name.partition(".")[0]).exists():
                cure = "share that folder, name a shared one as `usage_dir`, or copy it with rsync"
                yield Finding(f"its usage records do not arrive here, in {store}", cure, (name,))


def models(checkup: Checkup) -> Iterator[Finding]:
    for probe in (each for each in checkup.config.probes.values() if isinstance(each, Gpu)):
        seen = {checkup.reported(host, f"{probe.name}_model") or "" for host in checkup.up} - {""}
        for key, pattern in probe.models.items() if seen else ():
            totals = {checkup.reported(host, f"{probe.name}_{key}_total") for host in checkup.up}
            if totals - {None} == {"0"}:
                cure = f'write it as in "*A100*"; the hosts have {excerpt(", ".join(sorted(seen)))}'
                yield Finding(f'no GPU matches "{pattern}", of {probe.name}_{key}', cure)
