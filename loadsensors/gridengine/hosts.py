"""Host names, which people and programs spell in several ways."""

import os
import socket
from collections.abc import Iterable
from contextlib import suppress

from loadsensors.errors import Error
from loadsensors.gridengine import install, wire
from loadsensors.runtime import commands

_this_host: str | None = None


def this_host() -> str:
    """execd's name for this host. Our files are stored under it."""
    global _this_host
    _this_host = _this_host or _find_name()
    return _this_host


def set_this_host(name: str | None) -> None:
    """For a program to which execd has given the name. That saves asking for it."""
    global _this_host
    _this_host = name


def host_variable() -> str | None:
    name = os.environ.get("HOST", "").strip()
    return name if wire.is_host_name(name) else None


def _find_name() -> str:
    """tcsh and zsh set $HOST to the system's name, and execd may use another case or an alias."""
    named, system = host_variable(), socket.gethostname()
    has_cell = bool(os.environ.get("SGE_ROOT"))
    if install.root() and (has_cell or same_host(named or system, system)):
        with suppress(Error):
            ask, env = [install.program("gethostname"), "-aname"], {"SGE_ROOT": str(install.root())}
            name = commands.run(ask, timeout=2, env=env).checked().stdout.strip()
            if wire.is_host_name(name):
                return name
    return named or system


def short_name(host: str) -> str:
    return host.lower() if host.replace(".", "").isdigit() else host.partition(".")[0].lower()


def same_host(one: str, other: str) -> bool:
    """Case never matters, and the domain only where both names have one."""
    if "." in one and "." in other:
        return one.lower() == other.lower()
    return short_name(one) == short_name(other)


def is_among(host: str, names: Iterable[str]) -> bool:
    return any(same_host(host, name) for name in names)


class HostIndex:
    """Finds a host among many, under any spelling that `same_host` allows."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._by_short_name: dict[str, list[str]] = {}
        for host in hosts:
            self._by_short_name.setdefault(short_name(host), []).append(host)

    def find(self, host: str) -> str | None:
        alike = self._by_short_name.get(short_name(host), ())
        return next((known for known in alike if same_host(known, host)), None)
