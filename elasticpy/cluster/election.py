"""Electing a job's leader. kazoo's own recipe ignores the loss of a session."""

from collections.abc import Callable

from elasticpy.cluster.loop import Scope, Signal
from elasticpy.cluster.post import Damaged, Post
from elasticpy.registry import tree
from elasticpy.registry.port import Check, Committed, Create, Delete, Exists, Op

# Long enough for the removal of a job to reach our instance node first.
_BEFORE_STANDING_AGAIN = 1.0


def candidacy(post: Post) -> Create:
    prefix = post.tree.candidate(tree.candidate_prefix(post.site.instance))
    return Create(prefix, ephemeral=True, sequential=True)


async def stand(post: Post, scope: Scope, lead: Callable[[Scope, Check], None]) -> None:
    """Calls `lead` for each term of office, with its scope and the check that proves it."""
    while True:
        if (mine := await _await_turn(post)) and await _take_office(post, mine):
            await _serve(post, scope.child(), mine, lead)
        await scope.sleep(_BEFORE_STANDING_AGAIN)
        await withdraw(post)
        await post.session.transact(
            [Check(post.tree.instance(post.site.instance)), candidacy(post)]
        )


async def withdraw(post: Post, *also: str) -> None:
    """Gives up candidacy, office and the nodes in `also`, all at once."""
    session, paths = post.session, post.tree
    while True:
        mine = _own(post, await session.children(paths.latch) or [])
        others = [paths.leader, *also]
        nodes = await session.get_many(others)
        held = [path for path, node in zip(others, nodes, strict=True) if post.owns(node)]
        if not mine:
            return await post.let_go(held)
        # The candidate's name is never used again, so a second copy of this cannot land.
        if isinstance(await session.transact([*map(Delete, [*mine, *held])]), Committed):
            return


async def _await_turn(post: Post) -> str | None:
    """Our candidate's path once it is first in line, or None if we do not have exactly one."""
    while True:
        names = await post.session.children(post.tree.latch)
        if names is None:
            raise Damaged("its election node is missing")
        if len(mine := _own(post, names)) != 1:
            return None
        line = [*map(post.tree.candidate, tree.candidates_in_order(names))]
        if not (place := line.index(mine[0])):
            return mine[0]
        await post.session.disturbed(line[place - 1])


async def _take_office(post: Post, candidate: str) -> bool:
    path = post.tree.leader
    ops: list[Op] = [Check(candidate), Create(path, post.site.instance.encode(), ephemeral=True)]
    if isinstance(await post.session.transact(ops), Committed):
        return True
    if post.owns(await post.session.get(path)):
        return True
    # A predecessor whose candidate was deleted by hand has yet to notice.
    ops.insert(1, Delete(path))
    return isinstance(await post.session.transact(ops), Committed)


async def _serve(
    post: Post, term: Scope, candidate: str, lead: Callable[[Scope, Check], None]
) -> None:
    deposed = Signal(term.loop)
    for path in (candidate, post.tree.leader):
        post.session.follow(
            term, Exists(path, True), lambda there: None if there else deposed.set()
        )
    post.emit("leader.elected", leader=post.site.instance)
    term.on_close(lambda: post.emit("leader.lost", leader=post.site.instance))
    lead(term, Check(candidate))
    await deposed.wait()
    term.close()


def _own(post: Post, names: list[str]) -> list[str]:
    prefix = tree.candidate_prefix(post.site.instance)
    return [post.tree.candidate(name) for name in names if name.startswith(prefix)]
