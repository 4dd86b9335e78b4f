"""Copying a stopped namespace to another registry, with nothing repeated and nothing in doubt."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from msgspec import Struct

from elasticpy.admin.pausing import shard_pauses
from elasticpy.admin.site import Site
from elasticpy.admin.status.reading import job_names
from elasticpy.core import pauses
from elasticpy.core.job import document
from elasticpy.core.moving import Renumbering
from elasticpy.core.plan import NOW, Pause, Plan
from elasticpy.core.requests import Cancel
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.registry import tree as nodes
from elasticpy.registry.client import Client
from elasticpy.registry.namespaces import locks_path, ticks_path
from elasticpy.registry.port import Conflict, Create, Node, Op, Set, chunks
from elasticpy.registry.tree import JobTree
from elasticpy.text.wording import command

Contents = dict[str, Node]
"""Nodes by path, parents first."""


class Move(Struct, frozen=True):
    to: str
    """The other registry, for people."""
    jobs: tuple[str, ...]
    requests: int
    """How many were waiting, and still are."""
    nodes: int
    left: tuple[str, ...]
    """Jobs of ElasticJob's Java workers, which are not copied."""


def move(source: Site, target: Site, *, preview: bool = False) -> Move:
    """Until the last write, each copy has no plan and a foreign marker, which keeps workers out."""
    jobs, java = _stopped_jobs(source)
    leftovers = _leftovers(target, jobs)
    waiting = sum(len(source.read(job).orders.requests) for job in jobs)
    count = sum(map(len, jobs.values()))
    if not preview:
        for root in leftovers:
            target.client.delete_tree(root)
        target.client.ensure(nodes.namespace_path(target.namespace))
        highest = source.probe().zxid
        opening: list[Op] = []
        for job, contents in jobs.items():
            opening += _copy_job(target.client, JobTree(source.namespace, job), contents, highest)
        _copy_ticks(source, target)
        if _stopped_jobs(source)[0] != jobs:
            raise ElasticpyError(
                "The namespace changed while it was being copied, so the copy is not in use. "
                "Stop what writes to it, and run this again."
            )
        _write(target.client, opening)
    return Move(target.client.registry.name, tuple(jobs), waiting, count, tuple(java))


def _stopped_jobs(source: Site) -> tuple[dict[str, Contents], list[str]]:
    jobs, java = {}, []
    for job in job_names(source.client, source.namespace):
        snapshot = source.read_whole(job)
        if snapshot.java_class:
            java.append(job)
            continue
        jobs[job] = source.client.subtree(JobTree(source.namespace, job).root)
        if any(node.owner for node in jobs[job].values()):
            raise ElasticpyError(
                f"The job {job!r} still has workers. Stop them all, and run this again. "
                "One that was killed counts until its session has timed out."
            )
        if snapshot.needs_recovery:
            raise ElasticpyError(f"The job {job!r} was restored. Run {command('recover', job)}.")
        if snapshot.plan is None:
            raise ElasticpyError(
                snapshot.unreadable or f"The job {job!r} has no plan. Run a worker, or remove it."
            )
    if not jobs:
        raise ElasticpyError(f"The namespace {source.namespace!r} has no job. Check --namespace.")
    if source.client.count(locks_path(source.namespace)):
        raise ElasticpyError("Locks of this namespace are held. Stop the processes that use them.")
    return jobs, java


def _leftovers(target: Site, jobs: Mapping[str, Contents]) -> list[str]:
    """The roots of copies that an earlier try did not finish."""
    roots = [JobTree(target.namespace, job).root for job in jobs]
    originals = {root: tree[root] for root, tree in zip(roots, jobs.values(), strict=True)}
    there = {root: n for root, n in zip(roots, target.client.get_many(roots), strict=True) if n}
    for root, node in there.items():
        if node == originals[root]:
            raise ElasticpyError(
                "--registry and --to lead to the same registry, or to copies of one."
            )
        if node.data != nodes.UNFINISHED_COPY:
            raise ElasticpyError(
                f"{root} is already in {target.client.registry.name}, so nothing was copied. "
                "If it is out of date, delete it there with `elasticpy remove`."
            )
    return [*there]


def _copy_job(client: Client, tree: JobTree, contents: Contents, highest: int) -> list[Op]:
    """Copies all but the plan. Returns the two writes that open the copy to workers."""
    plan = _with_pauses(nodes.read_plan(contents[tree.plan]), tree, contents)
    # Orders and records count in the order of their creation, so that is played again.
    paths = sorted((at for at in contents if at != tree.plan), key=lambda at: contents[at].czxid)
    data = {path: contents[path].data for path in paths} | {tree.root: nodes.UNFINISHED_COPY}
    for _, together in groupby(paths, key=lambda path: contents[path].czxid):
        _write(client, [Create(path, data[path]) for path in together])
    copies = dict(zip(paths, filter(None, client.get_many(paths)), strict=True))
    renumbering = Renumbering(
        plan,
        {contents[path].czxid + plan.offset: copy.czxid for path, copy in copies.items()},
        highest=highest + plan.offset,
        birth=contents[tree.root].ctime,
        born=copies[tree.root].ctime,
    )
    _write(client, [*_renumbered(tree, contents, renumbering)])
    marker = contents[tree.root].data
    return [Create(tree.plan, nodes.encode(renumbering.plan())), Set(tree.root, marker, 0)]


def _with_pauses(plan: Plan, tree: JobTree, contents: Contents) -> Plan:
    """A pause that no worker has seen began when its node was written, and a copy forgets that."""
    with suppress(ConfigError):
        if config := contents.get(tree.config):
            paused = document.read_config(nodes.config_text(config)).disabled
            plan = pauses.note_job(plan, paused, config.mtime)
    marks = {shard: contents.get(tree.disabled(shard)) for shard in range(plan.total)}
    so_far = shard_pauses({shard: node.mtime for shard, node in marks.items() if node})
    servers = [node for path, node in contents.items() if path.startswith(f"{tree.servers}/")]
    if servers and all(map(nodes.is_disabled, servers)):
        so_far.append(Pause(max(node.mtime for node in servers), NOW))
    return pauses.note(plan, so_far)


def _renumbered(tree: JobTree, contents: Contents, renumbering: Renumbering) -> Iterator[Op]:
    for path, node in contents.items():
        parent, _, name = path.rpartition("/")
        is_cursor = parent.startswith(f"{tree.sharding}/") and nodes.is_cursor(name)
        if is_cursor and (cursor := nodes.cursor_or_none(node)):
            yield Set(path, nodes.encode(renumbering.cursor(cursor)))
        elif parent == tree.requests and isinstance(order := nodes.decode_order(node), Cancel):
            yield Set(path, nodes.encode(renumbering.cancel(order)))


def _copy_ticks(source: Site, target: Site) -> None:
    """What `run_once` has run. A later tick that the other registry has recorded stands."""
    ticks = source.client.subtree(ticks_path(source.namespace))
    ops: list[Op] = []
    for (path, node), there in zip(ticks.items(), target.client.get_many([*ticks]), strict=True):
        with suppress(ValueError):  # Their folder holds no number.
            if there is None:
                ops.append(Create(path, node.data))
            elif int(there.data) < int(node.data):
                ops.append(Set(path, node.data, there.version))
    _write(target.client, ops)


def _write(client: Client, ops: Sequence[Op]) -> None:
    for part in chunks(ops, 2000):
        if isinstance(result := client.transact(part), Conflict):
            raise ElasticpyError(
                f"Something else wrote {part[result.index].path} in {client.registry.name} during "
                "the copy. Stop it, and run this again."
            )
