"""This host's copy of the orders that wait for it in qmaster, so that its probes share one call.

The pusher fills it from each read-back. Without a pusher, a probe asks at the host's turn. The
master can also ring a bell, which is an empty file in the cell's `common` folder.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec import Struct

from loadsensors.errors import Error
from loadsensors.gridengine import capacities, idle_calls, install, qhost
from loadsensors.gridengine.hosts import short_name
from loadsensors.runtime import files
from loadsensors.runtime.site import Site

VERSION = 1
#: Of the complexes that hold orders.
PREFIX = "loadsensors_orders_"
#: After the host's turn, the pusher has so many seconds to fill the inbox.
PUSHERS_TIME = 2.0


class _Content(Struct):
    version: int = VERSION
    at: float = 0.0
    values: dict[str, str] = {}
    #: The bells that had rung by then.
    bells: list[str] = []


class Inbox:
    def __init__(self, site: Site) -> None:
        self._host, self._path = site.host, site.host_dir / "orders.json"

    def fill(self, values: Mapping[str, str], bells: Iterable[str] = ()) -> None:
        own = {name: text for name, text in values.items() if name.startswith(PREFIX)}
        with suppress(OSError):
            content = _Content(at=time.time(), values=own, bells=list(bells))
            files.write_record(self._path, content, durable=False)

    def read(self) -> dict[str, str]:
        """By complex. It may wait for qmaster, and for the cell's file server."""
        bells, content = self._bells(), _Content()
        with files.locked(files.make_folder(self._path.parent) / "orders.lock"):
            with suppress(Error):
                content = files.read_record(self._path, _Content, VERSION) or content
            now = time.time()
            is_current = idle_calls.latest_turn(self._host, now - PUSHERS_TIME) <= content.at <= now
            if is_current and set(bells) <= set(content.bells):
                return content.values
            values = content.values
            with suppress(Error):  # A host that qmaster refuses also asks only once a minute.
                # Son of Grid Engine answers qconf only on admin hosts.
                found = qhost.resources((), self._host, capacities.TIMEOUT).values()
                values = {name: text for own in found for name, text in own.items()}
            self.fill(values, bells)
            return values

    def _bells(self) -> list[str]:
        # NFS remembers for a while that a name is missing, but a listing is always current.
        with suppress(Error, OSError):
            names = os.listdir(install.required_common_dir())
            return [name for name in names if name.startswith(_bell(self._host, ""))]
        return []


@contextmanager
def ringing(hosts: Iterable[str]) -> Iterator[None]:
    """Where we may not write, or `common` is not shared, the hosts look at their next turn."""
    common, token = install.required_common_dir(), os.urandom(4).hex()
    bells = [common / _bell(host, token) for host in hosts]
    try:
        with suppress(OSError), files.as_owner_of(common):
            for bell in bells:
                bell.touch()
        yield
    finally:
        with suppress(OSError), files.as_owner_of(common):
            for bell in bells:
                bell.unlink(missing_ok=True)


def _bell(host: str, token: str) -> str:
    return f"loadsensors.bell.v1.{short_name(host)}.{token}"
