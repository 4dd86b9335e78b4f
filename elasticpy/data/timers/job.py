"""The handler of a timers job, around the function that a user wrote for one timer."""

import inspect
import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from elasticpy.context import ShardContext, control_of
from elasticpy.core.attempt import Cause
from elasticpy.core.time.durations import Duration
from elasticpy.core.timers import Census, TimerSource
from elasticpy.data.database.connect import is_async_database
from elasticpy.data.fence.block import parse_idle
from elasticpy.data.fence.undone import refuse_undone
from elasticpy.data.timers.failures import Failures
from elasticpy.data.timers.locks import RunLocks, end_query
from elasticpy.data.timers.records import Rehearsal, StoredTimer, TimerInHand
from elasticpy.data.timers.run import TimerRun
from elasticpy.data.timers.table import TimerTable
from elasticpy.data.timers.timers import Timers, access_of
from elasticpy.errors import ConfigError, Fail
from elasticpy.execution.awaiting import finish, is_async

T = TypeVar("T")
TimerHandler = Callable[[ShardContext, StoredTimer, Any], Any]

# An engine cannot be pickled. A runner process imports the function, which defines the job anew.
_defined: dict[tuple[TimerHandler, str], "TimersJob"] = {}


class TimersJob(TimerSource):
    """Holds nothing that changes, so all of a worker's shards share it."""

    def __init__(
        self,
        timers: Timers,
        function: TimerHandler,
        idle: Duration | None = None,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        self.timers, self._function, self._idle = timers, _checked(function), idle
        self._idle_ms = None if idle is None else parse_idle(idle)
        self._access, self._rehearsal = access_of(timers), rehearsal
        self.execute = self._arun if is_async(function) else self._run
        self._check_kinds()
        if inspect.isfunction(function) and not rehearsal:
            _defined[function, timers.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        if not inspect.isfunction(self._function):
            raise TypeError("the handler of timers must be a function")
        return _find, (self._function, self.timers.name)

    def rehearsing(self, rehearsal: Rehearsal) -> "TimersJob":
        return TimersJob(self.timers, self._function, self._idle, rehearsal)

    def due_shards(self, among: Collection[int], total: int) -> set[int]:
        return self._ask(lambda table: table.due_shards(among, total))

    def census(self) -> Census:
        return self._ask(TimerTable.census)

    def follow_up(self, ctx: ShardContext, left: TimerInHand) -> None:
        """In the worker, for a runner that died in the middle of a timer."""

        def record(target: Any) -> None:
            with self._access.connection(target) as database:
                table = TimerTable(database, ctx.job)
                end_query(ctx, table, left.mark)
                if not left.begun:
                    locks = RunLocks(ctx, table)
                    locks.begin(of_shard=False)
                    Failures(ctx, table).take_back(left.row, locks)
                    locks.end()
                elif control_of(ctx).link.seen() is Cause.TIMEOUT:
                    # If the database has kept us waiting, the next try may be under way.
                    Failures(ctx, table).time_out(left.row, None, left.noted)

        if is_async_database(self._access.target):
            from sqlalchemy.util import greenlet_spawn

            finish(greenlet_spawn(record, self._access.target.sync_engine))
        else:
            record(self._access.target)

    def _ask(self, question: Callable[[TimerTable], T]) -> T:
        call = self._access.acall if is_async_database(self._access.target) else self._access.call
        answer: T = finish(call(lambda database: question(TimerTable(database, self.timers.name))))
        return answer

    def _run(self, ctx: ShardContext) -> None:
        def handle(timer: StoredTimer, tx: Any) -> None:
            hidden = "A decorator hides that the handler is async. Make its wrapper async."
            refuse_undone(self._function(ctx, timer, tx), hidden)

        self._go(ctx, self._access.target, handle, time.monotonic())

    async def _arun(self, ctx: ShardContext) -> None:
        """The same plain code, on SQLAlchemy's greenlet, from which the handler is awaited."""
        from sqlalchemy.util import await_only

        began = time.monotonic()
        async with self._access.target.connect() as tx:

            def handle(timer: StoredTimer, _: Any) -> None:
                refuse_undone(await_only(self._function(ctx, timer, tx)), "Await it there.")

            await tx.run_sync(lambda plain: self._go(ctx, plain, handle, began))

    def _go(
        self,
        ctx: ShardContext,
        target: Any,
        handle: Callable[[StoredTimer, Any], None],
        began: float,
    ) -> None:
        with self._access.connection(target) as database:
            spare = None if is_async_database(self._access.target) else self._access.spare
            TimerRun(ctx, database, handle, self._idle_ms, self._rehearsal, spare).go(began)

    def _check_kinds(self) -> None:
        if is_async(self._function) != is_async_database(self._access.target):
            raise ConfigError(
                "An async handler needs timers on an async engine, and a plain handler needs a "
                "plain engine or a Django alias. Change the handler, or give it a second Timers "
                "of the same name."
            )


def _find(function: TimerHandler, name: str) -> TimersJob:
    if (function, name) not in _defined:
        raise Fail(
            f"A runner imported the handler of {name!r}, and that did not define the job. "
            "Put @app.timers on the function itself."
        )
    return _defined[function, name]


def _checked(function: TimerHandler) -> TimerHandler:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError("The handler holds `yield`, so its body would never run. Remove it.")
    try:
        # A decorator may supply the other arguments of the function that it wraps.
        inspect.signature(function, follow_wrapped=False).bind(None, None, None)
    except (TypeError, ValueError):
        raise ConfigError(
            "The handler of timers takes three arguments: `def f(ctx, timer, tx)`."
        ) from None
    return function
