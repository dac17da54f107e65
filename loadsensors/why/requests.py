"""Which of a job's requests cannot be met now. It uses no qconf, so it works on a submit host."""

import operator
from collections.abc import Iterator

from loadsensors.cells.jobs import PoolNames
from loadsensors.claims import Inventory
from loadsensors.config.model import Config
from loadsensors.errors import Error
from loadsensors.gridengine import client, consumables, packed, parallel, patterns, qhost, wire
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.requests import PER_HOST, PER_JOB, JobDetails, Request
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.probes.base import Probe
from loadsensors.readings import BOOL, DOUBLE, INT, MEMORY, Complex, ValueType
from loadsensors.sampler.report import pusher_complex
from loadsensors.text import excerpt, plural, ranges
from loadsensors.text.units import format_size, parse_truth
from loadsensors.why import gpu_kinds
from loadsensors.why import hosts as why_hosts

_RELATIONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}


class Inquiry:
    def __init__(self, config: Config, job: JobDetails, row: Row) -> None:
        self._config, self._job, self._slots = config, job, row.slots
        pools = config.job_pools()
        self._pools = [name for name in pools if PoolNames(name).is_among(job.requests)]
        self._asked = [
            (probe, complex)
            for probe in config.probes.values()
            for complex in probe.complexes()
            if complex.name in job.requests and probe.name not in pools
        ]
        names = [f"{c.name}{end}" for _, c in self._asked for end in ("", "_total", "_free")]
        names += [f"{p.name}{end}" for p, _ in self._asked for end in ("_trouble", "_troubles")]
        names += [PoolNames(pool).host for pool in self._pools]
        names += [pusher_complex(probe.name).name for probe, _ in self._asked if probe.push]
        names += [
            c.name for p, _ in self._asked if p.kind == "gpu" for c in packed.complexes(p.name)
        ]
        found = qhost.values([*why_hosts.NAMES, *names])
        self._global = found.pop(GLOBAL).values
        self._hosts = {name: host for name, host in found.items() if self._may_use(name, host)}
        if job.queues:
            allowed = client.hosts_with("-q", ",".join(job.queues))
            self._hosts = {name: self._hosts[name] for name in allowed if name in self._hosts}
        #: For each request, the hosts that could meet it now.
        self._able: list[set[str]] = []
        self._is_held_back = False
        #: `lines` has said that no wait will help.
        self.cannot_start = False

    def suitable_hosts(self) -> set[str]:
        """The hosts that meet the job's requests, apart from its consumables."""
        hosts, requests = set(self._hosts), self._job.requests
        for probe, complex in (each for each in self._asked if not each[1].consumable):
            for at in list(hosts):
                values = self._global if probe.scope == "global" else self._hosts[at].values
                value = values.get(complex.name)
                if value is None or not _meets(requests[complex.name], complex, value):
                    hosts.remove(at)
        for name in self._config.tags.keys() & requests.keys():
            hosts &= set(client.hosts_with("-l", f"{name}={requests[name].text}"))
        return hosts & self._with_queue_for_it() or hosts

    def _with_queue_for_it(self) -> set[str]:
        """Empty if qselect cannot tell, as for a request that only a load value meets."""
        job, ours = self._job, {complex.name for _, complex in self._asked}
        asked = ",".join(
            f"{name}={request.text}"
            for name, request in job.requests.items()
            if not request.is_consumable and name not in ours
        )
        options = ("-l", asked) * bool(asked) + ("-pe", job.pe) * bool(job.pe)
        try:
            return set(client.hosts_with("-U", job.owner, *options))
        except Error:
            return set()

    def lines(self, is_held_back: bool) -> list[str]:
        """`is_held_back` says that the job may not take what is free, as under a quota."""
        requests, self._is_held_back = self._job.requests, is_held_back
        lines = [line for name in self._config.tags if name in requests for line in self._tag(name)]
        for probe, complex in self._asked:
            explain = self._shared if probe.scope == "global" else self._on_hosts
            lines += explain(probe, complex, requests[complex.name])
        if len(self._able) > 1 and all(self._able) and not set.intersection(*self._able):
            lines.append("Each of these can be had somewhere, but no one host has them all.")
        lines += self._cells()
        probes = {probe.name for probe, _ in self._asked}.union(self._pools)
        lines += why_hosts.for_job(self._job.number, probes, self._hosts)
        return list(dict.fromkeys(lines))

    def _may_use(self, name: str, host: qhost.HostValues) -> bool:
        is_named = consumables.Demand.of(self._job, self._slots).may_use(name)
        return is_named and all(PoolNames(pool).host in host.values for pool in self._pools)

    def _tag(self, name: str) -> Iterator[str]:
        asked = f"{name}={self._job.requests[name].text}"
        hosts = self._hosts.keys() & client.hosts_with("-l", asked)
        self._able.append(hosts)
        if hosts:
            yield f"{asked}: this tag is on {ranges.fold(hosts)}."
        else:
            self.cannot_start = True
            yield f"{asked}: no queue that the job may use has this tag, so it cannot start."

    def _shared(self, probe: Probe, complex: Complex, request: Request) -> Iterator[str]:
        name, left = complex.name, self._global.get(complex.name)
        asked, needed = f"{name}={request.text}", request.amount * self._times(request)
        if left is None:
            yield f"{asked}: nothing reports {name}."
        elif complex.consumable and _amount(left, complex) < needed:
            in_all = _shown(needed, complex)
            yield f"{asked}: it needs {in_all}, and the cluster has {left} left for jobs."
            yield f"  `loadsensors probe {probe.name}` shows who has the others."
            yield from _kept(name, [self._global])
        elif not _meets(request, complex, left):
            yield f"{asked}: the cluster has {left}, which is not what it asks for."
        elif self._is_held_back:
            yield f"{asked}: the cluster has {left}, but the job is held back."
        else:
            yield f"{asked}: the cluster has {left}, which is enough."
        if probe.push:
            stamp = self._global.get(pusher_complex(probe.name).name)
            if fault := why_hosts.of_pusher(probe.name, stamp):
                problem, host = fault
                yield f"On {host}: {problem}" if host else f"{asked}: {problem}"

    def _on_hosts(self, probe: Probe, complex: Complex, request: Request) -> Iterator[str]:
        name, asked = complex.name, f"{complex.name}={request.text}"
        if complex.consumable and self._times(request) > 1:
            yield from self._too_large(complex, request)
            if self.cannot_start:
                return
        values = {at: h.values[name] for at, h in self._hosts.items() if h.up and name in h.values}
        able = {at for at, value in values.items() if _meets(request, complex, value)}
        is_kind = probe.kind == "gpu" and name in (f"{probe.name}_model", f"{probe.name}_mem")
        if is_kind and (line := self._kind_of_gpu(probe, asked, is_on_offer=bool(able))):
            self._able.append(set())
            yield line
            return
        times, shares = self._times(request), [0]
        if able and complex.consumable and times > 1 and request.amount:
            shares = [int(_amount(values[at], complex) // request.amount) for at in able]
        if 0 < sum(shares) < times:
            able = set()
        self._able.append(able)
        if 0 < sum(shares) < times:
            yield f"{asked}: all hosts together have enough for only {plural(sum(shares), 'slot')}."
        elif 0 < max(shares) < times:
            yield f"{asked}: {ranges.fold(able)} can give that together, but no one host can."
        elif able and self._is_held_back:
            yield f"{asked}: that is on {ranges.fold(able)}, but the job is held back."
        elif able:
            yield f"{asked}: {ranges.fold(able)} can give that now."
        elif not values:
            yield f"{asked}: no host that the job may use reports {name}."
        elif complex.consumable:
            yield f"{asked}: {self._shortage(complex, request, values)}"
        else:
            texts = {wire.spell(v, BOOL) if complex.type is BOOL else v for v in values.values()}
            there_are = excerpt(", ".join(sorted(texts)), 200)
            yield f"{asked}: no host has that. There are: {there_are}."
        if complex.consumable and not able and not self.cannot_start:
            yield from _kept(name, [host.values for host in self._hosts.values()])
        if complex.consumable and times > 1:
            yield f"  That counts for each of its {times} slots, so it needs {times} times as much."
        if isinstance(probe, Inventory) and complex.consumable and values and not able:
            listing = "gpus --cluster`" if probe.kind == "gpu" else "devices` on a host"
            yield f"  `loadsensors {listing} shows who has them, and which are out of service."
        for at, host in self._hosts.items() if not able or self._slots > 1 else ():
            if host.values.get(f"{probe.name}_troubles", "0") != "0":
                yield f"On {at}: {host.values.get(f'{probe.name}_trouble')}"

    def _kind_of_gpu(self, probe: Probe, asked: str, is_on_offer: bool) -> str | None:
        if not (fitting := gpu_kinds.fitting(probe.name, self._job.requests, self._hosts)):
            return None
        count, most = self._job.requests.get(probe.name), max(fitting.values())
        if count and count.amount > most:
            self.cannot_start = True
            return f"{asked}: no host has more than {most} such GPUs, so it cannot start."
        busy = f"{asked}: {ranges.fold(fitting)} has such GPUs, but too few of them are free."
        return None if is_on_offer else busy

    def _too_large(self, complex: Complex, request: Request) -> Iterator[str]:
        """For a request that counts for each slot."""
        texts = (host.values.get(f"{complex.name}_total") for host in self._hosts.values())
        totals = [_amount(text, complex) for text in texts if text]
        needed, pe = request.amount * self._slots, self._job.pe or ""
        if not totals or needed <= max(totals):
            return
        said = (
            f"{complex.name}={request.text} counts for each of its {self._slots} slots, so it "
            f"needs {_shown(needed, complex)}. No host has more than {_shown(max(totals), complex)}"
        )
        together = parallel.least_on_a_host(pe, self._slots)
        if needed > sum(totals):
            self.cannot_start = True
            in_all = _shown(sum(totals), complex)
            yield f"{said}, and the whole cluster has {in_all}, so it cannot start."
        elif together and together * request.amount > max(totals):
            self.cannot_start = True
            yield f"{said}, and {pe} puts {together} slots on one host, so it cannot start."
        elif not together and not (fits := parallel.fits_empty_cluster(self._job.number)):
            self.cannot_start = fits is False
            if self.cannot_start:
                yield f"{said}, and Grid Engine finds no way to spread it, so it cannot start."
            else:
                yield f"{said}. If {pe} keeps a job on one host, it cannot start."

    def _shortage(self, complex: Complex, request: Request, values: dict[str, str]) -> str:
        totals = [host.values.get(f"{complex.name}_total") for host in self._hosts.values()]
        largest = max(filter(None, totals), key=lambda text: _amount(text, complex), default=None)
        if largest and _amount(largest, complex) < request.amount:
            self.cannot_start = True
            return f"no host has more than {largest} in all, so it cannot start."
        best = max(values, key=lambda at: _amount(values[at], complex))
        return f"no host has so much free. The most is {values[best]}, on {best}."

    def _times(self, request: Request) -> int:
        return 1 if request.counted in (PER_JOB, PER_HOST, "0") else self._slots

    def _cells(self) -> list[str]:
        if not self._pools:
            return []
        try:
            return self._config.cell_server.client(self._pools[0], timeout=20).why(self._job.number)
        except Error as error:
            return [f"It asks for cells, and their server does not say: {error}"]


def _kept(name: str, places: list[dict[str, str]]) -> Iterator[str]:
    if any(own.get(name) == "0" and own.get(f"{name}_free", "0") != "0" for own in places):
        yield "  Some are unused, but booked or kept back, as for a waiting job with -R y."


def _amount(text: str, complex: Complex) -> float:
    if ":" in text:
        return consumables.parse_amount(text)
    return wire.parse_amount(text, DOUBLE if complex.type is INT else complex.type)


def _shown(amount: float, complex: Complex) -> str:
    return format_size(amount) if complex.type is MEMORY else f"{amount:.15g}"


def _meets(request: Request, complex: Complex, value: str) -> bool:
    if complex.type.numeric:
        return bool(_RELATIONS[complex.relation or "<="](request.amount, _amount(value, complex)))
    if complex.type is BOOL:
        return parse_truth(value) == bool(request.amount)
    if complex.type in (ValueType.CSTRING, ValueType.HOST):
        return patterns.matches(request.text.lower(), value.lower())
    return patterns.matches(request.text, value)
