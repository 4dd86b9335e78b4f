"""Turning what happened to a shard, or to the plan, into events."""

from typing import Any

from msgspec import Struct

from elasticpy.cluster.view import JobView, SeenPlan
from elasticpy.core.attempt import Ending, Raised, run_id
from elasticpy.core.cursor import ClaimedRun
from elasticpy.core.job import definitions, document, slips
from elasticpy.core.job.config import parse_shard_parameters, typed_value
from elasticpy.core.job.local_keys import is_local
from elasticpy.core.job.masking import MASK, mask_text
from elasticpy.core.job.notices import notices
from elasticpy.core.leading import Reshard
from elasticpy.core.plan import Plan
from elasticpy.core.requests import Request
from elasticpy.core.settling import Happening, Settled, Skipped, Suspended
from elasticpy.core.time.schedule import parse_schedule
from elasticpy.core.time.zones import iso
from elasticpy.core.timeline import Timeline
from elasticpy.observe.events import Event, Level

_MOST_SKIPS_LISTED = 10
_LEVELS: dict[str, Level] = {
    "succeeded": "info",
    "failed": "error",
    "lost": "error",
    "skipped": "info",
}
_SUSPENSIONS: dict[str, tuple[str, Level]] = {
    "retry": ("run.failed", "warning"),
    "handed_over": ("run.handed_over", "info"),
    "interrupted": ("run.interrupted", "warning"),
}


class Witnessed(Struct, frozen=True, gc=False):
    """What only the worker that made an attempt knows of it."""

    ending: Ending
    token: int
    started: int
    ended: int
    parameter: str

    @property
    def took(self) -> int:
        return max(self.ended - self.started, 0)


def tell(
    view: JobView, plan: Plan, shard: int, happening: Happening, witnessed: Witnessed | None = None
) -> None:
    if isinstance(happening, Skipped):
        return _tell_skips(view, plan, shard, happening)
    run = happening.run
    fields = _fields(view, plan, shard, run)
    if isinstance(happening, Settled):
        outcome = happening.result.outcome
        name, level = f"run.{outcome}", _LEVELS[outcome]
        fields["reason"] = happening.result.reason or None
    else:
        name, level = _SUSPENSIONS[happening.state]
        fields["reason"] = run.reason
    if witnessed is None:
        fields["ran_on"], fields["started"] = run.instance, iso(run.started, plan.zone)
    else:
        fields |= _witnessed_fields(happening, witnessed, plan.zone)
    parameter = witnessed.parameter if witnessed else run.parameter
    kind = _kind(_request_at(view, run.position) if run.request else None)
    view.publish(Event(name, level, fields, {"kind": kind, "parameter": parameter}))


def _tell_skips(view: JobView, plan: Plan, shard: int, skipped: Skipped) -> None:
    """An event for each of a few fires, or one with `until` for a long stretch."""
    result, trigger = skipped.result, skipped.trigger
    fires = [result.fire]
    if skipped.many_requests:
        fires = []
    elif skipped.first != result.fire:
        timeline = Timeline(plan.segments)
        fires = timeline.between(skipped.first, result.fire, _MOST_SKIPS_LISTED) or []
    listed = fires[-1:] == [result.fire]
    request = _request_at(view, skipped.position)
    unlogged = {"kind": _kind(request), "parameter": request.parameter} if request else {}
    for fire in fires if listed else [skipped.first]:
        run = ClaimedRun(fire, "", 0, 0, request=result.request, rerun=not trigger, of=trigger)
        fields = _fields(view, plan, shard, run)
        fields["reason"] = result.reason
        if not listed:
            fields["until"] = iso(result.fire, plan.zone)
        view.publish(Event("run.skipped", "info", fields, unlogged))


def _witnessed_fields(
    happening: Settled | Suspended, witnessed: Witnessed, zone: str
) -> dict[str, Any]:
    run, ending = happening.run, witnessed.ending
    fields: dict[str, Any] = {
        "duration": witnessed.took / 1000,
        "started": iso(witnessed.started, zone),
    }
    if not run.request and not run.opened:
        fields["lateness"] = (witnessed.started - run.fire) / 1000
    fields["token"] = witnessed.token
    if isinstance(happening, Suspended) and happening.state == "retry":
        fields["retry_in"] = (run.not_before - witnessed.ended) / 1000
    if isinstance(ending, Raised):
        fields |= ending.notes or {}
        if ending.traceback:
            fields["exception"] = ending.traceback
    return fields


def _request_at(view: JobView, position: int) -> Request | None:
    if not view.orders:
        return None
    found = view.orders.between(position - 1, position)
    return view.orders.requests[found[0]] if found else None


def _kind(request: Request | None) -> str | None:
    """What brought the fire about. A rerun says nothing of that."""
    first = request and (request.kind == "after" or request.identity == request.id)
    return request.kind if request and first else None


