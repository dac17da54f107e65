"""An event loop that never sleeps: where it would wait, its clock jumps ahead."""

import asyncio
import selectors
from contextlib import ExitStack, closing
from unittest.mock import patch

START = 1_800_000_000.0


class _Selector(selectors.DefaultSelector):
    now = 0.0
    steps = 0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        # Each step takes a moment, as it does on a real machine.
        self.now += max(timeout, 1e-5)
        self.steps += 1
        return []


def run(main):
    """Runs the coroutine function `main`. Returns its result, and the number of steps."""
    selector = _Selector()
    clocks = {
        "time.time": lambda: START + selector.now,
        "time.monotonic": lambda: selector.now,
        "time.clock_gettime": lambda _: selector.now,
        "loadsensors.gridengine.capacities.monotonic": lambda: selector.now,
    }
    with ExitStack() as stack:
        for name, clock in clocks.items():
            stack.enter_context(patch(name, clock))
        loop = stack.enter_context(closing(asyncio.SelectorEventLoop(selector)))
        try:
            return loop.run_until_complete(main()), selector.steps
        finally:
            while tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
