"""The commands of a site's own hardware manager. Each runs in a thread, and blocks no other."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from loadsensors.cells import conditions
from loadsensors.cells.model import CellState, Lease
from loadsensors.cells.picking import Layout
from loadsensors.cellserver.leases.line import Place
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.errors import CommandError, Refused
from loadsensors.runtime import commands
from loadsensors.text import excerpt, ranges

MOST_OFFERS = 10_000
#: Of what `acquire` prints, a lease keeps so many characters.
MOST_ACQUIRED = 65_536
_STATES: dict[str, CellState] = {"free": "free", "busy": "busy", "broken": "broken"}


async def run(
    pool: PoolState, command: Sequence[str], lease: Lease | None = None, **more: str
) -> commands.Finished:
    env = {"LOADSENSORS_POOL": pool.name, **more}
    if lease:
        env |= {
            "LOADSENSORS_LEASE": lease.id.partition(".")[0],
            "LOADSENSORS_OWNER": lease.owner,
            "LOADSENSORS_JOB": lease.job or "",
            "LOADSENSORS_HOST": lease.run.attempt.host if lease.run else "",
        }
    argv = [*command, *(lease.cells if lease else ())]
    call = partial(
        commands.run, argv, timeout=pool.settings.timeout, user=pool.settings.user, env=env
    )
    thread = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, call)
    finally:
        thread.shutdown(wait=False)


async def offers(pool: PoolState, place: Place) -> tuple[int, ...]:
    """The sets that would do for it, of those that the site's server would accept.

    Raises Refused if that server will never serve it.
    """
    assert pool.settings.offers
    wish = place.wish
    done = await run(
        pool,
        pool.settings.offers,
        LOADSENSORS_OWNER=place.owner,
        LOADSENSORS_COUNT=str(wish.count),
        LOADSENSORS_WHERE=",".join(conditions.spell(wish.ask.where)),
        LOADSENSORS_IDS=" ".join(pool.layout.cells(wish.eligible)) if wish.is_exact else "",
    )
    if never := re.search(
        r"^[ \t]*never:(.*)", done.checked().stdout, re.MULTILINE | re.IGNORECASE
    ):
        reason = excerpt(never[1]) or "it gives no reason"
        raise Refused(f"the site's server can never give {wish.text}: {reason}")
    return place.wish.among(parse_offers(done.stdout, pool.layout))


def parse_offers(printed: str, layout: Layout) -> list[int]:
    """A line for each set. The site may have cells that the pool has not, but not only such."""
    lines = [
        line for line in printed.splitlines() if line.strip() and not line.lstrip().startswith("#")
    ]
    found, knows_any = [], False
    for line in lines[:MOST_OFFERS]:
        try:
            cells = ranges.expand(line)
        except ValueError as error:
            raise CommandError(f'{error}, in "{excerpt(line, 60)}"') from None
        knows_any |= bool(mask := layout.mask(cells))
        found += [mask] * (mask.bit_count() == len(cells))
    if lines and not knows_any:
        raise CommandError(f'"{excerpt(lines[0], 60)}" names no cell of the pool')
    return found


def parse_status(printed: str) -> dict[str, tuple[CellState, str]]:
    """Lines of `IDS STATE [WORDS]`. A cell that is not named is free."""
    kept_back: dict[str, tuple[CellState, str]] = {}
    for line in printed.splitlines():
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        ids, word, said, *_ = *line.split(None, 2), "", ""
        try:
            state, cells = _STATES[word.lower()], ranges.expand(ids)
        except (KeyError, ValueError):
            raise CommandError(
                f'expected "IDS free|busy|broken", not "{excerpt(line, 60)}"'
            ) from None
        if state != "free":
            kept_back.update(dict.fromkeys(cells, (state, excerpt(said))))
    return kept_back
