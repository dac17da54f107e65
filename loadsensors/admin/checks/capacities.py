"""The consumables' capacities, and who pushes them."""

import time
from collections import Counter
from collections.abc import Collection, Iterator

from loadsensors.admin.checks.patient import RUN_SETUP, START_SERVICE, Finding, Patient
from loadsensors.admin.steps.capacities import Need, needs
from loadsensors.gridengine import resource_maps, stamps
from loadsensors.gridengine.hosts import is_among
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.sampler import report
from loadsensors.sampler.state import NO_SERVICE
from loadsensors.text.units import format_duration

#: Stamps are renewed every 21 s; the rest allows for clocks that differ.
STALE_STAMP = 120


def drift(patient: Patient) -> Iterator[Finding]:
    for need in needs(patient.config, patient.cluster):
        name, held = need.complex.name, patient.scene.read(need.setting)
        size, host = need.size(patient.cluster), (need.host,)
        pushing = need.pushed and (
            need.host == GLOBAL or patient.reported(need.host, report.PUSH) == report.PUSH_OK
        )
        if held is None:
            cure = f"{RUN_SETUP}, once the probe works there or has a `capacity`"
            yield Finding(f"{name} has no complex_values, so it limits nothing", cure, host)
        elif patient.cluster.is_map(name):
            yield from _map(patient, need)
        elif size is not None and not pushing and not need.is_about(held, size):
            cure = f"qconf -mattr exechost complex_values {name}={size} HOST"
            problem = f"capacity drift: complex_values has {name}={held}, and there are {size}"
            yield Finding(problem, START_SERVICE if need.pushed else cure, host)


def _map(patient: Patient, need: Need) -> Iterator[Finding]:
    name, host, size = need.complex.name, (need.host,), need.size(patient.cluster)
    ids = resource_maps.whole(name, patient.cluster.hosts[need.host].complex_values)
    cure = "list each once, by its id or a GPU's UUID, with qconf -me HOST"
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


def pushers(patient: Patient) -> Iterator[Finding]:
    for host in patient.cluster.exec_hosts:
        status = patient.reported(host, report.PUSH)
        if status == NO_SERVICE.problem:
            yield Finding("nothing pushes: the service is not running", START_SERVICE, (host,))
        elif status not in (None, report.PUSH_OK):
            cure = "remove that cause, and the service tries again; see: journalctl -u loadsensors"
            yield Finding(f"cannot push: {status}", cure, (host,))


def global_probes(patient: Patient) -> Iterator[Finding]:
    for probe in (p for p in patient.config.probes.values() if p.scope == "global"):
        hosts = patient.cluster.resolve(probe.hosts)
        if probe.push:
            held = patient.cluster.hosts[GLOBAL].complex_values
            stamp = held.get(report.pusher_complex(probe.name).name)
            yield from of_stamp(probe.name, stamp, tuple(hosts), patient.up)
        elif len(hosts) > 1:
            yield Finding(
                f"each reports the global probe {probe.name}, and the last change wins",
                "name one host under `hosts`, or add `push: true` so that one is elected",
                tuple(hosts),
            )
        elif not set(hosts) & set(patient.cluster.exec_hosts):
            problem = f"no execd runs here, so {probe.name} is never reported"
            yield Finding(problem, "name an exec host, or add `push: true`", tuple(hosts))


def of_stamp(
    probe: str, text: str | None, hosts: tuple[str, ...], reporting: Collection[str]
) -> Iterator[Finding]:
    """`hosts` may push it. Those in `reporting` have an execd that tells of their failures."""
    stamp = stamps.parse(text)
    if not stamp or (age := time.time() - stamp.time) > STALE_STAMP:
        since = f" for {format_duration(age)}" if stamp else ""
        yield Finding(f"nothing has pushed {probe}{since}", START_SERVICE, hosts)
    elif (stamp.is_failing or stamp.reason) and not is_among(stamp.host, reporting):
        outcome = ", so its consumables are at 0" * stamp.is_failing
        problem = f"{probe} is failing{outcome}: {stamp.reason or 'see its log'}"
        cure = f"mend what it asks; `loadsensors probe {probe}` there tries it again"
        yield Finding(problem, cure, (stamp.host,))
