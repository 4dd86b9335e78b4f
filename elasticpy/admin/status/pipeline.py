"""Where a job that runs after others waits, and what would let it go on."""

from collections.abc import Iterable, Iterator

from elasticpy.admin.status.records import Finding
from elasticpy.admin.status.repairs import (
    jobs_above,
    repair_after_resize,
    repair_command,
    rerun_command,
    trigger_afresh,
)
from elasticpy.admin.status.setbacks import (
    failed_shards,
    first_step,
    has_skips,
    last_whole_success,
)
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core import pipelines
from elasticpy.core.cursor import Result
from elasticpy.core.requests import FireRecord, is_scheduled
from elasticpy.core.time.durations import to_datetime
from elasticpy.core.time.zones import iso, parse_zone
from elasticpy.text.wording import command, count, name_shards


def pipeline_problems(job: Snapshot, now: int) -> Iterator[Finding]:
    after, ancestors = job.after, job.lineage.ancestors
    for upstream in after:
        if upstream not in ancestors:
            yield Finding(
                "upstream_missing",
                f"The job runs after {upstream!r}, and the namespace has no such job.",
                "Start a worker that defines it, or correct the name with "
                f"{command('config set', job.job, 'after=...')}.",
            )
        elif job.instances and job.job not in ancestors[upstream].followers:
            yield Finding(
                "upstream_missing",
                f"{upstream} does not know yet that this job runs after it.",
                "If this lasts, upgrade every worker of both jobs, and start one for each.",
            )
    chains = {name: each.after for name, each in ancestors.items()} | {job.job: after}
    if cycle := pipelines.find_cycle(job.job, chains):
        yield Finding(
            "cycle",
            f"The jobs wait for each other: {' after '.join(cycle)}. None of them fires.",
            f"Give one a schedule, as with {command('config set', job.job, 'cron=...')}.",
        )
    schedules = {name: each.schedule for name, each in ancestors.items() if each.schedule}
    if after[1:] and pipelines.never_coincide([*schedules.values()], now):
        yield Finding(
            "never_joined",
            f"The job waits for one fire time in all of {', '.join(schedules)}, and their "
            "schedules share none. So every fire is skipped.",
            "Give them the same schedule and time zone, or let one run after the other.",
        )
    yield from _blocked(job, current=True)


def pipeline_notes(job: Snapshot) -> Iterator[Finding]:
    yield from _blocked(job, current=False)
    yield from _stalled(job)
    failed = {record.fire for _, record in _failed_above(job)}
    if groups := [group for group in unjoined(job) if _fire_of(group) not in failed]:
        fire, missing = _fire_of(groups[0]), [each for each in job.after if each not in groups[0]]
        when, upstream = iso(fire, job.zone), job.lineage.ancestors.get(missing[0])
        if rerun := _rerun_above(job, missing, fire):
            fix = f"It was skipped there. If its work is still wanted, run {rerun}."
        elif upstream and not upstream.after:
            trigger = command("trigger", missing[0], f"--at {when}")
            fix = f"If that will not come by itself, run {trigger}."
        else:
            fix = f"If this lasts, see {command('status', missing[0])}."
        identity = pipelines.lead(groups[0]).identity
        fix += f" To give it up: {command('cancel', job.job, f'--request {identity}')}."
        later = f" The same holds for {count(len(groups) - 1, 'later fire')}." if groups[1:] else ""
        message = f"The fire of {when} waits for {', '.join(missing)}.{later}"
        yield Finding("waiting", message, fix, fire_time=to_datetime(fire, parse_zone(job.zone)))


def unjoined(job: Snapshot) -> list[pipelines.Group]:
    """What has come for each fire that still waits for some of the job's upstreams."""
    groups = pipelines.gather(job.lineage.arrivals)
    return [each for each in groups if len(each) < len(job.after) and not pipelines.is_kept(each)]


def _stalled(job: Snapshot) -> Iterator[Finding]:
    if job.paused or not job.instances:
        return
    for name, ancestor in job.lineage.ancestors.items():
        if ancestor.paused:
            why, fix = "is paused", f"When it is time, run {command('resume', name)}."
        elif not ancestor.live:
            why, fix = "has no live instance", f"Start a worker that defines {name}."
        else:
            continue
        yield Finding("waiting", f"No scheduled fire comes down while {name} {why}.", fix)


