"""The shards that the plan gives this instance: reading their cursors, deciding, and claiming."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import partial

from elasticpy.cluster import narration
from elasticpy.cluster.hooks import Hooks
from elasticpy.cluster.loop import Scope, Timer
from elasticpy.cluster.runs import Runs
from elasticpy.cluster.session import Watch
from elasticpy.cluster.view import BEFORE_REPAIR, JobView, SeenPlan
from elasticpy.cluster.writes import Landed, Refused, Write, Writer, read_shards
from elasticpy.core.cursor import Cursor
from elasticpy.core.plan import Closing, Frozen
from elasticpy.core.steps import Claim, Record, Terms, Wait, next_step
from elasticpy.core.timeline import Timeline
from elasticpy.registry import tree
from elasticpy.registry.port import Create, Exists, Node


class _Shard:
    __slots__ = ("busy", "cursor", "disabled", "held", "index", "version")

    def __init__(self, index: int) -> None:
        self.index = index
        self.cursor: Cursor | None = None
        """None until it has been read with no `running` beside it."""
        self.version = 0
        self.disabled: Watch | None = None
        self.held: int | None = None
        self.busy = False


class Shards:
    def __init__(self, view: JobView, scope: Scope) -> None:
        self._view = view
        self._shared = view.shared
        self._scope = scope
        self._writer = Writer(view, scope)
        self.hooks = Hooks(view, scope)
        self._runs = Runs(
            view, scope, self._writer, self._closed, lambda: bool(self._ready or self._slots)
        )
        self.owned: dict[int, _Shard] = {}
        self._generation = ""
        self._terms: Terms | None = None
        self._retired = False
        self._claiming: set[int] = set()
        self._dirty: dict[int, None] = {}
        self._ready: OrderedDict[int, tuple[int, Claim]] = OrderedDict()
        self._sleeping: dict[int, set[int]] = {}
        self._timer: Timer | None = None
        self._timer_for: int | None = None
        self._passing = False
        self._repairing = False
        self._slots = 0
        scope.on_close(self._give_back_slots)

    @property
    def idle(self) -> bool:
        return not (self._runs.open or self._writer.in_flight or self.hooks.running)

    def holds(self, shard: int) -> bool:
        return self._scope.open and shard in self._runs.open

    def held_nodes(self) -> list[str]:
        """Every ephemeral node that this session may hold for a shard or a hook."""
        shards = sorted({*self.owned, *self._runs.open, *self._claiming})
        return [*map(self._view.tree.running, shards), *self.hooks.running]

    def retire(self) -> None:
        self._retired = self.hooks.retired = True
        self.refresh()

    def refresh(self) -> None:
        """Takes in a new plan, new orders, a new lease or a change of the time."""
        view, seen = self._view, self._view.seen
        mine = seen.plan.shards_of(self._shared.instance) if seen and not self._retired else []
        generation = seen.plan.generation if seen else ""
        before = set(self.owned)
        for index in sorted(before if generation != self._generation else before.difference(mine)):
            if watch := self.owned.pop(index).disabled:
                watch.cancel()
        self._generation = generation
        self.owned.update({index: _Shard(index) for index in mine if index not in self.owned})
        if before != self.owned.keys():
            view.emit(
                "shards.changed",
                gained=sorted(self.owned.keys() - before),
                released=sorted(before - self.owned.keys()),
                leader=seen.plan.leader if seen and not self._retired else None,
            )
        self._terms = None
        if seen and seen.config and view.orders and not isinstance(seen.plan.phase, Frozen):
            self._terms = Terms(
                config=seen.config,
                timeline=Timeline(seen.plan.segments),
                orders=view.orders,
                closing=seen.plan.phase if isinstance(seen.plan.phase, Closing) else None,
                generation=generation,
                instance=self._shared.instance,
                hooked=self.hooks.wanted,
            )
        self._steer(self._runs.open)
        self._sleeping.clear()
        self._timer_for = None
        self.wake(self.owned)

    def wake(self, shards: Iterable[int]) -> None:
        self._dirty.update(dict.fromkeys(shards))
        if not self._passing:
            self._passing = True
            self._scope.later(self._pass)

    def _steer(self, shards: Iterable[int]) -> None:
        for index in shards:
            shard = self.owned.get(index)
            disabled = bool(shard and shard.disabled and shard.disabled.value)
            self._runs.steer(index, owned=shard is not None, disabled=disabled)

    def _pass(self) -> None:
        dirty, self._dirty, self._passing = self._dirty, {}, False
        now, turn = self._view.now(), self._shared.loop.turns
        unread: list[_Shard] = []
        records: list[Write] = []
        for index in dirty:
            if (shard := self._free(index)) is None:
                continue
            if shard.cursor is None or shard.disabled is None:
                unread.append(shard)
            elif isinstance(step := self._decide(shard, now), Claim):
                self._ready[index] = (turn, step)
                continue
            elif step:
                records.append(self._write(shard, step))
            self._ready.pop(index, None)
        if unread:
            self._scope.spawn(self._read(unread))
        self._send(records)
        if self._ready:
            self._shared.slots.want(self._take_slots, self._view.job.name)
        self._set_timer(now)

    def _free(self, index: int) -> _Shard | None:
        shard = self.owned.get(index)
        if shard is None or shard.busy or index in self._claiming or index in self._runs.open:
            return None
        return shard

    def _decide(self, shard: _Shard, now: int) -> Claim | Record | None:
        """None if there is nothing to write now; whatever ends that will wake the shard."""
        terms, disabled, cursor = self._terms, shard.disabled, shard.cursor
        if not (
            terms and cursor and disabled and disabled.loaded and self._shared.heartbeat.holds()
        ):
            return None
        if (self._view.job.name, shard.index) in self._shared.alive:
            return None
        step = next_step(shard.index, cursor, disabled.value, terms, now, shard.held)
        if isinstance(step, Wait):
            if step.until is not None:
                self._sleeping.setdefault(step.until, set()).add(shard.index)
            return None
        if not (isinstance(step, Claim) and terms.hooked and cursor.open is None):
            return step
        if not self.hooks.admit(step.run, shard.index, shard.version, self._admitted):
            shard.busy, shard.held = True, None if step.run.request else step.run.fire
            return None
        return step

    def _admitted(self, index: int, stale: bool) -> None:
        if shard := self.owned.get(index):
            shard.busy = False
            if stale:
                shard.cursor = None
            self.wake([index])

    def _take_slots(self, most: int) -> bool:
        if self._scope.open:
            self._scope.call(self._claim, most)
        return self._scope.open and bool(self._ready)

    def _claim(self, most: int) -> None:
        now, turn = self._view.now(), self._shared.loop.turns
        writes: list[Write] = []
        while self._ready and len(writes) < most:
            index, (decided, claim) = self._ready.popitem(last=False)
            if (shard := self._free(index)) is None:
                continue
            fresh = decided == turn and not self._passing
            if step := claim if fresh else self._decide(shard, now):
                writes.append(self._write(shard, step))
        self._send(writes)
        self._set_timer(now)

    def _write(self, shard: _Shard, step: Claim | Record) -> Write:
        assert self._view.seen
        self._claiming.add(shard.index)
        return Write(
            shard.index,
            self._generation,
            self._view.seen.plan.total,
            shard.version,
            step.cursor,
            "create" if isinstance(step, Claim) else "none",
            step.happenings,
        )

    def _send(self, writes: list[Write]) -> None:
        if writes and (seen := self._view.seen):
            claims = sum(write.running == "create" for write in writes)
            self._slots += claims
            self._shared.slots.take(claims)
            before = {write.shard: self.owned[write.shard].cursor for write in writes}
            self._writer.send(writes, seen, partial(self._written, seen, before))

    def _written(
        self,
        seen: SeenPlan,
        before: dict[int, Cursor | None],
        writes: Sequence[Write],
        verdicts: Sequence[Landed | Refused],
    ) -> None:
        now, leased = self._view.now(), self._shared.heartbeat.holds()
        for write, verdict in zip(writes, verdicts, strict=True):
            self._claiming.remove(write.shard)
            claimed = write.running == "create"
            self._slots -= claimed
            if isinstance(verdict, Refused):
                self._shared.slots.give_back(claimed)
                if (shard := self._current(write)) and not shard.busy:
                    self._take_in(shard, verdict.cursor, verdict.running)
            elif claimed and not (leased and self._shared.heartbeat.lease):
                self._shared.slots.give_back()
                self._runs.release(write, before[write.shard] or write.cursor, seen)
            else:
                if claimed:
                    self._runs.start(write, verdict.zxid, seen, now)
                else:
                    self._closed(write.shard, write)
                for happening in write.happenings:
                    narration.tell(self._view, seen.plan, write.shard, happening)
            if write.generation != self._generation:
                self.wake([write.shard])
        self._steer(write.shard for write in writes)
        self._shared.progress(self._view.job.name)

    def _current(self, write: Write) -> _Shard | None:
        return self.owned.get(write.shard) if write.generation == self._generation else None

    def _closed(self, index: int, write: Write | None) -> None:
        if shard := self.owned.get(index):
            known = write is not None and write.generation == self._generation
            shard.cursor, shard.held = write.cursor if write and known else None, None
            shard.version = write.version + 1 if write else 0
            self.wake([index])
        elif write is None:
            self._scope.spawn(self._view.let_go([self._view.tree.running(index)]))
        self._shared.progress(self._view.job.name)

    async def _read(self, shards: list[_Shard]) -> None:
        for shard in shards:
            shard.busy = True
            if shard.disabled is None:
                request = Exists(self._view.tree.disabled(shard.index), watch=True)
                on_change = partial(self._disabled_changed, shard.index)
                shard.disabled = self._view.session.follow(self._scope, request, on_change)
        found = await read_shards(self._view, [shard.index for shard in shards], self._generation)
        for shard, (cursor, running) in zip(shards, found, strict=True):
            shard.busy = False
            if self.owned.get(shard.index) is shard:
                self._take_in(shard, cursor, running)

    def _disabled_changed(self, index: int, _: bool) -> None:
        self._steer([index])
        self.wake([index])

    def _take_in(self, shard: _Shard, cursor: Node | None, running: Node | None) -> None:
        shard.cursor = None if running else tree.cursor_or_none(cursor)
        if cursor and shard.cursor:
            shard.version = cursor.version
            self.wake([shard.index])
        else:
            self._scope.spawn(self._await_turn(shard, running))

    async def _await_turn(self, shard: _Shard, running: Node | None) -> None:
        view = self._view
        shard.busy = True
        if view.owns(running):
            # Ours, with no attempt: someone has changed its cursor by hand.
            await view.let_go([view.tree.running(shard.index)])
        elif running:
            await view.session.disturbed(view.tree.running(shard.index))
        else:
            await self._scope.sleep(BEFORE_REPAIR)
            if self.owned.get(shard.index) is shard and not self._repairing:
                # The cursor is missing or overwritten. The flag has the leader survey the tree.
                self._repairing = True
                await view.session.transact([Create(view.tree.reshard_flag)])
                self._repairing = False
        shard.busy = False
        self.wake([shard.index])

    def _set_timer(self, now: int) -> None:
        until = min(self._sleeping, default=None)
        if until != self._timer_for or until is None:
            if self._timer:
                self._timer.cancel()
            self._timer_for = until
            if until is not None:
                self._timer = self._scope.after(self._view.seconds_until(until), self._ring)

    def _ring(self) -> None:
        now, self._timer_for = self._view.now(), None
        due = [until for until in self._sleeping if until <= now]
        self.wake(sorted(index for until in due for index in self._sleeping.pop(until)))

    def _give_back_slots(self) -> None:
        self._shared.slots.give_back(self._slots)
