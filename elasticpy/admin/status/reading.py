"""Reads jobs in a few rounds of pipelined requests, however many jobs and shards there are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from msgspec import structs

from elasticpy.admin.status.damage import Listing, find_damage, paths_to_check
from elasticpy.admin.status.leaves import find_damaged_leaves
from elasticpy.admin.status.lineage import Lineage, read_lineages, read_setbacks
from elasticpy.admin.status.snapshot import ShardView, Snapshot
from elasticpy.core.concluding import setback_of
from elasticpy.core.job import definitions, document
from elasticpy.core.job.config import (
    MAX_SHARDS,
    Keys,
    check_name,
    typed_value,
)
from elasticpy.core.plan import Plan
from elasticpy.core.requests import is_scheduled
from elasticpy.core.restoring import is_copy, is_from_elsewhere
from elasticpy.core.soundness import is_name
from elasticpy.errors import AccessDenied, ConfigError, did_you_mean
from elasticpy.registry import tree as nodes
from elasticpy.registry.client import DENIED, Client, permitted
from elasticpy.registry.port import Node
from elasticpy.registry.tree import JobTree
from elasticpy.text.wording import unfinished_copy


class UnknownJob(ConfigError):
    """The namespace has no job of that name."""


def job_names(client: Client, namespace: str) -> list[str]:
    return only_jobs(client, namespace, client.children(nodes.namespace_path(namespace)) or [])


def only_jobs(client: Client, namespace: str, names: Sequence[str]) -> list[str]:
    trees = [JobTree(namespace, name) for name in names]
    paths = [at for t in trees for at in (t.root, t.config, t.plan)]
    found = iter(permitted(client.get_many, paths, DENIED))
    return [name for name in names if _is_job(next(found), next(found), next(found))]


def _is_job(root: Node | None, config: Node | None, plan: Node | None) -> bool:
    """The namespace `jobs/shop` is no job of `jobs`: to remove it would take all its own jobs."""
    has_config = config is not None and config.data not in nodes.MARKERS
    return root is not None and bool(root.data or has_config or plan)


def unknown_job(client: Client, namespace: str, job: str) -> UnknownJob:
    known = job_names(client, namespace)
    listed = ", ".join(known[:20]) + (f" and {len(known) - 20} more" if known[20:] else "")
    advice = (
        f"{did_you_mean(job, known)} Its jobs are: {listed}."
        if known
        else " It has no jobs at all: check --registry and --namespace, or start a worker."
    )
    return UnknownJob(f"The namespace {namespace!r} has no job {job!r}.{advice}")


def read_job(client: Client, namespace: str, job: str, *, shards: bool = True) -> Snapshot:
    """Without `shards`, all that grows with use is left out."""
    for snapshot in _read_steadily(client, namespace, [check_name(job)], shards):
        return snapshot
    raise unknown_job(client, namespace, job)


def read_jobs(client: Client, namespace: str, jobs: Sequence[str]) -> list[Snapshot]:
    """Jobs that do not exist are left out.

    A job that we may not read is given as `denied`, unless the whole namespace refuses us.
    """
    try:
        return _read_steadily(client, namespace, jobs, shards=True)
    except AccessDenied as error:
        if len(jobs) == 1:
            client.get(nodes.namespace_path(namespace))
            return [Snapshot(job=jobs[0], namespace=namespace, denied=str(error))]
    halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
    return [each for half in halves for each in read_jobs(client, namespace, half)]


def _read_steadily(
    client: Client, namespace: str, jobs: Sequence[str], shards: bool
) -> list[Snapshot]:
    found = _read(client, namespace, jobs, shards)
    # A change of total between the two rounds takes away the cursors that the first one named.
    torn = [each.job for each in found if each.plan and any(not s.cursor for s in each.shards)]
    again = {each.job: each for each in _read(client, namespace, torn, shards)} if torn else {}
    found = [again.get(each.job, each) for each in found]
    if not shards:
        return found
    versions = _versions(client, found)
    # Before the setbacks, so that a fire which is concluded meanwhile is in one or the other.
    concluding = {each.job: _concluding(client, each) for each in found}
    setbacks = read_setbacks(client, namespace, [each.job for each in found])
    after = {each.job: each.after for each in found if each.after}
    lineages = read_lineages(client, namespace, after)
    leaves = find_damaged_leaves(
        client,
        {
            JobTree(namespace, each.job): (each.plan.total, each.after)
            for each in found
            if each.plan
        },
    )
    return [
        structs.replace(
            each,
            versions=versions,
            damage=(*each.damage, *leaves.get(each.job, ())),
            setbacks=setbacks[each.job],
            concluding=concluding[each.job],
            lineage=lineages.get(each.job, Lineage()),
        )
        for each in _with_sidelights(client, found)
    ]


def _concluding(client: Client, job: Snapshot) -> frozenset[str]:
    if not job.after:
        return frozenset()
    results = (setback_of(cursor) for _, cursor in job.cursors())
    requests = {each.request for each in results if each and is_name(each.request)}
    paths = [*map(JobTree(job.namespace, job.job).fire, requests)]
    records = map(nodes.fire_or_none, client.get_many(paths) if paths else ())
    return frozenset(each.identity for each in records if each and not each.concluded)


def _with_sidelights(client: Client, jobs: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """With the nodes that only inform people, so that a job is whole without them."""
    trees = [JobTree(job.namespace, job.job) for job in jobs]
    holders = [{v.running for v in job.shards if v.running} & _claimants(job) for job in jobs]
    paths = [t.bulletin(name) for t, names in zip(trees, holders, strict=True) for name in names]
    paths += [t.definition for t in trees]
    paths += [t.changes for t, job in zip(trees, jobs, strict=True) if job.paused]
    found = dict(zip(paths, permitted(client.get_many, paths, None), strict=True))
    for job, tree, names in zip(jobs, trees, holders, strict=True):
        read = {name: nodes.bulletin_or_none(found[tree.bulletin(name)]) for name in names}
        baseline = nodes.baseline_or_none(found.get(tree.changes))
        yield structs.replace(
            job,
            bulletins={name: each for name, each in read.items() if each},
            pause=baseline.pause if baseline else None,
            code=code_of(job.plan, found[tree.definition]),
        )


def code_of(plan: Plan | None, node: Node | None) -> Keys | None:
    """A leader of the first release deploys without publishing, so the node may be out of date."""
    known = nodes.definition_or_none(node)
    current = plan and known and known.keys and definitions.digests(known.keys) == plan.definition
    return known.keys if known and current else None


def _claimants(job: Snapshot) -> set[str]:
    """Of its open runs. One that cannot be a node's name is damage."""
    return {*filter(is_name, {cursor.open.instance for _, cursor in job.cursors() if cursor.open})}


