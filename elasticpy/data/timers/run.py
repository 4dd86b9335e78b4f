"""One run of a timers job: a shard's due timers, each in a transaction of its own.

The handler is called with no lock on the timer's row. The timer's end is then written only if the
row is still as it was read, and otherwise the handler's writes are rolled back with it. So of a
run, a cancel, a replacement and a second run by a stale worker, the first to commit wins, and
neither the registry nor the fence has a part in that.
"""

import math
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from elasticpy.context import ShardContext, control_of
from elasticpy.core.attempt import Cause, Raised
from elasticpy.core.settling import MAX_FAILOVERS, retry_delay
from elasticpy.core.time.durations import format_duration
from elasticpy.core.timers import intake
from elasticpy.data.database.port import Database
from elasticpy.data.database.refusals import collided
from elasticpy.data.fence import sql as fence_sql
from elasticpy.data.fence.block import LONGEST_IDLE_MS
from elasticpy.data.fence.statements import Statements
from elasticpy.data.timers.orphans import Marks, TimerInHand, end_query
from elasticpy.data.timers.records import StoredTimer, TimerRow
from elasticpy.data.timers.sql import FORMAT
from elasticpy.data.timers.table import TimerTable
from elasticpy.data.timers.timers import RunningTimer, running
from elasticpy.errors import ConfigError, ElasticpyError, Fail
from elasticpy.execution.endings import ending_of
from elasticpy.execution.processes.runner import RunnerLink
from elasticpy.execution.standalone import LocalAttempt
from elasticpy.text.wording import count

_PAGE = 200
_TRIES = 3
_USUAL_IDLE = 30_000
_CUT_SHORT = "its process died, was killed or lost its connection while it ran"
# Python's sqlite3 begins a transaction before these writes only. Any other would commit by itself.
_SAFE_ON_SQLITE = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE|REPLACE)\b", re.I)


class _Overtaken(BaseException):
    """Someone else has changed the timer, or is changing it."""


