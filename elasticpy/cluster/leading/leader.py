"""Leading a job: bringing the plan in line with the config, the instances and the servers."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from elasticpy.cluster import events
from elasticpy.cluster.leading.aftermath import Aftermath
from elasticpy.cluster.leading.chronicler import Chronicler
from elasticpy.cluster.leading.cursor_watch import CursorWatch
from elasticpy.cluster.leading.measuring import Measuring
from elasticpy.cluster.leading.mirrors import Mirrors
from elasticpy.cluster.leading.roster import Roster
from elasticpy.cluster.leading.rotation import Rotation
from elasticpy.cluster.leading.strategist import Strategist
from elasticpy.cluster.recording import deploy_by, send_recorded
from elasticpy.cluster.runtime.loop import Scope, Signal
from elasticpy.cluster.runtime.throttle import Throttle
from elasticpy.cluster.setup import Setup
from elasticpy.cluster.view import BEFORE_REPAIR, JobView, SeenPlan
from elasticpy.core import leading, pauses
from elasticpy.core.cursor import Cursor
from elasticpy.core.job import definitions, document
from elasticpy.core.job.config import JobConfig
from elasticpy.core.job.novelties import new_options, novelties
from elasticpy.core.leading import Wanted
from elasticpy.core.plan import FORMAT, FORMAT_2, Closing, Frozen, Plan
from elasticpy.core.strategies import BUILT_IN
from elasticpy.errors import ConfigError
from elasticpy.registry import tree
from elasticpy.registry.changelog import Changelog
from elasticpy.registry.port import (
    Check,
    Committed,
    Create,
    Delete,
    Exists,
    Get,
    Node,
    Op,
    Set,
    chunks,
)

# Lets a burst of changes end up in one plan.
_GATHER = 0.02
_AFTER_CONFLICT = 0.05
_ALONG_WITH_PLAN = 32
_FOR_FOLLOWERS = 5
_COMPLAIN_EVERY = 60
# Of a request's 512 KB, the rest is for the owners of 10,000 shards and the schedule.
_MAX_CONFIG_IN_PLAN = 400 * 1024


class Leader:
    """Owns the plan for one term of office, on the loop's thread. Watches only wake it.

    Every write checks `latch`, our candidate's node, and the plan's version. So a leader that was
    frozen or cut off changes nothing once it has a successor.
    """

    def __init__(
        self,
        view: JobView,
        scope: Scope,
        setup: Setup,
        latch: Check,
        adopt: Callable[[Node | None], None],
    ) -> None:
        """`adopt` takes in the plan's node."""
        self._view = view
        self._scope = scope
        self._setup = setup
        self._latch = latch
        self._adopt = adopt
        self.wake = Signal(scope.loop)
        self.roster = Roster(view, scope, self.wake.set)
        self._mirrors = Mirrors(view, scope)
        self._strategist = Strategist(scope, setup)
        self._cursor_watch = CursorWatch(view.session, scope, self.wake.set)
        self._measuring = Measuring(view, scope, self.wake.set)
        self._rotation = Rotation(view, scope, self.wake.set)
        self._chronicler = Chronicler(view, scope, latch)
        self._config = view.session.follow(scope, Get(view.tree.config, True), self.wake.set)
        self._flag = view.session.follow(scope, Exists(view.tree.reshard_flag, True), self.wake.set)
        self._digests = definitions.digests(view.job.keys)
        self._undeployable: Node | None = None
        self._tidy_after = 0.0
        self._complaints = Throttle(_COMPLAIN_EVERY)
        self._patient_until = scope.loop.clock.monotonic() + _FOR_FOLLOWERS
        self._announced: Closing | None = None
        scope.spawn(self._lead())

    async def _lead(self) -> None:
        while True:
            await self.wake.wait()
            if self._view.seen and self._view.seen.plan.total:
                await self._scope.sleep(_GATHER)
            while await self._step():
                pass

    async def _step(self) -> bool:
        """Makes at most one change, and says whether there may be more to make."""
        await self.roster.labels()
        seen, node = self._view.seen, self._config.value
        if not (seen and self.roster.loaded and self._config.loaded and self._flag.loaded):
            return False
        self._chronicler.notice(seen.plan, node, self.roster.disabled())
        if await self._deploy(seen, node):
            return True
        return await self._advance(seen, await self._with_config(seen, node))

    async def _advance(self, seen: SeenPlan, plan: Plan) -> bool:
        plan = await self._as_ours(plan)
        if not plan.config:
            return await self._publish(seen, plan, None)
        wanted = await self._measuring.add_to(await self._wanted(plan), plan)
        if not plan.total:
            return await self._switch(seen, plan, wanted, [])
        if seen.config and (node := self._config.value):
            wanted = replace(wanted, resumed=pauses.resumed_at(plan, seen.config, node.mtime))
        if isinstance(plan.phase, Frozen):
            return await self._thaw(seen, plan, wanted)
        plan = leading.follow_config(plan, wanted, self._view.now())
        if await self._publish(seen, plan, wanted):
            return True
        if (
            plan.segments[-1].delay
            and plan.format >= FORMAT_2
            and await self._set_next_fire(seen, wanted)
        ):
            return True
        if isinstance(plan.phase, Closing) and await self._close(seen, wanted):
            return True
        if await self._rotation.is_due(seen, wanted):
            flag = self._view.tree.reshard_flag
            await self._write(seen, [Create(flag)])
            self._flag.value = await self._view.session.ask(Exists(flag))
            return True
        return await self._tidy(seen)

    async def _deploy(self, seen: SeenPlan, node: Node | None) -> bool:
        """Once all instances agree on a new definition, writes the keys that it changed."""
        view, keys = self._view, self._view.job.keys
        if seen.plan.definition == self._digests or node in (None, self._undeployable):
            return False
        if not (node and await self.roster.agree_on(definitions.fingerprint(keys))):
            return False
        try:
            if (text := tree.config_text(node)) != seen.plan.config:
                document.check_commas(text)
            text = definitions.deploy(text, seen.plan.definition, keys)
        except ConfigError as error:
            self._undeployable = node
            message = "The new definition does not fit the stored config, and waits for an edit."
            view.emit("config.rejected", "error", cause=str(error), message=message)
            return False
        if document.differences(*map(document.read_keys, (tree.config_text(node), text))):
            # The definition is noted in the next step. A leader that dies in between has a
            # successor who finds the same keys to write, and nothing to change.
            await self._write_deploy(seen, node, text.encode())
            self._config.value = await view.session.get(view.tree.config)
            return True
        plan = replace(await self._with_config(seen, node), definition=self._digests)
        return await self._advance(seen, plan)

    async def _write_deploy(self, seen: SeenPlan, node: Node, data: bytes) -> None:
        view = self._view

        def record(log: Changelog) -> None:
            log.witness_config(node, seen.plan.config)
            log.edit_config(data, deploy_by(view))

        ops: list[Op] = [
            self._latch,
            view.check_plan(seen),
            Set(view.tree.config, data, node.version),
        ]
        if not isinstance(await send_recorded(view, ops, record, view.force), Committed):
            await self._scope.sleep(_AFTER_CONFLICT)

    async def _with_config(self, seen: SeenPlan, node: Node | None) -> Plan:
        plan = seen.plan
        try:
            text = tree.config_text(node)
            if text != plan.config:
                document.check_commas(text)
                config = document.read_config(text)
                await self._strategist.find(config.strategy)
                _check_fits(text, config.shard_parameters, plan.shard_parameters)
        except ConfigError as error:
            return replace(plan, rejected=str(error)[:2000])
        except Exception as error:
            return replace(plan, rejected=f"The config cannot be read: {error!r}"[:2000])
        if text != plan.config and (reason := await self._too_new(seen, config)):
            return replace(plan, rejected=reason)
        assert node
        plan = pauses.note_job(plan, document.read_config(text).disabled, node.mtime)
        return replace(plan, config=text, rejected=None)

    async def _as_ours(self, plan: Plan) -> Plan:
        """With what depends on the tree's place and on the leader's own code."""
        view, reported = self._view, 0
        if view.job.hooks("after_fire") or plan.followers:
            # A peer whose clock is ahead may already have claimed what is about to fall due.
            reported = plan.reported or (view.horizon() if plan.total else 1)
        novel = bool(plan.config and new_options(document.read_config(plan.config)))
        if novel and plan.format < FORMAT_2:
            novel = not await self.roster.older()
        # Format 2 puts the novelties in force, and keeps out a worker that would ignore them.
        needed = FORMAT_2 if novel or plan.followers or plan.restore else FORMAT
        return replace(plan, format=needed, born=view.birth, reported=reported)

    async def _set_next_fire(self, seen: SeenPlan, wanted: Wanted) -> bool:
        """For a job with a `delay`.

        The fire is in the plan, so no thread or leader waits for it.
        """
        if (found := await self._all_cursors(seen)) is None:
            return False
        (cursors, nodes), plan = found, seen.plan
        if self._awaits_followers(plan):
            return False
        if (shard := leading.owing(plan, cursors)) is not None:
            self._cursor_watch.watch({self._view.tree.cursor(shard, plan.generation): nodes[shard]})
            return False
        return await self._publish(
            seen, leading.with_next_delayed(plan, cursors, self._view.now()), wanted
        )

    def _awaits_followers(self, plan: Plan) -> bool:
        """A `delay` soon fires, perhaps before the app's other jobs have joined."""
        jobs, name = self._setup.catalog.jobs.values(), self._view.job.name
        followers = {job.name for job in jobs if name in job.config.after}
        left = self._patient_until - self._scope.loop.clock.monotonic()
        if left <= 0 or plan.segments[-1].at is not None or followers <= {*plan.followers}:
            return False
        self._scope.after(left, self.wake.set)
        return True

    async def _too_new(self, seen: SeenPlan, config: JobConfig) -> str | None:
        """In a rolling upgrade, a plan that an older worker cannot read would stop its shards."""
        new = novelties(config) - (novelties(seen.config) if seen.config else set())
        if not (new and (older := await self.roster.older())):
            return None
        return (
            f"The worker {older} runs a release that cannot read {min(new)}. "
            "It takes effect once every worker of the job is upgraded."
        )

    async def _wanted(self, plan: Plan) -> Wanted:
        setup, config = self._setup, document.read_config(plan.config)
        try:
            strategy = await self._strategist.find(config.strategy)
        except ConfigError:
            strategy = BUILT_IN["STICKY"]  # An earlier leader knew it, and we do not.
        return Wanted(
            job=self._view.job.name,
            config=config,
            zone=config.timezone or (plan.zone if plan.segments else setup.local_zone()),
            strategy=strategy,
            instances=frozenset(self.roster.instances),
            eligible=self.roster.eligible(),
            flag=self._flag.value,
        )

    async def _thaw(self, seen: SeenPlan, plan: Plan, wanted: Wanted) -> bool:
        if (found := await self._all_cursors(seen)) is None:
            return await self._tidy(seen)
        cursors, _ = found
        thawed = leading.thaw(plan, wanted, cursors, self._view.now())
        return await self._publish(seen, thawed, wanted)

    async def _close(self, seen: SeenPlan, wanted: Wanted) -> bool:
        """Changes the total if every shard has settled what the old one owes."""
        view, plan = self._view, seen.plan
        if (found := await self._all_cursors(seen)) is None:
            return False
        cursors, nodes = found
        # Read afresh: a request that some shard has begun may not have reached our watch yet.
        orders = await view.read_orders(await view.session.children(view.tree.requests))
        if not (waiting := leading.unsettled(plan, cursors, orders)):
            return await self._switch(seen, plan, wanted, cursors)
        self._cursor_watch.watch({view.tree.cursor(waiting[0], plan.generation): nodes[waiting[0]]})
        if plan.phase != self._announced and isinstance(plan.phase, Closing):
            self._announced = plan.phase
            view.emit(
                "reshard.waiting",
                total=plan.phase.total,
                shards=waiting[:100],
                message=f"The total changes from {plan.total} once these shards have settled.",
            )
        return False

    async def _all_cursors(self, seen: SeenPlan) -> tuple[list[Cursor], list[Node | None]] | None:
        cursors, nodes = await self._view.read_cursors(seen.plan)
        if None in cursors:
            self._mirrors.doubt()
            return None
        return [cursor for cursor in cursors if cursor], nodes

    async def _switch(
        self, seen: SeenPlan, plan: Plan, wanted: Wanted, cursors: Sequence[Cursor]
    ) -> bool:
        view = self._view
        self._cursor_watch.watch({})
        # Versions restart when a node is recreated, so a late write could match a new cursor
        # of the same name. A random name for each generation keeps it from finding one.
        generation = f"{self._setup.random.getrandbits(48):012x}"
        setbacks = await Aftermath(view, self._latch).carry_over(plan, cursors)
        plan, start = leading.next_generation(
            plan, wanted, cursors, generation, seen.zxid + plan.offset, view.now()
        )
        ops = await self._mirrors.creations(plan, start)
        if len(ops) <= _ALONG_WITH_PLAN:
            return await self._publish(seen, plan, wanted, *ops, *setbacks)
        for part in chunks(ops):
            if not await self._write(seen, part):
                return True
        return await self._publish(seen, plan, wanted, *setbacks)

    async def _publish(self, seen: SeenPlan, plan: Plan, wanted: Wanted | None, *more: Op) -> bool:
        """Reshards if anything calls for it, and writes the plan if it has changed."""
        view = self._view
        reshard = await self._strategist.reshard(seen.plan, plan, wanted) if wanted else None
        if reshard and not reshard.reason:
            if self._complaints.lets_through(self._scope.loop.clock.monotonic()):
                view.emit("strategy.failed", "error", cause=reshard.complaint)
            reshard = None
        if reshard:
            plan = replace(reshard.plan, leader=view.instance)
            if plan.reported > 1 and not seen.plan.reported:
                # Runs go unreported until this write, and the strategy may have taken a while.
                plan = replace(plan, reported=view.horizon())
        elif plan == seen.plan:
            return False
        if wanted and wanted.flag:
            more = (*more, Delete(view.tree.reshard_flag))
        landed, node = await self._write_plan(seen, plan, more)
        if landed and reshard:
            events.tell_reshard(view, reshard)
        self._adopt(node)
        if not landed or (wanted and wanted.flag):
            self._mirrors.doubt()
            self._flag.value = await view.session.ask(Exists(view.tree.reshard_flag))
        if not landed:
            await self._scope.sleep(_AFTER_CONFLICT)
        return True

    async def _write_plan(
        self, seen: SeenPlan, plan: Plan, more: Sequence[Op]
    ) -> tuple[bool, Node | None]:
        """Whether it landed, and the plan's node either way."""
        session, path, data = self._view.session, self._view.tree.plan, tree.encode(plan)
        result = await self._view.force([self._latch, Set(path, data, seen.version), *more])
        if isinstance(result, Committed):
            return True, Node(data, seen.version + 1, 0, result.zxid, 0, result.time, 0)
        node = await session.get(path)
        return node is not None and (node.data, node.version) == (data, seen.version + 1), node

    async def _write(self, seen: SeenPlan, ops: Sequence[Op]) -> bool:
        result = await self._view.force([self._latch, self._view.check_plan(seen), *ops])
        if not isinstance(result, Committed):
            self._mirrors.doubt()
            await self._scope.sleep(_AFTER_CONFLICT)
        return isinstance(result, Committed)

    async def _tidy(self, seen: SeenPlan) -> bool:
        now = self._scope.loop.clock.monotonic
        if now() < self._tidy_after:
            return False
        ops: Sequence[Op] = await self._mirrors.next_chunk(seen.plan)
        if not ops and (unused := self.roster.leftovers() or await self.roster.unused_servers()):
            ops = chunks(unused, 200)[0]
        if ops and not await self._write(seen, ops):
            self._tidy_after = now() + BEFORE_REPAIR
            self._scope.after(BEFORE_REPAIR, self.wake.set)
        return bool(ops)


def _check_fits(text: str, *shard_parameters: str) -> None:
    for parameters in shard_parameters:
        if (
            len(tree.encode(Plan(format=0, config=text, shard_parameters=parameters)))
            > _MAX_CONFIG_IN_PLAN
        ):
            raise ConfigError("The config is too large for the plan. Shorten its longest values.")
