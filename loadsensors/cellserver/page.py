"""The read-only page at `/`."""

from aiohttp import web


def routes() -> list[web.RouteDef]:
    return []
