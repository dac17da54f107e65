import re
import textwrap
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import TYPE_CHECKING

import click

from loadsensors.cells.client import Client
from loadsensors.cells.model import Cell, Lease, PoolView
from loadsensors.cli.cells.options import moment, with_client
from loadsensors.cli.common import json_option, print_json, print_table, table
from loadsensors.text import printable, ranges

if TYPE_CHECKING:
    from rich.console import RenderableType

COLUMNS = ("cells", "state", "owner", "job", "since", "lease", "note")
#: A sign as well as a colour, for terminals and eyes that have none.
SIGNS = {
    "free": (".", "green"),
    "kept": ("k", "cyan"),
    "booked": ("o", "yellow"),
    "leased": ("#", "blue"),
    "draining": ("d", "red"),
    "faulty": ("f", "red"),
    "resetting": ("r", "cyan"),
    "drained": ("x", "red"),
    "busy": ("b", "yellow"),
    "broken": ("!", "red"),
    "unknown": ("?", "magenta"),
}
ROW = 50
#: Longer lists of cells and notes go on in further rows.
IDS_WIDTH, NOTE_WIDTH = 18, 40


@click.command("list")
@with_client
@click.option("--user", help="Only this user's cells.")
@click.option("--watch", is_flag=True, help="Show a grid that follows each change.")
@json_option
def listing(client: Client, user: str | None, watch: bool, as_json: bool) -> None:
    """Show who has which cells, and who waits."""
    pool = _of_user(client.pool(), user)
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(client, pool, user, as_json)
    elif as_json:
        print_json(pool)
    else:
        click.echo(_headline(pool))
        print_table(*_filled(_rows(pool)))


def _watch(client: Client, pool: PoolView, user: str | None, as_json: bool) -> None:
    from rich.live import Live

    while as_json:
        print_json(pool, one_line=True)
        pool = _of_user(client.pool(after=pool.version), user)
    with Live(screen=True, auto_refresh=False) as screen:
        while True:
            screen.update(_grid(pool), refresh=True)
            pool = _of_user(client.pool(after=pool.version), user)


def _of_user(pool: PoolView, user: str | None) -> PoolView:
    if user:
        pool.cells = [cell for cell in pool.cells if cell.owner == user]
        pool.leases = [lease for lease in pool.leases if lease.owner == user]
        pool.bookings = [each for each in pool.bookings if each.owner == user]
        pool.waiting = [place for place in pool.waiting if place.owner == user]
    return pool


def _headline(pool: PoolView) -> str:
    problem = f"; {pool.problem}" if pool.problem else ""
    kept = f", and {pool.kept} kept for those who wait" if pool.kept else ""
    return printable(f"{pool.name}: {pool.free - pool.kept} of {pool.total} free{kept}{problem}")


def _rows(pool: PoolView) -> list[tuple[object, ...]]:
    alike: dict[tuple[object, ...], list[str]] = {}
    leases = {lease.id: lease for lease in pool.leases}
    for cell in pool.cells:
        state, owner = ("kept", cell.kept_for) if cell.kept_for else (cell.state, cell.owner)
        about = (
            state,
            owner,
            cell.job,
            _short(cell.since),
            cell.lease,
            _remark(cell, leases.get(cell.lease or "")),
        )
        alike.setdefault(about, []).append(cell.id)
    rows = [(ranges.fold(cells), *about) for about, cells in alike.items()]
    for each in pool.bookings:
        remark = "; ".join(
            filter(None, [f"until {_short(each.expires)}", "--keep" * each.keep, each.note])
        )
        rows.append(
            (ranges.fold(each.cells), "booked", each.owner, "", _short(each.since), each.id, remark)
        )
    waiters = [
        (p.wants, "waiting", p.owner, p.job, _short(p.since), p.lease, "") for p in pool.waiting
    ]
    return [*(line for row in rows for line in _wrapped(row)), *waiters]


def _wrapped(row: tuple[object, ...]) -> Iterator[tuple[object, ...]]:
    """Each line of ids is whole, and has the state and the owner, so that grep finds it."""
    ids, *about, note = row
    parts = re.sub(r"([^,\[]*)\[(.*?)\]([^,]*)", _spelled_apart, str(ids))
    lines = textwrap.wrap(
        parts.replace(",", ", "), IDS_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    notes = textwrap.wrap(printable(str(note)), NOTE_WIDTH)
    for line, words in zip_longest(lines, notes, fillvalue=""):
        yield (
            line.replace(", ", ",").replace("+", ",").rstrip(","),
            *(about if line else [""] * len(about)),
            words,
        )


def _spelled_apart(folded: re.Match[str]) -> str:
    if len(folded[0]) <= IDS_WIDTH:
        return folded[0].replace(",", "+")  # So that it is not broken there.
    stem, numbers, tail = folded.groups()
    return ",".join(f"{stem}{f'[{n}]' if '-' in n else n}{tail}" for n in numbers.split(","))


def _filled(rows: list[tuple[object, ...]]) -> tuple[list[str], list[list[object]]]:
    """Without the columns that are empty."""
    used = [at for at in range(len(COLUMNS)) if at < 2 or any(row[at] for row in rows)]
    return [COLUMNS[at] for at in used], [[row[at] for at in used] for row in rows]


def _short(seconds: float | None) -> str:
    return moment(seconds)[5:16]


def _remark(cell: Cell, lease: Lease | None) -> str:
    trouble = "broken" if cell.after_lease == "broken" else "draining"
    reason = cell.reason and (f"{trouble}: {cell.reason}" if cell.lease else cell.reason)
    kind = "" if not lease else "ends with its job" if lease.ending else "--keep" * lease.keep
    return "; ".join(filter(None, [kind, cell.note, reason]))


def _grid(pool: PoolView) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    grid, width = Text(), max((len(cell.id) for cell in pool.cells), default=0)
    soon = {
        cell for each in pool.bookings if each.since < time.time() + 86400 for cell in each.cells
    }
    for index, cell in enumerate(pool.cells):
        if index % ROW == 0:
            grid.append(f"\n{cell.id:{width}}")
        grid.append(" " * (index % 10 == 0))
        grid.append(
            *SIGNS["booked" if cell.shown_state == "free" and cell.id in soon else cell.shown_state]
        )
    legend = Text("  ").join(
        Text(f"{sign} {state}", colour) for state, (sign, colour) in SIGNS.items()
    )
    return Group(
        Text(_headline(pool), "bold"), grid, Text(), legend, Text(), table(*_filled(_rows(pool)))
    )
