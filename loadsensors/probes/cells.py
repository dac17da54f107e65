import time
from functools import cached_property
from typing import Annotated

from loadsensors.cells.client import Client
from loadsensors.cells.model import PoolView
from loadsensors.cells.transport import check_url
from loadsensors.errors import Error
from loadsensors.options import Doc, Parse
from loadsensors.probes.base import Probe
from loadsensors.readings import Complex, Fault, Reading, counted_complexes

RETRY_EVERY = 0.5


class Cells(Probe, kind="cells", interval="5s"):
    """A pool of the cell server: NAME, NAME_free and NAME_total. A pool's `hosts` get one."""

    url: Annotated[str, Parse(check_url, "URL"), Doc("The cell server.")]
    pool: Annotated[str | None, Doc("The pool. Default: NAME.")] = None

    _heard: PoolView | Error | None = None

    @cached_property
    def _client(self) -> Client:
        return Client(self.url, self.pool or self.name, timeout=self.timeout / 2, patience=0)

    def complexes(self) -> list[Complex]:
        return counted_complexes(self.name, "job")

    def sample(self) -> list[Reading | Fault]:
        pool = self._heard = self._heard or self._ask(None, 0)
        if isinstance(pool, Error):
            return [Fault(str(pool))]
        return [
            Reading(self.name, pool.total if pool.in_force else pool.free),
            Reading(f"{self.name}_free", pool.free),
            Reading(f"{self.name}_total", pool.total),
        ]

    def wait(self, seconds: float) -> None:
        if isinstance(self._heard, PoolView) and seconds:
            self._heard = self._ask(self._heard.version, seconds)
        else:
            time.sleep(min(seconds, RETRY_EVERY))
            self._heard = None

    def explain(self) -> list[str]:
        problem = self._heard.problem if isinstance(self._heard, PoolView) else None
        return [
            f"asked {self.url}; `loadsensors cells list` shows each cell",
            *filter(None, [problem]),
        ]

    def _ask(self, after: int | None, seconds: float) -> PoolView | Error:
        try:
            return self._client.pool(after=after, wait=seconds, cells=False)
        except Error as error:
            return error
