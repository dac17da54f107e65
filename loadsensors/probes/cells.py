import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from loadsensors.cells import munge
from loadsensors.cells.client import Client
from loadsensors.cells.model import Attempt, Lease, PoolView, Survivors
from loadsensors.cells.transport import Transport, check_url
from loadsensors.cells.trust import ANYONE
from loadsensors.claims.records import Records
from loadsensors.errors import Error, NotFound
from loadsensors.gridengine import processes
from loadsensors.gridengine.hosts import same_host
from loadsensors.options import Doc, Parse
from loadsensors.probes.base import Probe
from loadsensors.readings import Complex, Fault, Reading, counted_complexes

RETRY_EVERY = 0.5


class Cells(Probe, kind="cells", interval="5s"):
    """A pool of the cell server: NAME, NAME_free and NAME_total. A pool's `hosts` get one."""

    url: Annotated[str, Parse(check_url, "URL"), Doc("The cell server.")]
    pool: Annotated[str | None, Doc("The pool. Default: NAME.")] = None
    munge_socket: Annotated[Path | None, Doc("Where munged listens. Default: MUNGE's own.")] = None
    ca: Annotated[Path | None, Doc("What to verify an https server by, beside the system's.")] = (
        None
    )

    _heard: PoolView | Error | None = None

    @cached_property
    def _client(self) -> Client:
        # A proof for each host at each change would be dear, and the prolog does check.
        pool, timeout = self.pool or self.name, self.timeout / 2
        return Client(
            self.url, pool, timeout=timeout, patience=0, server_users=[ANYONE], ca_file=self.ca
        )

    def complexes(self) -> list[Complex]:
        return counted_complexes(self.name, "job")

    def sample(self) -> list[Reading | Fault]:
        pool = self._heard = self._heard or self._ask(None, 0)
        if isinstance(pool, Error):
            return [Fault(str(pool))]
        return [
            *self._tell_of_survivors(pool.lost),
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

    def _tell_of_survivors(self, lost: list[Lease]) -> Iterator[Fault]:
        """Only this host can see whether a job that vanished here has left processes."""
        for lease in lost:
            if not lease.run or not same_host(lease.run.attempt.host, self.site.host):
                continue
            attempt = lease.run.attempt
            pids = self._left_of(attempt, lease.owner)
            transport = Transport(
                self.url, self.timeout / 2, 0, str(self.munge_socket or ""), [ANYONE], self.ca
            )
            try:
                with closing(transport), suppress(NotFound):
                    told = Survivors(attempt, len(pids))
                    target = f"/v1/leases/{quote(lease.id, safe='')}/survivors"
                    transport.call("POST", target, type(None), told)
            except Error as error:
                yield Fault(f"cannot tell the server about job {lease.job}: {error}")

    def _left_of(self, attempt: Attempt, owner: str) -> list[int]:
        """After `qmod -rj` or `qdel -f`, the shepherd lives on until the site's epilog is done."""
        shepherd, _, started = attempt.shepherd.partition(".")
        if str(processes.start_time(int(shepherd))) == started:
            return [int(shepherd)]
        records = Records(self.site.host_dir).all().values()
        own = (
            r
            for r in records
            if r.fence and "{}.{}".format(*r.shepherd or (0, 0)) == attempt.shepherd
        )
        fenced = [pid for record in own for pid in record.survivors()]
        return fenced or processes.survivors(Path(attempt.folder), attempt.group, owner)

    def _ask(self, after: int | None, seconds: float) -> PoolView | Error:
        try:
            return self._client.pool(after=after, wait=seconds, cells=False)
        except Error as error:
            return error


class PoolOnHost(Cells, kind="cells"):
    """For a host that runs the pool's jobs. While its prolog could claim no cells, it has none."""

    def sample(self) -> list[Reading | Fault]:
        socket = str(self.munge_socket or "")
        if not self.url.startswith("unix:") and not munge.is_running(socket):
            self._heard = None
            return [Fault(munge.NOT_RUNNING)]
        return super().sample()
