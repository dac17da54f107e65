"""Questions about the past. They run in a thread, on a connection of their own."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

import msgspec

from loadsensors.cells.model import History, Lease, Use, Utilisation

_TABLES = "history", "temp.ongoing"
_COLUMNS = "pool, cell, owner, job, lease, note, since, until, outcome"
_MATCHING = """
    WHERE pool = :pool AND until >= :since AND since <= :until
      AND (:user IS NULL OR owner = :user)
      AND (:cells IS NULL OR cell IN (SELECT value FROM json_each(:cells)))
"""
#: Of SQLite's instructions, between looks at whether anybody still wants the answer.
STEPS = 100_000


@dataclass(frozen=True)
class Question:
    pool: str
    pool_size: int
    cells: tuple[str, ...] | None
    user: str | None
    since: float | None
    until: float
    limit: int
    #: For a period or for some cells, they need all of its rows.
    with_users: bool


def answer(
    path: Path, question: Question, leases: Iterable[Lease], now: float, abandoned: Event
) -> History:
    cells = question.cells and msgspec.json.encode(question.cells).decode()
    values = {**vars(question), "cells": cells, "since": question.since or 0}
    ongoing = [
        (lease.pool, cell, lease.owner, lease.job, lease.id, lease.note, since, now, "held")
        for lease in leases
        for since in [lease.recorded or lease.since]
        for cell in lease.cells
    ]
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute(f"CREATE TEMP TABLE ongoing AS SELECT {_COLUMNS} FROM history WHERE 0")
        db.executemany("INSERT INTO ongoing VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", ongoing)
        db.set_progress_handler(abandoned.is_set, STEPS)
        latest = f"{_MATCHING} ORDER BY until DESC LIMIT :limit + 1"
        rows = (
            row
            for t in _TABLES
            for row in db.execute(f"SELECT {_COLUMNS} FROM {t} {latest}", values)
        )
        uses = sorted((Use(*row) for row in rows), key=lambda use: -(use.until or 0))
        is_all = not (question.since or question.cells or question.user) and question.until >= now
        totals = (_all_totals if is_all else _totals)(db, values) if question.with_users else []
    for use in uses:
        use.until = None if use.outcome == "held" else use.until
    start = question.since or min((row[3] for row in totals), default=now)
    offered = max(question.until - start, 1e-9) * (len(question.cells or ()) or question.pool_size)
    users = [Utilisation(owner, count, used, used / offered) for owner, count, used, _ in totals]
    return History(uses[: question.limit][::-1], users, len(uses) > question.limit)


def _all_totals(db: sqlite3.Connection, values: dict[str, Any]) -> list[Any]:
    return db.execute(
        """
        SELECT owner, sum(leases), sum(seconds), min(first) FROM (
            SELECT owner, leases, seconds, (SELECT min(since) FROM history WHERE pool = :pool) first
            FROM totals WHERE pool = :pool AND leases > 0
            UNION ALL
            SELECT owner, NOT EXISTS (
                SELECT 1 FROM history WHERE (lease, pool, owner) = (o.lease, o.pool, o.owner)
            ), sum(until - since), min(since)
            FROM ongoing o WHERE pool = :pool GROUP BY lease
        ) GROUP BY owner ORDER BY 3 DESC
        """,
        values,
    ).fetchall()


def _totals(db: sqlite3.Connection, values: dict[str, Any]) -> list[Any]:
    both = " UNION ALL ".join(
        f"SELECT owner, lease, since, until FROM {t} {_MATCHING}" for t in _TABLES
    )
    return db.execute(
        "SELECT owner, count(DISTINCT lease), sum(min(until, :until) - max(since, :since)), "
        f"min(since) FROM ({both}) GROUP BY owner ORDER BY 3 DESC",
        values,
    ).fetchall()
