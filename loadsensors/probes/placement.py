"""Whether a probe is for this host, and with which options."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import TypeVar, cast

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client
from loadsensors.gridengine.hosts import is_among
from loadsensors.probes.base import Probe

GROUP_LIFETIME = 300.0
GROUP_RETRY = 10.0

T = TypeVar("T")


def runs_here(probe: Probe) -> bool | None:
    """None if that depends on a host group."""
    return _is_named(probe.site.host, probe.hosts)


def _is_named(host: str, hosts: Sequence[str] | None) -> bool | None:
    if hosts is None or is_among(host, hosts):
        return True
    return None if any(name.startswith("@") for name in hosts) else False


def as_here(probe: T) -> T:
    """With this host's options. It may block on qmaster, and raise GridEngineError."""
    if not isinstance(probe, Probe):
        return probe
    return cast(T, variant_of(probe, Placement(probe).variant()))


def is_placed_here(probe: object) -> bool:
    """It may block on qmaster, and raise GridEngineError."""
    return not isinstance(probe, Probe) or Placement(probe).is_here()


def variant_of(probe: Probe, variant: int | None) -> Probe:
    return probe if variant is None else probe.host_variants[variant].probe


def is_silent_until_placed(probe: Probe) -> bool:
    """A global 0 from a host that may not carry the probe would block the whole cluster."""
    return probe.scope == "global" and runs_here(probe) is None


class Placement:
    """It may block on qmaster, and raises GridEngineError until that has answered once."""

    def __init__(self, probe: Probe) -> None:
        self._hosts = _Membership(probe, probe.hosts)
        self._variants = [
            _Membership(probe, hosts, is_lenient=True) for hosts, _ in probe.host_variants
        ]

    def is_here(self) -> bool:
        return self._hosts.holds()

    def variant(self) -> int | None:
        """Which entry of `on_hosts` is for this host."""
        return next((index for index, each in enumerate(self._variants) if each.holds()), None)


class _Membership:
    def __init__(self, probe: Probe, hosts: Sequence[str] | None, is_lenient: bool = False) -> None:
        """If lenient, a group is empty while it does not exist, or this host may not ask for it.

        So an edit of `on_hosts` closes no host, even with a typo or before setup has run again.
        """
        self._probe, self._hosts, self._error = probe, hosts, ""
        self._passed_over = (client.NoSuchGroup, client.NoRight) * is_lenient
        self._member = _is_named(probe.site.host, hosts)
        self._ask_at = 0.0 if self._member is None else inf

    def holds(self) -> bool:
        if monotonic() >= self._ask_at:
            self._ask()
        if self._member is None:
            raise GridEngineError(self._error)
        return self._member

    def _ask(self) -> None:
        probe = self._probe
        groups = [name for name in self._hosts or () if name.startswith("@")]
        try:
            share = probe.timeout / 2 / len(groups)
            members = []
            for group in groups:
                with suppress(*self._passed_over):
                    members += client.group_members(group, share)
        except GridEngineError as error:
            # The last answer stands, so that a restart of qmaster changes nothing.
            self._error = f"cannot tell whether this host is in {' or '.join(groups)}: {error}"
            self._ask_at = monotonic() + GROUP_RETRY
        else:
            self._member = is_among(probe.site.host, members)
            self._ask_at = monotonic() + GROUP_LIFETIME
