"""Tests wait for a condition with a deadline, never for a fixed time."""

import time

#: A look at a cell starts six programs, so the tests raise this. The benchmarks time their waits.
longest_pause = 0.025


def wait_for(condition, seconds=20, what=""):
    """Return the first truthy value of `condition()`, or fail after `seconds`."""
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + seconds, 0.025
    while not (value := condition()):
        if time.monotonic() >= deadline:
            subject = what or getattr(condition, "__qualname__", "a condition")
            raise AssertionError(f"waited {seconds} s for {subject}; last value: {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)
    return value
