"""The ledger's history as records of the usage store, a page at a time. It runs in a thread."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import groupby
from pathlib import Path

from loadsensors.cells.model import Lease
from loadsensors.usage.store import Page, Stock, Use

ROWS = 50_000
# The + keeps SQLite from an index that would make it sort.
_USES = """
    SELECT rowid, owner, job, lease, since, until, project, queue, host FROM history
    WHERE rowid > ? AND +pool = ? AND +until >= ? ORDER BY rowid LIMIT ?
"""
_STOCK = "SELECT at, total, out_of_service, outside FROM stock WHERE pool = ? ORDER BY at"
_FIRST = "SELECT min(rowid) - 1 FROM history WHERE pool = ? AND until >= ?"


def page(
    path: Path, pool: str, since: float, after: int | None, held: Iterable[Lease], now: float
) -> Page:
    """The first page also has the stock, and the leases that are held now."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        start = after or db.execute(_FIRST, [pool, since]).fetchone()[0]
        rows = db.execute(_USES, [start, pool, since, ROWS]).fetchall() if start is not None else []
        counts = [] if after else db.execute(_STOCK, [pool]).fetchall()
    uses = [
        _use(pool, len(list(cells)), *lease) for lease, cells in groupby(rows, lambda row: row[1:])
    ]
    for lease in () if after else held:
        run, began = lease.run, lease.recorded or lease.since
        place = (run.project, run.queue, run.attempt.host) if run else (None, None, None)
        uses.append(
            _use(pool, len(lease.cells), lease.owner, lease.job, lease.id, began, now, *place)
        )
    ends = [*(count[0] for count in counts[1:]), now][: len(counts)]
    stocks = [
        Stock(resource=pool, at=at, until=until, total=total, out_of_service=out, outside=outside)
        for (at, total, out, outside), until in zip(counts, ends, strict=True)
        if until >= since
    ]
    return Page(uses, stocks, after=rows[-1][0] if len(rows) == ROWS else None)


def _use(
    pool: str,
    cells: int,
    owner: str,
    job: str | None,
    lease: str,
    since: float,
    until: float,
    project: str | None,
    queue: str | None,
    host: str | None,
) -> Use:
    return Use(
        job=job or f"lease {lease}",
        owner=owner,
        host=host or "",
        started=since,
        ended=until,
        amount=cells,
        resource=pool,
        project=project,
        queue=queue,
    )
