"""From a snapshot and a time to a job's status."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import islice

from elasticpy.admin.status.caveats import run_notes
from elasticpy.admin.status.pipeline import pipeline_notes
from elasticpy.admin.status.problems import OVERDUE_AFTER, find_problems
from elasticpy.admin.status.progress import live_progress
from elasticpy.admin.status.records import (
    Finding,
    JobStatus,
    OpenRun,
    PendingRequest,
    SettledRun,
    ShardState,
    ShardStatus,
    WorkerStatus,
)
from elasticpy.admin.status.skew import find_skew
from elasticpy.admin.status.snapshot import ShardView, Snapshot
from elasticpy.admin.status.steered import drift_of, pause_of
from elasticpy.admin.status.timers import timers_status
from elasticpy.core.attempt import Cause
from elasticpy.core.cursor import FAILURES, ClaimedRun, Cursor, Result
from elasticpy.core.job.config import JobConfig, parse_shard_parameters
from elasticpy.core.steps import pause_holds_retry
from elasticpy.core.time.durations import to_datetime
from elasticpy.core.time.schedule import parse_schedule
from elasticpy.core.time.zones import parse_zone
from elasticpy.core.timeline import Timeline
from elasticpy.errors import ConfigError
from elasticpy.registry.tree import server_of
from elasticpy.text.wording import command

Local = Callable[[int], datetime]


def job_status(job: Snapshot, now: int, patience: int = OVERDUE_AFTER) -> JobStatus:
    local: Local = cache(partial(to_datetime, zone=parse_zone(job.zone)))
    config = job.config
    fires = next_fires(job.job, config, job.zone, now) if config else []
    if job.plan and job.plan.segments and (at := job.plan.segments[-1].at) and at > now:
        fires = [at]
    off = job.paused or job.all_servers_disabled
    shards = tuple(_shards(job, local, fires[0] if fires and not off else None, now))
    workers = tuple(_workers(job, shards))
    strategy = job.keys.get("jobShardingStrategyType") or "AVG_ALLOCATION"
    return JobStatus(
        job=job.job,
        namespace=job.namespace,
        read_at=local(now),
        java_class=job.java_class,
        description=job.keys.get("description", ""),
        cron=job.keys.get("cron") or None,
        every=config.every / 1000 if config and config.every else None,
        timezone=job.zone,
        strategy=strategy,
        paused=job.paused,
        total=len(shards),
        leader=job.leader,
        instances=job.instances,
        servers=dict(job.servers),
        next_fires=() if off else tuple(map(local, fires)),
        problems=find_problems(job, now, patience),
        notes=(
            *run_notes(job, shards),
            *_notes(job, fires),
            *pipeline_notes(job),
            *(() if job.timers else find_skew(shards, workers, strategy)),
        ),
        requests=tuple(
            PendingRequest(
                r.id,
                "rerun" if r.of and r.kind != "after" else r.kind,
                local(r.fire),
                None if r.shards is None else (*sorted(r.shards),),
                r.identity,
                r.parameter,
            )
            for r in job.orders.requests
        ),
        workers=workers,
        shards=shards,
        timers=timers_status(job, local),
        delay=config.delay / 1000 if config and config.delay else None,
        after=job.after,
        followers=job.plan.followers if job.plan else (),
        max_parallel=config.max_parallel if config else None,
        pause=pause_of(job),
        drift=drift_of(job),
    )


def next_fires(job: str, config: JobConfig, zone: str, after: int, count: int = 5) -> list[int]:
    schedule = parse_schedule(config.cron, config.every, config.timezone or zone, job)
    return [*islice(schedule.fires(after), count)]


def settled_run(result: Result, local: Local, fire: str = "") -> SettledRun:
    unseen = result.outcome == "lost" or (
        result.reason == Cause.OPERATOR.value and not result.duration
    )
    return SettledRun(
        local(result.fire),
        result.outcome,
        result.instance,
        local(result.ended),
        None if unseen else result.duration / 1000,
        result.attempt,
        result.reason,
        result.request,
        fire,
    )


def _last_runs(
    cursor: Cursor | None, identities: Mapping[str, str], local: Local
) -> tuple[SettledRun | None, SettledRun | None]:
    """The latest scheduled run, and the latest request's. `identities` are the open requests'."""
    if cursor is None:
        return None, None
    scheduled = settled_run(cursor.last, local, str(cursor.last.fire)) if cursor.last else None
    if (result := cursor.last_request) is None or result == cursor.last:
        return scheduled, None
    if result.of:
        return scheduled, settled_run(result, local, result.of)
    # Where a result names just its request, only these show which fire a rerun stood for.
    trigger, identity = cursor.unfinished_trigger, identities.get(result.request, result.request)
    if trigger and trigger.ended == result.ended:
        identity = trigger.trigger
    elif str(result.fire) in cursor.mended or (
        result.outcome in FAILURES and cursor.left_unfinished(str(result.fire))
    ):
        identity = identities.get(result.request, str(result.fire))
    return scheduled, settled_run(result, local, identity)


def _later(scheduled: SettledRun | None, requested: SettledRun | None) -> SettledRun | None:
    if scheduled and requested:
        return max(scheduled, requested, key=lambda run: run.ended.timestamp())
    return scheduled or requested


def _notes(job: Snapshot, fires: list[int]) -> Iterator[Finding]:
    if job.java_class:
        unzoned = "" if job.keys.get("timeZone") else " It names no zone, so UTC is assumed here."
        yield Finding(
            "java",
            f"ElasticJob's Java workers run this job, and keep no record of runs.{unzoned}",
            "Change its config and trigger it with ElasticJob's tools.",
        )
    if job.config and job.config.cron and not fires:
        yield Finding(
            "schedule_ended",
            f"The cron {job.config.cron!r} has no fire left.",
            f"Give it another with {command('config set', job.job, 'cron=...')}.",
        )


def _shards(job: Snapshot, local: Local, upcoming: int | None, now: int) -> Iterator[ShardStatus]:
    live, paused = set(job.instances), job.paused
    segments = job.plan.segments if job.plan else ()
    # Nearly all shards stand at the same fire.
    fire_after = cache(Timeline(segments).after) if segments else None
    parameters = _parameters(job)
    identities = {each.id: each.identity for each in job.orders.requests}
    for shard, view in enumerate(job.shards):
        cursor, fire = view.cursor, upcoming
        if cursor and fire_after and not paused:
            fire = fire_after(cursor.reached_fire)
        scheduled, requested = _last_runs(cursor, identities, local)
        open_run = None
        if run := cursor.open if cursor else None:
            held = pause_holds_retry(run, shard_paused=view.disabled, job_paused=paused)
            open_run = _open_run(run, local, job.orders.cancelled_run(shard, run), held)
        yield ShardStatus(
            shard=shard,
            owner=view.owner if view.owner in live else None,
            running=view.running is not None,
            paused=view.disabled,
            state=_state(view, paused),
            parameter=parameters.get(shard),
            open_run=open_run,
            last_run=_later(scheduled, requested),
            last_scheduled=scheduled,
            last_request=requested,
            last_success=local(cursor.last_success) if cursor and cursor.last_success else None,
            usual_duration=cursor.usual / 1000 if cursor and cursor.usual is not None else None,
            next_fire=None if fire is None or view.disabled else local(fire),
            progress=live_progress(job.bulletins, shard, cursor, view.running, now),
        )


def _parameters(job: Snapshot) -> Mapping[int, str]:
    text = job.plan.shard_parameters if job.plan else job.keys.get("shardingItemParameters", "")
    try:
        return parse_shard_parameters(text)
    except ConfigError:
        return {}


def _state(view: ShardView, paused: bool) -> ShardState:
    if view.running is not None:
        return "running"
    if run := view.cursor and view.cursor.open:
        if run.state == "retry":
            return "retrying"
        return "handed_over" if run.state == "handed_over" else "interrupted"
    return "paused" if view.disabled or paused else "idle"


def _open_run(run: ClaimedRun, local: Local, cancelled: bool, held: bool) -> OpenRun:
    retry_at = local(run.not_before) if run.state == "retry" and not held else None
    return OpenRun(
        local(run.fire),
        run.instance,
        local(run.started),
        run.attempt,
        run.request,
        retry_at,
        run.reason,
        run.identity,
        cancelled,
        run.failures,
    )


def _workers(job: Snapshot, shards: Sequence[ShardStatus]) -> Iterator[WorkerStatus]:
    running = Counter(view.running for view in job.shards if view.running)
    owned: dict[str, list[ShardStatus]] = {instance: [] for instance in job.instances}
    for shard in shards:
        if shard.owner:
            owned[shard.owner].append(shard)
    for instance, mine in owned.items():
        ip = server_of(instance)
        yield WorkerStatus(
            instance,
            ip,
            "active" if job.servers.get(ip, True) else "disabled",
            tuple(shard.shard for shard in mine),
            running[instance],
            round(sum(shard.usual_duration or 0 for shard in mine if not shard.paused), 3),
            job.versions.get(instance),
        )
    # Java's `running` nodes can outlive their worker, so they show no drain.
    for instance in sorted(running.keys() - owned.keys()) if not job.java_class else ():
        yield WorkerStatus(instance, server_of(instance), "draining", (), running[instance], 0)
