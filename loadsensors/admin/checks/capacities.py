"""The consumables' capacities, and who pushes them."""

from collections import Counter
from collections.abc import Iterator

from loadsensors.admin.checks.checkup import RUN_SETUP, START_SERVICE, Checkup, Finding
from loadsensors.admin.steps.capacities import Need, needs
from loadsensors.gridengine import resource_maps
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.sampler import report
from loadsensors.sampler.state import NO_SERVICE
from loadsensors.why import hosts as why_hosts


def drift(checkup: Checkup) -> Iterator[Finding]:
    for need in needs(checkup.config, checkup.cluster):
        name, held = need.complex.name, checkup.scene.read(need.setting)
        size, host = need.size(checkup.cluster), (need.host,)
        pushing = need.pushed and (
            need.host == GLOBAL or checkup.reported(need.host, report.PUSH) == report.PUSH_OK
        )
        if held is None:
            cure = f"{RUN_SETUP}, once the probe works there or has a `capacity`"
            yield Finding(f"{name} has no complex_values, so it limits nothing", cure, host)
        elif checkup.cluster.is_map(name):
            yield from _map(checkup, need)
        elif size is not None and not pushing and not need.is_about(held, size):
            cure = f"qconf -mattr exechost complex_values {name}={size} HOST"
            problem = f"capacity drift: complex_values has {name}={held}, and there are {size}"
            yield Finding(problem, START_SERVICE if need.pushed else cure, host)


def _map(checkup: Checkup, need: Need) -> Iterator[Finding]:
    name, host, size = need.complex.name, (need.host,), need.size(checkup.cluster)
    held = checkup.cluster.hosts[need.host].complex_values
    cure = "list each once, by its id or a GPU's UUID, with qconf -me HOST"
    if unreadable := resource_maps.why_unreadable(name, held):
        yield Finding(unreadable, cure, host)
        return
    ids = list(map(resource_maps.id_of, resource_maps.whole(name, held)))
    if twice := [id for id, count in Counter(ids).items() if count > 1]:
        yield Finding(f"the RSMAP {name} lists {twice[0]} twice, and we give it once", cure, host)
    if not ids and size not in (None, "0"):
        yield Finding(f"the RSMAP {name} lists no ids, and there are {size} here", cure, host)
    if size is None or not need.complex.is_numbered:
        return
    numbers = list(map(str, range(int(size))))
    # Only the host knows its UUIDs. Its prolog tells of a wrong one.
    strays = [id for id in ids if id.count("-") < 2 and not resource_maps.meaning(id, numbers)]
    if strays:
        yield Finding(f"the RSMAP {name} has {strays[0]}, and there are {size} here", cure, host)


def pushers(checkup: Checkup) -> Iterator[Finding]:
    for host in checkup.cluster.exec_hosts:
        status = checkup.reported(host, report.PUSH)
        if status == NO_SERVICE.problem:
            yield Finding("nothing pushes: the service is not running", START_SERVICE, (host,))
        elif status not in (None, report.PUSH_OK):
            cure = "remove that cause, and the service tries again; see: journalctl -u loadsensors"
            yield Finding(f"cannot push: {status}", cure, (host,))


def global_probes(checkup: Checkup) -> Iterator[Finding]:
    for probe in (p for p in checkup.config.probes.values() if p.scope == "global"):
        hosts = checkup.cluster.resolve(probe.hosts)
        if probe.push:
            held = checkup.cluster.hosts[GLOBAL].complex_values
            stamp = held.get(report.pusher_complex(probe.name).name)
            if fault := why_hosts.of_pusher(probe.name, stamp, checkup.up):
                problem, failing_host = fault
                cure = f"to see why, run on that host: loadsensors probe {probe.name}"
                at = (failing_host,) if failing_host else tuple(hosts)
                yield Finding(problem, cure if failing_host else START_SERVICE, at)
        elif len(hosts) > 1:
            yield Finding(
                f"each reports the global probe {probe.name}, and the last change wins",
                "name one host under `hosts`, or add `push: true` so that one is elected",
                tuple(hosts),
            )
        elif not set(hosts) & set(checkup.cluster.exec_hosts):
            problem = f"no execd runs here, so {probe.name} is never reported"
            yield Finding(problem, "name an exec host, or add `push: true`", tuple(hosts))
