"""What becomes of a timer whose try did not succeed: a back-off, or at last a failure."""

import random
from contextlib import suppress

from elasticpy.context import ShardContext, control_of
from elasticpy.core.attempt import Raised
from elasticpy.core.settling import retry_delay
from elasticpy.core.time.durations import format_duration
from elasticpy.data.timers.locks import RunLocks
from elasticpy.data.timers.records import Rehearsal, TimerRow
from elasticpy.data.timers.table import TimerTable
from elasticpy.errors import ElasticpyError, Fail
from elasticpy.text.wording import count

CUT_SHORT = "was cut short by a crash, a lost connection, a cancel or the end of --grace"


class Failures:
    """Owns the timers that one run has given up, on the handler's thread.

    Its methods say whether they changed the row.
    """

    def __init__(
        self, ctx: ShardContext, table: TimerTable, rehearsal: Rehearsal | None = None
    ) -> None:
        config = control_of(ctx).facts.config
        assert config
        self._ctx, self._table, self._config, self._rehearsal = ctx, table, config, rehearsal
        self._failed: list[tuple[str, str, BaseException | None]] = []

    def raise_if_any(self) -> None:
        if self._failed:
            key, reason, error = self._failed[0]
            more = f" and {count(len(self._failed) - 1, 'other')}" if self._failed[1:] else ""
            raise Fail(f"timer {key}{more} failed: {reason}") from error

    def interrupt(self, row: TimerRow, now: int, error: str) -> bool:
        """In the caller's transaction.

        It overtakes no other try, or two deployments with no locks would void each other's.
        """
        later = now + (self._config.retry_backoff << row.interruptions)
        new = row._replace(interruptions=row.interruptions + 1, run_at=later, error=error)
        return self._table.replace(row, new, overtake=False)

    def take_back(self, row: TimerRow, locks: RunLocks) -> bool:
        """The note of a try whose handler was never called. If that fails, the note stays."""

        def undo() -> bool:
            locks.take(row)  # Else the note may be that of another deployment's try.
            return self._table.replace(row, row, overtake=False, noted=row.interruptions + 1)

        with suppress(Exception):
            return self._table.apart(undo)
        return False

    def time_out(
        self, row: TimerRow, error: BaseException | None, noted: int | None = None
    ) -> bool:
        limit = format_duration(self._config.timeout or 0)
        return self.fail(row, Raised(f"timed out after {limit}"), error, noted)

    def fail(
        self, row: TimerRow, ending: Raised, error: BaseException | None, noted: int | None = None
    ) -> bool:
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

        def record() -> bool:
            if delay is None:
                return self._table.replace(row, new, noted=noted)
            run_at = self._table.now() + (0 if self._rehearsal else delay)
            return self._table.replace(row, new._replace(run_at=run_at), noted=noted)

        recorded = self._table.apart(record)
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
