"""A timer that has been cut short again and again has its last try with no other in its worker.

A crash does not say which of the timers that were running caused it. So a timer is given up only
when it has crashed by itself. One in a runner brings down no other, and asks only for its last try.

Nobody waits here, since that would count towards a timeout: a timer that is turned away stays due,
and a later run asks again.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from elasticpy.core.settling import MAX_FAILOVERS

# A timer may hang, so none is waited for without end. A suspect is one that has been cut short.
_WAIT = 30.0
_WAIT_OF_SUSPECTS = 600.0
# A timer that has not asked again by then has been cancelled, or its shard has moved.
_ASKS_AGAIN_IN = 5.0
# Long enough for every shard to have a run.
_BETWEEN_LAST_TRIES = 3.0
_MOST_REMEMBERED = 10_000


class Try(NamedTuple):
    timer: int
    interruptions: int

    @property
    def is_last(self) -> bool:
        return self.interruptions == MAX_FAILOVERS - 1

    @property
    def wait(self) -> float:
        """For how long it waits for a last try, and a last try for it."""
        return _WAIT_OF_SUSPECTS if self.interruptions else _WAIT


class _Booking(NamedTuple):
    holder: Try
    since: float
    lapses: float


class Quarantine:
    """Owns which timers are being tried in this process, for all jobs and threads."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._inside: list[tuple[Try, float]] = []
        """Each with the time at which it began."""
        self._booking: _Booking | None = None
        """That of a last try which waits for the others to end, or which runs."""
        self._bookable_from = -math.inf
        self._outlived: deque[int] = deque(maxlen=_MOST_REMEMBERED)

    def outlive(self, timer: int) -> None:
        """Its runner died and the worker did not, so it is no victim, and none need wait for it."""
        with self._lock:
            self._outlived.append(timer)

    def has_outlived(self, timer: int) -> bool:
        with self._lock:
            return timer in self._outlived

    @contextmanager
    def admit(self, asker: Try) -> Iterator[bool]:
        with self._lock:
            now = self._clock()
            if admitted := self._admits(asker, now):
                self._inside.append((asker, now))
        try:
            yield admitted
        finally:
            if admitted:
                self._leave(asker, now)

    def is_closed(self) -> bool:
        return self._keeps_out(_WAIT)

    def _keeps_out(self, wait: float) -> bool:
        booking = self._booking
        return booking is not None and self._clock() < min(booking.lapses, booking.since + wait)

    def _admits(self, asker: Try, now: float) -> bool:
        booking = self._booking
        booked = booking if booking and booking.holder == asker and now < booking.lapses else None
        if not booked and self._keeps_out(asker.wait):
            return False
        if not asker.is_last:
            return True
        if now < self._bookable_from:
            return False
        since = booked.since if booked else now
        if any(now < min(since, began) + other.wait for other, began in self._inside):
            self._booking = _Booking(asker, since, now + _ASKS_AGAIN_IN)
            return False
        self._booking = _Booking(asker, now, math.inf)
        return True

    def _leave(self, asker: Try, began: float) -> None:
        with self._lock:
            self._inside.remove((asker, began))
            if self._booking and self._booking.holder == asker:
                self._booking, self._bookable_from = None, self._clock() + _BETWEEN_LAST_TRIES


OF_THIS_PROCESS = Quarantine()
