"""Nothing can stop a thread, but its connection can be ended, which frees the rows that it holds.

A handler that was waiting in a query then wakes with an error. Nothing is lost by that, since the
transaction of an attempt that must stop is always rolled back.

SQLite has no such connection. To interrupt its query would also break the rollback that follows.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial

from elasticpy.context import ShardContext, control_of
from elasticpy.data.database.port import Database
from elasticpy.data.timers.locks import end_query, tell_of_query_left
from elasticpy.data.timers.table import TimerTable

# A handler that looks at ctx.cancelled has stopped by then. One that does not is not yet run.stuck.
_PATIENCE = 0.2
_COMPLAIN_AFTER = 15

Spare = Callable[[], AbstractContextManager[Database]]
"""Gives any thread a second connection. A task has none, since it is cancelled instead."""


class Cutoff:
    """Owns the thread that ends one run's connection, while a handler keeps it from stopping."""

    def __init__(self, ctx: ShardContext, mark: int, spare: Spare | None) -> None:
        self._ctx, self._control = ctx, control_of(ctx)
        self._mark, self._spare = mark, spare
        self._rung = threading.Lock()
        """Taken for good by the first ring, which may come on any thread."""
        self._cutting = threading.Lock()
        self._armed = False

    def watching(self) -> AbstractContextManager[object]:
        return self._control.link.alarm(self._ring) if self._spare else nullcontext()

    @contextmanager
    def armed(self) -> Iterator[None]:
        """No cut comes after this, when the same connection records the timer's failure."""
        self._armed = True
        try:
            if self._rung.locked():
                self._control.raise_if_cancelled()
            yield
        finally:
            with self._cutting:
                self._armed = False

    def _ring(self) -> None:
        if self._rung.acquire(blocking=False):
            _later(_PATIENCE, self._cut)

    def _cut(self) -> None:
        if not (self._spare and self._armed):
            return
        # A pooler that is full may keep us waiting without a word.
        waited = TimeoutError(f"no second connection has answered in {_COMPLAIN_AFTER} s")
        complaint = _later(_COMPLAIN_AFTER, partial(self._tell, waited))
        try:
            with self._spare() as database:
                end_query(self._ctx, TimerTable(database, self._ctx.job), self._mark, self._held)
        except Exception as error:
            self._tell(error)
        finally:
            complaint.cancel()

    def _tell(self, error: Exception) -> None:
        if self._armed:
            tell_of_query_left(self._ctx, error)

    @contextmanager
    def _held(self) -> Iterator[bool]:
        with self._cutting:
            yield self._armed


def _later(seconds: float, call: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, call)
    timer.daemon = True
    with suppress(RuntimeError):  # No thread is to be had, and this one may be the loop's.
        timer.start()
    return timer
