"""Asking a timers job's database which shards have something due, and how many timers it holds."""

from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from elasticpy.cluster.running.owned import Owned, State
from elasticpy.cluster.runtime.errands import Errands
from elasticpy.cluster.runtime.launcher import Launcher
from elasticpy.cluster.runtime.loop import Future, Scope
from elasticpy.cluster.runtime.throttle import Throttle
from elasticpy.cluster.view import JobView
from elasticpy.core.attempt import Raised
from elasticpy.core.cursor import Cursor
from elasticpy.core.terms import Claim, Terms
from elasticpy.core.timers import Census, TimerSource, claim_due, intake
from elasticpy.registry import tree
from elasticpy.registry.port import put

_LOOK_EVERY = 1.0
_COUNT_EVERY = 10.0
# Counting reads every timer, so a large table is counted less often.
_COUNT_COST = 100
_RESTATE_EVERY = 60.0
_COMPLAIN_EVERY = 30.0
# A connection that has gone silent must hold up nothing, so we then ask on another.
_PATIENCE = 30.0
_COUNT_PATIENCE = 120.0
_MOST_ABANDONED = 5


class DueShards:
    """Owns the set of this worker's shards that have timers due, on the loop's thread.

    One question a second covers all of them, and a shard with nothing due is never claimed, so an
    idle job writes no cursor, log or history. An answer is only a hint: the run reads the rows.
    """

    def __init__(
        self,
        view: JobView,
        scope: Scope,
        executor: Launcher,
        owned: Owned,
        wake: Callable[[Iterable[int]], None],
    ) -> None:
        self._view = view
        self._scope = scope
        self._executor = executor
        self._owned = owned
        self._wake = wake
        self._clock = scope.loop.clock.monotonic
        self._due: set[int] = set()
        self._next_look: Future[None] = Future()
        self.census: Census | None = None
        """The latest, while this worker is the one that counts."""
        if source := view.job.timers:
            scope.spawn(self._keep_looking(source))
            scope.spawn(self._keep_counting(source))

    def claim(
        self, shard: int, cursor: Cursor, disabled: bool, terms: Terms, now: int
    ) -> Claim | None:
        return claim_due(cursor, disabled, terms, now) if shard in self._due else None

    def closed(self, shard: int, cursor: Cursor | None) -> None:
        """A run that used up its time has probably left timers, so we look again at once."""
        self._due.discard(shard)
        config = self._view.seen and self._view.seen.config
        if config and cursor and cursor.last and cursor.last.duration >= intake(config):
            self._next_look.resolve()

    async def _keep_looking(self, source: TimerSource) -> None:
        complaints = Throttle(_COMPLAIN_EVERY)
        errands = Errands(self._scope, self._executor, _PATIENCE, _MOST_ABANDONED)
        while True:
            began, seen, idle = self._clock(), self._view.seen, self._idle()
            self._next_look = Future()
            self._due.intersection_update(self._owned)
            if idle and seen and seen.config and not seen.config.disabled:
                try:
                    answer = await errands.run(partial(source.due_shards, idle, seen.plan.total))
                except TimeoutError as error:
                    answer = set()
                    if complaints.lets_through(self._clock()):
                        message = f"Timers wait for their database: {error}."
                        self._view.emit("timers.unanswered", "warning", message=message)
                if isinstance(answer, Raised):
                    # A run meets the same error, and so it is logged, recorded and alerted.
                    found = set(idle[:1] if complaints.lets_through(began) else ())
                else:
                    found = answer
                self._due = self._due.difference(idle) | found
                self._wake(found)
            pause = max(began + _LOOK_EVERY - self._clock(), _LOOK_EVERY / 10)
            self._scope.after(pause, self._next_look.resolve)
            await self._next_look

    def _idle(self) -> list[int]:
        return [
            index
            for index in self._owned
            if (shard := self._owned.get(index))
            and shard.state is State.IDLE
            and not (shard.disabled and shard.disabled.value)
        ]

    async def _keep_counting(self, source: TimerSource) -> None:
        """The owner of shard 0 counts, and writes only a change or a sign of life."""
        written = took = 0.0
        errands = Errands(self._scope, self._executor, _COUNT_PATIENCE, _MOST_ABANDONED)
        while True:
            if self._owned.get(0) is None:
                self.census = None
                await self._scope.sleep(_LOOK_EVERY)
                continue
            began, last = self._clock(), self.census
            try:
                census = await errands.run(source.census)
            except TimeoutError as error:
                census = Raised(str(error))
            # One slow count may only have had to connect.
            before, took = took, self._clock() - began
            pause = min(max(_COUNT_EVERY, min(before, took) * _COUNT_COST), _RESTATE_EVERY)
            if isinstance(census, Raised):
                census = replace(last or Census(), error=census.reason)
            self.census = census
            if census != last or began >= written + _RESTATE_EVERY:
                written = began
                await self._publish(census)
            await self._scope.sleep(pause)

    async def _publish(self, census: Census) -> None:
        session, path, data = self._view.session, self._view.tree.census, tree.encode(census)
        await session.transact([put(path, data, await session.get(path))])
