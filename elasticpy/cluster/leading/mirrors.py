"""Keeping `sharding` in line with the plan: its shards, their cursors and their mirrors."""

from elasticpy.cluster.removal import until_still
from elasticpy.cluster.runtime.loop import Scope
from elasticpy.cluster.view import Damaged, JobView
from elasticpy.core.cursor import CURSOR_LOST, Cursor, Result
from elasticpy.core.job.config import MAX_SHARDS
from elasticpy.core.plan import Plan
from elasticpy.core.timeline import Timeline
from elasticpy.registry import tree
from elasticpy.registry.port import (
    MAX_REQUEST_BYTES,
    Create,
    Delete,
    Node,
    Op,
    Set,
    chunks,
    put,
    size_of,
)

_CHUNK = 400


class Mirrors:
    """Owns what the leader believes to be under `sharding`, for one term of office.

    It hands out transactions of bounded size, so that a new plan never waits for many.
    """

    def __init__(self, view: JobView, scope: Scope) -> None:
        self._view = view
        self._scope = scope
        self._mirrors: dict[int, bytes] | None = None
        self._repairs: list[Op] = []
        self._mirrored: tuple[tuple[str, ...], tuple[int, ...]] | None = None
        self._stale: list[int] = []
        longest = Set(view.tree.mirror(MAX_SHARDS), bytes(160))
        self._mirrors_at_once = min(_CHUNK, MAX_REQUEST_BYTES // 2 // size_of(longest))

    def doubt(self) -> None:
        """The tree may not be as we think."""
        self._mirrors = self._mirrored = None

    async def creations(self, plan: Plan, start: Cursor) -> list[Op]:
        """All that a generation needs before the plan may switch to it."""
        paths, data = self._view.tree, tree.encode(start)
        existing = set(await self._shards())
        ops: list[Op] = []
        for shard in range(plan.total):
            if str(shard) not in existing:
                ops.append(Create(paths.shard(shard)))
            ops.append(Create(paths.cursor(shard, plan.generation), data))
        self.doubt()
        if not existing:
            self._mirrors, self._repairs = {}, []
        return ops

    async def next_chunk(self, plan: Plan) -> list[Op]:
        """Takes for granted that what it returns is applied; call `doubt` if it was not."""
        if self._mirrors is None:
            self._mirrors = await self._survey(plan)
        if self._repairs:
            ops = [*chunks(self._repairs[:_CHUNK])[0]]
            del self._repairs[: len(ops)]
            return ops
        mirrors, path = self._mirrors, self._view.tree.mirror
        if self._mirrored != (plan.instances, plan.owners):
            self._mirrored = plan.instances, plan.owners
            shards = range(plan.total)
            self._stale = [shard for shard in shards if mirrors.get(shard) != _owner(plan, shard)]
        ops = []
        for shard in self._stale[: self._mirrors_at_once]:
            if (owner := _owner(plan, shard)) is None:
                # ElasticJob's tools throw on a mirror that names a dead instance.
                ops.append(Delete(path(shard)))
                del mirrors[shard]
            else:
                ops.append((Set if shard in mirrors else Create)(path(shard), owner))
                mirrors[shard] = owner
        del self._stale[: len(ops)]
        return ops

    async def _shards(self) -> list[str]:
        names = await self._view.session.children(self._view.tree.sharding)
        if names is None:
            raise Damaged("its sharding node is missing")
        return [*map(str, tree.shards_among(names))]

    async def _survey(self, plan: Plan) -> dict[int, bytes]:
        view, paths = self._view, self._view.tree
        names = await self._shards()
        if not {*map(str, range(plan.total))} <= {*names}:
            await until_still(view, self._scope)
            names = await self._shards()
        contents = await view.session.children_many([*map(paths.shard, names)])
        mirrors = await view.session.get_many([*map(paths.mirror, range(plan.total))])
        cursors, nodes = await view.read_cursors(plan)
        self._repairs = self._surplus(plan, dict(zip(names, contents, strict=True)))
        if None in cursors:
            self._repairs += self._replacements(plan, set(names), cursors, nodes)
            message = "Cursors were missing or unreadable. Their shards go on from now."
            view.emit("job.repaired", "warning", shards=cursors.count(None), message=message)
        return {shard: node.data for shard, node in enumerate(mirrors) if node}

    def _surplus(self, plan: Plan, folders: dict[str, list[str] | None]) -> list[Op]:
        """Deletes for the shards beyond the total, and for other generations' cursors."""
        paths, ops = self._view.tree, list[Op]()
        for name, children in folders.items():
            gone = int(name) >= plan.total
            for child in children or ():
                path = f"{paths.shard(name)}/{child}"
                if gone or (
                    tree.is_cursor(child) and path != paths.cursor(int(name), plan.generation)
                ):
                    ops.append(Delete(path))
            if gone:
                ops.append(Delete(paths.shard(name)))
        return ops

    def _replacements(
        self, plan: Plan, folders: set[str], cursors: list[Cursor | None], nodes: list[Node | None]
    ) -> list[Op]:
        """Writes for the cursors that are missing or unreadable."""
        paths, ops = self._view.tree, list[Op]()
        data = tree.encode(self._restored(plan, cursors))
        for shard, (cursor, node) in enumerate(zip(cursors, nodes, strict=True)):
            if cursor is None:
                path = paths.cursor(shard, plan.generation)
                ops += [] if str(shard) in folders else [Create(paths.shard(shard))]
                ops.append(put(path, data, node))
        return ops

    def _restored(self, plan: Plan, cursors: list[Cursor | None]) -> Cursor:
        """Nobody knows what the shard has run, so it owes nothing that it might have."""
        requests = self._view.orders.requests if self._view.orders else ()
        fires = [cursor.reached_fire for cursor in cursors if cursor]
        position = max(
            [self._view.session.zxid + plan.offset, *(each.position for each in requests)]
        )
        through, timeline = max(self._view.horizon(), plan.began, *fires), Timeline(plan.segments)
        first, last = timeline.after(plan.began), None
        if first is not None and first <= through:
            fire, view = timeline.newest(first, through), self._view
            last = Result(fire, "skipped", view.instance, view.now(), CURSOR_LOST)
        return Cursor(through, position, last=last)


def _owner(plan: Plan, shard: int) -> bytes | None:
    owner = plan.owner(shard)
    return None if owner is None else owner.encode()