def _fields(view: JobView, plan: Plan, shard: int, run: ClaimedRun) -> dict[str, Any]:
    job = view.job.name
    fields = {
        "job": job,
        "instance": view.instance,
        "shard": shard,
        "total": plan.total,
        "shard_parameter": parse_shard_parameters(plan.shard_parameters).get(shard),
        "fire_time": iso(run.fire, plan.zone),
        "run_id": run_id(job, run.fire, run.trigger, shard, plan.total),
        "attempt": run.attempt,
        "duration": None,
    }
    if run.request:
        fields["request"] = run.request
    return fields


def tell_reshard(view: JobView, reshard: Reshard) -> None:
    if reshard.complaint:
        view.emit("strategy.failed", "error", cause=reshard.complaint)
    view.emit(
        "reshard.completed",
        reason=reshard.reason,
        total=reshard.plan.total,
        assignment=reshard.plan.assignment(),
        moved=reshard.moved,
    )


def tell_restore(view: JobView, plan: Plan) -> None:
    assert plan.restore
    view.emit(
        "registry.restored",
        "warning",
        cause=plan.restore.cause,
        until=iso(plan.restore.fires, plan.zone),
        message="Fires until then and waiting requests may have run, so they are skipped as in "
        "doubt. Run again what is missing, with `elasticpy rerun` or `backfill`.",
    )


def tell_plan(view: JobView, old: Plan | None, seen: SeenPlan) -> None:
    """Every worker says what a new plan means for the job's config."""
    plan = seen.plan
    if old and plan.offset > old.offset:
        tell_restore(view, plan)
    if plan.rejected and plan.rejected != (old and old.rejected):
        then = "The job goes on from its last plan." if plan.total else "The job waits for it."
        view.emit("config.rejected", "error", cause=plan.rejected, message=then)
    first = not (old and old.config)
    if plan.config and (not old or (old.config, old.definition) != (plan.config, plan.definition)):
        stored = document.read_keys(plan.config)
        changes = document.differences(
            {} if first or not old else document.read_keys(old.config), stored
        )
        if changes and not first:
            view.emit("config.changed", changes=_pairs(changes, "old", "new"))
            for message in notices({key: stored.get(key, "") for key in changes}).values():
                view.emit("config.notice", message=message)
        if local := [key for key in changes if is_local(key) and key in stored]:
            message = "Commands, URLs and secrets come only from the worker's own app or file."
            view.emit("config.ignored", "warning", keys=local, message=message)
        _tell_slips(view, plan, None if first else old)
        deployed = first or (old and old.definition != plan.definition)
        if deployed and (overruled := definitions.drift(view.job.keys, stored)):
            message = "Stored config rules. `elasticpy config reset` goes back to the code's."
            changed = _pairs(overruled, "code", "stored")
            view.emit("config.differs", "warning", changes=changed, message=message)
    if plan.segments and (not old or old.segments[-1:] != plan.segments[-1:]):
        _tell_schedule(view, seen)


def _tell_slips(view: JobView, plan: Plan, old: Plan | None) -> None:
    stored, before = document.read_keys(plan.config), document.read_keys(old.config) if old else {}
    # A deploy may take the schedule away, and an edit may take away one that an edit gave.
    edited_away = old and old.definition == plan.definition and slips.has_schedule(before)
    if slips.lacks_schedule(stored) and (edited_away or slips.defines_schedule(plan.definition)):
        message = (
            "The stored config has lost the job's schedule, so nothing fires. zkCli's `set` "
            "replaces the whole node. Put the schedule back with `elasticpy config set`."
        )
        view.emit("schedule.dropped", "warning", message=message)
    for key, meant in slips.misspellings(stored).items():
        if before.get(key) != stored[key]:
            message = f"The key {key!r} has no effect. Did you mean {meant}?"
            view.emit("config.misspelt", "warning", key=key, message=message)


def _tell_schedule(view: JobView, seen: SeenPlan) -> None:
    segment = seen.plan.segments[-1]
    if segment.cron is None:
        return
    schedule = parse_schedule(segment.cron, None, segment.zone)
    if schedule.after(view.now()) is None:
        message = "The cron has no fire left. Give the job a new one, or trigger it."
        view.emit("schedule.exhausted", "warning", cron=segment.cron, message=message)
    elif schedule.depends_on_zone and not view.job.config.timezone:
        message = "The job's definition names no zone, so it keeps this one. Give it a timezone."
        view.emit("schedule.zone_pinned", "warning", timezone=segment.zone, message=message)


def _pairs(
    changes: dict[str, tuple[str | None, str | None]], left: str, right: str
) -> dict[str, dict[str, Any]]:
    def shown(key: str, text: str | None) -> Any:
        if text is None:
            return None
        return MASK if is_local(key) else typed_value(key, mask_text(text))

    return {key: {left: shown(key, a), right: shown(key, b)} for key, (a, b) in changes.items()}