def _versions(client: Client, jobs: Sequence[Snapshot]) -> dict[str, str]:
    """One read for each worker, however many jobs it has."""
    paths = {
        instance: JobTree(job.namespace, job.job).instance(instance)
        for job in jobs
        for instance in job.instances
    }
    found = zip(paths, client.get_many([*paths.values()]), strict=True)
    labels = {instance: nodes.decode_labels(node.data) for instance, node in found if node}
    return {instance: each.version for instance, each in labels.items() if each.version}


def _read(client: Client, namespace: str, jobs: Sequence[str], shards: bool) -> list[Snapshot]:
    trees = [JobTree(namespace, job) for job in jobs]
    paths = [at for t in trees for at in (t.root, t.config, t.plan, t.leader)]
    found = dict(zip(paths, client.get_many(paths), strict=True))
    kinds = 5 if shards else 2
    paths = [
        at
        for t in trees
        for at in (t.instances, t.servers, t.requests, t.outcomes, t.latch)[:kinds]
    ]
    listing = defaultdict[str, Sequence[str]](tuple)
    listing.update(zip(paths, (names or () for names in client.children_many(paths)), strict=True))
    heads = [
        (t, _head(t, root, listing, found))
        for t in trees
        if (root := found[t.root]) and _is_job(root, found[t.config], found[t.plan])
    ]
    paths = []
    for tree, head in heads:
        paths += map(tree.server, listing[tree.servers])
        paths += [tree.census] if head.timers else []
        if shards:
            paths += map(tree.order, listing[tree.requests])
            paths += paths_to_check(tree, listing, found)
            paths += chain(*(_shard_paths(tree, head.plan, n) for n in range(_total(head))))
    found.update(zip(paths, client.get_many(paths), strict=True))
    return [_complete(tree, head, listing, found, shards) for tree, head in heads]


