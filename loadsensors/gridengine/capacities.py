"""Keeps `complex_values` at what Grid Engine may hand out."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client, cluster, objects, resource_maps

#: A host or `global`, and a complex.
Key = tuple[str, str]

TIMEOUT = 10.0
#: Each trigger runs the scheduler, and adds to schedd_runlog.
TRIGGER_GAP = 0.5
#: How often to read back when nothing changes, and to try when all fails.
CHECK_EVERY = 10.5


def assignments(option: str, values: Mapping[Key, str]) -> list[str]:
    """qconf's arguments for `-mattr` or `-dattr`, naming together the hosts that get the same."""
    by_host: dict[str, dict[str, str]] = {}
    for (host, name), value in values.items():
        by_host.setdefault(host, {})[name] = value
    alike: dict[str, list[str]] = {}
    for host, own in by_host.items():
        alike.setdefault(objects.format_values(own), []).append(host)
    return [
        word
        for text, hosts in alike.items()
        for word in (option, "exechost", "complex_values", text, *hosts)
    ]


class _Refusal(NamedTuple):
    #: None if qmaster would refuse any value.
    value: str | None
    reason: str
    at: float


def _refused_among(changes: Mapping[Key, str], complaint: str) -> dict[Key, _Refusal]:
    now, quoted = monotonic(), set(re.findall(r'"(\S+)"', complaint))
    if not (named := [key for key in changes if key[1] in quoted]):
        return {}
    if "would break advance" in complaint:
        reason = "an advance reservation keeps the capacity of {} above what there is"
        return {key: _Refusal(changes[key], reason.format(key[1]), now) for key in named}
    defined = cluster.Cluster().complexes.rows  # The complaint names only the first that is not.
    reason = "the complex {} is not defined; run loadsensors setup --apply"
    return {k: _Refusal(None, reason.format(k[1]), now) for k in changes if k[1] not in defined}


class Writer:
    """Each `sync` is one qconf call: it writes what differs, and reads all of it back."""

    def __init__(self, least_gap: float, longest_pause: float = CHECK_EVERY) -> None:
        """Changes that come faster than `least_gap` share a call."""
        self._least_gap, self._longest_pause = least_gap, longest_pause
        self._synced_at, self._pause = -math.inf, 0.0
        #: What the last read-back showed.
        self._shown: dict[str, cluster.ExecHost] = {}
        self.held: dict[Key, str] = {}
        # Even a value that is right is written once, to learn whether we may.
        self._may_write = False
        #: qmaster refuses a whole call for one value, so these are left out for a while.
        self._refused: dict[Key, _Refusal] = {}
        self._trigger_owed = False
        self._triggered_at = -math.inf

    def held_on(self, host: str) -> dict[str, str]:
        return self._shown[host].complex_values if host in self._shown else {}

    def read(self, hosts: Collection[str]) -> None:
        with self._paced():
            shown = client.call("qconf", *cluster.show_hosts(hosts), timeout=TIMEOUT)
            self._remember(shown, list(hosts))

    def refusals(self, wanted: Mapping[Key, str]) -> dict[Key, str]:
        """Why these values are not in force, although the last `sync` worked."""
        unmet = (key for key in self._refused if wanted.get(key) not in (None, self.held.get(key)))
        return {key: self._refused[key].reason for key in unmet}

    def differs(self, wanted: Mapping[Key, str]) -> bool:
        return bool(self._changes(wanted))

    def due_in(self, has_news: bool, idle_gap: float = CHECK_EVERY) -> float:
        """The seconds until the next `sync`. Without news it comes `idle_gap` after the last."""
        now, wait = monotonic(), self._pause or (self._least_gap if has_news else idle_gap)
        due = self._synced_at + wait
        if self._trigger_owed and not self._pause:
            due = min(due, max(self._triggered_at + TRIGGER_GAP, self._synced_at + self._least_gap))
        return due - now

    def owe_trigger(self) -> None:
        """A write does not wake the scheduler, so after a rise we owe it a trigger."""
        self._trigger_owed = True

    def sync(self, wanted: Mapping[Key, str], also_read: Collection[str] = ()) -> None:
        with self._paced():
            self._sync(wanted, also_read)
        self._pause = 0.0

    @contextmanager
    def _paced(self) -> Iterator[None]:
        try:
            yield
        except GridEngineError:
            self._pause = min(self._pause * 2 or 1, self._longest_pause)
            raise
        finally:
            self._synced_at = monotonic()

    def _sync(self, wanted: Mapping[Key, str], also_read: Collection[str]) -> None:
        changes = self._changes(wanted)
        self._trigger_owed |= any(_rises(self.held.get(key), new) for key, new in changes.items())
        trigger = self._trigger_owed and monotonic() >= self._triggered_at + TRIGGER_GAP
        hosts = sorted({host for host, _ in wanted}.union(also_read))
        arguments = assignments("-mattr", changes) + ["-tsm"] * trigger + cluster.show_hosts(hosts)
        could_write, self._may_write = self._may_write, False
        done = client.run("qconf", *arguments, timeout=TIMEOUT)
        if refused := _refused_among(changes, done.stderr):
            # Those are then not in force, so their load values say what is free.
            self._refused |= refused
            self._may_write = could_write
            self._sync(wanted, also_read)
            self._may_write = True
            return
        if done.status:
            raise client.refusal("qconf", done)
        self._remember(done.stdout, hosts)
        # qconf may exit 0 after a refusal.
        if "denied" in done.stderr or any(self.held.get(key) != changes[key] for key in changes):
            raise (
                client.refusal("qconf", done)
                if done.stderr
                else GridEngineError("complex_values changed again as soon as it was written")
            )
        self._may_write = could_write or bool(changes)
        if trigger:
            self._trigger_owed, self._triggered_at = False, monotonic()

    def _remember(self, shown: str, hosts: list[str]) -> None:
        self._shown = cluster.parse_hosts(shown, hosts)
        self.held = {(host, k): v for host in hosts for k, v in self.held_on(host).items()}

    def _changes(self, wanted: Mapping[Key, str]) -> dict[Key, str]:
        known = dict(self.held) if self._may_write else {}
        known |= {
            key: wanted[key]
            for key, refusal in self._refused.items()
            if monotonic() - refusal.at < CHECK_EVERY and key in wanted
            if refusal.value in (None, wanted[key])
        }
        return {key: value for key, value in wanted.items() if known.get(key) != value}


def _rises(old: str | None, new: str) -> bool:
    if ids := resource_maps.parse(new):
        return not set(ids) <= set(resource_maps.parse(old or ""))
    if not new.replace(".", "").isdigit():
        return False
    return old is None or not old.replace(".", "").isdigit() or float(new) > float(old)
