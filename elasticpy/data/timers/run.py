"""One run of a timers job: a shard's due timers, each in a transaction of its own.

The handler is called with no lock on the timer's row. The timer's end is then written only if the
row is still as it was read, and otherwise the handler's writes are rolled back with it. So of a
run, a cancel, a replacement and a second run by a stale worker, the first to commit wins, and
neither the registry nor the fence has a part in that.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from elasticpy.context import ShardContext, control_of
from elasticpy.core.attempt import Cause, Raised
from elasticpy.core.settling import MAX_FAILOVERS
from elasticpy.core.time.durations import format_duration
from elasticpy.core.timers import intake
from elasticpy.data.database.port import Database
from elasticpy.data.database.refusals import collided
from elasticpy.data.fence import sql as fence_sql
from elasticpy.data.fence.block import LONGEST_IDLE_MS
from elasticpy.data.fence.statements import Statements
from elasticpy.data.timers.failures import Failures
from elasticpy.data.timers.locks import RunLocks
from elasticpy.data.timers.records import Rehearsal, StoredTimer, TimerInHand, TimerRow
from elasticpy.data.timers.sql import FORMAT
from elasticpy.data.timers.table import TimerTable
from elasticpy.data.timers.timers import RunningTimer, running
from elasticpy.errors import ConfigError, ElasticpyError, Fail
from elasticpy.execution.endings import ending_of
from elasticpy.execution.processes.runner import RunnerLink
from elasticpy.execution.quarantine import OF_THIS_PROCESS, Try
from elasticpy.execution.standalone import LocalAttempt

_PAGE = 200
_TRIES = 3
_USUAL_IDLE = 30_000
_OVERDUE = 10_000
_CUT_SHORT = "was cut short by a crash, a lost connection, a cancel or the end of --grace"
_LAST_TRY = "It has been cut short again and again, and fails if this try is too."
_WAITING = "It is due, but another connection holds it, or it waits for a timer's last try."
# Python's sqlite3 begins a transaction before these writes only. Any other would commit by itself.
_SAFE_ON_SQLITE = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE|REPLACE)\b", re.I)


class _Overtaken(BaseException):
    """Someone else has changed the timer, or is changing it."""


class TimerRun:
    """Owns one run's connection and its tally, on the handler's thread."""

    def __init__(
        self,
        ctx: ShardContext,
        database: Database,
        handle: Callable[[StoredTimer, Any], object],
        idle_ms: int | None,
        rehearsal: Rehearsal | None,
    ) -> None:
        self._ctx, self._database, self._handle = ctx, database, handle
        self._control = control_of(ctx)
        config = self._control.facts.config
        assert config
        self._config = config
        self._idle_ms = idle_ms or min(max(_USUAL_IDLE, config.timeout or 0), LONGEST_IDLE_MS)
        self._rehearsal = rehearsal
        self._now = rehearsal.now if rehearsal else None
        self._table = TimerTable(database, ctx.job, self._now)
        self._statements = Statements(fence_sql.dialect_of(database.dialect))
        link = self._control.link
        self._announce = link.announce if isinstance(link, RunnerLink) else lambda timer: None
        self._locks = RunLocks(ctx, self._table)
        # With no worker there is no next run, to which it could leave a timer that is due.
        self._only_run = isinstance(link, LocalAttempt)
        self._ran = 0
        self._latest = 0
        self._failures = Failures(ctx, self._table, rehearsal)
        self._too_new: TimerRow | None = None
        self._left: TimerRow | None = None
        self._row: TimerRow | None = None
        """The timer whose handler has been called in the open transaction."""
        self._tx: Any = None
        self._driver: object = None

    def go(self, began: float) -> None:
        """Fails if a timer has failed for good, which is how that is alerted and recorded.

        `began` is from before the connection was made, as the run's timeout is.
        """
        try:
            self._begin()
            self._work(began)
        finally:
            self._announce(None)
            self._locks.end()
            with suppress(Exception):
                self._run_all(self._table.dialect.end_run)
            if self._ran:
                self._ctx.log.info("timers.ran", count=self._ran, lateness=self._latest / 1000)
        if self._left and self._tx is None:
            self._ctx.log.info("timer.waiting", key=self._left.timer_key, message=_WAITING)
        self._failures.raise_if_any()
        if self._too_new:
            self._too_new.checked()

    def _begin(self) -> None:
        with self._database.transaction():
            self._table.write_nothing()
            if self._database.autocommits():
                raise ConfigError(
                    "The engine is in autocommit mode, so a handler's writes could not commit "
                    "with its timer's end. Give Timers an engine without that isolation_level."
                )
        self._run_all(self._table.dialect.begin_run)
        if not self._rehearsal:  # A test's one transaction would keep the lock of every timer.
            self._locks.begin()

    def _run_all(self, statements: tuple[str, ...]) -> None:
        idle_seconds = math.ceil(self._idle_ms / 1000)
        for statement in statements:
            with self._database.transaction():
                self._table.run(statement, idle_seconds=idle_seconds)

    def _work(self, began: float) -> None:
        ctx, table = self._ctx, self._table
        window = self._window()
        # However long it took to connect, the run gets as far as one timer.
        deadline, passed = time.monotonic() + window, 0
        while True:
            page = table.apart(
                partial(table.due, ctx.shard, ctx.total, passed, _PAGE, self._idle_ms)
            )
            for row in page:
                self._control.raise_if_cancelled()
                if self._control.link.wants_stream_end():
                    return
                if row.format > FORMAT:
                    self._too_new, passed = row, passed + 1
                    continue
                if self._take_on(row):
                    deadline = began + window
                else:
                    self._left, passed = self._left or row, passed + 1
                self._announce(None)
                if time.monotonic() >= deadline:
                    return
            if not (page if self._only_run else len(page) == _PAGE):
                return
            if not self._only_run and OF_THIS_PROCESS.is_closed():
                return

    def _window(self) -> float:
        """For how many seconds the run starts further timers."""
        if not self._only_run:
            return intake(self._config) / 1000
        timeout = None if self._rehearsal else self._config.timeout
        return timeout / 1000 / 2 if timeout else math.inf

    def _take_on(self, row: TimerRow) -> bool:
        """False if the timer was left as it is."""
        facts = self._control.facts
        if (wary := facts.follows_trouble) is None:
            # The registry may be wiped at each restart, and this timer be why there was one.
            wary = facts.fire - (row.run_at or 0) > _OVERDUE
        if wary or row.interruptions:
            return self._attempt_warily(row)
        with self._admit(Try(row.identity, 0)) as admitted:
            return admitted and self._attempt(row)

    def _admit(self, asker: Try) -> AbstractContextManager[bool]:
        if isinstance(link := self._control.link, RunnerLink):
            return nullcontext(link.admit(asker))
        return nullcontext(True) if self._only_run else OF_THIS_PROCESS.admit(asker)

    def _attempt_warily(self, listed: TimerRow) -> bool:
        """Records an interruption beforehand, which any other outcome then overwrites.

        So a timer that kills its process, or hangs until that is killed, backs off and at last
        fails. It costs a second commit, which a worker pays only in a run that follows trouble.
        """
        if not (found := self._read_if_free(listed)):
            return False
        row, now = found
        with suppress(ElasticpyError, ValueError):
            row = row.caught_up(self._ctx.job, now)
        if row.interruptions >= MAX_FAILOVERS:
            given_up = Raised(f"again and again, it {_CUT_SHORT}", final=True)
            # Its last try now counts as a failure instead.
            row = row._replace(interruptions=row.interruptions - 1)
            return self._failures.fail(row, given_up, None)
        with self._admit(this := Try(row.identity, row.interruptions)) as admitted:
            if not (admitted and self._note(row, now)):
                return False
            if this.is_last:
                self._ctx.log.warning("timer.last_try", key=row.timer_key, message=_LAST_TRY)
            return self._attempt(row, noted=True)

    def _note(self, row: TimerRow, now: int) -> bool:
        note = f"it is running, or {_CUT_SHORT}"
        return self._table.apart(
            lambda: self._locks.take(row) and self._failures.interrupt(row, now, note)
        )

    def _read_if_free(self, row: TimerRow) -> tuple[TimerRow, int] | None:
        read = partial(self._table.read, row, self._idle_ms, lock=True)
        return self._table.apart(lambda: read() if self._locks.take(row) else None)

    def _attempt(self, listed: TimerRow, *, noted: bool = False) -> bool:
        for tries in range(_TRIES):
            self._row = None
            try:
                self._transact(listed, noted=noted, again=tries > 0)
                return True
            except _Overtaken:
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
        if not (dialect.limit_idling or (found := self._read_if_free(listed))):
            raise _Overtaken
        with self._database.block() as tx:
            if again and dialect.one_writer:
                table.write_nothing()
            named = self._locks.for_handler(listed)
            if not (found := found or table.read(listed, self._idle_ms, lock=False, named=named)):
                raise _Overtaken
            row, now = found
            for statement in dialect.begin_timer:
                table.run(statement)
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
        table, early = self._table, False

        def has_ended() -> bool:
            return early and table.has_receipt(row)

        def end() -> None:
            if not table.replace(row, row.following(self._ctx.job)):
                raise _Overtaken

        def end_early(callers: TimerTable) -> bool:
            nonlocal early
            if not has_ended():
                end()
                table.leave_receipt(row)
                early = True
            return callers.has_receipt(row)

        before = running.set(RunningTimer(self._ctx.job, row.timer_key, end_early, self._now))
        try:
            with self._database.watching(self._check), _kept_open(tx, row.timer_key):
                self._handle(timer, tx)
        finally:
            running.reset(before)
        self._database.flush()
        if has_ended():
            table.drop_receipt(row)
        else:
            end()

    def _check(self, sql: str) -> None:
        self._statements.check(sql)
        one_writer = self._table.dialect.one_writer
        if one_writer and not _SAFE_ON_SQLITE.match(sql) and self._database.autocommits():
            self._table.write_nothing()

    def _raised(self, row: TimerRow, error: BaseException) -> bool:
        if self._rehearsal and isinstance(error, AssertionError):
            self._rehearsal.errors.append(error)
            raise error
        if self._disconnected(error):
            self._locks.end()
            self._table.apart(
                lambda: self._failures.interrupt(row, self._table.now(), f"it {_CUT_SHORT}")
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
