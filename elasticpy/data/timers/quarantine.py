"""A timer that has been cut short again and again has its last try with no other in its process.

A crash does not say which of the timers that were running caused it. So a timer is given up only
when it has crashed by itself. Nobody waits here, since that would count towards a timeout: a timer
that is turned away stays due, and a later run asks again.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from elasticpy.core.settling import MAX_FAILOVERS
from elasticpy.data.timers.records import TimerRow

# A timer may hang, so none is waited for without end. A suspect is one that has been cut short.
_WAIT = 30.0
_WAIT_OF_SUSPECTS = 600.0
# A timer that has not asked again by then has been cancelled, or its shard has moved.
_ASKS_AGAIN_IN = 5.0


class _Booking(NamedTuple):
    timer: int
    since: float
    lapses: float


class Quarantine:
    """Owns which timers are being tried in this process, for all jobs and threads."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._inside: list[tuple[TimerRow, float]] = []
        """Each with the time at which it began."""
        self._booking: _Booking | None = None
        """That of a last try which waits for the others to end, or which runs."""

    @contextmanager
    def admit(self, row: TimerRow) -> Iterator[bool]:
        with self._lock:
            now = self._clock()
            if admitted := self._admits(row, now):
                self._inside.append((row, now))
        try:
            yield admitted
        finally:
            if admitted:
                with self._lock:
                    self._inside.remove((row, now))
                    if self._booking and self._booking.timer == row.identity:
                        self._booking = None

    def is_closed(self) -> bool:
        return self._keeps_out(_WAIT)

    def _keeps_out(self, wait: float) -> bool:
        booking = self._booking
        return booking is not None and self._clock() < min(booking.lapses, booking.since + wait)

    def _admits(self, row: TimerRow, now: float) -> bool:
        booked = self._booking if self._booking and self._booking.timer == row.identity else None
        if not booked and self._keeps_out(_wait_of(row)):
            return False
        if not is_last_try(row):
            return True
        since = booked.since if booked else now
        if any(now < min(since, began) + _wait_of(other) for other, began in self._inside):
            self._booking = _Booking(row.identity, since, now + _ASKS_AGAIN_IN)
            return False
        self._booking = _Booking(row.identity, now, math.inf)
        return True


def is_last_try(row: TimerRow) -> bool:
    return row.interruptions == MAX_FAILOVERS - 1


def _wait_of(row: TimerRow) -> float:
    return _WAIT_OF_SUSPECTS if row.interruptions else _WAIT


OF_THIS_PROCESS = Quarantine()
