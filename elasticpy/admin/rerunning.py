"""Choosing what a rerun runs again: which fire, on which shards."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from elasticpy.admin.firing import Submitted, new_request, ready, receipt, submit
from elasticpy.admin.request_notes import parameter_notes, pause_notes
from elasticpy.admin.site import Site, check_shards
from elasticpy.admin.status.pipeline import repair_above, skipped_trigger
from elasticpy.admin.status.repairs import (
    repair_during_resize,
    trigger_afresh,
    trigger_in_place_of,
)
from elasticpy.admin.status.setbacks import (
    before_resize,
    has_skips,
    open_scheduled,
    open_triggers,
)
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core.cursor import Cursor
from elasticpy.core.plan import Plan
from elasticpy.core.requests import FireRecord, Request, is_scheduled
from elasticpy.core.time.moments import Moment, parse_moment
from elasticpy.core.time.schedule import parse_schedule
from elasticpy.core.time.zones import iso
from elasticpy.core.timeline import Timeline
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.registry import tree
from elasticpy.text.wording import command, name_shards

_UNSUCCESSFUL = "did not succeed"
_FORGOTTEN = "is too old for its outcome to be on record"
_QUEUED = "already has a rerun under way"


def rerun(
    site: Site,
    job: str,
    at: Moment | None,
    shards: Iterable[int] | None,
    request: str | None,
    hook: bool,
    preview: bool,
) -> Submitted:
    if request is not None and at is not None:
        raise ConfigError("Both a time and a request are named. Give one of them.")
    if hook and shards is not None:
        raise ConfigError("A fire's hooks belong to no shard. Leave the shards out.")
    snapshot, plan = ready(site, job, preview=preview)
    fire = None if at is None else parse_moment(at, plan.zone)
    named = check_shards(snapshot, shards)
    notes: list[str] = []
    if hook:
        record, chosen = _failed_hook(snapshot, fire, request), frozenset[int]()
    else:
        record, chosen = choose_rerun(snapshot, plan, fire, named, request)
        notes += parameter_notes(record.parameter, snapshot.config)
        notes += () if preview else pause_notes(site, snapshot, chosen)
        notes += _forgotten(snapshot, record, chosen)
        notes += _not_flowing(site, snapshot, plan, record)
    asked = _standing_for(plan, record, chosen)
    made = receipt(job, plan, asked) if preview else submit(site, job, plan, asked)
    return replace(made, notes=tuple(notes))


def _forgotten(job: Snapshot, record: FireRecord, chosen: frozenset[int]) -> tuple[str, ...]:
    cursors = {shard: cursor for shard, cursor in job.cursors() if shard in chosen}
    if unknown := _verdicts(job, record, cursors).get(_FORGOTTEN):
        where = name_shards(unknown)
        return (f"The fire {_FORGOTTEN}, so it runs on {where} even if it succeeded.",)
    return ()


def _not_flowing(site: Site, job: Snapshot, plan: Plan, record: FireRecord) -> tuple[str, ...]:
    """A fire flows down from its setback, which the leader writes as it concludes the fire."""
    if not plan.followers or record.finished:
        return ()
    paths = tree.JobTree(site.namespace, job.job)
    under_way = tree.fire_or_none(site.client.get(paths.fire(record.identity)))
    if (under_way and not under_way.concluded) or site.client.get(paths.setback(record.identity)):
        return ()
    return (
        f"The other shards' results are no longer kept, so {', '.join(plan.followers)} will not "
        f"fire after this rerun. If that fire has never flowed down, run "
        f"{trigger_afresh(job, record.fire)}.",
    )


def choose_rerun(
    job: Snapshot,
    plan: Plan,
    fire: int | None,
    named: frozenset[int] | None,
    request: str | None = None,
) -> tuple[FireRecord, frozenset[int]]:
    record = _choose_fire(job, fire, request, named)
    return record, _choose_shards(job, plan, record, named)


def _standing_for(plan: Plan, record: FireRecord, shards: frozenset[int]) -> Request:
    # The first release takes every "rerun" for a scheduled fire's.
    scheduled = is_scheduled(record.identity)
    request = new_request(
        plan, "rerun" if scheduled else "trigger", record.fire, shards, record.parameter
    )
    return replace(request, of="" if scheduled else record.identity, inputs=record.inputs)


def _failed_hook(job: Snapshot, fire: int | None, request: str | None) -> FireRecord:
    failed = [
        each
        for each in job.setbacks.values()
        if each.failed_hooks and fire in (None, each.fire) and request in (None, each.identity)
    ]
    if not failed:
        which = "No hook" if fire is None and request is None else "No hook of that fire"
        status = command("status", job.job)
        raise ElasticpyError(f"{which} of {job.job!r} has raised. {status} lists those that have.")
    record = max(failed, key=lambda each: each.finished)
    if any(
        each.identity == record.identity and each.shards == frozenset()
        for each in job.orders.requests
    ):
        raise ElasticpyError("That hook is already about to be called again.")
    return record


def _choose_fire(
    job: Snapshot, fire: int | None, request: str | None, named: frozenset[int] | None
) -> FireRecord:
    """Its setback, or for a scheduled fire that has none, a record of just its time."""
    if request is not None:
        return _setback_of_request(job, request)
    cursors = [cursor for shard, cursor in job.cursors() if named is None or shard in named]
    if fire is not None:
        triggers = [
            each
            for each in job.setbacks.values()
            if each.fire == fire and not is_scheduled(each.identity)
        ]
        failed = str(fire) in job.setbacks or any(
            each.left_unfinished(str(fire)) for each in cursors
        )
        if triggers and (not failed or job.is_made_up(fire)):
            return max(triggers, key=lambda each: each.finished)
    else:
        # What `status` names comes first, and of that the latest.
        troubles = [each for n, each in open_scheduled(job).items() if named is None or n in named]
        latest = max(troubles, key=lambda result: result.fire, default=None)
        trigger = max(open_triggers(job), key=lambda each: each.finished, default=None)
        if trigger and (not latest or trigger.finished > latest.ended):
            return trigger
        if not latest and (earlier := before_resize(job)):
            return earlier[0]
        if not latest and (skipped_since := _skipped_since_schedule(job, cursors)):
            return skipped_since
        if not latest and all(each.made_up for each in job.setbacks.values()):
            _refuse_if_held_above(job, None)
        fire = (
            latest.fire if latest else max((c.last.fire for c in cursors if c.last), default=None)
        )
    if fire is None:
        if skipped := [*filter(has_skips, job.setbacks.values())]:
            return max(skipped, key=lambda each: each.finished)
        raise ElasticpyError(
            f"Nothing to rerun: no scheduled run of {job.job!r} has ended under this total. "
            f"Run it now with {trigger_afresh(job, None)}."
        )
    return job.setbacks.get(str(fire)) or FireRecord(fire)


def _skipped_since_schedule(job: Snapshot, cursors: Iterable[Cursor]) -> FireRecord | None:
    """A trigger with skips that came after the latest scheduled run."""
    if named := skipped_trigger(job):
        if own := job.setbacks.get(named.of or named.request):
            return own
        _refuse_if_held_above(job, named.fire)
    lasts = [cursor.last for cursor in cursors if cursor.last]
    if any(each.outcome == "skipped" and not job.is_made_up(each.fire) for each in lasts):
        return None  # `status` may name that one.
    found = (
        each
        for each in job.setbacks.values()
        if not is_scheduled(each.identity) and has_skips(each)
        if lasts and each.finished > max(last.ended for last in lasts)
    )
    return max(found, key=lambda each: each.finished, default=None)


def _setback_of_request(job: Snapshot, request: str) -> FireRecord:
    if request in job.setbacks:
        return job.setbacks[request]
    if any(request in (each.id, each.identity) for each in job.orders.requests):
        raise ElasticpyError(
            f"The request {request!r} has not ended on every shard. Wait for that, or cancel it."
        )
    raise ElasticpyError(
        f"{job.job!r} has no unsuccessful request {request!r} on record. "
        f"It succeeded, or is too old: {command('history', job.job)} shows which."
    )


def _refuse_if_held_above(job: Snapshot, fire: int | None) -> None:
    if repair := repair_above(job, fire):
        raise ElasticpyError(
            f"Nothing was rerun: the fire that did not succeed is one of a job above {job.job!r}. "
            f"If its work is still wanted, run {repair}, and this job follows."
        )


def _choose_shards(
    job: Snapshot, plan: Plan, record: FireRecord, named: frozenset[int] | None
) -> frozenset[int]:
    cursors = {shard: cursor for shard, cursor in job.cursors() if named is None or shard in named}
    when = iso(record.fire, job.zone)
    afresh = trigger_in_place_of(job, record)
    if record.made_up:
        raise ElasticpyError(
            f"Nothing was rerun: a trigger has made up for the fire of {when}. "
            f"To run it anew: {afresh}."
        )
    if not (record.finished or job.after) and record.fire <= plan.began:
        raise ElasticpyError(
            f"Nothing was rerun: {when} is before the job began with its present total, and no "
            f"failure at that time is on record. To run it, even if it has succeeded: {afresh}."
        )
    if record.finished and record.generation != plan.generation:
        raise ElasticpyError(
            f"The fire of {when} is from before the job had its present total, so its shards "
            f"meant other rows. Run it on all of today's shards with {afresh}."
        )
    if job.after and not record.finished:
        _refuse_if_held_above(job, record.fire)
        raise ElasticpyError(
            f"Nothing was rerun: {job.job!r} has no unsuccessful fire of {when} that has ended on "
            f"every shard. If it waits for another job, {command('status', job.job)} "
            "names the repair."
        )
    if not record.finished and not _is_fire(job, plan, cursors.values(), record.fire):
        raise ConfigError(f"{when} is not a fire of {job.job!r}. Check the time, or use {afresh}.")
    verdicts = _verdicts(job, record, cursors)
    chosen = verdicts.pop(_UNSUCCESSFUL, [])
    if named is not None:
        chosen += verdicts.pop(_FORGOTTEN, [])
    if chosen and (named is None or not verdicts):
        if job.resizing:
            raise ElasticpyError(f"Nothing was rerun. Run {repair_during_resize(job, record)}")
        return frozenset(chosen)
    why = "; ".join(f"{verdict} on {name_shards(each)}" for verdict, each in verdicts.items())
    fix = (
        "Name the shards with --shard." if _FORGOTTEN in verdicts else f"To run it anew: {afresh}."
    )
    raise ElasticpyError(f"Nothing was rerun: the fire of {when} {why}. {fix}")


def _verdicts(
    job: Snapshot, record: FireRecord, cursors: Mapping[int, Cursor]
) -> dict[str, list[int]]:
    """The shards, by what became of the fire on each."""
    queued = [each for each in job.orders.requests if each.identity == record.identity]
    outcomes = record.outcomes()
    verdicts: dict[str, list[int]] = {}
    for shard, cursor in cursors.items():
        if any(each.concerns(shard) and each.position > cursor.request for each in queued):
            verdict = _QUEUED
        elif record.identity in cursor.mended or outcomes.get(shard) == "succeeded":
            verdict = "succeeded"
        elif record.finished and (shard in outcomes or not is_scheduled(record.identity)):
            verdict = _UNSUCCESSFUL if shard in outcomes else "was not asked for"
        else:
            verdict = _verdict(cursor, record.fire)
        verdicts.setdefault(verdict, []).append(shard)
    return verdicts


def _verdict(cursor: Cursor, fire: int) -> str:
    if fire > cursor.fire:
        return "has not ended"
    if fire == cursor.last_success:
        return "succeeded"
    if cursor.last and cursor.last.fire == fire:
        return "succeeded" if cursor.last.outcome == "succeeded" else _UNSUCCESSFUL
    if fire > (cursor.last_success or 0) or cursor.left_unfinished(str(fire)):
        return _UNSUCCESSFUL
    return _FORGOTTEN


def _is_fire(job: Snapshot, plan: Plan, cursors: Iterable[Cursor], fire: int) -> bool:
    """The plan forgets a schedule once every cursor has passed it, so there are three witnesses."""
    if any(
        each and each.fire == fire for c in cursors for each in (c.last, c.unfinished, *c.earlier)
    ):
        return True
    if Timeline(plan.segments).after(fire - 1) == fire:
        return True
    config = job.config
    return bool(
        config
        and parse_schedule(config.cron, config.every, job.zone, job.job).after(fire - 1) == fire
    )
