"""Reading and writing a job's config node, never over an edit that the writer has not seen."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

from msgspec import Struct, structs

from elasticpy.admin.edits import completed, with_code
from elasticpy.admin.site import Site
from elasticpy.admin.status.lineage import read_ancestors
from elasticpy.admin.status.reading import code_of
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.admin.status.summary import next_fires
from elasticpy.core import pauses
from elasticpy.core.changes import Change
from elasticpy.core.job import document, slips
from elasticpy.core.job.config import JobConfig, Keys, check_strategy, spare_parameter
from elasticpy.core.job.notices import notices
from elasticpy.core.pipelines import find_cycle
from elasticpy.core.plan import NOW, Plan
from elasticpy.core.strategies import BUILT_IN
from elasticpy.core.time.durations import to_datetime
from elasticpy.core.time.zones import parse_zone
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.host import now
from elasticpy.registry import tree as nodes
from elasticpy.registry.changelog import Changelog
from elasticpy.registry.client import TRIES, permitted
from elasticpy.registry.port import Committed, Create, Node, Op, Set
from elasticpy.registry.tree import JobTree
from elasticpy.text.wording import command

_MISSING = -1
_LEADER_PATIENCE = 2


class ConcurrentEdit(ElasticpyError):
    """The config has changed since the version that the edit was made from."""


class StoredConfig(Struct, frozen=True):
    job: str
    text: str
    """As stored, valid or not."""
    version: int
    error: str | None
    code: dict[str, str] | None = None
    """The keys as the deployed code defines them, if a worker has published them."""


class Difference(Struct, frozen=True):
    old: str | None
    new: str | None


class ConfigChange(Struct, frozen=True, kw_only=True):
    job: str
    text: str
    version: int
    """The node's version afterwards; for a preview, the version that it was made from."""
    written: bool
    changes: dict[str, Difference]
    next_fires: tuple[datetime, ...]
    notes: tuple[str, ...]


def read_config(site: Site, job: str) -> StoredConfig:
    node = site.client.get(site.tree(job).config)
    if node is None:
        return StoredConfig(job, "", _MISSING, "The config node is missing.")
    snapshot, text = site.read(job, shards=False), node.data.decode(errors="replace")
    return StoredConfig(job, text, node.version, snapshot.rejected, _read_code(site, snapshot))


def _read_code(site: Site, job: Snapshot) -> dict[str, str] | None:
    [node] = permitted(site.client.get_many, [JobTree(site.namespace, job.job).definition], None)
    return None if (code := code_of(job.plan, node)) is None else dict(code)


def reset_config(
    site: Site, job: str, keys: Iterable[str], version: int | None, preview: bool
) -> ConfigChange:
    if (code := _read_code(site, site.read_ours(job, shards=False))) is None:
        raise ElasticpyError(
            f"The registry does not hold what the code of {job!r} defines, so nothing was reset. "
            "A worker of this release stores that once it leads the job. Start one, or give the "
            f"values with {command('config set', job, 'KEY=VALUE')}."
        )
    return change_config(
        site,
        job,
        lambda base, _: with_code(base, code, keys),
        version=version,
        preview=preview,
        strategies=[code.get("jobShardingStrategyType", "")],
        kind="reset",
    )


def change_config(
    site: Site,
    job: str,
    edit: Callable[[str, Keys], str],
    *,
    version: int | None = None,
    preview: bool = False,
    strategies: Iterable[str] = (),
    kind: str = "edit",
) -> ConfigChange:
    """`edit` is given the text to start from and the stored keys, and gives the new text."""
    tree = site.tree(job)
    for _ in range(TRIES):
        node = site.client.get(tree.config)
        snapshot = site.read_ours(job, shards=False)
        found = node.version if node else _MISSING
        if version is not None and version != found:
            raise ConcurrentEdit(
                f"Someone changed the config of {job!r} meanwhile (version {version} is now "
                f"{found}), so nothing was written. Read it again, and repeat your edit on that."
            )
        change = _draft(site, snapshot, node, edit, strategies)
        undrifted = kind == "reset" and not (change.changes or snapshot.rejected)
        if preview or (node and (undrifted or node.data == change.text.encode())):
            return change
        # Only a Set is told its zxid, so a missing node is created and then set.
        ops: list[Op] = [] if node else [Create(tree.config)]
        ops.append(Set(tree.config, change.text.encode(), max(found, 0)))
        ops += site.amend_plan(job, partial(_with_pause, snapshot, node, change.text))
        record = partial(_record, snapshot, node, change.text, site.change(kind))
        if isinstance(result := site.commit(job, ops, record), Committed):
            notes = (*change.notes, *_aftermath(site, snapshot, change, result.zxid))
            return structs.replace(change, written=True, version=max(found, 0) + 1, notes=notes)
    raise ConcurrentEdit(f"The config of {job!r} keeps changing. Stop what writes it, and retry.")


def _record(job: Snapshot, node: Node | None, text: str, change: Change, log: Changelog) -> None:
    log.witness_config(node, job.plan.config if job.plan else "")
    log.edit_config(text.encode(), change)


