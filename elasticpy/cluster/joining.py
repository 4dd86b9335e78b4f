"""Becoming an instance of a job, and creating the job if nobody has."""

from dataclasses import dataclass
from functools import partial

from elasticpy.cluster import events, first_plan, restoring
from elasticpy.cluster.leading.election import candidacy
from elasticpy.cluster.recording import deploy_by, send_recorded
from elasticpy.cluster.removal import until_still
from elasticpy.cluster.restoring import Witness
from elasticpy.cluster.runtime.loop import Scope
from elasticpy.cluster.setup import Setup
from elasticpy.cluster.view import JobView
from elasticpy.core.cursor import PROTOCOL
from elasticpy.core.job import definitions, document
from elasticpy.core.plan import NOW, Plan
from elasticpy.core.restoring import COPIED, REWOUND, is_copy
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.registry import tree
from elasticpy.registry.changelog import Changelog
from elasticpy.registry.port import Committed, Create, Delete, Node, Op, Set, put
from elasticpy.text.wording import unfinished_copy
from elasticpy.version import VERSION

# Of the session's room for ephemeral nodes. The rest is kept for the runs of the jobs that are in.
_SHARE_FOR_JOINS = 0.85
Identity = tuple[int, int]
"""When the namespace's node was created, by zxid and by time."""


class Removed(ElasticpyError):
    pass


@dataclass
class Memory:
    """What a worker remembers of a job from one session to the next, on the loop's thread."""

    joined: Identity | None = None
    stopped: float | None = None
    """When an operator shut it down or removed it."""
    witness: Witness | None = None
    departures: int = 0
    """How often in a row it has had to leave the job, the last time at `left`."""
    left: float = float("-inf")


async def join(
    view: JobView, scope: Scope, setup: Setup, memory: Memory, namespace: Identity
) -> None:
    paths, session = view.tree, view.session
    instance = paths.instance(view.instance)
    server = paths.server(tree.server_of(view.instance))
    folders, still = paths.folders(), False
    while True:
        root, config, node, entry, ours, *found = await session.get_many(
            [paths.root, paths.config, paths.plan, server, instance, *folders]
        )
        view.birth = root.ctime if root else 0
        if root and view.owns(ours):
            break
        if memory.joined == namespace and found[folders.index(paths.instances)] is None:
            raise Removed
        if root and not root.data and not node:
            await _refuse_a_namespace(view)
        ops = _claim_job(view, root, node)
        if root and not ops and None in (config, node, *found) and not still:
            await until_still(view, scope)
            still = True
            continue
        stored = _readable(node, config)
        plans = (stored, memory.witness and memory.witness.plan)
        text = config.data.decode("utf-8-sig", "replace") if config else ""
        view.allow_for(text, *(plan.config for plan in plans if plan))
        # Before we wait for our last session to go, so that no peer claims anything meanwhile.
        if node and stored and (mended := await _mended(view, memory.witness, stored, node)):
            mend = Set(paths.plan, tree.encode(mended), node.version)
            if isinstance(await session.transact([mend]), Committed):
                events.tell_restore(view, mended)
            continue
        if ours and not ours.owner:
            await view.force([Delete(instance)])
            continue
        if ours:
            await session.disturbed(instance)  # Our last session's, about to go.
            continue
        plan = stored or await _replacement(view, setup, memory.witness, config)
        ops += [Create(path) for path, there in zip(folders, found, strict=True) if there is None]
        write = _config(view, setup, config, plan, memory)
        ops += [write] if write else []
        if not stored:
            data = tree.encode(plan)
            ops.append(put(paths.plan, data, node))
        ops += _membership(view, setup, server, entry)
        send = partial(session.transact, share=_SHARE_FOR_JOINS, reserves=[paths.leader])
        if write:
            record = partial(_record, view, config, plan, write.data)
            result = await send_recorded(view, ops, record, send)
        else:
            result = await send(ops)
        if isinstance(result, Committed):
            view.birth = view.birth or result.time
            if plan.epoch == NOW:
                events.tell_restore(view, plan)
            break
        if root is None and result.index == 0 and result.kind == "missing":
            await session.disturbed(tree.namespace_path(paths.namespace))
    memory.joined = namespace


def _membership(view: JobView, setup: Setup, server: str, entry: Node | None) -> list[Op]:
    """Writes the server's entry, the instance's node and its place in line for the leadership."""
    definition, strategies = definitions.fingerprint(view.job.keys), setup.catalog.strategies
    labels = tree.Labels(definition, tuple(strategies), PROTOCOL, VERSION)
    instance = tree.encode_instance(view.instance, labels)
    return [
        *([] if entry else [Create(server, tree.ENABLED)]),
        # Rewriting the entry keeps a leader from removing it as unused in this very moment.
        Set(server, entry.data, entry.version) if entry else Set(server, tree.ENABLED),
        Create(view.tree.instance(view.instance), instance, ephemeral=True),
        candidacy(view),
    ]