def repair_above(job: Snapshot, fire: int | None) -> str | None:
    """The rerun that lets this fire come down, or for None the latest that has not."""
    found = [
        (record.finished, repair_command(job, record, name))
        for name, ancestor in job.lineage.ancestors.items()
        for record in ancestor.setbacks.values()
        if fire in (None, record.fire) and record.flow != "none"
        if failed_shards(record) or has_skips(record)
    ]
    return max(found)[1] if found else None


def skipped_trigger(job: Snapshot) -> Result | None:
    """The latest fire, if it is a trigger that every shard skipped and a rerun can make up for."""
    found: dict[str, Result] = {}
    for cursor in (cursor for shard, cursor in job.cursors() if not job.shards[shard].disabled):
        asked = cursor.last_request
        if not asked or asked.outcome != "skipped":
            return None
        if cursor.last and cursor.last.ended >= asked.ended:
            return None
        found[asked.of or asked.request] = asked
    if len(found) != 1:
        return None
    identity, result = found.popitem()
    if is_scheduled(identity):
        return None
    if own := job.setbacks.get(identity):
        return result if has_skips(own) else None
    return result if result.of and repair_above(job, result.fire) else None


def making_up_for(job: Snapshot, fire: int) -> str:
    """The command that has a skipped fire's work done, with its parameter and its inputs."""
    if own := [each for each in job.setbacks.values() if each.fire == fire and has_skips(each)]:
        return repair_command(job, max(own, key=lambda each: each.finished))
    come = {each.upstream for each in job.lineage.arrivals if each.delivery.fire == fire}
    missing = [each for each in job.after if each not in come]
    return _rerun_above(job, missing, fire) or trigger_afresh(job, fire, missing)


def _rerun_above(job: Snapshot, upstreams: Iterable[str], fire: int) -> str | None:
    for name in jobs_above(job, upstreams):
        if ancestor := job.lineage.ancestors.get(name):
            for record in ancestor.setbacks.values():
                if record.fire == fire and record.flow != "none" and has_skips(record):
                    return repair_command(job, record, name)
    return None


def _blocked(job: Snapshot, *, current: bool) -> Iterator[Finding]:
    """A failure above is a problem until a later fire has come through, and then a note."""
    successes = (cursor.last_success for _, cursor in job.cursors())
    fire, ended = max(filter(None, successes), default=0), last_whole_success(job)

    def is_current(record: FireRecord) -> bool:
        return record.fire > fire if is_scheduled(record.identity) else record.finished > ended

    found = [pair for pair in _failed_above(job) if is_current(pair[1]) == current]
    if found:
        upstream, record = max(found, key=lambda pair: pair[1].finished)
        above = job.lineage.ancestors[upstream]
        repair = f"{rerun_command(upstream, record, above.zone)}. This job then follows."
        if record.generation != above.generation:
            repair = repair_after_resize(job, record, upstream)
        others = ""
        if also := sorted({name for name, each in found if each.fire == record.fire} - {upstream}):
            others += f" So did {', '.join(also)}."
        if earlier := {each.fire for _, each in found} - {record.fire}:
            others += f" The same holds for {count(len(earlier), 'earlier fire')}."
        yield Finding(
            "blocked" if current else "waiting",
            f"The fire of {iso(record.fire, job.zone)} "
            f"{'is blocked' if current else 'has not run'}: "
            f"{upstream} failed on {name_shards(failed_shards(record))}.{others}",
            f"{first_step(record)}, then run {repair}",
            fire_time=to_datetime(record.fire, parse_zone(job.zone)),
        )


def _failed_above(job: Snapshot) -> list[tuple[str, FireRecord]]:
    return [
        (name, record)
        for name, ancestor in job.lineage.ancestors.items()
        for record in ancestor.setbacks.values()
        if record.flow != "none" and failed_shards(record)
    ]


def _fire_of(group: pipelines.Group) -> int:
    return next(iter(group.values())).delivery.fire
