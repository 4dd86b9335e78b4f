"""Deciding what each owned shard does next, and claiming those that can start."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random

from elasticpy.cluster import events
from elasticpy.cluster.running.due import DueShards
from elasticpy.cluster.running.hooks import Hooks
from elasticpy.cluster.running.owned import FREE, Owned, OwnedShard, State
from elasticpy.cluster.running.permits import Permits
from elasticpy.cluster.running.runs import Runs
from elasticpy.cluster.running.timer import ShardTimer
from elasticpy.cluster.running.writes import Landed, Refused, Write, Writer
from elasticpy.cluster.runtime.launcher import Launcher
from elasticpy.cluster.runtime.loop import Scope
from elasticpy.cluster.runtime.session import WHILE_FULL
from elasticpy.cluster.runtime.slots import Slots
from elasticpy.cluster.view import JobView, SeenPlan
from elasticpy.core.job.config import MAX_SHARDS
from elasticpy.core.plan import FORMAT_2, Closing, Frozen
from elasticpy.core.restoring import Reached
from elasticpy.core.settling import Skipped
from elasticpy.core.steps import next_step, skips_of
from elasticpy.core.terms import Claim, Record, Terms, Wait
from elasticpy.core.timeline import Timeline
from elasticpy.registry.port import Check

_MOST_SKIPS_NOTED = 10
# For how many ms a claim stands while it waits for a slot. It could be in flight for as long.
_CLAIM_STANDS = 200


class Claims:
    """Owns a job's woken shards, and those that queue for a slot, on the loop's thread.

    It moves the shards through `owned.State`. Whatever may give one something to do calls `wake`.
    One pass at the end of the loop's turn then decides for all that were woken, so that their
    claims share a transaction. `on_progress` is called when a write or a run has ended.
    """

    def __init__(
        self,
        view: JobView,
        scope: Scope,
        slots: Slots,
        executor: Launcher,
        random: Random,
        hooks: Hooks,
        on_progress: Callable[[], None],
    ) -> None:
        self._view = view
        self._scope = scope
        self._slots = slots
        self._hooks = hooks
        self._on_progress = on_progress
        self._writer = Writer(view, scope, self._no_room)
        self._timer = ShardTimer(view, scope, self.wake)
        self._permits = Permits(view, scope, self._permitted, on_progress)
        self.owned = Owned(view, scope, self._news)
        self.due = DueShards(view, scope, executor, self.owned, self.wake)
        self._terms: Terms | None = None
        self._retired = False
        self._latest: Write | None = None
        self._woken: dict[int, None] = {}
        self._pass_is_due = False
        self._queue: OrderedDict[int, tuple[int, Claim]] = OrderedDict()
        """The order of the QUEUED shards, each with its claim and when that was decided."""
        self._reserved = 0
        """The slots that claims in flight have taken."""
        self._window = MAX_SHARDS
        """How many claims may be in flight. It closes while the session has no room for them."""
        self._runs = Runs(view, scope, slots, executor, random, self._closed, self._claims_left)
        scope.on_close(lambda: slots.give_back(self._reserved))

    @property
    def idle(self) -> bool:
        return not (self.owned.busy() or self._permits.held_nodes())

    @property
    def reached(self) -> Reached | None:
        """From the latest claim that was started, or the latest skip."""
        if (write := self._latest) is None:
            return None
        cursor = write.cursor
        return Reached(write.generation, write.shard, cursor.reached_fire, cursor.reached_request)

    def held_nodes(self) -> list[str]:
        """Every `running` and every ticket that this session may hold."""
        shards = sorted({*self.owned, *self.owned.busy()})
        return [*map(self._view.tree.running, shards), *self._permits.held_nodes()]

    def retire(self) -> None:
        self._retired = True
        self.refresh()

    def refresh(self) -> None:
        """Takes in a new plan, new orders, a new lease or a change of the time."""
        view, seen = self._view, self._view.seen
        mine = seen.plan.shards_of(view.instance) if seen and not self._retired else []
        generation = seen.plan.generation if seen else ""
        gained, released = self.owned.assign(mine, generation)
        if gained or released:
            leader = seen.plan.leader if seen and not self._retired else None
            view.emit("shards.changed", gained=gained, released=released, leader=leader)
        for index in released:
            if self.owned.state(index) is None:
                self._permits.release(index)
        if seen and seen.config:
            in_force = seen.plan.format >= FORMAT_2
            self._permits.limit(seen.config.max_parallel if in_force else None)
        self._terms = None
        # While the plan is frozen the leader reads how far the shards have come, so none moves.
        held = not view.whole or (seen and isinstance(seen.plan.phase, Frozen))
        if seen and seen.config and view.orders and not held:
            self._terms = Terms(
                config=seen.config,
                timeline=Timeline(seen.plan.segments),
                orders=view.orders,
                closing=seen.plan.phase if isinstance(seen.plan.phase, Closing) else None,
                generation=generation,
                instance=view.instance,
                hooked=self._hooks.wanted or bool(seen.plan.reported),
                pauses=seen.plan.pauses,
                restore=seen.plan.restore,
            )
        self._steer(self.owned.busy())
        self._timer.clear()
        self.wake(self.owned)

    def wake(self, shards: Iterable[int]) -> None:
        self._woken.update(dict.fromkeys(shards))
        if not self._pass_is_due:
            self._pass_is_due = True
            self._scope.later(self._pass)

    def _claims_left(self) -> int:
        return len(self._queue) + self._reserved

    def _news(self, index: int) -> None:
        self._steer([index])
        self.wake([index])

    def _steer(self, shards: Iterable[int]) -> None:
        for index in shards:
            shard = self.owned.get(index)
            disabled = bool(shard and shard.disabled and shard.disabled.value)
            self._runs.steer(index, owned=shard is not None, disabled=disabled)

    def _pass(self) -> None:
        woken, self._woken, self._pass_is_due = self._woken, {}, False
        now = self._view.now()
        unread: list[OwnedShard] = []
        records: list[Write] = []
        free = [shard for shard in map(self.owned.get, woken) if shard and shard.state in FREE]
        # Where slots are short, a fire ends soonest if its longest shards start first. Only one
        # pass is sorted, so a short shard never waits for the long ones of a later fire.
        free.sort(key=lambda shard: -(shard.cursor.usual or 0) if shard.cursor else 0)
        for shard in free:
            index = shard.index
            shard.state = State.IDLE
            if shard.cursor is None or shard.disabled is None:
                unread.append(shard)
                self._permits.release(index)
            elif isinstance(step := self._decide(shard, now), Claim):
                shard.state, self._queue[index] = State.QUEUED, (now, step)
                continue
            elif step:
                records.append(self._write(shard, step))
            self._queue.pop(index, None)
        if unread:
            self._scope.spawn(self.owned.read(unread))
        self._send(records)
        self._want_slots()

    def _want_slots(self) -> None:
        if self._can_claim():
            self._slots.want(self._take_slots, self._view.job.name)

    def _can_claim(self) -> bool:
        return self._scope.open and bool(self._queue) and self._reserved < self._window

    def _decide(self, shard: OwnedShard, now: int) -> Claim | Record | None:
        """None if there is nothing to write now; whatever ends that will wake the shard."""
        step = self._next_step(shard, now)
        if not isinstance(step, Claim):
            self._permits.release(shard.index)
        elif not self._permits.admit(shard.index):
            shard.state = State.AT_PERMIT
            return None
        return step

    def _next_step(self, shard: OwnedShard, now: int) -> Claim | Record | None:
        view, terms, disabled, cursor = self._view, self._terms, shard.disabled, shard.cursor
        if not (terms and cursor and disabled and disabled.loaded and view.heartbeat.holds()):
            return None
        # A handler from an earlier session holds no `running`, and must not be overlapped either.
        if self._slots.attempt_at(view.job.name, shard.index):
            return None
        step = next_step(
            shard.index, cursor, disabled.value, terms, now, shard.hooked_fire, shard.pause
        )
        if isinstance(step, Wait):
            if step.until is not None:
                self._timer.add(shard.index, step.until)
            return self.due.claim(shard.index, cursor, disabled.value, terms, now)
        if not (isinstance(step, Claim) and terms.hooked and cursor.open is None):
            return step
        if skips := skips_of(step):
            return skips  # Earlier fires must be able to finish while this one waits for its hook.
        if not self._hooks.admit(step.run, shard.index, shard.version, self._admitted):
            shard.state = State.AT_HOOK
            shard.hooked_fire = None if step.run.request else step.run.fire
            return None
        return step

    def _admitted(self, index: int, stale: bool) -> None:
        if (shard := self.owned.get(index)) and shard.state is State.AT_HOOK:
            shard.state = State.IDLE
            if stale:
                shard.cursor = None
            self.wake([index])

    def _permitted(self, index: int) -> None:
        if self.owned.state(index) in FREE:
            self.wake([index])
        else:
            self._permits.release(index)

    def _take_slots(self, most: int) -> bool:
        if self._scope.open:
            self._scope.call(self._claim, min(most, self._window - self._reserved))
        return self._can_claim()

    def _claim(self, most: int) -> None:
        now, leased = self._view.now(), self._view.heartbeat.holds()
        writes: list[Write] = []
        while self._queue and len(writes) < most:
            index, (decided, claim) = self._queue.popitem(last=False)
            if (shard := self.owned.get(index)) is None or shard.state is not State.QUEUED:
                continue
            shard.state = State.IDLE
            # A pause, a cancel or a new plan wakes the shard. Only time passes without a word.
            fresh = leased and now - decided < _CLAIM_STANDS and index not in self._woken
            if step := claim if fresh else self._decide(shard, now):
                writes.append(self._write(shard, step))
        self._send(writes)

    def _write(self, shard: OwnedShard, step: Claim | Record) -> Write:
        assert self._view.seen and shard.cursor
        shard.state = State.WRITING
        if self._view.seen.plan.followers:
            self._note_skips(shard, step)
        return Write(
            shard.index,
            self.owned.generation,
            self._view.seen.plan.total,
            shard.version,
            step.cursor,
            "create" if isinstance(step, Claim) else "none",
            step.happenings,
            before=shard.cursor,
        )

    def _note_skips(self, shard: OwnedShard, step: Claim | Record) -> None:
        for skip in step.happenings:
            if isinstance(skip, Skipped) and not skip.result.request and self._terms:
                # Of a long stretch, followers hear of the last fire only.
                fires = self._terms.timeline.between(
                    skip.first, skip.result.fire, _MOST_SKIPS_NOTED
                )
                unmoved = Check(
                    self._view.tree.cursor(shard.index, self.owned.generation), shard.version
                )
                self._hooks.note_skips(fires or [skip.result.fire], skip.result.reason, unmoved)

    def _send(self, writes: list[Write]) -> None:
        if writes and (seen := self._view.seen):
            claims = sum(write.running == "create" for write in writes)
            self._reserved += claims
            self._slots.take(claims)
            self._writer.send(writes, seen, partial(self._written, seen))

    def _written(
        self, seen: SeenPlan, writes: Sequence[Write], verdicts: Sequence[Landed | Refused]
    ) -> None:
        view, owned = self._view, self.owned
        now, leased = view.now(), view.heartbeat.holds()
        for write, verdict in zip(writes, verdicts, strict=True):
            claimed = write.running == "create"
            self._reserved -= claimed
            if isinstance(verdict, Refused):
                self._slots.give_back(claimed)
                self._permits.release(write.shard)
                owned.move(write.shard, State.IDLE)
                if write.generation == owned.generation and (shard := owned.get(write.shard)):
                    owned.take_in(shard, verdict.cursor, verdict.running)
            elif claimed and not (leased and view.heartbeat.lease):
                # Confirmed after the lease ended, so a peer may be about to start the same run.
                self._slots.give_back()
                owned.move(write.shard, State.OPEN)
                self._runs.release(write, seen)
            else:
                self._latest = write
                if claimed:
                    owned.move(write.shard, State.OPEN)
                    self._runs.start(write, verdict.zxid + seen.plan.offset, seen, now)
                else:
                    self._closed(write.shard, write)
                for happening in write.happenings:
                    events.tell(view, seen.plan, write.shard, happening)
            if write.generation != owned.generation:
                self.wake([write.shard])
        self._steer(write.shard for write in writes)
        self._window = min(self._window * 2, MAX_SHARDS)
        self._want_slots()
        self._on_progress()

    def _no_room(self, writes: Sequence[Write]) -> None:
        """They wait without a slot, and are decided afresh, since the wait may be long."""
        for write in writes:
            claimed = write.running == "create"
            self._reserved -= claimed
            self._slots.give_back(claimed)
            self.owned.move(write.shard, State.IDLE)
        if self._window:
            self._window = 0
            self._scope.after(WHILE_FULL, self._try_for_room)
        self.wake(write.shard for write in writes)
        self._on_progress()

    def _try_for_room(self) -> None:
        self._window = 1
        self._want_slots()

    def _closed(self, index: int, write: Write | None) -> None:
        """`write` is the one that landed, or None if the cursor is no longer as we wrote it."""
        self.owned.move(index, State.IDLE)
        self._permits.release(index)
        if shard := self.owned.get(index):
            known = write is not None and write.generation == self.owned.generation
            shard.cursor = write.cursor if write and known else None
            self.due.closed(index, shard.cursor)
            shard.hooked_fire = None
            shard.version = write.version + 1 if write else 0
            self.wake([index])
        elif write is None:
            # The shard's new owner waits for a `running` that no settle of ours will delete.
            self._scope.spawn(self._view.let_go([self._view.tree.running(index)]))
        self._on_progress()
