"""Ending open runs, dropping waiting requests, and giving up a repair."""

import secrets
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from elasticpy.admin.site import Site, adding, check_choice, check_shards, force
from elasticpy.admin.status.pipeline import unjoined
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core import pipelines
from elasticpy.core.concluding import fell_short
from elasticpy.core.cursor import PROTOCOL_2
from elasticpy.core.pipelines import Arrival
from elasticpy.core.requests import Cancel, FireRecord, is_scheduled
from elasticpy.errors import ConfigError
from elasticpy.registry import tree as nodes
from elasticpy.registry.port import Create, Delete, Op, Set
from elasticpy.registry.tree import JobTree
from elasticpy.text.wording import count, name_shards

_SHARDS_PER_ORDER = 20_000


class Cancellation(Struct, frozen=True, omit_defaults=True):
    shards: tuple[int, ...]
    """Those whose open run is told to end."""
    requests: tuple[str, ...]
    """Those that are dropped where they have not begun."""
    given_up: Literal["hook", "fire"] | None = None
    """What will not be repaired, if the request had already ended."""


def what_is_cancelled(done: Cancellation) -> str:
    if done.given_up:
        return f"the repair of that {done.given_up}"
    runs = f"the open run on {name_shards(done.shards)}" if done.shards else ""
    requests = count(len(done.requests), "waiting request") if done.requests else ""
    return " and ".join(filter(None, (runs, requests)))


def cancel(
    site: Site, job: str, shards: Iterable[int] | None, request: str | None, preview: bool
) -> Cancellation:
    snapshot = site.read_ours(job)
    chosen = check_shards(snapshot, shards)
    cursors = [(n, cursor) for n, cursor in snapshot.cursors() if chosen is None or n in chosen]
    setback = snapshot.setbacks.get(request or "")
    if all(request != each.id for each in snapshot.orders.requests) and (
        (setback and not setback.made_up) or _waiting_inputs(snapshot, request)
    ):
        if chosen is not None:
            raise ConfigError(
                f"The fire {request} has ended, and its repair is given up only as a whole. "
                "Leave the shards out."
            )
        return _give_up(site, snapshot, request or "", preview)
    if request is not None:
        check_choice(job, "unfinished request", request, [r.id for r in snapshot.orders.requests])
    runs = {n: c.open.key for n, c in cursors if c.open and request in (None, c.open.request)}
    named = [each for each in snapshot.orders.requests if request in (None, each.id)]
    least = min((cursor.reached_request for _, cursor in cursors), default=0)
    waiting = [
        each
        for each in named
        if each.position > least
        and any(each.concerns(n) and each.position > c.reached_request for n, c in cursors)
    ]
    result = Cancellation(tuple(runs), tuple(each.id for each in waiting))
    if preview:
        return result
    orders: list[Cancel] = []
    fires: dict[str, set[int]] = {}
    if len(waiting) * len(cursors) > _SHARDS_PER_ORDER and _all_know(site, snapshot):
        orders.append(Cancel(secrets.token_hex(6), {}, through=waiting[-1].position, shards=chosen))
    else:
        for each in waiting:
            fires[each.id] = {
                n for n, c in cursors if each.concerns(n) and each.position > c.reached_request
            }
    # Open runs come last, or the request that waits behind one could start before its order.
    for shard, key in runs.items():
        fires[key] = fires.pop(key, set())
        fires[key].add(shard)
    tree = JobTree(site.namespace, job)
    record = adding(snapshot, site.change("cancel", what_is_cancelled(result), request or ""))
    for order in chain(orders, _orders(fires)):
        force(site, [Create(tree.order(order.id), nodes.encode(order))], job, record)
        record = None
    return result


def _all_know(site: Site, job: Snapshot) -> bool:
    """Whether every live instance understands an order that cancels by position."""
    found = site.client.get_many([*map(JobTree(site.namespace, job.job).instance, job.instances)])
    return all(nodes.decode_labels(node.data).protocol >= PROTOCOL_2 for node in found if node)


def _orders(fires: dict[str, set[int]]) -> Iterator[Cancel]:
    """Each small enough for one request to the registry."""
    part: dict[str, frozenset[int]] = {}
    size = 0
    for number, (key, shards) in enumerate(fires.items(), 1):
        part[key] = frozenset(shards)
        size += len(shards) + 4
        if size >= _SHARDS_PER_ORDER or number == len(fires):
            yield Cancel(secrets.token_hex(6), part)
            part, size = {}, 0


def _waiting_inputs(job: Snapshot, fire: str | None) -> list[Arrival]:
    groups = (each for each in unjoined(job) if pipelines.lead(each).identity == fire)
    return [*next(groups, {}).values()]


def _outlives_hooks(job: Snapshot, record: FireRecord) -> bool:
    """Whether a run of it is left to repair, or only it shows that a trigger has done that."""
    return bool({*record.outcomes().values()} - {"succeeded"}) or (
        is_scheduled(record.identity) and any(fell_short(c, record.fire) for _, c in job.cursors())
    )


def _give_up(site: Site, job: Snapshot, fire: str, preview: bool) -> Cancellation:
    """To cancel a fire that has ended is to give up its repair: first its hooks', then its runs'.

    The setback stays while a run can be repaired, since the fire flows down from it.
    """
    tree = JobTree(site.namespace, job.job)
    path = tree.setback(fire)
    node = site.client.get(path)
    record = nodes.fire_or_none(node)
    hooks = bool(record and record.failed_hooks)
    op: Op = Delete(path)
    if node and record and hooks and _outlives_hooks(job, record):
        op = Set(path, nodes.encode(replace(record, failed_hooks={})), node.version)
    result = Cancellation((), (fire,), "hook" if hooks else "fire")
    if not preview:
        inputs = [] if hooks or node else _waiting_inputs(job, fire)
        drops: list[Op] = [Delete(tree.delivery(each.upstream, each.name)) for each in inputs]
        force(
            site,
            drops or [op],
            job.job,
            adding(job, site.change("cancel", what_is_cancelled(result), fire)),
        )
    return result