def _with_pause(job: Snapshot, node: Node | None, text: str, plan: Plan) -> Plan:
    """With no leader up, only we can note that a pause begins or ends."""
    if node and not job.rejected:
        plan = pauses.note_job(plan, job.paused, node.mtime)
    return pauses.note_job(plan, document.read_config(text).disabled, NOW)


def _draft(
    site: Site,
    job: Snapshot,
    node: Node | None,
    edit: Callable[[str, Keys], str],
    strategies: Iterable[str],
) -> ConfigChange:
    stored: Keys | None = None
    bases = []
    with suppress(ConfigError):
        stored = document.read_keys(text := nodes.config_text(node))
        if job.rejected:
            document.check_commas(text)  # Writing it out would hide the cut.
        bases.append(text)
    if stored is None or job.rejected:
        bases.append(job.plan.config if job.plan else "")
    old = job.keys if stored is None else stored
    notes = []
    for base in bases:
        try:
            text = completed(edit(base, old), job.job)
            config = document.read_config(text)
            if job.timers:
                _check_for_timers(job.job, config)
            if not job.config or config.strategy != job.config.strategy:
                _check_strategy(site, job, config.strategy, strategies)
            if config.after and config.after != job.after:
                _check_upstreams(site, job.job, config.after)
            break
        except ConfigError:
            if base is bases[-1]:
                raise
    if base is bases[-1] and job.rejected and base:
        notes.append("The stored config was not valid, and gives way to the last valid one.")
    text = _with_intent(job, text)
    zone = config.timezone or job.zone
    fires = next_fires(job.job, config, zone, now())
    keys = document.read_keys(text)
    changes = document.differences(old, keys)
    notes += [notice for key, notice in notices(keys).items() if key in changes]
    return ConfigChange(
        job=job.job,
        text=text,
        version=node.version if node else _MISSING,
        written=False,
        changes={key: Difference(*pair) for key, pair in changes.items()},
        next_fires=tuple(to_datetime(fire, parse_zone(zone)) for fire in fires),
        notes=(*notes, *_warnings(job.config, config, fires)),
    )


def _with_intent(job: Snapshot, text: str) -> str:
    """Notes that the code's schedule is removed on purpose, until the job has one again."""
    keys = document.read_keys(text)
    if slips.has_schedule(keys):
        return document.edit(text, {slips.MANUAL: None}) if slips.MANUAL in keys else text
    # An edit of some other key must not pass off an earlier slip as meant.
    removes = slips.has_schedule(job.keys) or not slips.lacks_schedule(job.keys)
    return document.edit(text, {slips.MANUAL: "true"}) if removes else text


def _is_scheduled(config: JobConfig) -> bool:
    return bool(config.cron or config.every or config.delay or config.after)


def _check_for_timers(job: str, config: JobConfig) -> None:
    if _is_scheduled(config) or not config.failover:
        raise ConfigError(
            f"{job!r} is a timers job, which runs when a timer is due and always has failover. "
            "Leave cron, every, delay and after unset, and failover true."
        )


def _check_strategy(site: Site, job: Snapshot, name: str, extra: Iterable[str]) -> None:
    if name in BUILT_IN:
        return
    from elasticpy.catalog import installed_strategies

    tree = JobTree(site.namespace, job.job)
    found = site.client.get_many([tree.instance(each) for each in job.instances])
    live = [known for node in found if node for known in nodes.decode_labels(node.data).strategies]
    check_strategy(name, {*BUILT_IN, *extra, *live, *installed_strategies()})


def _check_upstreams(site: Site, job: str, after: tuple[str, ...]) -> None:
    for upstream in after:
        site.tree(upstream)
    chains = {
        name: each.after
        for name, each in read_ancestors(site.client, site.namespace, after).items()
    }
    if cycle := find_cycle(job, chains | {job: after}):
        raise ConfigError(
            f"The jobs would wait for each other: {' after '.join(cycle)}. Leave one out."
        )


def _warnings(old: JobConfig | None, new: JobConfig, fires: list[int]) -> Iterator[str]:
    if spare := spare_parameter(new):
        yield spare
    if new.disabled and old and old.disabled and (new.cron, new.every) != (old.cron, old.every):
        yield "The job is paused. Its fires come only after a resume."
    if new.cron and not fires and not new.disabled:
        yield f"The cron {new.cron!r} has no fire left."
    if old and _is_scheduled(old) and not _is_scheduled(new):
        yield (
            "With no schedule, the job runs only when triggered. "
            "`elasticpy config reset` goes back to the code's."
        )
    if new.overwrite and not new.disabled:
        yield "The job has overwrite on: the next worker to start replaces this edit."


def _aftermath(site: Site, job: Snapshot, change: ConfigChange, zxid: int) -> Iterator[str]:
    """Waits for the leader, so that the operator's next command meets the edit in force."""
    if not job.instances:
        yield "The job has no live instance. This takes effect when a worker starts."
        return

    def settled(node: Node) -> bool:
        plan = nodes.decode_plan(node.data)
        return plan.phase is None and (node.mzxid > zxid or plan.config == change.text)

    site.await_plan(job.job, settled, _LEADER_PATIENCE)
    after = site.read(job.job, shards=False)
    if after.rejected:
        yield f"The leader rejects it: {after.rejected}"
    elif after.resizing:
        yield "The total changes once the open runs have ended; `elasticpy status` shows which."
