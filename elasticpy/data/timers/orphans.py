"""Ending the query of a runner that has died, which would go on and keep its locks.

A run in a runner takes two named locks, its *marks*. Its worker finds the query by the mark of
that one run. If the worker is gone too, the shard's next run finds it by the mark of the shard.
A lock tells more than a connection's id, which a pooler may have given to someone else.
"""

from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

from elasticpy.context import ShardContext, control_of
from elasticpy.data.timers.records import TimerRow, new_version
from elasticpy.data.timers.table import TimerTable
from elasticpy.execution.processes.runner import RunnerLink


class TimerInHand(NamedTuple):
    """What a runner tells its worker before each timer."""

    row: TimerRow
    mark: int

    @property
    def key(self) -> str:
        return self.row.timer_key


class Marks:
    """Owns the marks of one run in a runner, on the handler's thread."""

    def __init__(self, ctx: ShardContext, table: TimerTable, link: RunnerLink) -> None:
        self._ctx, self._table, self._link = ctx, table, link
        facts = self._facts = control_of(ctx).facts
        fence = facts.fence
        assert fence
        shard = repr((fence.namespace, fence.birth, facts.job, facts.shard)).encode()
        self._of_shard = int.from_bytes(blake2b(shard, digest_size=7).digest())
        self._of_run = new_version()

    def begin_run(self) -> None:
        # If we have been frozen, the mark may be our successor's.
        if self._facts.follows_trouble and not self._link.cause():
            end_query(self._ctx, self._table, self._of_shard)
        with suppress(Exception), self._table.database.transaction():  # It may have no named locks.
            self._for_both(self._table.dialect.mark_run)

    def begin_timer(self, row: TimerRow) -> None:
        """Inside the timer's transaction."""
        self._for_both(self._table.dialect.mark_timer)
        self._link.announce(TimerInHand(row, self._of_run))

    def end_timer(self) -> None:
        self._link.announce(None)

    def end_run(self) -> None:
        self.end_timer()
        with suppress(Exception), self._table.database.transaction():
            self._for_both(self._table.dialect.unmark_run)

    def _for_both(self, statements: tuple[str, ...]) -> None:
        for mark in (self._of_run, self._of_shard):
            for statement in statements:
                self._table.run(statement, mark=mark)


def end_query(ctx: ShardContext, table: TimerTable, mark: int) -> None:
    """Ends the connection that holds the mark, if any does, and waits until it has let go."""
    if not _is_held(table, mark):
        return
    try:
        with table.database.transaction():
            for statement in table.dialect.end_marked:
                table.run(statement, mark=mark)
    except Exception as error:
        if _is_held(table, mark):  # MySQL refuses to end a connection that has just gone.
            ctx.log.warning(
                "timer.query_left",
                reason=str(error).partition("\n")[0],
                message="A dead runner's query keeps its locks. End it in the database, and have "
                "all of the job's workers log in there as one user.",
            )


def _is_held(table: TimerTable, mark: int) -> bool:
    if table.dialect.is_marked:
        with suppress(Exception), table.database.transaction():
            return bool(table.run(table.dialect.is_marked, mark=mark))
    return False
