"""Tells the scheduler what it cannot know: the cells taken behind its back, or earmarked."""

import asyncio
from collections import Counter
from contextlib import suppress

from loadsensors.cells.jobs import PoolNames, cells_with_consumables
from loadsensors.cells.model import Code
from loadsensors.cellserver.leases.pool_state import PoolState
from loadsensors.cellserver.leases.rules import LeaseRules
from loadsensors.errors import GridEngineError
from loadsensors.gridengine import capacities
from loadsensors.gridengine.wire import GLOBAL

RETRY_EVERY = 1.0
LEAST_GAP = 0.05


def capacities_of(pool: PoolState) -> dict[capacities.Key, str]:
    """What is free, plus what jobs have booked or reserved, which the scheduler subtracts again."""
    runs = [each.run for each in pool.job_leases.values() if each.run and not each.run.lost]
    # So that the scheduler sends no job to be parked. They come back when the turn comes.
    earmarked = pool.earmarked
    each = Counter(pool.layout.cells(pool.free & ~earmarked))
    held = sum(run.count for run in runs) + sum(pool.expected.values())
    values = {pool.name: each.total() + held + len(pool.unrecorded)}
    booked = pool.layout.mask(cell for run in runs for cell in run.cells)
    each.update(pool.layout.cells(booked & ~earmarked))
    names = PoolNames(pool.name)
    values |= {names.cell(cell): each[cell] for cell in cells_with_consumables(pool.settings)}
    return {(GLOBAL, name): str(value) for name, value in values.items()}


class Mirror:
    def __init__(self, rules: LeaseRules, pools: list[PoolState]) -> None:
        self._rules, self._pools = rules, pools
        self._writer = capacities.Writer(LEAST_GAP, RETRY_EVERY)
        self._stirred = asyncio.Event()
        self._wake_wanted = False
        rules.listeners.append(lambda _: self._stirred.set())

    def wake_scheduler(self) -> None:
        self._wake_wanted = True
        self._stirred.set()

    async def run(self) -> None:
        while True:
            self._stirred.clear()
            if self._wake_wanted:
                self._wake_wanted = False
                self._writer.owe_trigger()
            by_pool = {pool: capacities_of(pool) for pool in self._pools}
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

    def _post(self, pool: PoolState, refusals: dict[str, str]) -> None:
        """`refusals` are by complex."""
        first = next(iter(refusals.values()), None)
        self._rules.set_trouble(
            pool, Code.MIRROR_FAILED, first and f"cannot tell Grid Engine: {first}"
        )
        if pool.in_force != (pool.name not in refusals):
            pool.in_force = pool.name not in refusals
            self._rules.changed(pool)
