"""Long polls. However many watch a pool, each of its versions is encoded once."""

import asyncio

import msgspec

from loadsensors.cellserver.stock import Stock


class Watchers:
    def __init__(self) -> None:
        self._waiting: dict[Stock, set[asyncio.Future[None]]] = {}
        self._encoded: dict[tuple[Stock, bool], tuple[int, bytes]] = {}

    def changed(self, stock: Stock) -> None:
        for future in self._waiting.pop(stock, ()):
            _wake(future)

    async def wait(self, stock: Stock, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        waiting = self._waiting.setdefault(stock, set())
        waiting.add(future := loop.create_future())
        timer = loop.call_later(seconds, _wake, future)
        try:
            await future
        finally:
            timer.cancel()
            waiting.discard(future)

    def encoded(self, stock: Stock, with_cells: bool) -> bytes:
        version, content = self._encoded.get((stock, with_cells), (None, b""))
        if version != stock.version:
            content = msgspec.json.encode(stock.view() if with_cells else stock.summary())
            self._encoded[stock, with_cells] = stock.version, content
        return content


def _wake(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)
