"""Attempts, from a confirmed claim to the settle."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from msgspec.structs import replace

from elasticpy.cluster import events, restoring
from elasticpy.cluster.running.bulletins import Bulletins
from elasticpy.cluster.running.writes import Landed, Refused, Write, Writer
from elasticpy.cluster.runtime.launcher import Launcher
from elasticpy.cluster.runtime.loop import Scope, Timer
from elasticpy.cluster.runtime.session import Watch
from elasticpy.cluster.runtime.slots import Slots
from elasticpy.cluster.view import JobView, SeenPlan
from elasticpy.core.attempt import Cause, Ending, Facts, Fence, Raised, Returned, Stopped
from elasticpy.core.cursor import Cursor
from elasticpy.core.job.config import parse_shard_parameters
from elasticpy.core.progress import Amounts
from elasticpy.core.restoring import OUTRANKED
from elasticpy.core.results import room_for
from elasticpy.core.settling import end_attempt
from elasticpy.core.time.zones import iso
from elasticpy.core.timers import follows_trouble
from elasticpy.execution.attempts import Attempt, Done
from elasticpy.registry import tree
from elasticpy.registry.port import Check, Exists

# How long a settle waits for its job's other attempts, to share a transaction.
_LINGER = 0.01
# How long it leaves the registry and the interpreter to a fire's remaining claims: for each of
# them, at least and at most. A crash in that time interrupts a run whose handler has returned.
_LINGER_PER_CLAIM, _LEAST_FOR_CLAIMS, _MOST_FOR_CLAIMS = 0.0003, 0.2, 1.0
# A new runner has this long to import the app, and the job's timeout counts from then.
_RUNNER_LOADS_IN = 120
# Most attempts are over before it is worth a request to watch their `running`.
_WATCH_AFTER = 1.0
_TIME_TO_STOP = 0.5


class _Open:
    """A claim that this session holds.

    It has an `attempt` until the handler returns, then what we `witnessed` of that, and then the
    `final` write that is queued or in flight. A checkpoint that is `writing` holds that write back.
    """

    def __init__(self, claim: Write, seen: SeenPlan, started: int) -> None:
        self.shard = claim.shard
        self.cursor = claim.cursor
        self.version = claim.version + 1
        self.seen = seen
        self.started = started
        self.attempt: Attempt | None = None
        self.timer: Timer | None = None
        self.has_node = True
        self.watch: Watch | None = None
        """On `running`, once the attempt has lasted a while."""
        self.writing = False
        self.checkpoints: list[tuple[str, Done]] = []
        self.final: Write | None = None
        self.witnessed: events.Witnessed | None = None

    def write(self, cursor: Cursor) -> Write:
        plan = self.seen.plan
        return Write(self.shard, plan.generation, plan.total, self.version, cursor, "keep")


class Runs:
    """Owns the claims that this session holds for one job, on the loop's thread.

    `running` stays until the handler has returned, even past a timeout, since only that keeps a
    peer from starting beside it. Settles wait a moment for each other, to share a transaction.
    """

    def __init__(
        self,
        view: JobView,
        scope: Scope,
        slots: Slots,
        executor: Launcher,
        random: Random,
        on_closed: Callable[[int, Write | None], None],
        claims_left: Callable[[], int],
    ) -> None:
        """`on_closed` gets the shard and the write that closed it, or None if that was refused."""
        self._view = view
        self._loop = scope.loop
        self._slots = slots
        self._executor = executor
        self._random = random
        self._scope = scope
        self._writer = Writer(view, scope)
        self._bulletins = Bulletins(view, scope)
        self._on_closed = on_closed
        self._claims_left = claims_left
        self._open: dict[int, _Open] = {}
        self._running = 0
        self._finished: list[_Open] = []
        self._linger: Timer | None = None
        self._flushing = False
        self._next_sweep: Timer | None = None

    def start(self, claim: Write, token: int, seen: SeenPlan, now: int) -> None:
        """Takes over the claim's slot. Every attempt is a new claim, and so has a new token."""
        view, plan, config, run = self._view, seen.plan, seen.config, claim.cursor.open
        assert config and run and view.heartbeat.lease
        facts = Facts(
            job=self._view.job.name,
            shard=claim.shard,
            total=plan.total,
            instance=view.instance,
            fire=run.fire,
            zone=plan.zone,
            request=run.trigger,
            shard_parameter=parse_shard_parameters(plan.shard_parameters).get(claim.shard),
            parameter=config.parameter if run.parameter is None else run.parameter,
            last_success=claim.cursor.last_success,
            attempt=run.attempt,
            retries_left=config.retries - run.failures,
            token=token,
            checkpoint=run.checkpoint,
            streaming=config.streaming,
            config=config,
            of_timers=view.job.timers is not None,
            follows_trouble=follows_trouble(claim.cursor),
            result_room=room_for(plan.total) if plan.reported and run.reported else 0,
            inputs=view.orders.inputs_of(run) if view.orders else {},
            fence=Fence(
                view.tree.namespace,
                plan.birth(view.birth),
                plan.epoch,
            ),
        )
        held = self._open[claim.shard] = _Open(claim, seen, now)
        attempt = Attempt(facts, view.heartbeat.lease.holds, self._post_checkpoint, self._post_end)
        attempt.reporting = self._post_progress
        held.attempt = attempt
        self._slots.occupy(attempt)
        timeout = config.timeout / 1000 if config.timeout else None
        if view.job.isolation == "process":
            self._limit(held, attempt, timeout and timeout + _RUNNER_LOADS_IN)
            attempt.loaded = partial(self._loop.post, self._runner_loaded, held, attempt, timeout)
        elif timeout:
            self._limit(held, attempt, timeout)
            attempt.queued = partial(self._loop.post, self._limit, held, attempt, None)
            attempt.loaded = partial(self._loop.post, self._limit, held, attempt, timeout)
        if view.job.timers and timeout:
            attempt.renewed = partial(self._loop.post, self._limit, held, attempt, timeout)
        self._running += 1
        self._next_sweep = self._next_sweep or self._scope.after(_WATCH_AFTER, self._watch_running)
        self._executor.start(self._view.job, attempt)

    def release(self, claim: Write, seen: SeenPlan) -> None:
        """Undoes a claim that landed too late to be started. One that was started is settled."""
        held = self._open[claim.shard] = _Open(claim, seen, 0)
        held.final = held.write(claim.before or claim.cursor)
        self._queue(held)

    def steer(self, shard: int, *, owned: bool, disabled: bool) -> None:
        """Tells the shard's attempt what the plan and the operators now ask of it."""
        held = self._open.get(shard)
        if not (held and (attempt := held.attempt) and (run := held.cursor.open)):
            return
        seen, orders = self._view.seen, self._view.orders
        if not (seen and seen.config) or seen.plan.generation != held.seen.plan.generation:
            # The job has been removed, and with it the node that kept others from starting.
            return attempt.cancel(Cause.OPERATOR)
        attempt.hand_over = not owned
        attempt.end_stream = (
            disabled or seen.config.disabled or seen.config.total != seen.plan.total
        )
        if orders and orders.cancelled_run(shard, run):
            attempt.cancel(Cause.OPERATOR)

    def _watch_running(self) -> None:
        view, self._next_sweep = self._view, None
        unwatched = [held for held in self._open.values() if held.attempt and not held.watch]
        old = view.now() - _WATCH_AFTER * 1000 / 2
        for held in unwatched:
            if held.started <= old:
                request = Exists(view.tree.running(held.shard), watch=True)
                held.watch = view.session.follow(self._scope, request, partial(_on_running, held))
        if not all(held.watch for held in unwatched):
            self._next_sweep = self._scope.after(_WATCH_AFTER, self._watch_running)

    def _runner_loaded(self, held: _Open, attempt: Attempt, timeout: float | None) -> None:
        """A runner's start-up is lateness, and no part of the shard's duration."""
        held.started = self._view.now()
        self._limit(held, attempt, timeout)

    def _limit(self, held: _Open, attempt: Attempt, seconds: float | None) -> None:
        loop = self._loop
        if held.attempt is attempt and attempt.timed_out is None:
            if held.timer:
                held.timer.cancel()
            if seconds is not None:
                due = loop.clock.monotonic() + seconds
                held.timer = loop.at(due, partial(self._time_out, attempt))

    def _time_out(self, attempt: Attempt) -> None:
        self._slots.time_out(attempt)
        due = self._loop.clock.monotonic() + _TIME_TO_STOP
        self._loop.at(due, lambda: self._report_stuck(attempt))

    def _report_stuck(self, attempt: Attempt) -> None:
        facts = attempt.facts
        # With a timer, its runner has been killed, and only our record of that is under way.
        if self._slots.attempt_at(facts.job, facts.shard) is attempt and not attempt.timer:
            self._tell_of(
                attempt,
                "run.stuck",
                "The handler is past its timeout and has not returned, so its shard waits. "
                "Have it check ctx.cancelled, or use isolation='process'.",
            )

    def _post_checkpoint(self, attempt: Attempt, checkpoint: str, done: Done) -> None:
        self._loop.post(self._scope.call, self._checkpoint, attempt, checkpoint, done)

    def _post_end(self, attempt: Attempt, ending: Ending) -> None:
        self._loop.post(self._returned, attempt, ending)

    def _post_progress(self, attempt: Attempt, first: Amounts) -> None:
        self._loop.post(self._scope.call, self._begin_progress, attempt, first)

    def _holding(self, attempt: Attempt) -> _Open | None:
        held = self._open.get(attempt.facts.shard)
        return held if held and held.attempt is attempt and held.has_node else None

    def _begin_progress(self, attempt: Attempt, first: Amounts) -> None:
        if (held := self._holding(attempt)) and held.cursor.open:
            self._bulletins.add(attempt, held.cursor.open, first)

    def _checkpoint(self, attempt: Attempt, checkpoint: str, done: Done) -> None:
        if held := self._holding(attempt):
            held.checkpoints.append((checkpoint, done))
            self._save(held)
        else:
            attempt.cancel(Cause.LEASE)
            done()

    def _save(self, held: _Open) -> None:
        if held.writing or not held.checkpoints or not held.cursor.open:
            return
        waiting, held.checkpoints, held.writing = held.checkpoints, [], True
        run = replace(held.cursor.open, checkpoint=waiting[-1][0])

        def saved(writes: Sequence[Write], verdicts: Sequence[Landed | Refused]) -> None:
            held.writing = False
            if isinstance(verdicts[0], Landed):
                held.cursor, held.version = writes[0].cursor, held.version + 1
            elif held.attempt:
                held.attempt.cancel(Cause.LEASE)
            for _, done in waiting:
                done()
            if held.witnessed:
                self._wind_up(held, held.witnessed)
            else:
                self._save(held)

        # Alone, since it may be 64 KB, and its handler waits for it.
        self._writer.send([held.write(replace(held.cursor, open=run))], None, saved)

    def _returned(self, attempt: Attempt, ending: Ending) -> None:
        """Runs whether or not the attempt's session still lives."""
        held = self._open[attempt.facts.shard]
        self._running -= 1
        self._bulletins.drop(attempt)
        held.attempt = None
        if held.timer:
            held.timer.cancel()
        if held.watch:
            held.watch.cancel()
        if self._scope.open:
            now, facts = self._view.now(), attempt.facts
            held.witnessed = events.Witnessed(
                ending, facts.token, held.started, now, facts.parameter
            )
            if not held.writing:
                self._scope.call(self._wind_up, held, held.witnessed)
        else:
            message = "The attempt ended after its session, so its result does not count."
            self._tell_of(attempt, "run.refused", message)
        self._slots.vacate(attempt)

    def _wind_up(self, held: _Open, witnessed: events.Witnessed) -> None:
        if not held.has_node:
            self._scope.spawn(self._settle_without_running(held, witnessed))
        elif isinstance(witnessed.ending, Raised) and witnessed.ending.outranked:
            self._scope.spawn(self._outranked(held, witnessed, witnessed.ending.outranked))
        else:
            self._settle(held, witnessed)

    async def _settle_without_running(self, held: _Open, witnessed: events.Witnessed) -> None:
        """The cursor may have been made anew, and have come to our version with others' runs."""
        path = self._view.tree.cursor(held.shard, held.seen.plan.generation)
        if tree.cursor_or_none(await self._view.session.get(path)) == held.cursor:
            return self._settle(held, witnessed)
        del self._open[held.shard]
        self._on_closed(held.shard, None)

    async def _outranked(self, held: _Open, witnessed: events.Witnessed, by: int) -> None:
        """While our claim stands there can be no later token, unless the registry went back."""
        view, plan = self._view, held.seen.plan
        stands = Check(view.tree.cursor(held.shard, plan.generation), held.version)
        # A restore ends every session, so what fell due during this one is in no doubt.
        if await restoring.mend(view, plan, OUTRANKED, by, stands, through=view.session_began):
            witnessed = replace(witnessed, ending=Stopped(Cause.RESTORED))
        self._settle(held, witnessed)

    def _settle(self, held: _Open, witnessed: events.Witnessed) -> None:
        view, ending, run = self._view, witnessed.ending, held.cursor.open
        config = (view.seen and view.seen.config) or held.seen.config
        assert config and run
        if (
            not isinstance(ending, Returned)
            and view.orders
            and view.orders.cancelled_run(held.shard, run)
        ):
            ending = Stopped(Cause.OPERATOR)
        if view.job.timers:
            # The retries are each timer's. A run's back-off would hold up the shard's others.
            config = replace(config, retries=0)
        jitter = self._random.random()
        cursor, happening = end_attempt(
            held.cursor, ending, config, witnessed.ended, jitter, witnessed.took
        )
        held.final = held.write(cursor)
        held.final.happenings = (happening,)
        held.final.value = ending.value if isinstance(ending, Returned) else None
        self._queue(held)

    def _queue(self, held: _Open) -> None:
        self._finished.append(held)
        if left := self._claims_left():
            if not self._linger:
                wait = min(max(left * _LINGER_PER_CLAIM, _LEAST_FOR_CLAIMS), _MOST_FOR_CLAIMS)
                self._linger = self._scope.after(wait, self._flush)
        elif self._running:
            soon = self._scope.loop.clock.monotonic() + _LINGER
            if not self._linger or self._linger.when > soon:
                if self._linger:
                    self._linger.cancel()
                self._linger = self._scope.after(_LINGER, self._flush)
        elif not self._flushing:
            self._flushing = True
            self._scope.later(self._flush)

    def _flush(self) -> None:
        if self._linger:
            self._linger.cancel()
        finished, self._finished, self._linger, self._flushing = self._finished, [], None, False
        writes = []
        for held in finished:
            assert held.final
            held.final.running = "delete" if held.has_node else "none"
            writes.append(held.final)
        self._writer.send(writes, None, self._settled)

    def _settled(self, writes: Sequence[Write], verdicts: Sequence[Landed | Refused]) -> None:
        view = self._view
        for write, verdict in zip(writes, verdicts, strict=True):
            held = self._open[write.shard]
            if isinstance(verdict, Landed):
                for happening in write.happenings:
                    events.tell(view, held.seen.plan, write.shard, happening, held.witnessed)
            elif verdict.cursor and verdict.cursor.version == held.version:
                # A neighbour's conflict, or someone has deleted `running`.
                held.has_node = view.owns(verdict.running)
                self._queue(held)
                continue
            del self._open[write.shard]
            self._on_closed(write.shard, write if isinstance(verdict, Landed) else None)

    def _tell_of(self, attempt: Attempt, event: str, message: str) -> None:
        facts = attempt.facts
        self._view.emit(
            event,
            "warning",
            shard=facts.shard,
            total=facts.total,
            fire_time=iso(facts.fire, facts.zone),
            run_id=facts.run_id,
            attempt=facts.attempt,
            message=message,
        )


def _on_running(held: _Open, there: bool) -> None:
    """Without `running`, a peer that gains the shard would start beside the attempt."""
    if held.attempt and not there:
        held.has_node = False
        held.attempt.cancel(Cause.UNLOCKED)
