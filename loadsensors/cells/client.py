"""The cell server, for Python programs. The names in `__all__` are public."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import NoneType
from urllib.parse import quote, urlencode

from msgspec.structs import asdict, replace

from loadsensors.cells import conditions
from loadsensors.cells.cells_file import CellsFile
from loadsensors.cells.model import (
    DEFAULT_TOKEN_SECONDS,
    Drain,
    History,
    Lease,
    Me,
    NewToken,
    PoolView,
    Renew,
    Reserve,
    Token,
    Transfer,
)
from loadsensors.cells.renewal import HeldLease, Renewal
from loadsensors.cells.transport import Transport
from loadsensors.errors import Busy, Error, Forbidden, LeaseLost, NotFound, Refused, Unavailable

__all__ = [
    "Busy",
    "Client",
    "Error",
    "Forbidden",
    "HeldLease",
    "Lease",
    "LeaseLost",
    "NotFound",
    "PoolView",
    "Refused",
    "Unavailable",
]

Ids = str | Iterable[str]
#: `{"board": "a", "rev": ">=2"}`, or `"board=a,rev>=2"`.
Where = Mapping[str, object] | str

DEFAULT_URL = "unix:/run/loadsensors/cells.sock"
#: More might not fit into a URL.
MOST_IDS_TO_FIND_POOL = 50


class Client:
    """For one thread. Each method may raise Unavailable, Refused, Forbidden or NotFound."""

    def __init__(
        self,
        url: str | None = None,
        pool: str | None = None,
        *,
        timeout: float = 120,
        patience: float = 5,
        munge_socket: str | None = None,
        server_users: Iterable[str] = (),
        token: str | None = None,
        ca_file: str | Path | None = None,
        on_outage: Callable[[str], None] | None = None,
    ) -> None:
        """A request is safely repeated for `patience` seconds."""
        url = url or os.environ.get("LOADSENSORS_CELL_SERVER", "").strip() or DEFAULT_URL
        munge_socket = munge_socket or os.environ.get("LOADSENSORS_MUNGE_SOCKET")
        token = (token or os.environ.get("LOADSENSORS_CELL_TOKEN", "")).strip()
        ca_file = os.environ.get("LOADSENSORS_CELL_CA") or ca_file
        self._transport = Transport(
            url, timeout, patience, munge_socket, server_users, ca_file, token
        )
        self._transport.on_outage = on_outage or self._transport.on_outage
        self._pool = pool
        self._usual_pool = os.environ.get("LOADSENSORS_POOL", "").strip()

    def __copy__(self) -> "Client":
        """A copy has a connection of its own, and so can serve another thread."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _transport=self._transport.for_another_thread())
        return other

    def close(self) -> None:
        self._transport.close()

    def user(self) -> str:
        """Whom the server takes us for. With a token, that is the token's owner."""
        return self._transport.call("GET", "/v1/me", Me).user

    def pools(self) -> list[PoolView]:
        """Their counts, without cells."""
        return self._transport.call("GET", "/v1/pools", list[PoolView])

    def pool(
        self,
        name: str | None = None,
        *,
        after: int | None = None,
        wait: float = 30,
        cells: bool = True,
    ) -> PoolView:
        """With `after`, waits until the version is another, or for `wait` seconds."""
        wait = 0 if after is None else wait
        query = _query(after=after, wait=round(wait, 3), cells=None if cells else "false")
        path = _pool_path(name) if name else self._path()
        return self._transport.call("GET", path + query, PoolView, wait=wait)

    def offers(
        self,
        count: int | None = None,
        *,
        ids: Ids | None = None,
        set: str | None = None,
        where: Where | None = None,
        limit: int = 20,
        seconds: float | None = None,
        start: float | None = None,
        user: str | None = None,
    ) -> list[tuple[str, ...]]:
        """Sets that are free now and would do, the best first."""
        query = _query(
            count=count,
            ids=(named := _ids(ids)),
            set=set,
            where=conditions.spell(_where(where)),
            limit=limit,
            seconds=seconds,
            start=start,
            user=user,
        )
        return self._transport.call(
            "GET", self._path("offers", named, set) + query, list[tuple[str, ...]]
        )

    def reserve(
        self,
        count: int | None = None,
        *,
        ids: Ids | None = None,
        set: str | None = None,
        where: Where | None = None,
        seconds: float | None = None,
        note: str = "",
        wait: float = 0,
        start: float | None = None,
        for_job: bool = False,
        job_seconds: float | None = None,
        keep: bool = False,
    ) -> Lease:
        """All or nothing. Raises Busy if the cells are not free within `wait` seconds.

        With `start`, it books them from then on. With `keep`, jobs can take turns on them.
        """
        body = Reserve(
            count=count,
            ids=_ids(ids),
            set=set,
            where=_where(where),
            seconds=seconds,
            note=note,
            wait=wait,
            start=start,
            for_job=for_job,
            job_seconds=job_seconds,
            keep=keep,
        )
        return self._transport.call("POST", self._path("leases", body.ids, set), Lease, body, wait)

    @contextmanager
    def hold(
        self,
        count: int | None = None,
        *,
        ids: Ids | None = None,
        set: str | None = None,
        where: Where | None = None,
        seconds: float = 60,
        note: str = "",
        wait: float = 0,
        keep: bool = False,
    ) -> Iterator[HeldLease]:
        """Reserves, renews in the background, and releases. After a crash it lasts `seconds`.

        Raises LeaseLost at the end of the block if the lease ended before that.
        """
        import logging

        lease = self.reserve(
            count, ids=ids, set=set, where=where, seconds=seconds, note=note, wait=wait, keep=keep
        )
        renewal = Renewal(self, lease, logging.getLogger(__name__).warning)
        renewal.on_end = logging.getLogger(__name__).error
        try:
            renewal.start()
            (given,) = self.cells_file(lease.id).pools.values()
            fields = asdict(replace(lease, acquired=given.acquired))
            yield HeldLease(**fields, attributes=given.cells, _renewal=renewal)
        finally:
            loss = renewal.release()
        if loss:
            raise LeaseLost(loss)

    def lease(self, lease: str) -> Lease:
        return self._transport.call("GET", _lease_path(lease), Lease)

    def cells_file(self, lease: str) -> CellsFile:
        """What a job finds in `$LOADSENSORS_CELLS_FILE`. Only the lease's owner may ask."""
        return self._transport.call("GET", f"{_lease_path(lease)}/file", CellsFile)

    def renew(self, lease: str, seconds: float | None = None) -> Lease:
        return self._transport.call("POST", f"{_lease_path(lease)}/renew", Lease, Renew(seconds))

    def release(self, lease: str, ids: Ids | None = None) -> None:
        """All of a lease, or only `ids`."""
        try:
            query = _query(ids=None if ids is None else _ids(ids) or "")
            self._transport.call("DELETE", _lease_path(lease) + query, NoneType)
        except NotFound:
            if not self._transport.repeated:
                raise

    def transfer(self, lease: str, user: str) -> Lease:
        return self._transport.call("POST", f"{_lease_path(lease)}/transfer", Lease, Transfer(user))

    def create_token(self, name: str, seconds: float = DEFAULT_TOKEN_SECONDS) -> Token:
        return self._transport.call("POST", "/v1/tokens", Token, NewToken(name, seconds))

    def tokens(self) -> list[Token]:
        """The caller's own. A manager gets everyone's."""
        return self._transport.call("GET", "/v1/tokens", list[Token])

    def revoke_token(self, name: str, user: str | None = None) -> None:
        target = f"/v1/tokens/{quote(name, safe='')}{_query(user=user)}"
        self._transport.call("DELETE", target, NoneType)

    def drain(self, ids: Ids, reason: str) -> None:
        body = Drain(_ids(ids) or (), reason)
        self._transport.call("POST", self._path("drain", body.ids), NoneType, body)

    def resume(self, ids: Ids) -> None:
        body = Drain(_ids(ids) or ())
        self._transport.call("POST", self._path("resume", body.ids), NoneType, body)

    def history(
        self,
        *,
        ids: Ids | None = None,
        user: str | None = None,
        since: float | None = None,
        until: float | None = None,
        limit: int = 1000,
        users: bool = True,
    ) -> History:
        """Without `users` it is quick, however long the history."""
        period = {"since": since, "until": until, "users": None if users else "false"}
        query = _query(ids=(named := _ids(ids)), user=user, limit=limit, **period)
        return self._transport.call("GET", self._path("history", named) + query, History)

    def why(self, job: int) -> list[str]:
        """Sentences on what a Grid Engine job has or waits for."""
        return self._transport.call("GET", f"/v1/jobs/{job}/why", list[str])

    def submitted(self, lease: str) -> None:
        """After a qsub with this lease, failed or not: gives it back unless a job names it."""
        self._transport.call("POST", f"{_lease_path(lease)}/submitted", NoneType)

    def _path(
        self, below: str = "", ids: tuple[str, ...] | None = None, set: str | None = None
    ) -> str:
        pool = self._pool or self._choose_pool(ids, set)
        return f"{_pool_path(pool)}/{below}".removesuffix("/")

    def _choose_pool(self, ids: tuple[str, ...] | None, set: str | None) -> str:
        """Of those that have the named cells: the only one, or else the user's or the server's."""
        pools = self.pools()
        if len(pools) == 1 and self._usual_pool in ("", pools[0].name):
            self._pool = pools[0].name  # Or each request would take two.
            return self._pool
        if ids or set:
            query = _query(ids=ids and ids[:MOST_IDS_TO_FIND_POOL], set=set)
            having = self._transport.call("GET", f"/v1/pools{query}", list[PoolView])
            if len(having) == 1:
                return having[0].name
            pools = having or pools
        default = next((pool.name for pool in pools if pool.is_default), None)
        if not (name := self._usual_pool or default):
            raise Refused(
                f"name one of the pools: {', '.join(pool.name for pool in pools)}. "
                "Use --pool or $LOADSENSORS_POOL, or set default_pool in the server's config"
            )
        return name


def _pool_path(pool: str) -> str:
    return f"/v1/pools/{quote(pool, safe='')}"


def _lease_path(lease: str) -> str:
    return f"/v1/leases/{quote(lease, safe='')}"


def _ids(ids: Ids | None) -> tuple[str, ...] | None:
    return None if ids is None else (ids,) if isinstance(ids, str) else tuple(ids)


def _where(where: Where | None) -> dict[str, str]:
    if isinstance(where, str):
        return conditions.parse(conditions.split(where)) if where else {}
    return {key: str(value) for key, value in (where or {}).items()}


def _query(**values: object) -> str:
    text = urlencode({key: value for key, value in values.items() if value is not None}, doseq=True)
    return text and f"?{text}"