def _head(
    tree: JobTree, root: Node, listing: Listing, found: Mapping[str, Node | None]
) -> Snapshot:
    config, plan = found[tree.config], found[tree.plan]
    if root.data == nodes.UNFINISHED_COPY and plan is None:
        why = unfinished_copy(tree.job)
        return Snapshot(job=tree.job, namespace=tree.namespace, unfinished=True, unreadable=why)
    head = Snapshot(
        job=tree.job,
        namespace=tree.namespace,
        java_class=_java_class(root, plan),
        timers=root.data == nodes.TIMERS_MARKER,
        leader=_text(found[tree.leader]),
        instances=tuple(listing[tree.instances]),
        unconcluded=sum(map(is_scheduled, listing[tree.outcomes])),
    )
    head = _with_java_config(head, config) if head.java_class else _with_plan(head, config, plan)
    if plan and head.plan and is_copy(head.plan, root.ctime, plan.czxid, plan.mzxid):
        head = structs.replace(head, copied=True)
    return head


def _complete(
    tree: JobTree, head: Snapshot, listing: Listing, found: Mapping[str, Node | None], shards: bool
) -> Snapshot:
    census = found.get(tree.census)
    job = structs.replace(
        head,
        census=nodes.census_or_none(census),
        counted=census.mtime if census else 0,
        servers={ip: not nodes.is_disabled(found[tree.server(ip)]) for ip in listing[tree.servers]},
        orders=nodes.gather_orders(
            nodes.decode_order(found[tree.order(name)], head.offset, name)
            for name in listing[tree.requests]
        ),
        shards=tuple(
            _shard(head.plan, shard, *(found[at] for at in _shard_paths(tree, head.plan, shard)))
            for shard in range(_total(head) if shards else 0)
        ),
    )
    if job.java_class or job.unfinished or not shards:
        return job
    return structs.replace(
        job, damage=(*find_damage(tree, job.plan, job.cursors(), listing, found),)
    )


def _shard_paths(tree: JobTree, plan: Plan | None, shard: int) -> tuple[str, str, str]:
    first = tree.cursor(shard, plan.generation) if plan else tree.mirror(shard)
    return first, tree.running(shard), tree.disabled(shard)


def _java_class(root: Node, plan: Node | None) -> str | None:
    ours = plan is not None or root.data in nodes.MARKERS
    return None if ours else _text(root)


def _with_java_config(head: Snapshot, node: Node | None) -> Snapshot:
    """Java's workers accept config that ours would not, so nothing here is a problem."""
    with suppress(ConfigError):
        text = nodes.config_text(node)
        head = structs.replace(head, keys=document.read_keys(text))
        head = structs.replace(head, config=document.read_config(text))
    return head


def _with_plan(head: Snapshot, config: Node | None, stored_plan: Node | None) -> Snapshot:
    plan = unreadable = rejected = None
    try:
        plan = nodes.read_plan(stored_plan) if stored_plan else None
    except nodes.Unreadable as error:
        unreadable = str(error)
    try:
        text = nodes.config_text(config)
        if not plan or plan.config != text:
            document.check_commas(text)
        strategy = document.read_config(text).strategy
        # Only a leader can judge a strategy's name, and its verdict may be about older text.
        newer = config and stored_plan and stored_plan.mzxid > config.mzxid
        if plan and plan.config != text and (newer or repr(strategy) in (plan.rejected or "")):
            rejected = plan.rejected
    except ConfigError as error:
        rejected = str(error)
    if rejected:
        text = plan.config if plan else ""
    head = structs.replace(head, plan=plan, unreadable=unreadable, rejected=rejected)
    with suppress(ConfigError):
        parsed = document.read_config(text)
        return structs.replace(head, config=parsed, keys=document.read_keys(text))
    return head


def _total(head: Snapshot) -> int:
    if head.plan:
        return head.plan.total
    total = typed_value("shardingTotalCount", head.keys.get("shardingTotalCount", ""))
    return min(total, MAX_SHARDS) if isinstance(total, int) else 0


def _shard(
    plan: Plan | None, shard: int, first: Node | None, running: Node | None, disabled: Node | None
) -> ShardView:
    if plan is None:
        owner, cursor = _text(first), None
    else:
        owner = plan.owner(shard)
        cursor = nodes.cursor_or_none(first)
    holder = None if running is None else _text(running) or owner or ""
    foreign = bool(plan and first and cursor and is_from_elsewhere(cursor, first.mzxid, plan))
    return ShardView(
        owner, cursor, holder, disabled is not None, foreign, first.mzxid if first else 0
    )


def _text(node: Node | None) -> str | None:
    return (node.data.decode(errors="replace") or None) if node else None
