"""One thread's callbacks, timers and coroutines, on a clock that it is handed.

asyncio would do, but a simulation has to freeze, step and skew each worker on its own, and
replay it exactly.
"""

import heapq
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from elasticpy.queues import thread_queue

T = TypeVar("T")
Callback = Callable[..., object]


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def wall(self) -> float: ...


class Timer:
    """A call that the loop will make. Only the loop's thread may cancel it."""

    __slots__ = ("callback", "when")

    def __init__(self, when: float, callback: Callback) -> None:
        self.when = when
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Loop:
    """Owns one thread's inbox and timers. All of `cluster` runs on that thread."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._inbox: SimpleQueue[tuple[Callback, tuple[Any, ...]]] = thread_queue()
        self._later: deque[Callback] = deque()
        self._timers: list[tuple[float, int, Timer]] = []
        self._timers_made = 0
        self._sweep_at = 64
        self._stopped = False

    def post(self, callback: Callback, *args: Any) -> None:
        """The one method that other threads, and signal handlers, may call."""
        self._inbox.put((callback, args))

    def later(self, callback: Callback) -> None:
        """Runs at the end of this turn, so that one pass serves all that the turn brought."""
        self._later.append(callback)

    def at(self, when: float, callback: Callback) -> Timer:
        if len(self._timers) > self._sweep_at:
            self._timers[:] = [entry for entry in self._timers if entry[2].callback]
            heapq.heapify(self._timers)
            self._sweep_at = 2 * len(self._timers) + 64
        timer = Timer(when, callback)
        self._timers_made += 1
        heapq.heappush(self._timers, (when, self._timers_made, timer))
        return timer

    def turn(self) -> float | None:
        """Does all that is due, and returns when the next timer is."""
        for _ in range(self._inbox.qsize()):
            callback, args = self._inbox.get()
            callback(*args)
        now, timers = self.clock.monotonic(), self._timers
        while timers and (timers[0][0] <= now or not timers[0][2].callback):
            if due := heapq.heappop(timers)[2].callback:
                due()
        while self._later:
            self._later.popleft()()
        return timers[0][0] if timers else None

    def run(self) -> None:
        while True:
            deadline = self.turn()
            if self._stopped:
                return
            wait = None if deadline is None else min(max(deadline - self.clock.monotonic(), 0), 60)
            with suppress(Empty):
                callback, args = self._inbox.get(timeout=wait)
                callback(*args)

    def stop(self) -> None:
        self._stopped = True


class Future(Generic[T]):
    """Has one waiter, which goes on within `resolve`. An exception as its value is raised."""

    __slots__ = ("done", "value", "waiter")

    def __init__(self) -> None:
        self.done = False
        self.value: Any = None
        self.waiter: Callback | None = None

    def resolve(self, value: T | Exception | None = None) -> None:
        if not self.done:
            self.done, self.value = True, value
            if waiter := self.waiter:
                self.waiter = None
                waiter()

    def __await__(self) -> Generator["Future[T]", None, T]:
        if not self.done:
            yield self
        if isinstance(self.value, Exception):
            raise self.value
        result: T = self.value
        return result


class Scope:
    """Owns work that ends together, on the loop's thread.

    What that work raises goes to `on_error`, and the loop goes on.
    """

    def __init__(self, loop: Loop, on_error: Callable[[Exception], None]) -> None:
        self.loop = loop
        self.open = True
        self._on_error = on_error
        self._cleanups: dict[Callback, None] = {}

    def child(self, on_error: Callable[[Exception], None] | None = None) -> "Scope":
        scope = Scope(self.loop, on_error or self._on_error)
        self.on_close(scope.close)
        scope.on_close(lambda: self.forget(scope.close))
        return scope

    def on_close(self, cleanup: Callback) -> None:
        self._cleanups[cleanup] = None

    def forget(self, cleanup: Callback) -> None:
        self._cleanups.pop(cleanup, None)

    def close(self) -> None:
        self.open = False
        while self._cleanups:
            self._cleanups.popitem()[0]()

    def call(self, callback: Callback, *args: Any) -> None:
        if self.open:
            try:
                callback(*args)
            except Exception as error:
                self._on_error(error)

    def later(self, callback: Callback) -> None:
        self.loop.later(lambda: self.call(callback))

    def after(self, seconds: float, callback: Callback) -> Timer:
        return self.loop.at(self.loop.clock.monotonic() + seconds, lambda: self.call(callback))

    def sleep(self, seconds: float) -> Future[None]:
        future: Future[None] = Future()
        self.after(seconds, future.resolve)
        return future

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Runs it up to its first wait now. Once the scope closes, it is never resumed."""
        self._step(coroutine)

    def _step(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Closes it itself, since the collector would finalise its frames in any order."""
        self.forget(coroutine.close)
        try:
            future = coroutine.send(None) if self.open else None
        except StopIteration:
            return
        except Exception as error:
            return self._on_error(error)
        if future and self.open:
            future.waiter = lambda: self._step(coroutine)
            self.on_close(coroutine.close)
        else:
            coroutine.close()


class Signal:
    """Wakes one coroutine at the end of the turn, and remembers a wake that came early."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._raised = False
        self._future: Future[None] | None = None

    def set(self, *_: object) -> None:
        self._raised = True
        if future := self._future:
            self._future = None
            self._loop.later(future.resolve)

    async def wait(self) -> None:
        if not self._raised:
            self._future = Future()
            await self._future
        self._raised = False
