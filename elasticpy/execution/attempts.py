"""One attempt, as the worker's loop and the handler's thread both see it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Protocol

from elasticpy.core.attempt import Cause, Ending, Facts, Stopped, Yielded
from elasticpy.core.progress import Amounts
from elasticpy.execution.processes.sentinel import Sentinel

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

Done = Callable[[], None]


def _nothing(*_: object) -> None:
    pass


class Keyed(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def identity(self) -> int: ...


class Attempt:
    """Owns why one attempt must stop, and whether its handler has seen that.

    It is the Link of a handler that runs in a worker: the loop's thread cancels it, and the
    handler's thread asks. `on_checkpoint` and `on_end` are called on the handler's thread; the
    first calls its last argument once the checkpoint is stored.
    """

    def __init__(
        self,
        facts: Facts,
        leased: Callable[[], bool],
        on_checkpoint: Callable[["Attempt", str, Done], None],
        on_end: Callable[["Attempt", Ending], None],
    ) -> None:
        self.facts = facts
        self.hand_over = False
        self.end_stream = False
        self.worker_sentinel: Sentinel | None = None
        self.timed_out: float | None = None
        self.timer: Keyed | None = None
        """The timer that its runner process works on, as a timers job announced it."""
        self.queued: Done = _nothing
        """Is called when the handler waits for the event loop, which is not its own time."""
        self.loaded: Done = _nothing
        """Is called when that wait is over, or a runner process has imported the handler."""
        self.renewed: Done = _nothing
        self.progress: Amounts | None = None
        self.reporting: Callable[[Attempt, Amounts], None] = _nothing
        """Is called with the first `progress`. The loop reads later ones when it wants them."""
        self._leased = leased
        self._on_checkpoint = on_checkpoint
        self._on_end = on_end
        self._cause: Cause | None = None
        self._seen = False
        self._alarms: list[Done] = []

    def cancel(self, cause: Cause) -> None:
        if self._cause is None:
            self._cause = cause
        for alarm in [*self._alarms]:
            alarm()

    def finish(self, ending: Ending) -> None:
        if self._seen and self._cause and not isinstance(ending, Yielded):
            ending = Stopped(self._cause)
        self._on_end(self, ending)

    def peek(self) -> Cause | None:
        """The same as `cause`, without counting as seen."""
        if self._cause is None and not self._leased():
            self._cause = Cause.LEASE
        return self._cause

    def cause(self) -> Cause | None:
        if cause := self.peek():
            self._seen = True
        return cause

    def seen(self) -> Cause | None:
        return self._cause if self._seen else None

    @contextmanager
    def alarm(self, ring: Done) -> Iterator[None]:
        self._alarms.append(ring)
        try:
            if self.peek():
                ring()
            yield
        finally:
            self._alarms.remove(ring)

    def renew_timeout(self) -> None:
        self.renewed()

    def store(self, checkpoint: str, done: Done) -> None:
        self._on_checkpoint(self, checkpoint, done)

    def wait(self, seconds: float) -> None:
        woken = threading.Event()
        with self.alarm(woken.set):
            woken.wait(seconds)

    def save(self, checkpoint: str) -> None:
        woken = threading.Event()
        with self.alarm(woken.set):
            self.store(checkpoint, woken.set)
            woken.wait()

    async def await_for(self, seconds: float) -> None:
        await self._await(lambda wake: None, seconds)

    async def asave(self, checkpoint: str) -> None:
        await self._await(lambda wake: self.store(checkpoint, wake), None)

    def report(self, amounts: Amounts) -> None:
        earlier, self.progress = self.progress, amounts
        if earlier is None:
            self.reporting(self, amounts)

    def wants_hand_over(self) -> bool:
        return self.hand_over

    def wants_stream_end(self) -> bool:
        return self.hand_over or self.end_stream

    def sentinel(self) -> Sentinel | None:
        return self.worker_sentinel

    def logger(self) -> "FilteringBoundLogger":
        from elasticpy.observe import logs

        return logs.logger()

    async def _await(self, begin: Callable[[Done], None], seconds: float | None) -> None:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The handler's own event loop has closed.
                loop.call_soon_threadsafe(woken.set)

        with self.alarm(wake), suppress(TimeoutError):
            begin(wake)
            async with asyncio.timeout(seconds):
                await woken.wait()
