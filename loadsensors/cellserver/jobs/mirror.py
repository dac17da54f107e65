"""Tells the scheduler what it cannot know: the cells taken behind its back, or earmarked."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress

from loadsensors.cells.jobs import PoolNames, cells_with_consumables, turn_value
from loadsensors.cells.model import Code
from loadsensors.cellserver.jobs.turns import Called, Turns
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.errors import GridEngineError
from loadsensors.gridengine import capacities
from loadsensors.gridengine.dips import Dip
from loadsensors.gridengine.wire import GLOBAL

RETRY_EVERY = 1.0
LEAST_GAP = 0.05


def capacities_of(pool: PoolState, called: Called, *, is_paused: bool = False) -> dict[str, str]:
    """What is free, plus what jobs have booked or reserved, which the scheduler subtracts again."""
    runs = [each.run for each in pool.job_leases.values() if each.run and not each.run.lost]
    # So that the scheduler sends no job to be parked. They come back when the turn comes.
    earmarked = pool.earmarked & ~called.cells
    free = called.cells | (0 if is_paused else pool.free & ~earmarked & ~pool.booked_away)
    held = sum(run.count for run in runs) + sum(pool.expected.values()) + len(pool.unrecorded)
    held += called.lent
    if pool.still_booked & earmarked and pool.is_named_job_due:
        # The scheduler still subtracts these too. Its count would be too low for the job whose
        # turn has come, and smaller jobs would take that job's cells.
        held += (pool.still_booked & earmarked & pool.free).bit_count()
    each = Counter(pool.layout.cells(pool.free & ~earmarked & ~called.unnamed))
    booked = pool.layout.mask(cell for run in runs for cell in run.cells)
    each.update(
        pool.layout.cells(booked & ~earmarked | pool.expected_by_name | called.lent_by_name)
    )
    names = PoolNames(pool.name)
    return {
        pool.name: str(free.bit_count() + held),
        **{names.cell(cell): str(each[cell]) for cell in cells_with_consumables(pool.settings)},
        names.tasks: str(called.tasks),
        names.turn: turn_value(called.jobs),
    }


class Mirror:
    def __init__(self, rules: LeaseRules, turns: Mapping[PoolState, Turns]) -> None:
        self._rules, self._turns = rules, turns
        self._writer = capacities.Writer(LEAST_GAP, RETRY_EVERY)
        self._stirred = asyncio.Event()
        self._wake_wanted = False
        self._called: dict[str, frozenset[int]] = {}
        self._dips: dict[str, Dip] = defaultdict(Dip)
        rules.listeners.append(lambda _: self._stirred.set())

    def has_called(self, pool: PoolState, number: int) -> bool:
        """Whether qmaster knows that it is the job's turn."""
        return f"+{number}+" in self._writer.held.get((GLOBAL, PoolNames(pool.name).turn), "")

    def wake_scheduler(self) -> None:
        self._wake_wanted = True
        self._stirred.set()

    async def run(self) -> None:
        while True:
            self._stirred.clear()
            by_pool = {pool: self._wanted_for(pool) for pool in self._turns}
            if self._wake_wanted:
                self._wake_wanted = False
                self._writer.owe_trigger()
            wanted = {key: text for own in by_pool.values() for key, text in own.items()}
            if (due_in := self._writer.due_in(self._writer.differs(wanted))) > 0:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), due_in)
                continue
            try:
                await asyncio.to_thread(self._writer.sync, wanted)
                refusals = self._writer.refusals(wanted)
            except GridEngineError as error:
                refusals = dict.fromkeys(wanted, str(error))
            for pool, own in by_pool.items():
                self._post(pool, {key[1]: refusals[key] for key in own if key in refusals})
            await asyncio.sleep(LEAST_GAP)  # Or each change meanwhile would be worked out.

    def _wanted_for(self, pool: PoolState) -> dict[capacities.Key, str]:
        called = self._turns[pool].called()
        self._wake_wanted |= bool(called.jobs.difference(self._called.get(pool.name, ())))
        self._called[pool.name] = called.jobs
        values = capacities_of(pool, called)
        dip = self._dips[pool.name]
        lately = dip.highest(count := int(values[pool.name]), self._rules.now())
        pool.was_short |= count < pool.most_reserved
        # Offer nothing, or smaller jobs would take what the reservation has collected. After the
        # dip, the next round has the job earmark its cells.
        if pool.was_short and pool.most_reserved <= lately:
            values = capacities_of(pool, called, is_paused=True)
        pool.least_offered = min(pool.least_offered, int(values[pool.name]))
        return {(GLOBAL, name): value for name, value in values.items()}

    def _post(self, pool: PoolState, refusals: dict[str, str]) -> None:
        """`refusals` are by complex."""
        first = next(iter(refusals.values()), None)
        self._rules.set_trouble(
            pool, Code.MIRROR_FAILED, first and f"cannot tell Grid Engine: {first}"
        )
        if pool.in_force != (pool.name not in refusals):
            pool.in_force = pool.name not in refusals
            self._rules.changed(pool)
