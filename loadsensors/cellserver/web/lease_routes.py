"""The routes for pools and leases."""

import asyncio
import hashlib
import threading
from contextlib import suppress
from itertools import islice
from typing import Annotated
from urllib.parse import urlencode

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from loadsensors.cells import cells_file, conditions, picking
from loadsensors.cells.model import (
    TIME_TO_SUBMIT,
    Ask,
    Drain,
    Lease,
    Moment,
    Renew,
    Reserve,
    Seconds,
    Transfer,
)
from loadsensors.cellserver.jobs.lending import LOAN
from loadsensors.cellserver.leases import bookings, calendar, history, usage_pages
from loadsensors.cellserver.leases.ledger import Retry
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import terms
from loadsensors.cellserver.leases.tasks import LeaseTasks
from loadsensors.cellserver.web.callers import Caller, Callers, is_user
from loadsensors.cellserver.web.long_polls import LongPolls
from loadsensors.cellserver.web.messages import answer, body_of, query_of
from loadsensors.errors import Busy, Forbidden, Refused, Unavailable
from loadsensors.text import excerpt, moments

#: A `start` may be so far past, since `14:00` is typed during that minute.
MOST_LATENESS = 120.0


class _PoolsQuery(Struct):
    ids: tuple[str, ...] = ()
    set: str = ""


class _PoolQuery(Struct, forbid_unknown_fields=True):
    after: int | None = None
    wait: Annotated[float, Meta(ge=0, le=300)] = 30
    cells: bool = True


class _OffersQuery(Struct, forbid_unknown_fields=True):
    count: int | None = None
    ids: tuple[str, ...] | None = None
    set: str | None = None
    where: tuple[str, ...] = ()
    contiguous: bool = False
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20
    seconds: Seconds | None = None
    start: Moment | None = None
    #: With it, the pool's limits count. An empty one stands for any user who is no manager.
    user: Annotated[str, Meta(pattern=r"^[\w.@$-]{0,100}\Z")] | None = None


class _ReleaseQuery(Struct, forbid_unknown_fields=True):
    ids: tuple[str, ...] | None = None


class _HistoryQuery(_ReleaseQuery):
    user: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    limit: Annotated[int, Meta(ge=0, le=100_000)] = 1000
    users: bool = True


class _UsageQuery(Struct, forbid_unknown_fields=True):
    since: Moment = 0
    after: Annotated[int, Meta(ge=1, le=2**62)] | None = None


