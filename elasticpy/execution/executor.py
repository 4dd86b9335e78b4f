"""Where an attempt runs: in a thread, as a task, or in a runner process."""

import inspect
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

from msgspec.structs import replace

from elasticpy.context import ShardContext
from elasticpy.core.attempt import Ending, Raised, Stopped
from elasticpy.core.job.config import JobConfig
from elasticpy.errors import ElasticpyError
from elasticpy.execution.attempts import Attempt
from elasticpy.execution.awaiting import is_async
from elasticpy.execution.calls import call_plain
from elasticpy.execution.endings import ending_of, release_frames
from elasticpy.execution.jobs.classes import Handler
from elasticpy.execution.jobs.script import ScriptJob
from elasticpy.execution.lifespans import Lifespan, Lifespans
from elasticpy.execution.listeners import Listener
from elasticpy.execution.patching import patched_late, refuse_partial_patching
from elasticpy.execution.processes.sentinel import Sentinel
from elasticpy.execution.quarantine import OF_THIS_PROCESS
from elasticpy.execution.threads import Threads

if TYPE_CHECKING:
    from elasticpy.execution.processes.pool import Runners

_SECONDS_TO_FOLLOW_UP = 3

Unfit = Callable[[str, ElasticpyError], object]
"""Is given the event to log, and the cause."""


class Runnable(Protocol):
    """A job, as far as running its handler goes."""

    @property
    def config(self) -> JobConfig: ...
    @property
    def name(self) -> str: ...
    @property
    def target(self) -> object: ...
    @property
    def handler(self) -> Handler: ...
    @property
    def isolation(self) -> str: ...
    @property
    def listeners(self) -> Sequence[Listener]: ...
    @property
    def lifespans(self) -> Sequence[Lifespan]: ...


class _OfTimers(Protocol):
    def follow_up(self, ctx: ShardContext, left: Any) -> None: ...


class Executor:
    """Owns the threads and the runner processes in which handlers run, and the apps' lifespans.

    The worker's loop starts attempts and hooks, and each reports its end on the thread that ran it.
    """

    def __init__(self, jobs: Sequence[Runnable]) -> None:
        self.sentinel: Sentinel | None = None
        self._async = {job.name for job in jobs if is_async(job.handler)}
        self._runners: Runners | None = None
        if isolated := [job for job in jobs if job.isolation == "process"]:
            from elasticpy.execution.processes import pool

            self._runners = pool.Runners(
                {job.name: (job.lifespans, (job.target, job.listeners)) for job in isolated}
            )
        scripts = any(isinstance(job.target, ScriptJob) for job in jobs)
        self._plain = not (self._async or isolated or scripts)
        refuse_partial_patching(plain=self._plain)
        self._jobs = jobs
        self._on_unfit: Unfit = lambda event, failure: None
        self._lifespans = Lifespans()
        self._threads: Threads | None = None

    def open(self, sentinel: Sentinel | None) -> None:
        self.sentinel = sentinel
        self._threads = Threads()
        if self._async:
            # Importing asyncio later would hold up the worker's loop.
            from elasticpy.execution import coroutines

            coroutines.prepare()

    def enter_lifespans(self, on_unfit: Unfit) -> None:
        """`on_unfit` is called, on any thread, if this process can no longer run handlers."""
        self._on_unfit = on_unfit
        self._lifespans = Lifespans(borrow=False, on_ended=partial(on_unfit, "lifespan.failed"))
        try:
            self._lifespans.enter(each for job in self._jobs for each in job.lifespans)
            refuse_partial_patching(plain=self._plain)
        except BaseException:
            self._lifespans.close()
            raise

    def leave_lifespans(self) -> None:
        """After the drain, on the thread that entered them. The runners leave theirs first."""
        if self._runners:
            self._runners.close()
        self._lifespans.close()

    def start(self, job: Runnable, attempt: Attempt) -> None:
        assert self._threads
        attempt.worker_sentinel = self.sentinel
        if job.name in self._async and job.isolation == "thread":
            from elasticpy.execution import coroutines

            coroutines.start(job.handler, job.listeners, self._context(job, attempt), attempt)
        else:
            self._threads.submit(partial(self._run, job, attempt))

    def run_hook(self, hook: Callable[[], object], done: Callable[[Ending], None]) -> None:
        def run() -> None:
            try:
                hook()
            except BaseException as error:
                done(ending_of(error))
                release_frames(error)
            else:
                done(ending_of(None))

        assert self._threads
        self._threads.submit(run)

    def close(self) -> None:
        for part in (self._threads, self._runners):
            if part:
                part.close()

    def _run(self, job: Runnable, attempt: Attempt) -> None:
        try:
            if cause := attempt.peek():
                # The process may have been frozen since the claim.
                ending: Ending = Stopped(cause)
            elif self._runners and job.isolation == "process":
                ending = self._runners.run(attempt)
                if timer := attempt.timer:
                    self._follow_up(job, attempt)
                    if isinstance(ending, Raised):
                        OF_THIS_PROCESS.outlive(timer.identity)
                        reason = f"{ending.reason} while timer {timer.key} ran"
                        ending = replace(ending, reason=reason)
            else:
                ctx = self._context(job, attempt)
                ending = call_plain(job.handler, job.listeners, ctx, partial(_finish, attempt))
        except BaseException as error:
            ending = ending_of(error)
        attempt.finish(ending)
        if failure := patched_late():
            self._on_unfit("worker.failed", failure)

    def _follow_up(self, job: Runnable, attempt: Attempt) -> None:
        """The database may be what hung, so the attempt does not wait long for this."""
        timers, recorded = cast(_OfTimers, job.target), threading.Event()
        record = partial(timers.follow_up, self._context(job, attempt), attempt.timer)
        self.run_hook(record, lambda ending: recorded.set())
        recorded.wait(_SECONDS_TO_FOLLOW_UP)

    def _context(self, job: Runnable, attempt: Attempt) -> ShardContext:
        return ShardContext(attempt.facts, attempt, self._lifespans.state(job.lifespans))


def _finish(attempt: Attempt, result: Any) -> Any:
    if result is None or not inspect.isawaitable(result):
        return result
    from elasticpy.execution import coroutines

    return coroutines.complete(result, attempt)
