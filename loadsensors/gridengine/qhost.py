"""Every host's values, in one request."""

from collections.abc import Iterable
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from loadsensors.gridengine import client, xml
from loadsensors.gridengine.objects import unexpected
from loadsensors.gridengine.wire import GLOBAL


@dataclass(frozen=True)
class HostValues:
    up: bool
    #: As the scheduler sees them: of a consumable, what is left to hand out.
    values: dict[str, str]
    #: Of each of its queues, as qstat -f shows it.
    states: tuple[str, ...] = ()
    #: In those of its queues that take jobs.
    free_slots: int = 0

    @property
    def is_in_alarm(self) -> bool:
        """Every queue has reached a load threshold."""
        return bool(self.states) and all("a" in state for state in self.states)

    @property
    def takes_jobs(self) -> bool:
        return self.up and not all(self.states)


def values(
    names: Iterable[str], only: str | None = None, timeout: float = client.TIMEOUT
) -> dict[str, HostValues]:
    """Of `global`, and of each host or `only` that one."""
    hosts = ("-h", only) if only else ()
    return parse(client.call("qhost", "-q", *hosts, "-F", ",".join(names), "-xml", timeout=timeout))


def resources(names: Iterable[str], only: str | None, timeout: float) -> dict[str, dict[str, str]]:
    """By host, without its queues. qmaster would send all queue instances, even for one host."""
    hosts, listed = ("-h", only) if only else (), ",".join(names)
    shown = client.call("qhost", *hosts, "-F", *filter(None, [listed]), "-xml", timeout=timeout)
    return {name: host.values for name, host in parse(shown).items()}


def parse(text: str) -> dict[str, HostValues]:
    hosts = {}
    for host in xml.parse(text, "qhost").iter("host"):
        name = host.get("name", "")
        standard = {value.get("name"): value.text for value in host.iter("hostvalue")}
        own = {
            value.get("name", ""): (value.text or "").removesuffix(".000000")
            for value in host.iter("resourcevalue")
            if name == GLOBAL or not value.get("dominance", "").startswith("g")
        }
        fields = host.iter("queuevalue")
        states = tuple(each.text or "" for each in fields if each.get("name") == "state_string")
        heard = standard.get("mem_used", "-") != "-" and not any("u" in each for each in states)
        hosts[name] = HostValues(name == GLOBAL or heard, own, states, _free_slots(host))
    if GLOBAL not in hosts:
        raise unexpected("a list of hosts", text)
    return hosts


def _free_slots(host: Element) -> int:
    queues = ({each.get("name"): each.text for each in queue} for queue in host.iter("queue"))
    return sum(
        int(queue.get("slots") or 0) - int(queue.get("slots_used") or 0)
        for queue in queues
        if not queue.get("state_string")
    )