class LeaseRoutes:
    def __init__(self, tasks: LeaseTasks, callers: Callers) -> None:
        self._tasks, self._rules, self._callers = tasks, tasks.rules, callers
        self._polls = LongPolls()
        self._rules.listeners.append(self._polls.changed)
        # One at a time, so that questions about the past leave threads and a core for the rest.
        self._historian = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/pools", self._pools),
            web.get("/v1/pools/{pool}", self._pool),
            web.get("/v1/pools/{pool}/offers", self._offers),
            web.get("/v1/pools/{pool}/history", self._history),
            web.get("/v1/pools/{pool}/usage", self._usage),
            web.post("/v1/pools/{pool}/leases", self._reserve),
            web.post("/v1/pools/{pool}/{deed:drain|resume}", self._drain_or_resume),
            web.get("/v1/leases/{lease}", self._lease),
            web.get("/v1/leases/{lease}/file", self._cells_file),
            web.post("/v1/leases/{lease}/renew", self._renew),
            web.post("/v1/leases/{lease}/transfer", self._transfer),
            web.delete("/v1/leases/{lease}", self._release),
            web.delete("/v1/waiting/{wait}", self._leave_line),
        ]

    def _pool_of(self, request: web.Request) -> PoolState:
        return self._rules.pool(request.match_info["pool"])

    async def _pools(self, request: web.Request) -> web.Response:
        query = query_of(request, _PoolsQuery)
        cells = picking.expand(query.ids) if query.ids else ()
        response = answer(
            [
                pool.summary()
                for pool in self._rules.pools.values()
                if pool.settings.known.issuperset(cells) and pool.layout.has_sets(query.set)
            ]
        )
        # So that the page can show the times in our messages in its reader's zone.
        response.headers["Loadsensors-Zones"] = urlencode(moments.zones())
        return response

    async def _pool(self, request: web.Request) -> web.Response:
        pool, query = self._pool_of(request), query_of(request, _PoolQuery)
        if query.after == pool.version:
            await self._polls.wait(pool, query.wait)
        return answer(self._polls.encoded(pool, query.cells))

    async def _offers(self, request: web.Request) -> web.Response:
        pool, query = self._pool_of(request), query_of(request, _OffersQuery)
        where = conditions.parse(query.where)
        ask = Ask(count=query.count, ids=query.ids, set=query.set, where=where)
        wish = pool.layout.wish(replace(ask, contiguous=query.contiguous))
        user, is_bound = query.user or "", query.user is not None
        seconds = query.seconds or pool.default_seconds(user)
        if query.start and query.start > self._rules.now():
            if is_bound:
                bookings.require_within_limits(pool, user, wish.count, query.start, seconds)
            offers = wish.offers(pool.bookable(query.start, query.start + seconds))
        else:
            place = pool.place(wish, user, seconds)
            if is_bound:
                pool.require_within_limits(user, wish.count, seconds)
                if pool.room(place) < wish.count:
                    raise Busy(pool.over_limit(user))
            offers = await self._tasks.offers(pool, place)
        return answer([pool.layout.cells(offer) for offer in islice(offers, query.limit)])

    async def _history(self, request: web.Request) -> web.Response:
        pool, query = self._pool_of(request), query_of(request, _HistoryQuery)
        cells = picking.expand(query.ids) if query.ids else None
        async with self._historian:
            now = self._rules.now()
            period = query.since, now if query.until is None else min(query.until, now)
            if query.since and query.since > period[1]:
                raise Refused("`since` is after `until`, or in the future")
            question = history.Question(
                pool.name,
                len(pool.settings.ids),
                cells,
                query.user,
                *period,
                query.limit,
                query.users,
            )
            held = [lease for lease in self._rules.leases.values() if lease.state == "held"]
            ledger, abandoned = self._rules.ledger, threading.Event()
            try:
                with ledger.watching():
                    past = await asyncio.to_thread(
                        history.answer, ledger.path, question, held, now, abandoned
                    )
            finally:
                abandoned.set()
        # Only then, for a cell that has left may have a past.
        if query.ids and not (past.uses or past.truncated):
            pool.layout.known(query.ids)
        return answer(past)

    async def _usage(self, request: web.Request) -> web.Response:
        pool, query = self._pool_of(request), query_of(request, _UsageQuery)
        async with self._historian:
            held, ledger = (
                [each for each in pool.leases() if each.state == "held"],
                self._rules.ledger,
            )
            asked = pool.name, query.since, query.after, held, self._rules.now()
            with ledger.watching():
                return answer(await asyncio.to_thread(usage_pages.page, ledger.path, *asked))

    async def _reserve(self, request: web.Request) -> web.Response:
        caller = await self._callers.identify(request)
        pool, asked, now = (
            self._pool_of(request),
            await body_of(request, Reserve),
            self._rules.now(),
        )
        retry = None
        if key := request.headers.get("Idempotency-Key"):
            if len(key) > 200 or not key.isascii():
                raise Refused("an Idempotency-Key is up to 200 ASCII characters")
            meaning = msgspec.json.encode([pool.name, replace(asked, wait=0)], order="sorted")
            retry = Retry(key, hashlib.sha256(meaning).digest())
        pool.require_open_to(caller.name)
        if asked.keep and asked.for_job:
            raise Refused("a lease is either kept, or for one job")
        seconds = asked.seconds or pool.default_seconds(caller.name)
        wanted = terms(
            caller.name, min(seconds, TIME_TO_SUBMIT) if asked.for_job else seconds, asked.note
        )
        wanted = replace(wanted, for_job=asked.for_job, keep=asked.keep)
        if asked.start is not None and asked.start < now - MOST_LATENESS:
            raise Refused("the booking would begin in the past")
        if asked.start and asked.start > now:
            if asked.wait or asked.for_job:
                raise Refused("a booking cannot wait, or be for a job")
            return _answer_with(await self._book(pool, asked, wanted, asked.start, retry), 201)
        with self._tasks.waiting.visit(pool, caller.name, asked, key) as visit:
            lease = await self._tasks.reserve(pool, visit.place, wanted, visit, asked.wait, retry)
        return _answer_with(lease, 201)

    async def _book(
        self, pool: PoolState, asked: Reserve, wanted: Lease, start: float, retry: Retry | None
    ) -> Lease:
        place, layout = (
            pool.place(pool.layout.wish(asked), wanted.owner, wanted.seconds),
            pool.layout,
        )
        with suppress(Unavailable):  # `offers` is asked again when the booking begins.
            await self._tasks.offers(pool, place)
        earlier = self._rules.earlier_try(wanted.owner, retry) if retry else None
        offered, wish = place.offered if pool.layout is layout else (), pool.layout.wish(asked)
        return earlier or bookings.book(
            self._rules, pool, wish, wanted, start, retry, offered or ()
        )

    async def _lease(self, request: web.Request) -> web.Response:
        return _answer_with(self._lease_of(request))

    def _lease_of(self, request: web.Request) -> Lease:
        lease = self._rules.held_or_booked(request.match_info["lease"].removesuffix(LOAN))
        return replace(lease, id=request.match_info["lease"])

    async def _cells_file(self, request: web.Request) -> web.Response:
        lease = self._callers_lease(request, await self._callers.identify(request))
        given = self._rules.pool(lease.pool).given(lease)
        return answer(cells_file.CellsFile(cells_file.FORMAT, {lease.pool: given}))

    def _callers_lease(self, request: web.Request, caller: Caller) -> Lease:
        caller.require_owner_or_manager(lease := self._lease_of(request))
        if lease.id.startswith(calendar.RESERVATION):
            raise Refused(f"{lease.id} is an advance reservation; end it with qrdel")
        return lease

    async def _renew(self, request: web.Request) -> web.Response:
        caller, asked = await self._callers.identify(request), await body_of(request, Renew)
        if (lease := self._callers_lease(request, caller)).state == "booked":
            raise Refused(
                "a booking that has not begun cannot be renewed; release it, and book again"
            )
        if lease.id.endswith(LOAN):
            return _answer_with(lease)  # It lasts as long as its job.
        return _answer_with(self._rules.renew(lease, asked.seconds, by_manager=caller.is_manager))

    async def _transfer(self, request: web.Request) -> web.Response:
        caller, asked = await self._callers.identify(request), await body_of(request, Transfer)
        lease = self._callers_lease(request, caller)
        if lease.id.endswith(LOAN):
            raise Refused(f"the lease {lease.id} is Grid Engine's, and goes with its job")
        if not is_user(asked.user):
            raise Refused(f'there is no user "{excerpt(asked.user, 60)}" on the server\'s host')
        return _answer_with(self._rules.transfer(lease, asked.user, by_manager=caller.is_manager))

    async def _release(self, request: web.Request) -> web.Response:
        caller, query = await self._callers.identify(request), query_of(request, _ReleaseQuery)
        lease, cells = self._callers_lease(request, caller), query.ids and picking.expand(query.ids)
        outcome = "released" if lease.owner == caller.name else f"released by {caller.name}"
        if lease.state == "booked":
            bookings.cancel(self._rules, lease, outcome, cells)
        elif not lease.id.endswith(LOAN):  # The cells of a loan are the booking's anyway.
            self._rules.release(lease, outcome, cells)
        return web.Response(status=204)

    async def _leave_line(self, request: web.Request) -> web.Response:
        caller = await self._callers.identify(request)
        visit = self._tasks.waiting.find(request.match_info["wait"])
        if visit.place.owner != caller.name and not caller.is_manager:
            raise Forbidden(f"that request is {visit.place.owner}'s")
        visit.send_away(f"{caller.name} took the request out of the line")
        return web.Response(status=204)

    async def _drain_or_resume(self, request: web.Request) -> web.Response:
        caller, deed = await self._callers.identify(request), request.match_info["deed"]
        caller.require_manager(deed)
        pool, asked = self._pool_of(request), await body_of(request, Drain)
        cells = pool.layout.known(asked.ids)
        if deed == "drain":
            self._rules.drain(pool, cells, f"{asked.reason} [{caller.name}]".strip())
        else:
            self._rules.resume(pool, cells)
        return web.Response(status=204)


def _answer_with(lease: Lease, status: int = 200) -> web.Response:
    return answer(lease.public, status)
