"""The routes for tokens."""

from aiohttp import web

from loadsensors.cells.model import Me, NewToken
from loadsensors.cellserver.leases import tokens
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.cellserver.web.callers import Callers
from loadsensors.cellserver.web.messages import answer, body_of


def routes(rules: LeaseRules, callers: Callers) -> web.RouteTableDef:
    table = web.RouteTableDef()

    @table.get("/v1/me")
    async def me(request: web.Request) -> web.Response:
        caller = await callers.identify(request)
        own = [name for name, pool in rules.pools.items() if not pool.why_closed_to(caller.name)]
        return answer(Me(caller.name, caller.is_manager, own))

    @table.get("/v1/tokens")
    async def listed(request: web.Request) -> web.Response:
        caller = await callers.identify(request)
        return answer(tokens.of(rules, None if caller.is_manager else caller.name))

    @table.post("/v1/tokens")
    async def create(request: web.Request) -> web.Response:
        caller = await callers.identify(request)
        caller.require_in_person("make another")  # Or none would ever expire.
        return answer(tokens.create(rules, caller.name, await body_of(request, NewToken)), 201)

    @table.delete("/v1/tokens/{name}")
    async def revoke(request: web.Request) -> web.Response:
        caller = await callers.identify(request)
        if (owner := request.query.get("user", caller.name)) != caller.name:
            caller.require_manager("revoke another user's token")
        tokens.revoke(rules, owner, request.match_info["name"])
        return web.Response(status=204)

    return table