def _record(view: JobView, stored: Node | None, plan: Plan, data: bytes, log: Changelog) -> None:
    log.witness_config(stored, plan.config)
    log.edit_config(data, deploy_by(view, "with overwrite on" if stored else ""))
    if not (stored or log.new):
        log.add(deploy_by(view, "put back the missing config" if view.birth else "created the job"))


def _readable(node: Node | None, config: Node | None) -> Plan | None:
    try:
        return tree.read_plan(node) if node else None
    except tree.LaterFormat:
        raise
    except tree.Unusable as error:
        if config and config.data.decode("utf-8-sig", "replace") == error.config:
            raise  # A leader took it from there, so it is not damaged.
        return None
    except tree.Unreadable:
        return None


async def _mended(view: JobView, witness: Witness | None, plan: Plan, node: Node) -> Plan | None:
    """The plan to store, if the tree or our own memory shows that the registry went back."""
    if is_copy(plan, view.birth, node.czxid, node.mzxid):
        cause = COPIED
    elif witness and await restoring.contradicts(view, witness, plan):
        cause = REWOUND
    else:
        return None
    return restoring.restored(view, plan, cause, witness=witness)


async def _replacement(
    view: JobView, setup: Setup, witness: Witness | None, config: Node | None
) -> Plan:
    if view.birth:
        zone = view.job.config.timezone or setup.local_zone()
        plan = await first_plan.for_old_job(view, witness, config, zone)
    else:
        plan = first_plan.for_new_job(view, witness)
    if witness and plan.epoch != NOW and await restoring.contradicts(view, witness, plan):
        return restoring.restored(view, plan, REWOUND, witness=witness)
    return plan


async def _refuse_a_namespace(view: JobView) -> None:
    """The job `shop` of `jobs` has the path of the namespace `jobs/shop`."""
    names = await view.session.children(view.tree.root) or []
    found = await view.session.get_many([f"{view.tree.root}/{name}" for name in names])
    if any(node and node.data in tree.MARKERS for node in found):
        raise ConfigError(
            f"{view.tree.root} is a namespace, with jobs of its own. Give this job another name."
        )


def _claim_job(view: JobView, root: Node | None, plan: Node | None) -> list[Op]:
    job, path = view.job, view.tree.root
    marker = tree.EXAMPLE_MARKER if job.example else tree.MARKER
    marker = tree.TIMERS_MARKER if job.timers else marker
    if root is None:
        return [Create(path, marker)]
    if root.data == marker:
        return []
    # Only we write a plan, so beside one a stranger's marker is damage.
    if not root.data or (plan and root.data not in tree.MARKERS):
        return [Set(path, marker, root.version)]
    if root.data == tree.UNFINISHED_COPY:
        raise ConfigError(unfinished_copy(job.name))
    if root.data == tree.EXAMPLE_MARKER:
        whose = "the bundled example of that name"
    elif root.data == tree.TIMERS_MARKER:
        whose = "a timers job, and this worker has an ordinary job of that name"
    elif root.data == tree.MARKER and job.timers:
        whose = "an ordinary job, and this worker has a timers job of that name"
    elif root.data == tree.MARKER:
        whose = "a user's own job, and this worker has the bundled example (is --app missing?)"
    else:
        whose = f"a job of ElasticJob's Java workers ({root.data.decode(errors='replace')[:100]})"
    raise ConfigError(
        f"{path} is {whose}, so this worker will not join it. Use another --namespace, or stop "
        f"its workers and run `elasticpy remove {job.name}`."
    )


def _config(
    view: JobView, setup: Setup, stored: Node | None, plan: Plan, memory: Memory
) -> Create | Set | None:
    job, path = view.job, view.tree.config
    if stored is None:
        pinned = {"timeZone": job.config.timezone or setup.local_zone(), **job.keys}
        # The last valid text holds operators' edits, and perhaps a pause.
        last = plan.config or (memory.witness.plan.config if memory.witness else "")
        if last and job.config.overwrite and memory.joined is None:
            last = definitions.overwrite(job.keys, last)
        return Create(path, (last or document.edit("", pinned)).encode())
    if job.config.overwrite and memory.joined is None:
        text = definitions.overwrite(job.keys, stored.data.decode(errors="replace"), plan.config)
        return Set(path, text.encode(), stored.version)
    return None
