"""Orders from the master, such as drains. They wait in the host's complex_values, which only a
manager can set. The host's answer comes back as a load value."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from loadsensors.claims.health import Health
from loadsensors.claims.inbox import PREFIX, PUSHERS_TIME, Inbox
from loadsensors.errors import Error, describe
from loadsensors.gridengine import capacities, client, cluster, packed
from loadsensors.readings import STRING, Complex, Reading
from loadsensors.runtime.errand import PolledErrand
from loadsensors.runtime.site import Site
from loadsensors.text import excerpt, ranges

#: How often a host looks into its inbox.
EVERY = 7.0
ALL = "*"
MOST_REMARK_LENGTH = 400


class Order(Struct, omit_defaults=True):
    id: str
    #: The keys of GPUs.
    uuids: list[str]
    #: Of a drain.
    reason: str | None
    #: Ids or ranges that the host looks up, or ALL.
    ids: list[str] = []
    #: Without it, an order with a reason drains, and one without resumes.
    deed: Literal["detach", "attach"] | None = None


class Done(Struct):
    id: str
    #: What came of it, for the person who gave the order.
    remark: str = ""
    has_failed: bool = False


def complex_of(probe: str) -> Complex:
    return Complex(f"{PREFIX}{probe}", STRING, requestable="NO")


def waiting(probe: str, complex_values: Mapping[str, str]) -> list[Order]:
    text = complex_values.get(complex_of(probe).name)
    return packed.unpack(text, list[Order]) if text else []


def answers(probe: str, load_values: Mapping[str, str]) -> list[Done]:
    return packed.from_load_values(f"{probe}_done", load_values, list[Done]) or []


def look(hosts: Sequence[str]) -> dict[str, cluster.ExecHost]:
    shown = client.call("qconf", *cluster.show_hosts(hosts))
    return cluster.parse_hosts(shown, hosts)


def leave(probe: str, by_host: Mapping[str, Sequence[Order]]) -> None:
    """Replaces the orders that wait for these hosts."""
    values = {(host, complex_of(probe).name): packed.pack(own) for host, own in by_host.items()}
    if full := [host for (host, _), text in values.items() if len(text) > packed.PIECE]:
        raise Error(f"too many orders wait for {full[0]}; give fewer at a time")
    kept = {key: text for key, text in values.items() if by_host[key[0]]}
    gone = {key: text for key, text in values.items() if key not in kept}
    changes = capacities.assignments("-mattr", kept) + capacities.assignments("-dattr", gone)
    if changes and ((done := client.run("qconf", *changes)).status or "denied" in done.stderr):
        raise client.refusal("qconf", done)


class Receiver:
    """Carries out the orders for this host. A child asks qmaster, which may hang."""

    def __init__(self, probe: str, site: Site, obey: Callable[[Order], str]) -> None:
        self._probe, self._inbox, self._obey = probe, Inbox(site), obey
        self._errand, self._pause = PolledErrand("orders", list[Done]), PUSHERS_TIME
        self._done: list[Done] = []

    def poll(self, obeyed: list[str]) -> list[str]:
        """Takes and returns the ids of the waiting orders that have been carried out."""
        if isinstance(outcome := self._errand.poll(), list):
            self._done = outcome
            return [done.id for done in outcome]
        if self._errand.has_rested(self._pause):
            self._pause = EVERY
            with suppress(OSError):
                self._errand.start(lambda: self._carry_out(obeyed))
        return obeyed

    def readings(self) -> list[Reading]:
        values = packed.load_values(f"{self._probe}_done", self._done) if self._done else {}
        return [Reading(name, text) for name, text in values.items()]

    def _carry_out(self, obeyed: list[str]) -> list[Done]:
        done = {id: Done(id) for id in obeyed} | {each.id: each for each in self._done}
        with suppress(Error, OSError):  # Who gave the order is told that it still waits.
            orders = waiting(self._probe, self._inbox.read())
            return [done.get(order.id) or self._attempt(order) for order in orders]
        return list(done.values())

    def _attempt(self, order: Order) -> Done:
        try:
            return Done(order.id, excerpt(self._obey(order), MOST_REMARK_LENGTH))
        except (Error, OSError) as error:
            return Done(order.id, excerpt(describe(error), MOST_REMARK_LENGTH), has_failed=True)


def drain_or_resume(order: Order, keys: Mapping[str, str], health: Health) -> str:
    """`keys` has the host's items by their ids. Returns what was done."""
    ids = (
        list(keys)
        if order.ids == [ALL]
        else [id for word in order.ids for id in ([word] if word in keys else expand(word))]
    )
    if order.ids and not keys:
        raise Error("it lists nothing now")
    if strays := [id for id in ids if id not in keys]:
        raise Error(f'there is no "{strays[0]}"; there are: {excerpt(" ".join(keys))}')
    for key in (*order.uuids, *(keys[id] for id in ids)):
        if order.reason is None:
            health.clear(key)
        else:
            health.add(key, order.reason, drained=True)
    return f"{'resumed' if order.reason is None else 'drained'} {' '.join(ids)}"


def expand(written: str) -> Sequence[str]:
    """Ids such as `p[1-4]`, and numbers such as `0-3`. Any other word stands for itself."""
    if numbers := re.fullmatch(r"\[?(\d{1,4})-(\d{1,4})\]?", written):
        return [str(n) for n in range(int(numbers[1]), int(numbers[2]) + 1)] or [written]
    with suppress(ValueError):
        return ranges.expand(written) if "[" in written else [written]
    return [written]
