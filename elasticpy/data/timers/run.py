"""One run of a timers job: which of a shard's due timers it tries, how warily, and how long."""

import math
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from elasticpy.context import ShardContext, control_of
from elasticpy.core.attempt import Raised
from elasticpy.core.settling import MAX_FAILOVERS
from elasticpy.core.timers import intake
from elasticpy.data.database.port import Database
from elasticpy.data.fence.block import LONGEST_IDLE_MS
from elasticpy.data.timers.cutoff import Spare
from elasticpy.data.timers.failures import CUT_SHORT, Failures
from elasticpy.data.timers.records import Rehearsal, TimerRow
from elasticpy.data.timers.sql import FORMAT
from elasticpy.data.timers.table import HeldElsewhere, TimerTable
from elasticpy.data.timers.tries import Handle, Tries
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.execution.processes.runner import RunnerLink
from elasticpy.execution.quarantine import OF_THIS_PROCESS, Try
from elasticpy.execution.standalone import LocalAttempt

_PAGE = 200
_USUAL_IDLE = 30_000
_OVERDUE = 10_000
_LAST_TRY = "It has been cut short again and again, and fails if this try is too."
_WAITING = "It is due, but another connection holds it, or it waits for a timer's last try."


class TimerRun:
    """Owns one run's connection, and the timers that it has passed, on the handler's thread."""

    def __init__(
        self,
        ctx: ShardContext,
        database: Database,
        handle: Handle,
        idle_ms: int | None,
        rehearsal: Rehearsal | None,
        spare: Spare | None,
    ) -> None:
        self._ctx, self._database, self._rehearsal = ctx, database, rehearsal
        self._control = control_of(ctx)
        config = self._control.facts.config
        assert config
        self._config = config
        self._idle_ms = idle_ms or min(max(_USUAL_IDLE, config.timeout or 0), LONGEST_IDLE_MS)
        self._table = TimerTable(database, ctx.job, rehearsal.now if rehearsal else None)
        self._failures = Failures(ctx, self._table, rehearsal)
        self._tries = Tries(
            ctx, self._table, self._failures, handle, self._idle_ms, rehearsal, spare
        )
        # With no worker there is no next run, to which it could leave a timer that is due.
        self._only_run = isinstance(self._control.link, LocalAttempt)
        self._passed: set[int] = set()
        self._too_new: TimerRow | None = None
        self._left: TimerRow | None = None

    def go(self, began: float) -> None:
        """Fails if a timer has failed for good, which is how that is alerted and recorded.

        `began` is from before the connection was made, as the run's timeout is.
        """
        try:
            self._begin()
            with self._tries.opened(began + self._window()):
                self._work(began)
        finally:
            with suppress(Exception):
                self._run_all(self._table.dialect.end_run)
        if self._left and not self._tries.any_begun:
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
            if tracks_reads := self._table.dialect.tracks_reads:
                self._table.serializable = bool(self._table.run(tracks_reads))
        self._run_all(self._table.dialect.begin_run)

    def _run_all(self, statements: tuple[str, ...]) -> None:
        idle_seconds = math.ceil(self._idle_ms / 1000)
        for statement in statements:
            with self._database.transaction():
                self._table.run(statement, idle_seconds=idle_seconds)

    def _work(self, began: float) -> None:
        window = self._window()
        # However long it took to connect, the run gets as far as one timer.
        deadline = time.monotonic() + window
        while True:
            page = self._next_page()
            for row in page:
                self._control.raise_if_cancelled()
                if self._control.link.wants_stream_end():
                    return
                if row.format > FORMAT:
                    self._too_new = row
                    self._passed.add(row.identity)
                    continue
                try:
                    taken = self._take_on(row)
                except HeldElsewhere:
                    # Another deployment is working through this backlog. Beside it, we would often
                    # take a timer between its rollback and the record of its failure.
                    if self._tries.any_begun and not self._only_run:
                        return
                    taken = False
                if taken:
                    deadline = began + window
                else:
                    self._left = self._left or row
                    self._passed.add(row.identity)
                self._tries.put_down()
                if time.monotonic() >= deadline:
                    return
            if not (page if self._only_run else len(page) >= _PAGE):
                return
            if not self._only_run and OF_THIS_PROCESS.is_closed():
                return

    def _next_page(self) -> list[TimerRow]:
        ctx, table, most = self._ctx, self._table, _PAGE + len(self._passed)
        rows = table.apart(partial(table.due, ctx.shard, ctx.total, most, self._idle_ms))
        self._passed &= {row.identity for row in rows}
        return [row for row in rows if row.identity not in self._passed]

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
            return admitted and self._tries.attempt(row)

    def _admit(self, asker: Try) -> AbstractContextManager[bool]:
        if isinstance(link := self._control.link, RunnerLink):
            return nullcontext(link.admit(asker))
        return nullcontext(True) if self._only_run else OF_THIS_PROCESS.admit(asker)

    def _attempt_warily(self, listed: TimerRow) -> bool:
        """Records an interruption beforehand, which any other outcome then overwrites.

        So a timer that kills its process, or hangs until that is killed, backs off and at last
        fails. It costs a second commit, which a worker pays only in a run that follows trouble.
        """
        if not (found := self._tries.read_if_free(listed)):
            return False
        row, now = found
        with suppress(ElasticpyError, ValueError):
            row = row.caught_up(self._ctx.job, now)
        if row.interruptions >= MAX_FAILOVERS:
            given_up = Raised(f"again and again, it {CUT_SHORT}", final=True)
            # Its last try now counts as a failure instead.
            row = row._replace(interruptions=row.interruptions - 1)
            return self._failures.fail(row, given_up, None)
        with self._admit(this := Try(row.identity, row.interruptions)) as admitted:
            if not (admitted and self._tries.note(row, now)):
                return False
            if this.is_last:
                self._ctx.log.warning("timer.last_try", key=row.timer_key, message=_LAST_TRY)
            return self._tries.attempt_noted(row)
