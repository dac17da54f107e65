"""Keeps a lease renewed, and knows for how long it is sure to be ours."""

import copy
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from loadsensors.cells.model import Lease
from loadsensors.errors import Error, LeaseLost, NotFound

if TYPE_CHECKING:
    from loadsensors.cells.client import Client

#: How long before the expiry the holder is told to stop, unless that is over a quarter of the term.
NOTICE = 15.0
RETRY_EVERY = 1.0


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # The lease runs on while a laptop sleeps.


class Renewal(threading.Thread):
    """A thread, since a request to a server that is cut off can outlast the lease."""

    def __init__(self, client: "Client", lease: Lease, warn: Callable[[str], None]) -> None:
        super().__init__(daemon=True)
        self._client, self._own_client = client, copy.copy(client)
        self._lease, self._warn = lease, warn
        self._notice = min(lease.seconds / 4, NOTICE)
        self._sure_until = _now() + lease.seconds
        self._has_ended = False
        self._stopped = threading.Event()
        self.on_end: Callable[[str], None] = lambda _: None

    @property
    def is_failing(self) -> bool:
        return self._sure_until - _now() <= self._notice

    def reason_to_stop(self) -> str | None:
        if self._has_ended:
            return f"the lease {self._lease.id} has ended"
        return f"the lease {self._lease.id} is about to expire" if self.is_failing else None

    def time_to_stop(self) -> float:
        """How long the holder may take to stop by itself."""
        return math.inf if self._has_ended else self._sure_until - _now() - self._notice / 3

    def run(self) -> None:
        every, has_warned = self._lease.seconds / 4, False
        pause = min(every, RETRY_EVERY)  # The lease may be older than the answer that brought it.
        with closing(self._own_client) as client:
            while not self._has_ended and not self._stopped.wait(pause):
                asked_at = _now()
                try:
                    client.renew(self._lease.id, self._lease.seconds)
                    self._sure_until = asked_at + self._lease.seconds
                    pause, has_warned = every, False
                except NotFound as error:
                    if not self._stopped.is_set():
                        self._has_ended = True
                        self.on_end(str(error))
                except Error as error:
                    if not has_warned:
                        self._warn(f"cannot renew, and will try again: {error}")
                    pause, has_warned = min(every, RETRY_EVERY), True

    def release(self) -> str | None:
        """Stops renewing and gives the lease back. Returns the reason if it was lost before."""
        self._stopped.set()
        try:
            self._client.release(self._lease.id)
        except NotFound as error:
            return str(error)
        except Error as error:
            self._warn(f"the lease {self._lease.id} is left to expire: {error}")
            if self._has_ended or _now() > self._sure_until:
                return f"the lease {self._lease.id} could not be renewed"
        return None


class HeldLease(Lease, kw_only=True, frozen=True):
    """A lease that is being renewed. `expires` is its first expiry."""

    #: By cell.
    attributes: dict[str, dict[str, str]]
    _renewal: Renewal

    @property
    def is_lost(self) -> bool:
        """It has ended, or it cannot be renewed and will expire within seconds."""
        return self._renewal.reason_to_stop() is not None

    def check(self) -> None:
        """Raises LeaseLost if the program must leave the cells."""
        if reason := self._renewal.reason_to_stop():
            raise LeaseLost(reason)
