"""A run in the calling thread, with no registry: for static shards and for tests."""

import asyncio
import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from elasticpy.context import ShardContext
from elasticpy.core.attempt import Cause, Declined, Ending, Facts, Raised, Returned, Stopped
from elasticpy.core.job.config import parse_shard_parameters
from elasticpy.core.progress import Amounts
from elasticpy.core.settling import retry_delay
from elasticpy.core.time.moments import parse_moment
from elasticpy.data.slices.shard import Shard
from elasticpy.errors import Cancelled
from elasticpy.execution.calls import call
from elasticpy.execution.endings import ending_of
from elasticpy.execution.executor import Runnable
from elasticpy.execution.listeners import Listener
from elasticpy.observe import logs

_LOOK_EVERY = 0.05


def facts_of(
    job: Runnable, mine: Shard, instance: str, zone: str, at: datetime | str, parameter: str | None
) -> Facts:
    return Facts(
        job=job.name,
        shard=mine.shard,
        total=mine.total,
        instance=instance,
        fire=parse_moment(at, zone),
        zone=zone,
        shard_parameter=parse_shard_parameters(job.config.shard_parameters).get(mine.shard),
        parameter=job.config.parameter if parameter is None else parameter,
        retries_left=job.config.retries,
        streaming=job.config.streaming,
        config=job.config,
    )


class LocalAttempt(Listener):
    """Owns the checkpoint and the reason to stop of an attempt with no registry, as its link.

    It is its own listener, which is how it learns what the handler raised.
    """

    def __init__(self, job: Runnable, facts: Facts, state: object = None) -> None:
        self.job, self._facts = job, facts
        self._seen: Cause | None = None
        self.context = ShardContext(facts, self, state)
        self.error: BaseException | None = None
        self.stop: Cause | None = None
        self.deadline = math.inf
        self.progress: Amounts | None = None

    def run(self) -> Ending:
        try:
            ending = call(self.job.handler, (*self.job.listeners, self), self.context)
        except Cancelled as error:  # A signal's handler raised it into the event loop.
            ending = ending_of(error)
        if self._seen and isinstance(ending, Returned | Declined | Raised):
            return Stopped(self._seen)
        return ending

    def after_run(self, ctx: ShardContext, error: BaseException | None) -> None:
        self.error = error

    def following(self) -> Facts:
        """What the run's next attempt is told."""
        return replace(
            self._facts, attempt=self._facts.attempt + 1, retries_left=self._facts.retries_left - 1
        )

    def cause(self) -> Cause | None:
        self._seen = self._seen or self._due()
        return self._seen

    def seen(self) -> Cause | None:
        return self._seen

    def wait(self, seconds: float) -> None:
        # It polls because `stop` is set by a signal handler, which must take no lock.
        next_pause = self._pauses(seconds)
        while pause := next_pause():
            time.sleep(pause)

    async def await_for(self, seconds: float) -> None:
        next_pause = self._pauses(seconds)
        while pause := next_pause():
            await asyncio.sleep(pause)

    @contextmanager
    def alarm(self, ring: Callable[[], None]) -> Iterator[None]:
        over = threading.Event()

        def watch() -> None:
            while not over.wait(_LOOK_EVERY):
                if self._due():
                    return ring()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def renew_timeout(self) -> None:
        return None

    def save(self, checkpoint: str) -> None:
        self._facts = replace(self._facts, checkpoint=checkpoint)

    async def asave(self, checkpoint: str) -> None:
        self.save(checkpoint)

    def report(self, amounts: Amounts) -> None:
        self.progress = amounts

    def wants_hand_over(self) -> bool:
        return False

    def wants_stream_end(self) -> bool:
        return False

    def sentinel(self) -> None:
        return None

    def logger(self) -> FilteringBoundLogger:
        return logs.logger()

    def _due(self) -> Cause | None:
        return self.stop or (Cause.TIMEOUT if time.monotonic() >= self.deadline else None)

    def _pauses(self, seconds: float) -> Callable[[], float]:
        end = time.monotonic() + seconds
        return lambda: 0 if self._due() else max(0, min(_LOOK_EVERY, end - time.monotonic()))


A = TypeVar("A", bound=LocalAttempt)


def attempts(first: A, begin: Callable[[Facts], A]) -> Iterator[tuple[A, Ending, float | None]]:
    """Makes a run's attempts, and yields each with its ending and the seconds until the next.

    `begin` makes each attempt after the first. A caller that stops iterating stops the retries.
    """
    attempt = first
    for failures in itertools.count():
        ending = attempt.run()
        delay = retry_delay(ending, attempt.job.config, failures, random.random())
        yield attempt, ending, None if delay is None else delay / 1000
        if delay is None:
            return
        attempt = begin(attempt.following())
        attempt.wait(delay / 1000)
