"""Makes a report in one pass over the records."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from multiprocessing import get_context

from loadsensors.config.model import Config
from loadsensors.errors import Error
from loadsensors.reports import spans, waits
from loadsensors.reports.curves import Period
from loadsensors.reports.holders import Holders, Row
from loadsensors.reports.resources import Resource
from loadsensors.reports.sources import Sources
from loadsensors.reports.totals import Course, Total, Totals
from loadsensors.reports.waits import Waits

#: From the number of bytes to read, something that hears how many more have been read.
Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]
#: A guess at the curves that a GPU probe needs.
MODELS = 8


@dataclass
class Report:
    since: float
    until: float
    totals: list[tuple[Total, Course]]
    #: The key of `holders`.
    by: str | None
    holders: list[Row]
    #: What is missing, and why.
    gaps: list[str]


def make(
    config: Config,
    resources: dict[str, Resource],
    since: float | None,
    until: float,
    *,
    by: str | None,
    with_totals: bool,
    progress: Progress,
) -> Report:
    sources = Sources(config, resources, since or 0)
    began = since or min(sources.beginning(), until - 1)
    curves = sum(MODELS if resource.kind == "gpus" else 1 for resource in resources.values())
    totals = Totals(resources, Period.for_curves(began, until, curves))
    holders = Holders(resources, by, since or 0, until) if by else None
    sums = [each for each in (with_totals and totals, holders) if each]
    with ExitStack() as stack:
        # The accounting has as many lines as the store, so another core reads it meanwhile.
        helper = stack.enter_context(ProcessPoolExecutor(1, get_context("fork")))
        asked = list(resources.values()), since or began, until
        waited = helper.submit(waits.read, *asked) if with_totals else None
        sources.reader.on_progress = stack.enter_context(progress(sources.reader.size))
        for batch in sources.uses():
            # From `since`, since a cell server's later pages may have uses from before `began`.
            parts = spans.within(batch, since or 0, until)
            for each in sums:
                each.add_spans(parts)
        for stock, ended in sources.stocks():
            for each in sums:
                each.add_stock(stock, ended)
        known = _with_outsiders(waited.result(), config, resources) if waited else Waits()
    gaps = [*sources.gaps, *sources.reader.complaints(), *known.gaps]
    results = list(totals.results(known)) if with_totals else []
    return Report(began, until, results, by, list(holders.rows()) if holders else [], gaps)


def _with_outsiders(known: Waits, config: Config, resources: dict[str, Resource]) -> Waits:
    """Those who wait for cells without a job."""
    pools = [name for name, resource in resources.items() if resource.kind == "cells"]
    for pool in pools:
        with suppress(Error), closing(config.cell_server.client(pool, timeout=20)) as client:
            line = (each for each in client.pool().waiting if not each.job)
            known.present += [((pool, ""), 1, each.since) for each in line]
    if len(pools) == len(resources) and not config.job_pools():  # Grid Engine has no part in them.
        known.gaps, known.knows_present = [], True
    return known
