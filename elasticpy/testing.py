"""Running jobs in a unit test: in the calling thread, with no registry and no waiting."""

import asyncio
import dataclasses
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, Literal, Self

from msgspec.structs import replace

from elasticpy.app import App, catalog_of
from elasticpy.catalog import Job
from elasticpy.context import ShardContext
from elasticpy.core.attempt import Cause, Declined, Facts, Fence, Raised, Returned
from elasticpy.core.results import Results, encode, room_for
from elasticpy.core.time.durations import Duration, parse_duration, to_datetime
from elasticpy.core.time.moments import parse_moment
from elasticpy.data.fence.sql import TESTS_NAMESPACE
from elasticpy.data.slices.shard import Shard
from elasticpy.data.timers.job import TimersJob
from elasticpy.data.timers.records import Rehearsal, StoredTimer
from elasticpy.errors import ConfigError, did_you_mean
from elasticpy.execution.awaiting import is_async
from elasticpy.execution.lifespans import Lifespans
from elasticpy.execution.listeners import Fire
from elasticpy.execution.standalone import LocalAttempt, attempts, facts_of

__all__ = ["Run", "run_fire", "run_pipeline", "run_shard", "run_timers"]

_FENCE = Fence(TESTS_NAMESPACE, 0, 0)

Upstream = Mapping[str, Mapping[int, object]]


class Run:
    """One shard of one fire, as its latest attempt left it."""

    outcome: Literal["succeeded", "failed", "skipped", "interrupted"]
    context: ShardContext
    """What the latest attempt was given. Keep it to play a worker that wakes after `resume`."""
    error: BaseException | None
    """What the handler raised, if the run failed."""
    progress: tuple[float, float | None] | None
    """The `done` and `total` that the latest attempt, or its scans, last reported."""

    def __init__(self, job: Job, facts: Facts) -> None:
        self._job, self._next = job, facts
        self._value: str | None = None

    @property
    def result(self) -> Any:
        """What the handler returned, as a job that runs after it would read it."""
        return Results(self._job.name, {0: self._value or "null"})[0]

    def __repr__(self) -> str:
        return f"<Run {self.context.run_id} {self.outcome} on attempt {self.context.attempt}>"

    def resume(self, *, interrupt_after: int | None = None, check: bool = True) -> Self:
        """Makes a new attempt, as a peer would. After a success: as if the settle had been lost."""
        with _lifespans(self._job) as state:
            return self._attempt(state, interrupt_after, check)

    def _attempt(self, state: object, interrupt_after: int | None, check: bool) -> Self:
        def begin(facts: Facts) -> _TestAttempt:
            facts = replace(
                facts, token=_token(facts.token), fence=_FENCE, result_room=room_for(facts.total)
            )
            return _TestAttempt(self._job, facts, state, interrupt_after)

        for attempt, ending, _ in attempts(begin(self._next), begin):
            self.context, self._next = attempt.context, attempt.following()
            self.progress = attempt.progress
            self.error = attempt.error if isinstance(ending, Raised) else None
            if isinstance(attempt.error, KeyboardInterrupt):
                raise attempt.error  # Ctrl-C in a handler, which must end the test.
            # A failed assertion is the test's own verdict.
            if isinstance(attempt.error, AssertionError):
                break
        self._value = ending.value if isinstance(ending, Returned) else None
        if isinstance(ending, Declined):
            self.outcome = "skipped"
        elif self.error is None:
            self.outcome = "succeeded" if isinstance(ending, Returned) else "interrupted"
        else:
            self.outcome = "failed"
            if check:
                raise self.error
        return self


def run_shard(
    app: App,
    job: str,
    shard: int = 0,
    *,
    total: int | None = None,
    at: datetime | str | None = None,
    parameter: str | None = None,
    last_success: datetime | str | None = None,
    upstream: Upstream | None = None,
    interrupt_after: int | None = None,
    check: bool = True,
) -> Run:
    """Runs one shard, with the job's retries. With `check`, a failed run raises its error.

    `interrupt_after=2` stops the handler at its second checkpoint, and 0 cancels it from the start.
    `upstream` is what the handler finds in `ctx.upstream`.
    """
    (defined,) = catalog_of(app).select([job])
    mine = Shard(shard, defined.config.total if total is None else total)
    facts = _facts(defined, mine, at or _fresh_moment(), parameter)
    if last_success is not None:
        facts = replace(facts, last_success=parse_moment(last_success, _zone(defined)))
    facts = replace(facts, inputs=_inputs(defined, upstream))
    return Run(defined, facts).resume(interrupt_after=interrupt_after, check=check)


def run_fire(
    app: App,
    job: str,
    *,
    total: int | None = None,
    at: datetime | str | None = None,
    parameter: str | None = None,
    upstream: Upstream | None = None,
    check: bool = True,
) -> list[Run]:
    """Runs every shard of one fire in turn, between the hooks of the job's listeners."""
    (defined,) = catalog_of(app).select([job])
    total = defined.config.total if total is None else total
    return _fire(
        defined, total, at or _fresh_moment(), parameter, _inputs(defined, upstream), check
    )


