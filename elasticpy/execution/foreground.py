"""A run that has the process to itself, so that signals and an alarm can stop it."""

import signal
import time

from msgspec.structs import replace

from elasticpy.context import ShardContext
from elasticpy.core.attempt import Cause, Declined, Ending, Facts, Raised, Returned, Stopped
from elasticpy.core.progress import BEFORE_FIRST, WRITE_EVERY, Amounts
from elasticpy.core.timers import TimerSource
from elasticpy.errors import Cancelled
from elasticpy.execution.executor import Runnable
from elasticpy.execution.lifespans import Lifespans
from elasticpy.execution.standalone import LocalAttempt, attempts
from elasticpy.observe import runlog

_SECONDS_TO_STOP = 5


class _TimedAttempt(LocalAttempt):
    """Owns the process's interval timer while it runs, and keeps how long it ran."""

    duration = 0.0
    _quiet_until = 0.0

    def report(self, amounts: Amounts) -> None:
        """With no registry to show it, it goes to the log."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + WRITE_EVERY
            self.context.log.info("run.progress", done=amounts[0], of=amounts[1])

    def renew_timeout(self) -> None:
        if (timeout := self.job.config.timeout) and not self._due():
            self.deadline = time.monotonic() + timeout / 1000
            # After the first alarm a timer records how it ended, which may hang too.
            again = _SECONDS_TO_STOP if _of_timers(self.job) else 0
            signal.setitimer(signal.ITIMER_REAL, timeout / 1000 + _SECONDS_TO_STOP, again)

    def run(self) -> Ending:
        started = time.monotonic()
        self._quiet_until = started + BEFORE_FIRST
        try:
            if self.stop:
                return Stopped(self.stop)  # During the pause before a retry.
            self.renew_timeout()
            ending = super().run()
            if isinstance(self.error, KeyboardInterrupt):
                raise self.error
            return ending
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.duration = time.monotonic() - started


def run_in_foreground(job: Runnable, facts: Facts) -> bool:
    """Makes the run with its retries, logs each attempt, and says whether it succeeded."""
    with Lifespans() as lifespans:
        lifespans.enter(job.lifespans)
        runlog.one_at_a_time()
        # Nothing tells how the run before this one ended.
        return _run(job, replace(facts, follows_trouble=True), lifespans.state(job.lifespans))


def _run(job: Runnable, facts: Facts, state: object) -> bool:
    current = _TimedAttempt(job, facts, state)

    def begin(facts: Facts) -> _TimedAttempt:
        nonlocal current
        earlier, current = current, _TimedAttempt(job, facts, state)
        current.stop = current.stop or earlier.stop
        return current

    def on_stop(*_: object) -> None:
        current.stop = Cause.OPERATOR
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_STOP)

    def on_alarm(*_: object) -> None:
        # The process is ours, so a handler that never looks at `cancelled` can be made to stop.
        if cause := current.cause():
            raise Cancelled(cause.value)

    signal.signal(signal.SIGINT, on_stop)
    signal.signal(signal.SIGTERM, on_stop)
    signal.signal(signal.SIGALRM, on_alarm)
    timed_out = False
    for attempt, ending, retry_in in attempts(current, begin):
        timed_out |= ending == Stopped(Cause.TIMEOUT)
        told_to_stop = attempt.stop is not None
        _log(attempt.context, ending, current.duration, None if told_to_stop else retry_in)
        if told_to_stop:
            break
    # A later attempt runs the other timers, which does not make up for one that timed out.
    return isinstance(ending, Returned | Declined) and not (timed_out and _of_timers(job))


def _of_timers(job: Runnable) -> bool:
    return isinstance(job.target, TimerSource)


def _log(ctx: ShardContext, ending: Ending, duration: float, retry_in: float | None) -> None:
    log = ctx.log.bind(shard_parameter=ctx.shard_parameter, duration=round(duration, 3))
    if retry_in is not None:
        log = log.bind(retry_in=retry_in)
    if isinstance(ending, Stopped):
        log.error("run.failed", reason=ending.cause.value)
    elif isinstance(ending, Raised):
        # Fail is the handler's own verdict, and its message says it all.
        trace = {"exception": ending.traceback} if ending.traceback and not ending.final else {}
        log.error("run.failed", reason=ending.reason, **trace)
    elif isinstance(ending, Declined):
        log.info("run.skipped", reason=ending.reason)
    else:
        log.info("run.succeeded")
