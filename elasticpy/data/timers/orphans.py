"""Ending the query of a runner that has died, which would go on and keep its locks.

A run in a runner takes two named locks, its *marks*. Its worker finds the query by the mark of
that one run. If the worker is gone too, the shard's next run finds it by the mark of the shard.
A lock tells more than a connection's id, which a pooler may have given to someone else.
"""

from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

from elasticpy.core.attempt import Facts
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

    def __init__(self, table: TimerTable, facts: Facts, link: RunnerLink) -> None:
        self._table, self._facts, self._link = table, facts, link
        fence = facts.fence
        assert fence
        shard = repr((fence.namespace, fence.birth, facts.job, facts.shard)).encode()
        self._of_shard = int.from_bytes(blake2b(shard, digest_size=7).digest())
        self._of_run = new_version()

    def begin_run(self) -> None:
        if self._facts.follows_trouble:
            end_query(self._table, self._of_shard)
        _try(self._table, self._table.dialect.mark_run, self._of_run, self._of_shard)

    def begin_timer(self, row: TimerRow) -> None:
        """Inside the timer's transaction."""
        for mark in (self._of_run, self._of_shard):
            for statement in self._table.dialect.mark_timer:
                self._table.run(statement, mark=mark)
        self._link.announce(TimerInHand(row, self._of_run))

    def end_timer(self) -> None:
        self._link.announce(None)

    def end_run(self) -> None:
        self.end_timer()
        _try(self._table, self._table.dialect.unmark_run, self._of_run, self._of_shard)


def end_query(table: TimerTable, mark: int) -> None:
    """Ends the connection that holds the mark, if any does, and waits until it has let go."""
    _try(table, table.dialect.end_marked, mark)


def _try(table: TimerTable, statements: tuple[str, ...], *marks: int) -> None:
    """A server may have no named locks, and MySQL refuses to end a connection that is gone."""
    with suppress(Exception):
        for mark in marks:
            for statement in statements:
                with table.database.transaction():
                    table.run(statement, mark=mark)
