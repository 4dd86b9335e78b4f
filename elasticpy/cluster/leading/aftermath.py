"""Drawing the consequences of a fire that is over: its setback, and its way downstream."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from elasticpy.cluster.running.outcomes import read_whole
from elasticpy.cluster.view import JobView
from elasticpy.core.concluding import (
    carried_over,
    conclude,
    fell_short,
    in_place_of_scheduled,
    repairs_others,
)
from elasticpy.core.cursor import FAILURES, IN_DOUBT, Cursor
from elasticpy.core.job import document
from elasticpy.core.pipelines import MOST_UNMATCHED
from elasticpy.core.plan import Plan
from elasticpy.core.requests import MOST_SETBACKS, FireRecord, is_scheduled
from elasticpy.core.time.zones import iso
from elasticpy.errors import ElasticpyError
from elasticpy.registry import tree
from elasticpy.registry.port import Check, Conflict, Count, Create, Delete, Node, Op, Set, put

# What a follower that is down may have waiting from one upstream. Beyond that, the oldest goes.
_MOST_DELIVERED = MOST_UNMATCHED + 100
_MOST_DELIVERED_BYTES = 16 * 1024 * 1024
# A trigger whose fire is not about the time of its asking was given one, which another may share.
_NAMED_TIME = 1000


class Aftermath:
    """Each step is one write that also moves the fire's record on, at the version last read.

    So a step happens once, whichever leader takes it, and a successor goes on from the record.
    """

    def __init__(self, view: JobView, latch: Check) -> None:
        self._view = view
        self._latch = latch

    async def draw(self, key: str) -> None:
        view = self._view
        while node := await view.session.get(view.tree.fire(key)):
            record = tree.record_under(key, node)
            if record is None or record.concluded:
                return
            if record.owed_to:
                # Outside the `try`: the loss of our own plan is no reason to pass a follower over.
                doubted = view.plan.doubts(node.czxid)
                try:
                    await self._deliver(key, node, record, doubted)
                except ElasticpyError as error:
                    await self._pass_over(key, node, record, error)
            elif record.finished or not view.job.hooks("after_fire"):
                await self._judge(key, node, record)
            else:
                return  # This worker is leaving, and has not called the hook.

    async def carry_over(self, plan: Plan, cursors: Sequence[Cursor]) -> list[Op]:
        """The writes that keep these cursors' failures on record, to go with a change of total."""
        view = self._view
        if not (records := carried_over(plan, cursors)):
            return []
        await self._make_room()
        paths = [view.tree.setback(each.identity) for each in records]
        ops: list[Op] = []
        for path, new, node in zip(paths, records, await view.session.get_many(paths), strict=True):
            data = tree.encode(replace(tree.fire_or_none(node) or new, carried=True))
            ops.append(put(path, data, node))
        return ops

    async def _judge(self, key: str, node: Node, record: FireRecord) -> None:
        view, plan = self._view, self._view.plan
        whole = await read_whole(view, key, record)
        doubted = plan.doubts(node.czxid)
        finished = record.finished or view.now()
        judged = replace(whole.record, finished=finished)
        result = conclude(view.job.name, judged, followed=bool(plan.followers), doubted=doubted)
        after = replace(
            record,
            finished=finished,
            total=whole.record.total,
            pending=False,
            inputs={},
            delivery=result.delivery,
            owed_to=plan.followers if result.delivery else (),
        )
        path, ops = view.tree.setback(record.identity), list[Op]()
        old = whole.setback
        if not record.is_rerun and (result.setback or record.of):
            old = await view.session.get(path)  # A skipped fire may have come down again.
        if result.setback:
            earlier = tree.fire_or_none(old)  # The total may have changed since its shards ended.
            data = tree.encode(replace(result.setback, carried=bool(earlier and earlier.carried)))
            ops.append(put(path, data, old))
            await self._make_room()
        elif old and is_scheduled(record.identity) and await self._fell_short(record.fire):
            # This rerun waited behind a trigger, which repaired the fire's other shards.
            ops.append(Set(path, tree.encode(in_place_of_scheduled(judged)), old.version))
        elif old:
            ops.append(Delete(path, old.version))
        if not doubted and repairs_others(record, judged, result.delivery):
            ops += await self._made_up_for(record, judged, node.ctime)
        await self._step(key, node, after, *ops)

    async def _made_up_for(self, record: FireRecord, whole: FireRecord, asked: int) -> list[Op]:
        """A request in a pipeline repairs the other fires of its time and parameter."""
        if not record.request or (is_scheduled(record.identity) and not record.is_rerun):
            return []
        session, paths = self._view.session, self._view.tree
        names = [scheduled := str(record.fire)]
        if abs(asked - record.fire) > _NAMED_TIME:
            names = await session.children(paths.setbacks) or []

        def version(node: Node | None) -> int | None:
            old = tree.fire_or_none(node)
            same = old and (old.fire, old.parameter) == (record.fire, record.parameter)
            return node.version if node and same else None

        found = [paths.setback(name) for name in names if name != record.identity]
        versions = zip(found, await session.scan(found, version), strict=True)
        repaired = {path: at for path, at in versions if at is not None}
        path, data = paths.setback(scheduled), tree.encode(in_place_of_scheduled(whole))
        ops: list[Op] = [
            Set(each, data, at) if each == path else Delete(each, at)
            for each, at in repaired.items()
        ]
        forgotten = scheduled not in (*names, record.identity) and record.parameter is None
        if forgotten and await self._fell_short(record.fire):
            await self._make_room()
            ops.append(Create(path, data))
        return ops

    async def _fell_short(self, *fires: int) -> set[int]:
        """Those of the scheduled fires that a cursor still shows as unsuccessful."""

        def shown(node: Node | None) -> list[int]:
            cursor = tree.cursor_or_none(node)
            return [fire for fire in fires if fell_short(cursor, fire)]

        view, plan = self._view, self._view.plan
        paths = [view.tree.cursor(shard, plan.generation) for shard in range(plan.total)]
        return set().union(*await view.session.scan(paths, shown)) if fires else set()

    async def _deliver(self, key: str, node: Node, record: FireRecord, doubted: bool) -> None:
        view, follower, after = self._view, record.owed_to[0], _past_first_follower(record)
        assert record.delivery
        skipped = replace(record.delivery, results={}, skip=IN_DOUBT)
        data = tree.encode(skipped if doubted else record.delivery)
        inbox = tree.JobTree(view.tree.namespace, follower).inbox(view.job.name)
        waiting = view.session.ask(Count(inbox))
        # The name sorts by age, and no two fires share it.
        refusal = await self._step(
            key, node, after, Create(f"{inbox}/{node.mzxid + view.offset:020}", data)
        )
        if refusal and refusal.index == 2:
            if refusal.kind == "missing":
                if await self._restore_inbox(follower):
                    return
                await self._unfollow(follower)
            await self._step(key, node, after)
        elif await waiting >= (most := min(_MOST_DELIVERED, _MOST_DELIVERED_BYTES // len(data))):
            await self._drop_oldest(follower, inbox, most)

    async def _pass_over(self, key: str, node: Node, record: FireRecord, why: Exception) -> None:
        """A follower's damaged inbox must hold up neither this job nor its other followers."""
        follower = record.owed_to[0]
        if not await self._step(key, node, _past_first_follower(record)):
            message = f"{follower} will not get this fire, since its inbox refuses it: {why}"
            self._tell_dropped(follower, record.fire, message)

    def _tell_dropped(self, follower: str, fire: int, message: str) -> None:
        when = iso(fire, self._view.plan.zone)
        self._view.emit(
            "downstream.dropped", "error", downstream=follower, fire_time=when, message=message
        )

    async def _step(self, key: str, node: Node, after: FireRecord, *ops: Op) -> Conflict | None:
        write = Set(self._view.tree.fire(key), tree.encode(after), node.version)
        result = await self._view.force([self._latch, write, *ops])
        return result if isinstance(result, Conflict) else None

    async def _restore_inbox(self, follower: str) -> bool:
        """For a job that still runs after this one, and may have no worker to do it."""
        view, theirs = self._view, tree.JobTree(self._view.tree.namespace, follower)
        config, plan = await view.session.get_many([theirs.config, theirs.plan])
        after: tuple[str, ...] = ()
        with suppress(ElasticpyError):
            after = document.read_config(tree.read_plan(plan).config).after if plan else ()
        if not (config and view.job.name in after):
            return False
        for path in (theirs.inboxes, theirs.inbox(view.job.name)):
            result = await view.session.transact([self._latch, Create(path)])
        return not isinstance(result, Conflict) or result.kind == "exists"

    async def _unfollow(self, follower: str) -> None:
        """Its inbox is gone, so it has been removed, or no longer runs after this job."""
        view = self._view
        if node := await view.session.get(view.tree.plan):
            plan = tree.read_plan(node)
            plan = replace(plan, followers=tuple(job for job in plan.followers if job != follower))
            await view.session.transact(
                [self._latch, Set(view.tree.plan, tree.encode(plan), node.version)]
            )

    async def _drop_oldest(self, follower: str, inbox: str, most: int) -> None:
        view = self._view
        for name in (await view.session.children(inbox) or [])[:-most]:
            delivery = tree.delivery_or_none(await view.session.get(f"{inbox}/{name}"))
            result = await view.session.transact([self._latch, Delete(f"{inbox}/{name}")])
            if delivery and not delivery.kept and not isinstance(result, Conflict):
                self._tell_dropped(
                    follower,
                    delivery.fire,
                    f"{follower} has {most:,} fires waiting, so it will not get this one. "
                    "Start its workers, or remove it.",
                )

    async def _make_room(self) -> None:
        """Forgets the oldest setbacks, skips before failures, and a few more than it must."""
        session, paths = self._view.session, self._view.tree
        if not (count := await session.ask(Count(paths.setbacks))):
            await session.transact([self._latch, Create(paths.setbacks)])
        elif count >= MOST_SETBACKS:
            names = await session.children(paths.setbacks) or []
            found = await session.scan([*map(paths.setback, names)], _worth)
            # Without the record of its repair, a failure on a cursor would be taken for open again.
            needed = await self._fell_short(*(fire for _, _, fire in found if fire))
            ranks = [(failed or fire in needed, finished) for failed, finished, fire in found]
            ranked = [name for _, name in sorted(zip(ranks, names, strict=True))]
            for name in ranked[: len(names) - MOST_SETBACKS * 9 // 10]:
                session.transact([self._latch, Delete(paths.setback(name))])


def _past_first_follower(record: FireRecord) -> FireRecord:
    rest = record.owed_to[1:]
    return replace(record, owed_to=rest, delivery=record.delivery if rest else None)


def _worth(node: Node | None) -> tuple[bool, int, int | None]:
    """Whether it failed, when it finished, and its fire if a trigger has made up for that."""
    if (record := tree.fire_or_none(node)) is None:
        return False, 0, None
    failed = bool(record.failed_hooks or {*FAILURES} & set(record.outcomes().values()))
    return failed, record.finished, record.fire if record.made_up else None