class Rehearsal:
    """Owns what a test learns of a run at its chosen time, in which no retry waits."""

    def __init__(self, now: int) -> None:
        self.now = now
        self.timers: list[StoredTimer] = []
        self.errors: list[BaseException] = []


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
        self._marks = Marks(ctx, self._table, link) if isinstance(link, RunnerLink) else None
        self._ran = 0
        self._latest = 0
        self._failed: list[tuple[str, str, BaseException | None]] = []
        self._too_new: TimerRow | None = None
        self._row: TimerRow | None = None
        """The timer whose handler has been called in the open transaction."""
        self._tx: Any = None
        self._driver: object = None

    def go(self) -> None:
        """Fails if a timer has failed for good, which is how that is alerted and recorded."""
        try:
            self._begin()
            self._work()
        finally:
            if self._marks:
                self._marks.end_run()
            with suppress(Exception):
                self._run_all(self._table.dialect.end_run)
            if self._ran:
                self._ctx.log.info("timers.ran", count=self._ran, lateness=self._latest / 1000)
        if self._failed:
            key, reason, error = self._failed[0]
            more = f" and {count(len(self._failed) - 1, 'other')}" if self._failed[1:] else ""
            raise Fail(f"timer {key}{more} failed: {reason}") from error
        if self._too_new:
            self._too_new.checked()

    def follow_up(self, left: TimerInHand) -> None:
        """In the worker: does what a runner that died in the middle of a timer could not."""
        end_query(self._ctx, self._table, left.mark)
        if self._control.link.seen() is Cause.TIMEOUT:
            self._time_out(left.row, None)

    def _time_out(self, row: TimerRow, error: BaseException | None) -> None:
        limit = format_duration(self._config.timeout or 0)
        self._fail(row, Raised(f"timed out after {limit}"), error)

    def _begin(self) -> None:
        with self._database.transaction():
            self._table.write_nothing()
            if self._database.autocommits():
                raise ConfigError(
                    "The engine is in autocommit mode, so a handler's writes could not commit "
                    "with its timer's end. Give Timers an engine without that isolation_level."
                )
        self._run_all(self._table.dialect.begin_run)
        if self._marks:
            self._marks.begin_run()

    def _run_all(self, statements: tuple[str, ...]) -> None:
        idle_seconds = math.ceil(self._idle_ms / 1000)
        for statement in statements:
            with self._database.transaction():
                self._table.run(statement, idle_seconds=idle_seconds)

    def _work(self) -> None:
        ctx, table = self._ctx, self._table
        # With no worker there is no next run, so it goes on until nothing is due.
        alone = isinstance(self._control.link, LocalAttempt)
        deadline = math.inf if alone else time.monotonic() + intake(self._config) / 1000
        passed = 0
        while True:
            with self._database.transaction():
                page = table.due(ctx.shard, ctx.total, passed, _PAGE, self._idle_ms)
            for row in page:
                self._control.raise_if_cancelled()
                if self._control.link.wants_stream_end():
                    return
                if row.format > FORMAT:
                    self._too_new, passed = row, passed + 1
                    continue
                wary = row.interruptions or self._control.facts.follows_trouble
                passed += not (self._attempt_warily if wary else self._attempt)(row)
                if self._marks:
                    self._marks.end_timer()
                if time.monotonic() >= deadline:
                    return
            if not page or (len(page) < _PAGE and not alone):
                return

    def _attempt_warily(self, listed: TimerRow) -> bool:
        """Records an interruption beforehand, which any other outcome then overwrites.

        So a timer that kills its process, or hangs until that is killed, backs off and at last
        fails. It costs a second commit, which only the run after a broken one pays.
        """
        with self._database.transaction():
            found = self._table.read(listed, self._idle_ms, lock=True)
        if not found:
            return False
        row, now = found
        with suppress(ElasticpyError, ValueError):
            row = row.caught_up(self._ctx.job, now)
        if row.interruptions >= MAX_FAILOVERS:
            return self._fail(row, Raised(f"{_CUT_SHORT}, again and again", final=True), None)
        noted = self._interrupt(row, now, f"it is running, or {_CUT_SHORT}")
        return noted and self._attempt(row, caught_up=True)

    def _attempt(self, listed: TimerRow, *, caught_up: bool = False) -> bool:
        """False if the timer was left as it is."""
        for tries in range(_TRIES):
            self._row = None
            try:
                self._transact(listed, caught_up=caught_up, again=tries > 0)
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
                    self._time_out(self._row, error)
                elif not cause and self._row and not isinstance(error, KeyboardInterrupt):
                    return self._raised(self._row, error)
                self._control.raise_if_cancelled()
                raise
        raise AssertionError

    def _transact(self, listed: TimerRow, *, caught_up: bool, again: bool) -> None:
        table, dialect, found = self._table, self._table.dialect, None
        if not dialect.limit_idling:
            # Apart from the handler's transaction, which must hold no lock that it did not take.
            with self._database.transaction():
                if not (found := table.read(listed, self._idle_ms, lock=True)):
                    raise _Overtaken
        with self._database.block() as tx:
            if again and dialect.one_writer:
                table.write_nothing()
            if not (found := found or table.read(listed, self._idle_ms, lock=False)):
                raise _Overtaken
            row, now = found
            for statement in dialect.begin_timer:
                table.run(statement)
            # From here on, an error is the timer's: so is a row that cannot be understood.
            self._row, self._tx, self._driver = row, tx, getattr(tx, "connection", None)
            self._row = row = row if caught_up else row.caught_up(self._ctx.job, now)
            timer = row.timer()
            if self._marks:
                self._marks.begin_timer(row)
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
            with self._database.transaction():
                now = self._table.now()
            self._interrupt(row, now, _CUT_SHORT)
            raise ElasticpyError(
                f"The connection ended while timer {row.timer_key} ran. If its handler sends "
                f"nothing through tx for {format_duration(self._idle_ms)}, raise the job's idle."
            ) from error
        ending = ending_of(error)
        return self._fail(row, ending if isinstance(ending, Raised) else Raised(repr(error)), error)

    def _disconnected(self, error: BaseException) -> bool:
        if hasattr(error, "connection_invalidated"):
            return bool(error.connection_invalidated)
        # Django connects anew when it cannot roll back.
        return hasattr(self._tx, "alias") and self._tx.connection is not self._driver

    def _interrupt(self, row: TimerRow, now: int, error: str) -> bool:
        """It overtakes no other try, or two deployments would void each other's without end."""
        later = now + (self._config.retry_backoff << row.interruptions)
        new = row._replace(interruptions=row.interruptions + 1, run_at=later, error=error)
        with self._database.transaction():
            return self._table.replace(row, new, overtake=False)

    def _fail(self, row: TimerRow, ending: Raised, error: BaseException | None) -> bool:
        delay = retry_delay(ending, self._config, row.failures, random.random())
        # PostgreSQL cannot store a NUL.
        reason = ending.reason.replace("\0", "\\0")
        new = row._replace(failures=row.failures + 1, error=reason)
        if delay is None:
            new = new._replace(run_at=None)
            # A zone or a cron that this worker cannot read leaves the timer with no next time.
            with suppress(ElasticpyError):
                new = row.following(self._ctx.job) or new
            new = new._replace(failed=row.due, error=reason)
        with self._database.transaction():
            if delay is not None:
                new = new._replace(run_at=self._table.now() + (0 if self._rehearsal else delay))
            recorded = self._table.replace(row, new)
        log = self._ctx.log.bind(
            key=row.timer_key, attempt=row.failures + row.interruptions + 1, reason=reason
        )
        if not recorded:
            # It was cancelled or replaced meanwhile, or the error came after its commit.
            log.warning("timer.failed", recorded=False, exception=ending.traceback)
            return False
        if delay is not None:
            log.warning("timer.failed", retry_in=delay / 1000, exception=ending.traceback)
            return True
        log.warning("timer.failed", exception=ending.traceback)
        self._failed.append((row.timer_key, reason, None if self._failed else error))
        if self._rehearsal and error:
            self._rehearsal.errors.append(error)
        return True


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
