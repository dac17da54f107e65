"""Drains from the master. They wait in the host's complex_values, which only a manager can set."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from loadsensors.claims.health import Health
from loadsensors.errors import Error
from loadsensors.gridengine import capacities, client, cluster, packed, qhost
from loadsensors.readings import STRING, Complex
from loadsensors.runtime.errand import PolledErrand

#: How often a host looks for them.
EVERY = 10.0


class DrainOrder(Struct):
    id: str
    uuids: list[str]
    #: None to resume.
    reason: str | None


def complex_of(probe: str) -> Complex:
    return Complex(f"loadsensors_orders_{probe}", STRING, requestable="NO")


def waiting(probe: str, complex_values: Mapping[str, str]) -> list[DrainOrder]:
    text = complex_values.get(complex_of(probe).name)
    return packed.unpack(text, list[DrainOrder]) if text else []


def look(hosts: Sequence[str]) -> dict[str, cluster.ExecHost]:
    shown = client.call("qconf", *cluster.show_hosts(hosts), timeout=capacities.TIMEOUT)
    return cluster.parse_hosts(shown, hosts)


def leave(probe: str, host: str, orders: Sequence[DrainOrder]) -> None:
    """Replaces the orders that wait for the host."""
    if len(text := packed.pack(orders)) > packed.PIECE:
        raise Error(f"too many orders wait for {host}; give fewer at a time")
    values = {(host, complex_of(probe).name): text}
    done = client.run("qconf", *capacities.assignments("-mattr" if orders else "-dattr", values))
    if done.status or "denied" in done.stderr:
        raise client.refusal("qconf", done)


class Receiver:
    """Carries out the orders for this host. A child asks qmaster, which may hang."""

    def __init__(self, probe: str, host: str, health: Health) -> None:
        self._probe, self._host, self._health = probe, host, health
        self._errand = PolledErrand("drains", list[str])

    def poll(self, obeyed: list[str]) -> list[str]:
        """Takes and returns the ids of the waiting orders that have been carried out."""
        if isinstance(outcome := self._errand.poll(), list):
            return outcome
        if self._errand.has_rested(EVERY):
            with suppress(OSError):
                self._errand.start(lambda: self._obey(obeyed))
        return obeyed

    def _obey(self, obeyed: list[str]) -> list[str]:
        with suppress(Error, OSError):  # Who gave the order is told that it still waits.
            # Son of Grid Engine answers qconf only on admin hosts.
            found = qhost.values([complex_of(self._probe).name], self._host, capacities.TIMEOUT)
            orders = [o for shown in found.values() for o in waiting(self._probe, shown.values)]
            for order in (order for order in orders if order.id not in obeyed):
                for uuid in order.uuids:
                    if order.reason is None:
                        self._health.clear(uuid)
                    else:
                        self._health.add(uuid, order.reason, drained=True)
            return [order.id for order in orders]
        return obeyed
