"""One try of a timer: its handler and its end, in one transaction.

The handler is called with no lock on the timer's row. The timer's end is then written only if the
row is still as it was read, and otherwise the handler's writes are rolled back with it. So of a
run, a cancel, a replacement and a second run by a stale worker, the first to commit wins, and
neither the registry nor the fence has a part in that.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from elasticpy.context import ShardContext, control_of
from elasticpy.core.attempt import Cause, Raised
from elasticpy.core.time.durations import format_duration
from elasticpy.data.database.refusals import collided
from elasticpy.data.database.unbroken import Unbroken
from elasticpy.data.fence import sql as fence_sql
from elasticpy.data.fence.statements import Statements
from elasticpy.data.timers.cutoff import Cutoff, Spare
from elasticpy.data.timers.failures import CUT_SHORT, Failures
from elasticpy.data.timers.locks import RunLocks
from elasticpy.data.timers.records import Rehearsal, StoredTimer, TimerInHand, TimerRow
from elasticpy.data.timers.table import TimerTable
from elasticpy.data.timers.timers import RunningTimer, running
from elasticpy.errors import ElasticpyError, Fail
from elasticpy.execution.endings import ending_of
from elasticpy.execution.processes.runner import RunnerLink

_TRIES = 3
_READ = re.compile(r"\s*SELECT\b", re.I)

Handle = Callable[[StoredTimer, Any], object]


class _Overtaken(BaseException):
    """Someone else has changed the timer, or is changing it."""


class Tries:
    """Owns one run's open transaction, its locks and its tally, on the handler's thread."""

    def __init__(
        self,
        ctx: ShardContext,
        table: TimerTable,
        failures: Failures,
        handle: Handle,
        idle_ms: int,
        rehearsal: Rehearsal | None,
        spare: Spare | None,
    ) -> None:
        self._ctx, self._table, self._handle = ctx, table, handle
        self._idle_ms, self._rehearsal = idle_ms, rehearsal
        self._control, self._database = control_of(ctx), table.database
        self._now = rehearsal.now if rehearsal else None
        link = self._control.link
        self._announce = link.announce if isinstance(link, RunnerLink) else lambda timer: None
        self._locks = RunLocks(ctx, table)
        self._failures = failures
        self._cutoff = Cutoff(ctx, self._locks.mark, spare if table.dialect.is_marked else None)
        self._calls = 0
        self._ran = 0
        self._latest = 0
        self._late = math.inf
        self._row: TimerRow | None = None
        """The timer whose handler has been called in the open transaction."""
        self._tx: Any = None
        self._driver: object = None

    @property
    def any_begun(self) -> bool:
        return self._calls > 0

    @contextmanager
    def opened(self, late: float) -> Iterator[None]:
        """A timer that begins `late` has waited for the database, and gets the timeout anew."""
        self._late = late
        try:
            if not self._rehearsal:  # A test's one transaction would keep the lock of every timer.
                self._locks.begin()
            with self._cutoff.watching():
                yield
        finally:
            self.put_down()
            self._locks.end()
            if self._ran:
                self._ctx.log.info("timers.ran", count=self._ran, lateness=self._latest / 1000)

    def put_down(self) -> None:
        """Tells a runner's worker that no timer is in hand."""
        self._announce(None)

    def note(self, row: TimerRow, now: int) -> bool:
        def note() -> bool:
            self._locks.take(row)
            self._control.raise_if_cancelled()
            return self._failures.interrupt(row, now, f"it is running, or {CUT_SHORT}")

        return self._table.apart(note)

    def attempt_noted(self, row: TimerRow) -> bool:
        """Takes the note back if the handler is never called, as when a pooler keeps us waiting."""
        calls = self._calls
        try:
            self._announce(TimerInHand(row, row.interruptions + 1, self._locks.mark, begun=False))
            self._table.relocate(row)
            return self.attempt(row, noted=True)
        finally:
            if self._calls == calls:
                self._failures.take_back(row, self._locks)

    def read_if_free(self, row: TimerRow) -> tuple[TimerRow, int] | None:
        def read() -> tuple[TimerRow, int] | None:
            self._locks.take(row)
            return self._table.read(row, self._idle_ms, lock=True)

        return self._table.apart(read)

    def attempt(self, listed: TimerRow, *, noted: bool = False) -> bool:
        """False if the timer was left as it is."""
        for tries in range(_TRIES):
            self._row = None
            try:
                self._transact(listed, noted=noted, again=tries > 0)
                return True
            except _Overtaken:
                if self._row or tries == _TRIES - 1 or not self._table.relocate(listed):
                    return False
            except BaseException as error:
                if hasattr(self._tx, "in_transaction"):
                    self._tx.rollback()  # SQLAlchemy needs it after a commit that failed.
                # A frozen worker wakes to a closed connection, which is no fault of the timer.
                cause = self._control.link.cause()
                if cause is None and collided(error) and tries < _TRIES - 1:
                    continue
                if cause is Cause.TIMEOUT and self._row:
                    self._locks.end()
                    self._failures.time_out(self._row, error)
                elif not cause and self._row and not isinstance(error, KeyboardInterrupt):
                    return self._raised(self._row, error)
                self._control.raise_if_cancelled()
                raise
        raise AssertionError

    def _transact(self, listed: TimerRow, *, noted: bool, again: bool) -> None:
        table, dialect, found = self._table, self._table.dialect, None
        # Apart from the handler's transaction, which must lock no row that it did not ask for.
        if not (dialect.limit_idling or (found := self.read_if_free(listed))):
            raise _Overtaken
        with self._database.block() as tx:
            if again and dialect.one_writer:
                table.write_nothing()
            named, at = self._locks.for_handler(listed), table.address_of(listed)
            found = found or table.read(listed, self._idle_ms, lock=False, named=named, at=at)
            if not found:
                raise _Overtaken
            row, now = found
            for statement in dialect.begin_timer:
                table.run(statement)
            if not again and time.monotonic() > self._late:
                self._control.link.renew_timeout()
                self._control.raise_if_cancelled()
            with self._cutoff.armed():
                self._calls += 1
                # From here on, an error is the timer's: so is a row that cannot be understood.
                self._row, self._tx, self._driver = row, tx, getattr(tx, "connection", None)
                self._row = row = row if noted else row.caught_up(self._ctx.job, now)
                timer = row.timer()
                self._announce(TimerInHand(row, row.interruptions + noted, self._locks.mark))
                self._call(row, timer, tx)
                for statement in dialect.end_timer:
                    table.run(statement)
            # A handler that saw ctx.cancelled may have returned with its work half done.
            self._control.raise_if_cancelled()
        self._ran += 1
        self._latest = max(self._latest, now - row.due)
        if self._rehearsal:
            self._rehearsal.timers.append(timer)

    def _call(self, row: TimerRow, timer: StoredTimer, tx: Any) -> None:
        table, database = self._table, self._database
        sent, unbroken = Statements(fence_sql.dialect_of(database.dialect)), Unbroken(database)
        to_begin, receipt = table.dialect.one_writer, None

        def check(sql: str) -> None:
            nonlocal to_begin
            sent.check(sql)
            # Python's sqlite3 begins no transaction for some writes, which would then commit.
            if to_begin and not _READ.match(sql):
                to_begin = False
                if database.autocommits():
                    table.write_nothing()
            unbroken.check(sql)

        def has_ended() -> bool:
            return receipt is not None and table.holds(*receipt)

        def end() -> None:
            if not table.replace(row, row.following(self._ctx.job), at=table.address_of(row)):
                raise _Overtaken

        def end_early(callers: TimerTable) -> bool:
            nonlocal receipt
            if receipt is None or not has_ended():
                end()
                receipt = table.leave_receipt(row)
            return callers.holds(*receipt)

        before = running.set(
            RunningTimer(self._ctx.job, row.timer_key, end_early, self._now, table.serializable)
        )
        try:
            with database.watching(check), _kept_open(tx, row.timer_key):
                self._handle(timer, tx)
        finally:
            running.reset(before)
        database.flush()
        unbroken.check()
        if receipt and has_ended():
            table.delete(receipt.key)
        else:
            end()

    def _raised(self, row: TimerRow, error: BaseException) -> bool:
        if self._rehearsal and isinstance(error, AssertionError):
            self._rehearsal.errors.append(error)
            raise error
        if self._disconnected(error):
            self._locks.end()
            self._table.apart(
                lambda: self._failures.interrupt(row, self._table.now(), f"it {CUT_SHORT}")
            )
            raise ElasticpyError(
                f"The connection ended while timer {row.timer_key} ran. If its handler sends "
                f"nothing through tx for {format_duration(self._idle_ms)}, raise the job's idle."
            ) from error
        ending = ending_of(error)
        raised = ending if isinstance(ending, Raised) else Raised(repr(error))
        return self._failures.fail(row, raised, error)

    def _disconnected(self, error: BaseException) -> bool:
        if hasattr(error, "connection_invalidated"):
            return bool(error.connection_invalidated)
        # Django connects anew when it cannot roll back.
        return hasattr(self._tx, "alias") and self._tx.connection is not self._driver


@contextmanager
def _kept_open(tx: Any, key: str) -> Iterator[None]:
    """Refuses `close`, since the timer's failure and the run's other timers need the connection.

    Neither SQLAlchemy nor Django has a hook that comes before it.
    """

    def refuse() -> None:
        raise Fail(
            f"The handler of timer {key} closed tx, as `with tx:` does. "
            "Use tx as it is: it commits when the handler returns."
        )

    tx.close = refuse
    try:
        yield
    finally:
        del tx.close
