"""Hooks that run once per fire across the cluster: on whichever worker takes the fire's lock."""

from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from elasticpy.cluster.running.outcomes import Whole, mend_record, read_whole
from elasticpy.cluster.runtime.launcher import Launcher
from elasticpy.cluster.runtime.loop import Future, Scope
from elasticpy.cluster.runtime.session import Doubtful
from elasticpy.cluster.view import BEFORE_REPAIR, JobView
from elasticpy.core.attempt import Ending, Raised
from elasticpy.core.cursor import ClaimedRun
from elasticpy.core.requests import MOST_UNFINISHED, FireRecord, is_scheduled
from elasticpy.core.results import Results
from elasticpy.core.time.durations import to_datetime
from elasticpy.core.time.zones import iso, parse_zone
from elasticpy.execution.listeners import Fire
from elasticpy.registry import tree
from elasticpy.registry.port import Check, Conflict, Count, Create, Delete, Node, Op, Set

_WHILE_TOO_FAR_AHEAD = 5
_MOST_PREPARED = 8
_MOST_NOTED = 64

_HookCall = tuple[str, Callable[[], object]]
Admitted = Callable[[int, bool], None]
"""Is given the shard, and whether its cursor has to be read again."""


class Hooks:
    """Owns this session's locks on a job's fires, and the shards that wait for a hook.

    On the loop's thread, the claims ask it to `admit` a run, and the leader to `finish` a fire.
    """

    def __init__(
        self, view: JobView, scope: Scope, executor: Launcher, on_progress: Callable[[], None]
    ) -> None:
        self._executor = executor
        self._on_progress = on_progress
        self._view = view
        self._scope = scope
        self._before = view.job.hooks("before_fire")
        self._after = view.job.hooks("after_fire")
        self.wanted = bool(self._before or self._after)
        self._retired = False
        self.calling = 0
        self.locks: dict[str, None] = {}
        """The locks that this session holds, or is taking."""
        self._prepared: tuple[str, ...] = ()
        """The latest fires that we know to be open. One that has dropped out costs a read."""
        self._noted: tuple[str, ...] = ()
        self._waiting: dict[str, list[Callable[[bool], None]]] = {}

    def retire(self) -> None:
        """Begins no further hook."""
        self._retired = True

    def admit(self, run: ClaimedRun, shard: int, version: int, then: Admitted) -> bool:
        """Whether the run may be claimed now. If not, `then` is called when to ask again."""
        if run.key in self._prepared:
            return True
        seen = self._view.seen
        assert seen
        waiting = self._waiting.setdefault(run.key, [])
        waiting.append(partial(then, shard))
        if len(waiting) == 1:
            # A worker that is behind must not bring back the record of a fire that is over.
            cursor = Check(self._view.tree.cursor(shard, seen.plan.generation), version)
            self._scope.spawn(self._open_gate(run, [self._view.check_plan(seen), cursor]))
        return False

    def note_skips(self, fires: Iterable[int], reason: str, guard: Check) -> None:
        """Gives fires that may be skipped on every shard a record, so that followers hear of them.

        Call it before the skip is sent, which then lands after it.
        """
        for fire in fires:
            if (key := str(fire)) not in self._noted and key not in self._prepared:
                self._noted = (key, *self._noted)[:_MOST_NOTED]
                record = tree.encode(FireRecord(fire, reason=reason))
                self._view.session.transact([guard, Create(self._view.tree.fire(key), record)])

    def finish(self, key: str, *, all_report: bool) -> Future[None]:
        """Calls the hooks after a fire and marks it finished. A leader's fall does not stop it.

        `all_report` says that a shard which left no outcome can only have skipped the fire.
        """
        done: Future[None] = Future()
        view = self._view

        async def finish() -> None:
            while not self._retired and (node := await view.session.get(view.tree.fire(key))):
                if (record := tree.record_under(key, node)) is None:
                    await mend_record(view, key, node)
                    continue
                if record.finished or not (self._after or record.shards == frozenset()):
                    break
                calls = self._closing_calls(record, await read_whole(view, key, record), all_report)
                await self._once(
                    key, node, calls, replace(record, finished=view.now(), pending=True)
                )
            done.resolve()

        self._scope.spawn(finish())
        return done

    def _closing_calls(self, record: FireRecord, whole: Whole, all_report: bool) -> list[_HookCall]:
        outcomes, fire = whole.record.outcomes(), self._fire(whole.record)
        after: list[_HookCall] = [
            ("after_fire", partial(hook, fire, outcomes)) for hook in self._after
        ]
        if record.shards == frozenset():
            # A rerun of no shard is a rerun of the hooks that raised.
            before: list[_HookCall] = [
                ("before_fire", partial(hook, fire)) for hook in self._before
            ]
            return [call for call in before + after if call[0] in whole.record.failed_hooks]
        if not whole.traced and (record.is_rerun or not all_report):
            self._view.emit(
                "hook.omitted",
                "warning",
                hook="after_fire",
                fire_time=self._iso(record.fire),
                message="Not every shard's outcome is known: some ran it without the hook, or the "
                "fire's record is gone.",
            )
            return []
        ran = record.prepared or whole.record.declined or set(outcomes.values()) - {"skipped"}
        return after if ran else []

    async def _open_gate(self, run: ClaimedRun, guards: list[Op]) -> None:
        message = "Its shards wait for the hook before the fire, or for earlier fires to finish."
        slow = self._scope.after(
            1,
            lambda: self._view.emit("hook.waiting", fire_time=self._iso(run.fire), message=message),
        )
        if prepared := await self._prepare(run, guards):
            self._prepared = (run.key, *self._prepared)[:_MOST_PREPARED]
        slow.cancel()
        for admitted in self._waiting.pop(run.key):
            admitted(not prepared)

    async def _prepare(self, run: ClaimedRun, guards: list[Op]) -> bool:
        session, path = self._view.session, self._view.tree.fire(run.key)
        while not self._retired:
            if (node := await session.get(path)) is None:
                if await self._is_too_far_ahead(run):
                    await self._scope.sleep(_WHILE_TOO_FAR_AHEAD)
                    return False
                record = FireRecord(run.fire, run.request, run.parameter)
                result = await session.transact([*guards, Create(path, tree.encode(record))])
                if isinstance(result, Conflict) and result.index < len(guards):
                    return False
                if isinstance(result, Conflict) and result.kind == "missing":
                    await self._scope.sleep(BEFORE_REPAIR)  # The leader puts the folder back.
                continue
            if (found := tree.record_under(run.key, node)) is None:
                await mend_record(self._view, run.key, node)
                continue
            record = found
            if record.prepared or record.finished or not self._before:
                return True
            fire = self._fire(record)
            calls: list[_HookCall] = [("before_fire", partial(hook, fire)) for hook in self._before]
            await self._once(run.key, node, calls, replace(record, prepared=True))
        return False

    async def _once(self, key: str, node: Node, calls: list[_HookCall], after: FireRecord) -> None:
        """Makes the calls and stores `after`, or waits for whoever else is doing so."""
        view, session = self._view, self._view.session
        path, lock = view.tree.fire(key), view.tree.outcome(key, tree.HOOK)
        if lock in self.locks or (calls and not view.heartbeat.holds()):
            return await self._scope.sleep(0.2)
        self.locks[lock] = None
        holder = Create(lock, view.instance.encode(), ephemeral=True)
        # The Set fails if the record has changed since we read it, as when the hook has just run.
        result = await session.transact([Set(path, node.data, node.version), holder])
        resent = isinstance(result, Doubtful) and not result.index
        if held := not isinstance(result, Conflict) or (
            resent and view.owns(await session.get(lock))
        ):
            verdicts: dict[str, str] = {}
            for name, call in calls:
                reason = await self._call(name, call, after)
                verdicts[name] = verdicts.get(name) or reason
            # A rerun notes a hook's success too, which clears the failure of the fire it mends.
            noted = {name: why for name, why in verdicts.items() if why or after.is_rerun}
            after = replace(after, failed_hooks=after.failed_hooks | noted)
            await session.transact([Set(path, tree.encode(after), node.version + 1), Delete(lock)])
        del self.locks[lock]
        self._on_progress()
        if not held and isinstance(result, Conflict) and result.index:
            # The record was as we read it, and the lock is taken. Taking it moves the record.
            if (taken := await session.get(lock)) and not taken.owner:
                await view.force([Check(path, node.version), Delete(lock)])
            elif view.owns(taken) and lock not in self.locks:
                await view.let_go([lock])  # From before this worker last left the job.
            else:
                await session.disturbed(lock)

    async def _call(self, name: str, call: Callable[[], object], record: FireRecord) -> str:
        """Returns why it failed, if it did."""
        post = self._scope.loop.post
        ended: Future[Ending] = Future()
        self._executor.run_hook(call, lambda ending: post(ended.resolve, ending))
        self.calling += 1
        self._on_progress()
        ending = await ended
        self.calling -= 1
        self._on_progress()
        if not isinstance(ending, Raised):
            return ""
        self._view.emit(
            "hook.failed",
            "error",
            hook=name,
            fire_time=self._iso(record.fire),
            fire_id=self._fire(record).id,
            total=self._fire(record).total,
            reason=ending.reason,
            exception=ending.traceback,
        )
        return ending.reason

    async def _is_too_far_ahead(self, run: ClaimedRun) -> bool:
        """A shard that is behind may always catch up; only a fire beyond all records waits."""
        session, path = self._view.session, self._view.tree.outcomes
        if run.request or await session.ask(Count(path)) < MOST_UNFINISHED:
            return False
        fires = [int(key) for key in await session.children(path) or () if is_scheduled(key)]
        return len(fires) >= MOST_UNFINISHED and run.fire > max(fires)

    def _iso(self, fire: int) -> str:
        return iso(fire, self._view.seen.plan.zone if self._view.seen else "UTC")

    def _fire(self, record: FireRecord) -> Fire:
        view, seen = self._view, self._view.seen
        parameter = seen.config.parameter if seen and seen.config else ""
        return Fire(
            job=view.job.name,
            fire_time=to_datetime(record.fire, parse_zone(seen.plan.zone if seen else "UTC")),
            total=record.total or (seen.plan.total if seen else 0),
            parameter=parameter if record.parameter is None else record.parameter,
            id=f"{view.job.name}:{record.identity}",
            results=Results(view.job.name, record.all_results()),
            _config=seen.config if seen else None,
        )
