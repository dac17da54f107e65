"""One stream of records from the usage store and from the cell server's ledger."""

from collections.abc import Iterator
from contextlib import closing
from math import inf
from urllib.parse import quote

from loadsensors.config.model import Config
from loadsensors.errors import Error, GridEngineError
from loadsensors.reports import resources
from loadsensors.reports.resources import Resource
from loadsensors.usage import store
from loadsensors.usage.reader import Reader
from loadsensors.usage.store import Page, Stock, Use

TIMEOUT = 120.0


class Sources:
    def __init__(self, config: Config, wanted: dict[str, Resource], since: float) -> None:
        self._config, self._wanted, self._since = config, wanted, since
        #: What is missing from the report, and why.
        self.gaps: list[str] = []
        folders = set()
        for folder in resources.named_folders(config):
            try:
                folders.add((folder or store.default_folder()).resolve())
            except GridEngineError as error:
                self.gaps.append(f"the usage store cannot be read: {error}")
        has_files = any(resource.kind != "cells" for resource in wanted.values())
        self.reader = Reader(folders if has_files else (), since)
        #: The first release's records name no resource.
        self._unnamed = next((name for name, own in wanted.items() if own.kind == "gpus"), "")
        pools = (name for name, resource in wanted.items() if resource.kind == "cells")
        self._first_pages = {pool: page for pool in pools if (page := self._page(pool, None))}

    def beginning(self) -> float:
        pages = self._first_pages.values()
        starts = [
            *(use.started for p in pages for use in p.uses),
            *(s.at for p in pages for s in p.stocks),
        ]
        return min(self.reader.beginning(), min(starts, default=inf))

    def uses(self) -> Iterator[list[Use]]:
        """In batches."""
        wanted = self._wanted
        for batch in self.reader.uses(with_running=True):
            for use in (each for each in batch if not each.resource):
                use.resource = self._unnamed
            yield [use for use in batch if use.resource in wanted]
        for pool, first in self._first_pages.items():
            page: Page | None = first
            while page:
                yield page.uses
                page = self._page(pool, page.after) if page.after else None

    def stocks(self) -> Iterator[tuple[Stock, float]]:
        """Each with the moment at which it ended."""
        yield from (each for each in self.reader.stocks() if each[0].resource in self._wanted)
        for page in self._first_pages.values():
            # A ledger of an earlier release has a longer history, in which the pool is taken to
            # have had as many cells as at the first count.
            for first in page.stocks[:1]:
                began = min((use.started for use in page.uses), default=first.at)
                yield Stock(resource=first.resource, at=began, total=first.total), first.at
            yield from ((stock, stock.until) for stock in page.stocks)

    def _page(self, pool: str, after: int | None) -> Page | None:
        query = f"since={self._since:.0f}" + f"&after={after}" * bool(after)
        try:
            with closing(self._config.cell_server.transport(TIMEOUT, 0)) as transport:
                return transport.call("GET", f"/v1/pools/{quote(pool)}/usage?{query}", Page)
        except Error as error:
            self.gaps.append(f"the pool {pool} is left out{' in part' * bool(after)}: {error}")
            return None
