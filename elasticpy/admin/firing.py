"""Making requests, and choosing the fires of a trigger or a backfill."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice, takewhile
from typing import Literal

from msgspec import Struct, json, structs

from elasticpy.admin import request_keys
from elasticpy.admin.recovering import recover
from elasticpy.admin.request_notes import pause_notes
from elasticpy.admin.site import Site, check_shards
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core.changes import Change
from elasticpy.core.job.config import SKEW_TOLERANCE
from elasticpy.core.job.masking import excerpt
from elasticpy.core.plan import Plan
from elasticpy.core.requests import MOST_WAITING, Request
from elasticpy.core.time.durations import to_datetime
from elasticpy.core.time.moments import Moment, parse_moment
from elasticpy.core.time.schedule import parse_schedule
from elasticpy.core.time.zones import iso, parse_zone
from elasticpy.errors import ConfigError, ElasticpyError, RegistryUnavailable
from elasticpy.host import now
from elasticpy.registry import tree as nodes
from elasticpy.registry.port import Conflict
from elasticpy.registry.tree import JobTree
from elasticpy.text.wording import command, name_shards

Kind = Literal["trigger", "backfill", "rerun"]

MAX_BACKFILL = 1000
_MAX_BACKFILL_BYTES = 4 * 1024 * 1024
_MAX_PARAMETER = 64 * 1024 + len('""')


class Submitted(Struct, frozen=True):
    job: str
    id: str
    """Empty in a preview."""
    kind: Kind
    fire_time: datetime
    shards: tuple[int, ...] | None
    """None stands for all."""
    repeated: bool = False
    """Its key was known, so this is the earlier request, and nothing new was asked for."""
    notes: tuple[str, ...] = ()


def trigger(
    site: Site,
    job: str,
    parameter: str | None,
    shards: Iterable[int] | None,
    at: Moment | None,
    *,
    key: str | None = None,
    downstream: bool = True,
) -> Submitted:
    snapshot, plan = ready(site, job, shards=False)
    tree = JobTree(site.namespace, job)
    if key is not None and (earlier := request_keys.find(site.client, tree, key)):
        return structs.replace(receipt(job, plan, earlier), repeated=True)
    _check_room(site, job, 1)
    fire = now() if at is None else parse_moment(at, plan.zone)
    request = new_request(plan, "trigger", fire, check_shards(snapshot, shards), parameter)
    notes = [*pause_notes(site, snapshot, request.shards)]
    made = submit(site, job, plan, request, key=key, flows=downstream)
    if fire > now() + SKEW_TOLERANCE:
        notes.append(
            f"{iso(fire, plan.zone)} is only the fire time that the handler sees. The "
            "run starts now."
        )
    if snapshot.after:
        notes.append(
            f"This run gets no results of {', '.join(snapshot.after)}: its ctx.upstream is "
            "empty. To repair a fire, rerun it instead."
        )
    return made if made.repeated else structs.replace(made, notes=tuple(notes))


def backfill(
    site: Site,
    job: str,
    start: Moment,
    end: Moment,
    parameter: str | None,
    shards: Iterable[int] | None,
    preview: bool,
    downstream: bool,
) -> list[Submitted]:
    snapshot, plan = ready(site, job, shards=False, preview=preview)
    chosen = check_shards(snapshot, shards)
    fires = _fires_between(snapshot, parse_moment(start, plan.zone), parse_moment(end, plan.zone))
    _check_room(site, job, len(fires))
    _check_parameter(parameter)
    if len(fires) * len(json.encode([parameter, chosen])) > _MAX_BACKFILL_BYTES:
        raise ConfigError(
            "Each fire stores the parameter and the chosen shards, which makes over 4 MB. "
            "Shorten them, or fill in a shorter range."
        )
    if preview:
        return [receipt(job, plan, Request("", "backfill", fire, None, chosen)) for fire in fires]
    notes = pause_notes(site, snapshot, chosen)
    made: list[Submitted] = []
    for fire in fires:
        try:
            request = new_request(plan, "backfill", fire, chosen, parameter)
            made.append(submit(site, job, plan, request, flows=downstream, series=fires))
        except ElasticpyError as error:
            done = f" The {len(made)} fires before {iso(fire, plan.zone)} were requested."
            raise type(error)(f"{error}{done if made else ''}") from None
    return [structs.replace(made[0], notes=notes), *made[1:]]


def _fires_between(job: Snapshot, first: int, last: int) -> list[int]:
    if job.after:
        raise ConfigError(
            f"The job {job.job!r} runs after {job.after[0]!r}. Fill in the first job of the "
            "pipeline, whose fires flow down."
        )
    if job.config is None or not (job.config.cron or job.config.every):
        raise ConfigError(
            f"The job {job.job!r} has no schedule to fill in. "
            f"Run one fire with {command('trigger', job.job, '--at TIME')}."
        )
    if last < first:
        raise ConfigError("The range ends before it starts. Swap its ends.")
    schedule = parse_schedule(job.config.cron, job.config.every, job.zone, job.job)
    end = min(last, now())
    past = takewhile(lambda fire: fire <= end, schedule.fires(first - 1))
    fires = [*islice(past, MAX_BACKFILL)]
    if next(past, None) is not None:
        raise ConfigError(
            f"The range holds over {MAX_BACKFILL:,} fires. End it at "
            f"{iso(fires[-1], job.zone)}, and fill in the rest afterwards."
        )
    if not fires:
        raise ConfigError("The schedule has no past fire in that range. Widen the range.")
    return fires


def _check_room(site: Site, job: str, more: int) -> None:
    if (waiting := site.client.count(JobTree(site.namespace, job).requests)) + more > MOST_WAITING:
        raise ElasticpyError(
            f"The job {job!r} has {waiting:,} requests waiting, and may have {MOST_WAITING:,}. "
            f"Let them run, or drop them with {command('cancel', job)}."
        )


def ready(
    site: Site, job: str, *, shards: bool = True, preview: bool = False
) -> tuple[Snapshot, Plan]:
    snapshot = site.read_ours(job, shards=shards)
    if snapshot.needs_recovery and not preview:
        # Or the new request would be taken for one of the copy's, and skipped as in doubt.
        recover(site, job, None)
        snapshot = site.read_ours(job, shards=shards)
    if snapshot.instances and not (snapshot.plan and snapshot.plan.total):
        site.await_plan(job, lambda node: nodes.decode_plan(node.data).total > 0, 5)
        snapshot = site.read_ours(job, shards=shards)
    if not snapshot.plan or not snapshot.plan.total:
        raise ElasticpyError(
            snapshot.unreadable
            or f"The job {job!r} has no shards yet. Start a worker that defines it."
        )
    return snapshot, snapshot.plan


def new_request(
    plan: Plan, kind: Kind, fire: int, shards: frozenset[int] | None, parameter: str | None
) -> Request:
    _check_parameter(parameter)
    generation = "" if shards is None else plan.generation
    return Request(secrets.token_hex(6), kind, fire, parameter, shards, generation)


def submit(
    site: Site,
    job: str,
    plan: Plan,
    request: Request,
    *,
    key: str | None = None,
    flows: bool = True,
    series: Sequence[int] = (),
) -> Submitted:
    """`series` are all the fires of a backfill, which is recorded once, with the first."""
    tree = JobTree(site.namespace, job)
    made = receipt(job, plan, request)
    ops = tree.submit(request, flows=flows)
    if key is not None:
        ops.append(request_keys.reserve(site.client, tree, key, request))
    try:
        if series and request.fire != series[0]:
            result = site.client.transact(ops)
        else:
            change = _as_change(site, made, request, plan.zone, series)
            result = site.commit(job, ops, lambda log: log.add(change))
    except RegistryUnavailable as error:
        advice = "look before you repeat it" if key is None else "repeat it with the same key"
        raise RegistryUnavailable(
            f"{error} The request {request.id} may have been made: {advice}."
        ) from None
    if isinstance(result, Conflict):
        if key is not None and (earlier := request_keys.find(site.client, tree, key)):
            return structs.replace(receipt(job, plan, earlier), repeated=True)
        raise ElasticpyError(f"Part of the job {job!r} has been deleted. See `elasticpy doctor`.")
    return made


def _as_change(
    site: Site, made: Submitted, request: Request, zone: str, series: Sequence[int]
) -> Change:
    parts = []
    if series[1:]:
        parts.append(f"{len(series):,} fires, {iso(series[0], zone)} to {iso(series[-1], zone)}")
    elif made.kind != "trigger" or abs(request.fire - now()) > SKEW_TOLERANCE:
        parts.append(f"the fire of {iso(request.fire, zone)}")
    if made.shards is not None:
        parts.append(name_shards(made.shards) if made.shards else "its hooks alone")
    if request.parameter and made.kind != "rerun":
        parts.append(f"parameter {excerpt('parameter', request.parameter)}")
    return site.change(made.kind, ", ".join(parts), "" if series[1:] else request.id)


def _check_parameter(parameter: str | None) -> None:
    """Measured as a cursor stores it, beside two checkpoints: escapes make it up to sixfold."""
    with suppress(UnicodeEncodeError):
        if isinstance(parameter, str | None) and len(json.encode(parameter)) <= _MAX_PARAMETER:
            return
    raise ConfigError(
        "A parameter is Unicode text of at most 64 KB, as JSON. "
        "Keep more in your database, and pass a key."
    )


def receipt(job: str, plan: Plan, request: Request) -> Submitted:
    shards = None if request.shards is None else tuple(sorted(request.shards))
    fire_time = to_datetime(request.fire, parse_zone(plan.zone))
    kind: Kind = "rerun" if request.of or request.kind == "after" else request.kind
    return Submitted(job, request.id, kind, fire_time, shards)
