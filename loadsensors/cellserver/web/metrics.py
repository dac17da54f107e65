"""The cell server's `/metrics`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily

from loadsensors.cells.model import CellState
from loadsensors.cellserver.leases import view as pool_view
from loadsensors.cellserver.leases.rules import LeaseRules


class Metrics:
    def __init__(self, rules: LeaseRules) -> None:
        self._rules = rules

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self._scrape)]

    def collect(self) -> Iterator[Any]:
        cells = GaugeMetricFamily(
            "loadsensors_cells", "Cells in each state.", labels=["pool", "state"]
        )
        held = GaugeMetricFamily(
            "loadsensors_cells_held", "Cells that a user has.", labels=["pool", "user"]
        )
        waiting = GaugeMetricFamily(
            "loadsensors_cells_waiting", "Requests in line.", labels=["pool"]
        )
        longest = GaugeMetricFamily(
            "loadsensors_cells_longest_wait_seconds",
            "How long the oldest request has waited.",
            labels=["pool"],
        )
        for pool in self._rules.pools.values():
            view = pool_view.of(pool)
            states = Counter(cell.state for cell in view.cells)
            for state in get_args(CellState):
                cells.add_metric([view.name, state], states[state])
            for user, count in Counter(cell.owner for cell in view.cells if cell.owner).items():
                held.add_metric([view.name, user], count)
            waiting.add_metric([view.name], len(view.waiting))
            now = self._rules.now()
            longest.add_metric(
                [view.name], now - min((each.since for each in view.waiting), default=now)
            )
        yield from (cells, held, waiting, longest)

    async def _scrape(self, request: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )
