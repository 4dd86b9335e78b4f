"""A transaction in the user's database that only a shard's current attempt can commit."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from elasticpy.context import ShardContext, control_of
from elasticpy.core.time.durations import Duration, parse_duration
from elasticpy.data.database.connect import aconnected, connected
from elasticpy.data.database.port import Database
from elasticpy.data.database.refusals import lost_a_race
from elasticpy.data.database.unbroken import Unbroken
from elasticpy.data.fence.rows import FencedProgress, FenceRows
from elasticpy.errors import AlreadyComplete, ConfigError, ElasticpyError, Fail

LONGEST_IDLE_MS = 24 * 3_600_000

# For each attempt whose last block committed: in which database, and what.
_committed: WeakKeyDictionary[ShardContext, dict[object, FencedProgress]] = WeakKeyDictionary()
# The attempts that have themselves committed a final block.
_finished: WeakSet[ShardContext] = WeakSet()


class fenced:
    """`with fenced(ctx, database) as tx:`, or `async with`. A stale attempt is refused.

    A `ctx.checkpoint` inside commits with the work, and entering sets `ctx.resume_from` from the
    last one. `final` marks the run complete, so a later attempt succeeds on entering any block.
    The database ends a block that sends nothing for `idle`, as one in a frozen worker does.
    """

    def __init__(
        self, ctx: ShardContext, database: Any, *, final: bool = False, idle: Duration = 30
    ) -> None:
        if not isinstance(ctx, ShardContext):
            raise ConfigError(
                f"fenced takes a handler's ctx first, not a {type(ctx).__name__}. "
                "A static Shard has no fence: use a plain transaction."
            )
        self._ctx, self._target, self._final = ctx, database, final
        self._control = control_of(ctx)
        self._idle_ms = parse_idle(idle)

    def __enter__(self) -> Any:
        self._open = self._block(self._target)
        return self._open.__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._open.__exit__(*failure)

    async def __aenter__(self) -> Any:
        self._aopen = self._ablock()
        return await self._aopen.__aenter__()

    async def __aexit__(self, *failure: Any) -> None:
        await self._aopen.__aexit__(*failure)

    @asynccontextmanager
    async def _ablock(self) -> AsyncIterator[Any]:
        async with aconnected(self._target) as tx:
            block = await tx.run_sync(self._block)
            await tx.run_sync(lambda _: block.__enter__())
            try:
                yield tx
            except BaseException as error:
                failure = type(error), error, error.__traceback__
                await tx.run_sync(lambda _: block.__exit__(*failure))
                raise
            await tx.run_sync(lambda _: block.__exit__(None, None, None))

    @contextmanager
    def _block(self, target: Any) -> Iterator[Any]:
        ctx, control = self._ctx, self._control
        if control.divert:
            raise ConfigError("A run has one fenced block at a time. End the open one first.")
        control.raise_if_cancelled()
        saved: dict[str, str] = {}
        control.divert = lambda text: saved.update(checkpoint=text)
        try:
            with connected(target) as database, ExitStack() as stack:
                tx, rows, progress = self._enter(database, stack)
                if progress.complete and ctx in _finished:
                    # To end as a later attempt does would be a success with this work undone.
                    raise Fail(
                        "This attempt has already committed a block with final=True, which marked "
                        "the run complete. Give final=True only to the handler's last block."
                    )
                if progress.complete:
                    raise AlreadyComplete("an earlier attempt committed this run's final block")
                control.resume = progress.checkpoint or control.resume
                yield tx
                database.flush()
                if rows and (saved or self._final):
                    progress = FencedProgress(
                        saved.get("checkpoint", progress.checkpoint), self._final
                    )
                    rows.record(progress)
                control.raise_if_cancelled()
        except Exception:
            # A worker that wakes meets a closed connection, which is not why it must stop.
            control.raise_if_cancelled()
            raise
        finally:
            control.divert = None
        _committed[ctx] = {database.identity: progress}
        if self._final:
            _finished.add(ctx)
        elif saved:
            control.resume = saved["checkpoint"]
            if rows is None:
                control.link.save(control.resume)
            control.after_checkpoint()

    def _enter(
        self, database: Database, stack: ExitStack
    ) -> tuple[Any, FenceRows | None, FencedProgress]:
        ctx, control, fence = self._ctx, self._control, self._control.facts.fence
        if fence is None:
            block = _plain_on_sqlite(database) if database.dialect == "sqlite" else database.block()
            return stack.enter_context(block), None, FencedProgress()
        rows = FenceRows(database, control.facts, fence, self._idle_ms)
        progress = _committed.pop(ctx, {}).get(database.identity)
        patience = max(60, self._idle_ms * 3 / 1000)
        deadline = time.monotonic() + patience
        while True:
            try:
                progress = progress or rows.admit()
                tx = stack.enter_context(rows.block(progress))
                control.raise_if_cancelled()
                return tx, rows, progress
            except Exception as error:
                if not lost_a_race(error):
                    raise
                if time.monotonic() > deadline:
                    raise ElasticpyError(
                        f"The fence's row has been locked for {patience:g} s, probably by a "
                        "frozen worker. End that process, or its connection to the database."
                    ) from error
            control.raise_if_cancelled()
            rows.evict_frozen()
            # SQLite may refuse at once. Too short for an event loop to mind.
            time.sleep(0.005)


@contextmanager
def _plain_on_sqlite(database: Database) -> Iterator[Any]:
    unbroken = Unbroken(database, may_commit=True)

    def check(sql: str) -> None:
        unbroken.check(sql)
        # Python's sqlite3 begins no transaction for a savepoint, so its release would commit.
        if sql.startswith("SAVEPOINT") and database.autocommits():
            database.run("BEGIN")

    with database.block() as tx, database.watching(check):
        yield tx
        unbroken.check()


def parse_idle(idle: Duration) -> int:
    """For how many milliseconds the database lets a transaction of ours send nothing."""
    if not 0 < (millis := parse_duration(idle, "idle")) <= LONGEST_IDLE_MS:
        raise ConfigError(f"idle is {idle!r}. Give more than 0 seconds, and at most a day.")
    return millis
