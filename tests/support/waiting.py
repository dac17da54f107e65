"""Tests wait for a condition with a deadline, never for a fixed time."""

import time


def wait_for(condition, seconds=20, what=""):
    """Return the first truthy value of `condition()`, or fail after `seconds`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() >= deadline:
            subject = what or getattr(condition, "__qualname__", "a condition")
            raise AssertionError(f"waited {seconds} s for {subject}; last value: {value!r}")
        time.sleep(0.025)
    return value