def run_pipeline(
    app: App,
    job: str,
    *,
    at: datetime | str | None = None,
    parameter: str | None = None,
    check: bool = True,
) -> dict[str, list[Run]]:
    """Runs one fire of every job that `after` links with this one, each after its upstreams.

    A job is left out if a shard of one of its upstreams did not succeed.
    """
    catalog = catalog_of(app)
    (named,) = catalog.select([job])
    moment = to_datetime(parse_moment(at or _fresh_moment(), _zone(named)))
    linked = [job]
    for name in linked:
        followers = [each.name for each in catalog.jobs.values() if name in each.config.after]
        linked += {*catalog.select([name])[0].config.after, *followers}.difference(linked)
    jobs = {each.name: each for each in catalog.select(sorted(linked))}
    done: dict[str, list[Run]] = {}
    for name in TopologicalSorter({name: jobs[name].config.after for name in jobs}).static_order():
        config = jobs[name].config
        if all(
            up in done and all(run.outcome == "succeeded" for run in done[up])
            for up in config.after
        ):
            inputs = {up: _values(done[up]) for up in config.after}
            done[name] = _fire(jobs[name], config.total, moment, parameter, inputs, check)
    return done


def run_timers(
    app: App,
    job: str,
    *,
    at: datetime | str | None = None,
    after: Duration = 0,
    check: bool = True,
) -> list[StoredTimer]:
    """Runs the timers that are due `after` the time `at` (now), and returns those that succeeded.

    Retries do not wait. With `check`, a timer that fails for good raises its error.
    """
    (defined,) = catalog_of(app).select([job])
    if not isinstance(defined.target, TimersJob):
        raise ConfigError(f"{job!r} is not a timers job. Run it with run_shard or run_fire.")
    now = parse_moment(at or _fresh_moment(), _zone(defined)) + parse_duration(after, "after")
    rehearsal = Rehearsal(now)
    rehearsed = dataclasses.replace(
        defined,
        handler=defined.target.rehearsing(rehearsal).execute,
        config=replace(defined.config, retries=0),
    )
    # The run itself is not retried, but its timers are, by the job's own config.
    facts = replace(_facts(rehearsed, Shard(0, 1), to_datetime(now), None), config=defined.config)
    error = Run(rehearsed, facts).resume(check=False).error
    for failure in rehearsal.errors:
        if check or isinstance(failure, AssertionError):
            raise failure
    if error and not rehearsal.errors:
        raise error
    return rehearsal.timers


def _fire(
    job: Job,
    total: int,
    at: datetime | str,
    parameter: str | None,
    inputs: dict[str, dict[int, str]],
    check: bool,
) -> list[Run]:
    def facts(shard: int) -> Facts:
        return replace(_facts(job, Shard(shard, total), at, parameter), inputs=inputs)

    first = LocalAttempt(job, facts(0)).context
    fire_id = f"{job.name}:{first.fire_time.isoformat()}"
    fire = partial(Fire, job.name, first.fire_time, total, first.parameter, fire_id)
    runs = [Run(job, facts(shard)) for shard in range(total)]
    with _lifespans(job) as state:
        for hook in job.hooks("before_fire"):
            hook(fire())
        for run in runs:
            run._attempt(state, None, False)
        for hook in job.hooks("after_fire"):
            outcomes = {shard: run.outcome for shard, run in enumerate(runs)}
            hook(fire(Results(job.name, _values(runs))), outcomes)
    for run in runs:
        if check and run.error:
            raise run.error
    return runs


def _facts(job: Job, shard: Shard, at: datetime | str, parameter: str | None) -> Facts:
    return facts_of(job, shard, "test", _zone(job), at, parameter)


def _zone(job: Job) -> str:
    """Not the machine's, so that a test gives the same result on every machine."""
    return job.config.timezone or "UTC"


def _values(runs: list[Run]) -> dict[int, str]:
    return {shard: run._value for shard, run in enumerate(runs) if run._value}


def _inputs(defined: Job, upstream: Upstream | None) -> dict[str, dict[int, str]]:
    after = defined.config.after
    for name, results in (upstream or {}).items():
        if name not in after:
            raise ConfigError(
                f"{defined.name!r} does not run after {name!r}.{did_you_mean(name, after)}"
            )
        if not isinstance(results, Mapping):
            raise ConfigError(f"Give the results of {name!r} by shard, as in {{0: result}}.")
    return {
        job: {shard: encode(value, room_for(len(values))) for shard, value in values.items()}
        for job, values in (upstream or {}).items()
    }


@contextmanager
def _lifespans(job: Job) -> Iterator[object]:
    _refuse_event_loop(job)
    with Lifespans() as lifespans:
        lifespans.enter(job.lifespans)
        yield lifespans.state(job.lifespans)


class _TestAttempt(LocalAttempt):
    """Owns the count of checkpoints that are left before the test's interruption."""

    def __init__(self, job: Job, facts: Facts, state: object, interrupt_after: int | None) -> None:
        super().__init__(job, facts, state)
        self._checkpoints_left = interrupt_after
        if interrupt_after == 0:
            self.stop = Cause.LEASE

    def wait(self, seconds: float) -> None:
        return None

    async def await_for(self, seconds: float) -> None:
        await asyncio.sleep(0)

    def wants_hand_over(self) -> bool:
        """Is asked once for each checkpoint, when it has been stored."""
        if self._checkpoints_left is None:
            return False
        self._checkpoints_left -= 1
        return self._checkpoints_left <= 0


def _token(last: int) -> int:
    """From the clock, so that it also passes those of earlier tests on the same database."""
    return max(last + 1, time.time_ns() // 1000)


def _fresh_moment() -> datetime:
    """Now, but never the millisecond of an earlier call, which would be the same run."""
    time.sleep(0.001)
    return datetime.now(UTC)


def _refuse_event_loop(job: Job) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    if is_async(job.handler):
        raise ConfigError(
            "An async handler is run on a loop of its own, and this thread already has one. "
            "Make the test a plain function, or use `await asyncio.to_thread(run_shard, ...)`."
        )
