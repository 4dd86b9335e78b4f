"""Waiting on a condition, with a deadline."""

import time


def wait_until(condition, what="the condition", timeout=60):
    """Calls `condition` until it returns something truthy, and returns that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what}; the last answer was {value!r}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value
