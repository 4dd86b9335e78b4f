"""Pausing and resuming a job, some of its shards, or a server."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from elasticpy.admin.configuring import change_config
from elasticpy.admin.edits import with_changes
from elasticpy.admin.site import Site, adding, check_choice, check_shards, force
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core import pauses
from elasticpy.core.plan import NOW, Pause
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.host import now
from elasticpy.registry import tree as nodes
from elasticpy.registry.changelog import Changelog
from elasticpy.registry.client import TRIES
from elasticpy.registry.port import Check, Conflict, Create, Delete, Set
from elasticpy.registry.tree import JobTree
from elasticpy.text.stretches import stretches
from elasticpy.text.wording import command, name_shards


class Switched(Struct, frozen=True):
    changed: bool
    """False if it already was so."""
    notes: tuple[str, ...] = ()


def switch(
    site: Site, job: str, shards: Iterable[int] | None, server: str | None, *, off: bool
) -> Switched:
    if shards is not None and server is not None:
        raise ConfigError("Both shards and a server are named. Give one, in two commands.")
    snapshot = site.read_whole(job)
    if server is not None:
        return _switch_server(site, snapshot, server, off)
    if (chosen := check_shards(snapshot, shards)) is not None:
        return _switch_shards(site, snapshot, chosen, off)
    return _switch_job(site, snapshot, off)


def _switch_server(site: Site, job: Snapshot, server: str, off: bool) -> Switched:
    check_choice(job.job, "server", server, job.servers)
    tree, changed = JobTree(site.namespace, job.job), job.servers[server] == off
    if changed and not off and not any(job.servers.values()):
        _note_pauses(site, job.job, [tree.server(ip) for ip in job.servers], None)
    write = Set(tree.server(server), nodes.DISABLED if off else nodes.ENABLED)

    def record(log: Changelog) -> None:
        log.witness_servers({server: site.client.get(write.path)}, now())
        log.switch_servers([server], site.change("pause" if off else "resume"))

    force(site, [write], job.job, record if changed and not job.java_class else None)
    return Switched(changed)


def _switch_shards(site: Site, job: Snapshot, chosen: frozenset[int], off: bool) -> Switched:
    switched = [n for n in sorted(chosen) if job.shards[n].disabled != off]
    paths = [*map(JobTree(site.namespace, job.job).disabled, switched)]
    if not off:
        _note_pauses(site, job.job, paths, switched)
    ops = [Create(path) if off else Delete(path) for path in paths]
    change = site.change("pause" if off else "resume", name_shards(switched))
    force(site, ops, job.job, adding(job, change))
    held = f"The job itself is paused, so nothing fires until {command('resume', job.job)}."
    return Switched(bool(paths), (held,) if job.paused and not off else ())


def _switch_job(site: Site, job: Snapshot, off: bool) -> Switched:
    change = change_config(site, job.job, lambda base, _: with_changes(base, {"disabled": off}))
    if off and site.reason and job.paused and not change.written:
        again = site.change("pause", "it was paused already")
        unchanged = Check(JobTree(site.namespace, job.job).config, change.version)
        site.commit(job.job, [unchanged], lambda log: log.explain_pause(again))
    return Switched(job.paused != off, (*change.notes, *(() if off else _still_off(job))))


def _note_pauses(site: Site, job: str, paths: list[str], shards: list[int] | None) -> None:
    """Before a resume, since the shards may be busy or unowned, and never see the pause.

    `paths` are the nodes that hold it: one for each of the shards, or those of the servers.
    """
    times = [node.mtime if node else None for node in site.client.get_many(paths)]
    if shards is None:
        ended = [Pause(max(filter(None, times), default=0), NOW)] if any(times) else []
    else:
        ended = shard_pauses({n: since for n, since in zip(shards, times, strict=True) if since})
    for _ in range(TRIES):
        ops = site.amend_plan(job, lambda plan: pauses.note(plan, ended))
        if not (ops and isinstance(site.client.transact(ops), Conflict)):
            return
    raise ElasticpyError(f"The plan of {job!r} keeps changing, so nothing was resumed. Try again.")


def _still_off(job: Snapshot) -> Iterator[str]:
    for ip in (ip for ip, enabled in job.servers.items() if not enabled):
        yield f"The server {ip} stays disabled: {command('resume', job.job, f'--server {ip}')}."
    if paused := [n for n, view in enumerate(job.shards) if view.disabled]:
        yield f"Paused shards stay so: {command('resume', job.job, f'--shard {paused[0]}')}."


def shard_pauses(began: Mapping[int, int]) -> list[Pause]:
    """Up to now, given when each shard was paused."""
    by_time: dict[int, list[int]] = {}
    for shard, since in sorted(began.items()):
        by_time.setdefault(since, []).append(shard)
    return [
        Pause(since, NOW, tuple((each[0], each[-1]) for each in stretches(paused)))
        for since, paused in sorted(by_time.items())
    ]
