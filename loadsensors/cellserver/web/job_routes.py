"""The routes for jobs: those of the hooks, of `cells qsub` and of `cells why`."""

from aiohttp import web
from msgspec import Struct

from loadsensors.cells import cells_file
from loadsensors.cells.model import Arrival, Ask, Attempt, Ending, ReserveFor, Survivors
from loadsensors.cellserver.jobs.job_leases import PROLOG_WAIT
from loadsensors.cellserver.jobs.rounds import Rounds
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.cellserver.web.callers import Callers
from loadsensors.cellserver.web.messages import answer, body_of, query_of
from loadsensors.gridengine import install

JOB = r"/v1/jobs/{job:\d{1,10}\.\d{1,10}}"


class _ClaimQuery(Struct):
    restarted: str = ""
    queue: str = ""
    #: How long the prolog may still wait.
    wait: float = PROLOG_WAIT
    #: The prolog of an earlier release would not take the cells file.
    file: bool = False


def routes(rounds: Rounds, rules: LeaseRules, callers: Callers) -> web.RouteTableDef:
    table = web.RouteTableDef()

    async def from_hook(request: web.Request, part: str) -> str:
        caller = await callers.identify(request)
        caller.require_manager("speak for a job")
        caller.require_in_person("speak for a job")
        return request.match_info[part]

    @table.post(f"{JOB}/claim")
    async def claim(request: web.Request) -> web.Response:
        job = await from_hook(request, "job")
        attempt, query = await body_of(request, Attempt), query_of(request, _ClaimQuery)
        told = await rounds.claim(
            job, attempt, query.restarted, min(query.wait, PROLOG_WAIT), query.queue
        )
        if not query.file:
            told.pop(cells_file.VARIABLE, None)
        return answer(told)

    @table.post(f"{JOB}/release")
    async def release(request: web.Request) -> web.Response:
        await rounds.release(await from_hook(request, "job"), await body_of(request, Ending))
        return web.Response(status=204)

    @table.post("/v1/leases/{lease}/survivors")
    async def survivors(request: web.Request) -> web.Response:
        rounds.hear(await from_hook(request, "lease"), await body_of(request, Survivors))
        return web.Response(status=204)

    @table.post("/v1/leases/{lease}/submitted")
    async def submitted(request: web.Request) -> web.Response:
        caller = await callers.identify(request)
        caller.require_owner(lease := rules.held(request.match_info["lease"]))
        await rounds.submitted(lease.id)
        return web.Response(status=204)

    async def from_jsv(request: web.Request) -> PoolState:
        caller = await callers.identify(request)
        caller.require_in_person("speak for a job")
        if caller.name != install.admin_user():  # The JSV runs as that user.
            caller.require_manager("speak for a job")
        return rules.pool(request.match_info["pool"])

    @table.post("/v1/pools/{pool}/submissions")
    async def reserve_for_submission(request: web.Request) -> web.Response:
        pool = await from_jsv(request)
        return answer(await rounds.reserve_now(pool, await body_of(request, ReserveFor)), 201)

    @table.post("/v1/pools/{pool}/arrivals")
    async def arrive(request: web.Request) -> web.Response:
        pool = await from_jsv(request)
        return answer(await rounds.arrive(pool, await body_of(request, Arrival)))

    @table.post(r"/v1/pools/{pool}/reservations/{number:\d{1,10}}")
    async def admit_to_reservation(request: web.Request) -> web.Response:
        pool, number = await from_jsv(request), int(request.match_info["number"])
        return answer(await rounds.admit_to_reservation(pool, number, await body_of(request, Ask)))

    @table.get(r"/v1/jobs/{number:\d{1,10}}/why")
    async def why(request: web.Request) -> web.Response:
        return answer(await rounds.explain(int(request.match_info["number"])))

    return table
