"""Where a cell's queues and consumables are, and how its parallel jobs are spread."""

import re
from fnmatch import fnmatchcase
from functools import cached_property

from loadsensors.gridengine import client, objects
from loadsensors.gridengine.cluster import Cluster
from loadsensors.gridengine.objects import Fields


def amount(value: str) -> float:
    """Of a count in complex_values, or of an RSMAP such as `2(GPU0 GPU1)`."""
    number = re.match(r"\d+(\.\d*)?", value)
    return float(number[0]) if number else 0


class Layout:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    @cached_property
    def queue_hosts(self) -> dict[str, list[str]]:
        queues = self.cluster.queues.items()
        return {name: self.cluster.resolve(_words(own["hostlist"])) for name, own in queues}

    @cached_property
    def pes(self) -> dict[str, Fields]:
        names = client.names("-spl")
        options = [word for name in names for word in ("-sp", name)]
        return objects.parse(client.call("qconf", *options) if names else "", "pe_name", names)

    def pes_like(self, pattern: str) -> list[Fields]:
        return [own for name, own in self.pes.items() if fnmatchcase(name, pattern)]

    def pes_with_tasks(self, hosts: set[str]) -> list[str]:
        """Those that may start tasks with `qrsh -inherit` on one of the hosts."""
        lists = (
            objects.parse_overrides(self.cluster.queues[queue]["pe_list"]).values()
            for queue, own in self.queue_hosts.items()
            if not hosts.isdisjoint(own)
        )
        named = {name for each in lists for text in each for name in _words(text)}
        return [name for name, own in self.pes.items() if name in named and controls_tasks(own)]

    def values_of(self, name: str) -> dict[str, str]:
        """For each exec host that has the complex: its own complex_values, or else a queue's."""
        found: dict[str, str] = {}
        for queue, fields in self.cluster.queues.items():
            lists, hosts = objects.parse_lists(fields["complex_values"]), self.queue_hosts[queue]
            if not any(name in own for own in lists.values()):
                continue
            # A host's own list replaces its group's, and that replaces the default.
            places = sorted(filter(None, lists), key=lambda at: not at.startswith("@"))
            by_host = {h: lists[at] for at in places for h in self.cluster.resolve([at])}
            found |= {h: own[name] for h in hosts if name in (own := by_host.get(h, lists[""]))}
        for host in self.cluster.exec_hosts:
            if value := self.cluster.hosts[host].complex_values.get(name):
                found[host] = value
        return found


def controls_tasks(pe: Fields) -> bool:
    """Whether its jobs may start tasks with `qrsh -inherit`."""
    return pe.get("control_slaves", "").upper() == "TRUE"


def _words(text: str) -> list[str]:
    return [] if objects.is_none(text) else text.replace(",", " ").split()
