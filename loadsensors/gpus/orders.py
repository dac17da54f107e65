"""Drains from the master. They wait in the host's complex_values, which takes a manager."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from loadsensors.errors import Error
from loadsensors.gridengine import capacities, client, cluster, packed, qhost
from loadsensors.readings import STRING, Complex

#: How often a host looks for them.
EVERY = 10.0


class Order(Struct):
    id: str
    uuids: list[str]
    #: None to resume.
    reason: str | None


def complex_of(probe: str) -> Complex:
    return Complex(f"loadsensors_orders_{probe}", STRING, requestable="NO")


def waiting(probe: str, complex_values: Mapping[str, str]) -> list[Order]:
    text = complex_values.get(complex_of(probe).name)
    return packed.unpack(text, list[Order]) if text else []


def waiting_for(probe: str, host: str) -> list[Order]:
    """As the host itself reads them. Son of Grid Engine answers qconf only on admin hosts."""
    found = qhost.values([complex_of(probe).name], only=host, timeout=capacities.TIMEOUT)
    return [order for shown in found.values() for order in waiting(probe, shown.values)]


def look(hosts: Sequence[str]) -> dict[str, cluster.ExecHost]:
    shown = client.call("qconf", *cluster.show_hosts(hosts), timeout=capacities.TIMEOUT)
    return cluster.parse_hosts(shown, hosts)


def leave(probe: str, host: str, orders: Sequence[Order]) -> None:
    """In place of those that wait there."""
    if len(text := packed.pack(orders)) > packed.PIECE:
        raise Error(f"too many orders wait for {host}; give fewer at a time")
    values = {(host, complex_of(probe).name): text}
    done = client.run("qconf", *capacities.assignments("-mattr" if orders else "-dattr", values))
    if done.status or "denied" in done.stderr:
        raise client.refusal("qconf", done)
