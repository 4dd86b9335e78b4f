"""The named locks that a run of timers takes in the database. No effect depends on them.

A *timer's lock* keeps a second deployment from trying it at the same time, and so from failing it.

Two *marks* find the query of a run that is gone or must stop, which would go on and keep its rows
locked. Its worker finds it by the mark of that one run. If the worker is gone too, the shard's next
run finds it by the mark of the shard. A lock tells more than a connection's id, which a pooler may
have given to someone else.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from hashlib import blake2b

from elasticpy.context import ShardContext, control_of
from elasticpy.data.timers.records import TimerRow, new_version
from elasticpy.data.timers.table import HeldElsewhere, TimerTable


class RunLocks:
    """Owns one run's named locks, on the handler's thread. It takes none until `begin`."""

    def __init__(self, ctx: ShardContext, table: TimerTable) -> None:
        self._ctx, self._table = ctx, table
        self.mark = new_version()
        self._marks: tuple[int, ...] = ()
        self._of_timer: tuple[int, ...] = ()

    def begin(self, *, of_shard: bool = True) -> None:
        table, control = self._table, control_of(self._ctx)
        facts, marks = control.facts, [self.mark]
        if not table.dialect.try_lock:
            return
        if of_shard and (fence := facts.fence):
            shard = repr((fence.namespace, fence.birth, facts.job, facts.shard)).encode()
            marks.append(int.from_bytes(blake2b(shard, digest_size=7).digest()))
            # If we have been frozen, the mark may be our successor's.
            if facts.follows_trouble and not control.link.cause():
                end_query(self._ctx, table, marks[-1])
        with suppress(Exception):  # A Galera cluster may refuse named locks.
            if table.dialect.unlock:
                with table.database.transaction():
                    table.lock(marks)
            self._marks = tuple(marks)

    def take(self, row: TimerRow) -> None:
        """For the open transaction, at least."""
        if self._marks:
            before, self._of_timer = self._of_timer, (row.identity,)
            if not self._table.lock(self._of_timer, instead_of=before):
                raise HeldElsewhere

    def for_handler(self, row: TimerRow) -> tuple[int, ...]:
        """What the handler's transaction must take, where a lock lasts for only one."""
        return (row.identity, *self._marks) if self._marks else ()

    def end(self) -> None:
        held, self._marks = self._marks + self._of_timer, ()
        self._of_timer = ()
        if held and self._table.dialect.unlock:
            with suppress(Exception):
                with self._table.database.transaction():
                    self._table.lock((), instead_of=held)
                # A task that is cancelled in a query only drops its connection.
                end_query(self._ctx, self._table, self.mark)


def end_query(
    ctx: ShardContext,
    table: TimerTable,
    mark: int,
    still_wanted: Callable[[], AbstractContextManager[bool]] = lambda: nullcontext(True),
) -> None:
    """Ends the connection that holds the mark, if any does, and waits until it has let go.

    `still_wanted` surrounds only that, so it never waits for a pooler to find us a connection.
    """
    if not table.dialect.is_marked:
        return
    # Our own connection may be stale, and MySQL refuses to end one that has just gone.
    for last in (False, True):
        try:
            with table.database.transaction():
                if table.run(table.dialect.is_marked, mark=mark):
                    with still_wanted() as wanted:
                        for statement in table.dialect.end_marked if wanted else ():
                            table.run(statement, mark=mark)
            return
        except Exception as error:
            if last:
                tell_of_query_left(ctx, error)


def tell_of_query_left(ctx: ShardContext, error: Exception) -> None:
    ctx.log.warning(
        "timer.query_left",
        reason=str(error).partition("\n")[0],
        message="A run that was stopped may still hold its locks. End its connection in the "
        "database. Have the job's workers log in there as one user, with a connection to spare.",
    )
