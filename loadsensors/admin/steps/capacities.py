from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Step
from loadsensors.admin.steps.pools import shared_pools
from loadsensors.admin.waiting import Progress, wait_for_hosts
from loadsensors.config.model import Config
from loadsensors.gridengine import resource_maps, wire
from loadsensors.gridengine.cluster import Cluster
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.readings import Complex
from loadsensors.sampler.report import NO_LIMIT
from loadsensors.text import ranges


@dataclass(frozen=True)
class Need:
    """A consumable that needs an entry in one host's complex_values."""

    host: str
    complex: Complex
    pushed: bool
    #: The load value that tells how many there are, if the probe has one.
    total: str | None

    @property
    def setting(self) -> Setting:
        return Setting("exechost", self.host, self.complex.name)

    def size(self, cluster: Cluster) -> str | None:
        """How many there are, by the config or the host's total."""
        size = self.complex.capacity
        if size is None and self.total:
            size = cluster.hosts[self.host].load_values.get(self.total)
        return None if size is None else wire.spell(size, self.complex.type)

    def is_about(self, one: str, other: str) -> bool:
        """A file system's size wavers by a few blocks."""
        try:
            amounts = [wire.parse_amount(text, self.complex.type) for text in (one, other)]
        except ValueError:
            return False
        slack = max(amounts) / 100 if self.complex.capacity is None and max(amounts) > 2**20 else 0
        return max(amounts) - min(amounts) <= slack


def needs(config: Config, cluster: Cluster) -> Iterator[Need]:
    pools = shared_pools(config)
    for probe in (each for each in config.probes.values() if each.name not in pools):
        hosts = [GLOBAL] if probe.scope == "global" else cluster.resolve(probe.hosts)
        variants = {h: own for at, own in probe.host_variants[::-1] for h in cluster.resolve(at)}
        for host in filter(cluster.hosts.__contains__, hosts):
            declared = {each.name: each for each in variants.get(host, probe).complexes()}
            for complex in (each for each in declared.values() if each.consumable):
                total = f"{complex.name}_total"
                yield Need(host, complex, probe.push, total if total in declared else None)


class Capacities(Step):
    """Without complex_values a consumable limits nothing."""

    key = "capacities"
    title = "Capacities"

    def wanted(self, config: Config) -> dict[Setting, str]:
        values: dict[Setting, str | None] = {}
        for need in needs(config, self.cluster):
            is_map = self.cluster.is_map(need.complex.name)
            values |= self._map_values(need) if is_map else {need.setting: self._value(need)}
        return {setting: value for setting, value in values.items() if value is not None}

    def notes(self, config: Config) -> Iterator[str]:
        unknown: dict[str, list[str]] = {}
        for need in self._unknown(config):
            unknown.setdefault(need.complex.name, []).append(need.host)
        for name, hosts in unknown.items():
            yield f"{name} on {ranges.fold(hosts)}: no report yet that tells the capacity."

    def prepare(self, config: Config, progress: Progress) -> None:
        awaited: dict[str, list[str]] = {}
        for need in self._unknown(config):
            awaited.setdefault(need.host, []).append(need.total or need.complex.name)

        def has_told(host: str, values: dict[str, str]) -> bool:
            return all(_tells(values, name) for name in awaited.get(host, ()))

        if awaited:
            wait_for_hosts(self.cluster, chain(*awaited.values()), has_told, progress)

    def will_drift(self, config: Config) -> list[Setting]:
        return [need.setting for need in needs(config, self.cluster) if need.pushed]

    def _unknown(self, config: Config) -> list[Need]:
        missing = (n for n in needs(config, self.cluster) if self.scene.read(n.setting) is None)
        return [need for need in missing if self._first_value(need) is None]

    def _first_value(self, need: Need) -> str | None:
        size = need.size(self.cluster)
        reported = self.cluster.hosts[need.host].load_values
        if size is None and not need.total and _tells(reported, need.complex.name):
            return reported[need.complex.name]
        return size

    def _map_values(self, need: Need) -> dict[Setting, str | None]:
        """A site's ids stay. Without push, those that a service took out go back."""
        name, current = need.complex.name, self.scene.read(need.setting)
        held = self.cluster.hosts[need.host].complex_values
        if resource_maps.why_unreadable(name, held):
            return {need.setting: current}
        ids = resource_maps.whole(name, held)
        size = current or self._first_value(need) or ""
        if not ids and need.complex.is_numbered and size.isdigit():
            current = resource_maps.format(ids := list(map(str, range(int(size)))))
        if not need.pushed:
            return {need.setting: resource_maps.format(ids) if ids else current}
        withheld = Setting("exechost", need.host, resource_maps.withheld_complex(name).name)
        return {
            need.setting: current or "0",
            withheld: self.scene.read(withheld) or resource_maps.NOTHING,
        }

    def _value(self, need: Need) -> str | None:
        current, size = self.scene.read(need.setting), need.size(self.cluster)
        if current is None:
            return self._first_value(need) or ("0" if need.pushed else None)
        record = self.scene.journal.records.get(need.setting)
        ours_to_set = need.complex.capacity is not None or (record and record.after == current)
        if need.pushed or size is None or not ours_to_set or need.is_about(current, size):
            return current
        return size


def _tells(values: dict[str, str], name: str) -> bool:
    """A consumable at 0 may only be waiting for its first sample."""
    if name not in values or values[name].partition(".")[0] == str(NO_LIMIT):
        return False
    return name.endswith("_total") or values[name].strip("0.") != ""
