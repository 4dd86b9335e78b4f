"""The runs and hooks that did not succeed, each with the command that repairs it."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from elasticpy.admin.status.records import Finding, ProblemKind
from elasticpy.admin.status.repairs import (
    repair_after_resize,
    repair_during_resize,
    rerun_command,
    trigger_afresh,
)
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core.concluding import setback_of
from elasticpy.core.cursor import DOUBT, EXPIRED, FAILURES, Outcome, Result
from elasticpy.core.requests import FireRecord, is_scheduled
from elasticpy.core.time.durations import to_datetime
from elasticpy.core.time.zones import iso, parse_zone
from elasticpy.text.wording import command, first_line, name_shards

_KINDS: dict[Outcome, ProblemKind] = {"failed": "failed", "lost": "lost", "skipped": "expired"}
_FIRST_STEP = {
    "failed": "Remove the cause",
    "lost": "It may have half run: check what it did",
    "expired": "Check that the work is still wanted",
    "in_doubt": "Check whether it ran. If it did not",
}
_MOST_NAMED = 3


def find_setbacks(job: Snapshot) -> Iterator[Finding]:
    yield from _scheduled(job)
    for record in before_resize(job)[:_MOST_NAMED]:
        kind, shards = _worst(record)
        yield _finding(job, kind, record, shards)
    yield from _triggered(job)
    yield from _unrecorded(job)
    yield from _hooks(job)


def open_scheduled(job: Snapshot) -> dict[int, Result]:
    """Each shard's latest scheduled setback, unless a trigger has repaired it there."""
    found = {shard: result for shard, c in job.cursors() if (result := setback_of(c))}
    repaired = {
        (record.fire, shard)
        for fire in {result.fire for result in found.values()}
        if (record := job.setbacks.get(str(fire))) and record.generation == job.generation
        for shard, outcome in record.outcomes().items()
        if outcome == "succeeded"
    }
    return {shard: each for shard, each in found.items() if (each.fire, shard) not in repaired}


def before_resize(job: Snapshot) -> list[FireRecord]:
    """The setbacks of an earlier total's schedule, newest first, until later runs have ended."""
    quiet = [c.last_success or 0 for _, c in job.cursors() if not setback_of(c)]
    found = (
        each
        for each in job.setbacks.values()
        if each.carried and quiet and each.fire > min(quiet)
        if failed_shards(each) or has_skips(each)
    )
    return sorted(found, key=lambda each: -each.fire)


def open_triggers(job: Snapshot) -> list[FireRecord]:
    """Those that failed since the last scheduled success. Another trigger does other work."""
    since = last_whole_success(job)
    triggers = (each for each in job.setbacks.values() if not is_scheduled(each.identity))
    return [each for each in triggers if each.finished >= since and failed_shards(each)]


def last_whole_success(job: Snapshot) -> int:
    """Every shard that ever succeeded on schedule has done so at this time or later."""
    ends = (
        c.last.ended if c.last and c.last.outcome == "succeeded" else c.last_success
        for _, c in job.cursors()
    )
    return min(filter(None, ends), default=0)


def failed_shards(record: FireRecord) -> list[int]:
    return [shard for shard, outcome in record.outcomes().items() if outcome in FAILURES]


def has_skips(record: FireRecord) -> bool:
    return "skipped" in record.outcomes().values()


def first_step(record: FireRecord) -> str:
    """What to do before a failed fire is rerun."""
    return _FIRST_STEP["lost" if "lost" in record.outcomes().values() else "failed"]


def _scheduled(job: Snapshot) -> Iterator[Finding]:
    found: dict[ProblemKind, dict[int, Result]] = {}
    for shard, result in open_scheduled(job).items():
        found.setdefault(_kind(result.outcome, result.reason), {})[shard] = result
    kept = {*job.setbacks, *job.concluding, *(each.identity for each in job.orders.requests)}
    for kind, results in found.items():
        newest = max(results.values(), key=lambda result: result.fire)
        finding = _finding(job, kind, FireRecord(newest.fire, reason=newest.reason), [*results])
        if job.after and finding.fire not in kept:
            fix = (
                f"{_FIRST_STEP[kind]}, then run {trigger_afresh(job, newest.fire)}. "
                "A rerun is refused, since the fire's ctx.upstream is not kept."
            )
            finding = replace(finding, fix=fix, rerun=False)
        yield finding


def _kind(outcome: Outcome, reason: str) -> ProblemKind:
    return "in_doubt" if outcome == "skipped" and reason.startswith(DOUBT) else _KINDS[outcome]


def _worst(record: FireRecord) -> tuple[ProblemKind, list[int]]:
    outcomes = record.outcomes()
    worst = next(each for each in _KINDS if each in outcomes.values())
    return _kind(worst, record.reason), failed_shards(record) or [
        shard for shard, outcome in outcomes.items() if outcome == worst
    ]


def _triggered(job: Snapshot) -> Iterator[Finding]:
    for record, more in _latest_few(open_triggers(job)):
        lost = "failed" not in record.outcomes().values()
        yield _finding(job, "lost" if lost else "failed", record, failed_shards(record), more)
    # Until the leader has concluded a request, only the cursors know that it failed.
    waiting = {each.id: each for each in job.orders.requests if not is_scheduled(each.identity)}
    failed: dict[str, dict[int, Result]] = {}
    for shard, cursor in job.cursors():
        if (last := cursor.last_request) and last.outcome in FAILURES and last.request in waiting:
            failed.setdefault(waiting[last.request].identity, {})[shard] = last
    for identity, results in [*failed.items()][:_MOST_NAMED]:
        if identity not in job.setbacks:
            first = next(iter(results.values()))
            record = FireRecord(first.fire, identity, reason=first.reason)
            yield replace(_finding(job, _KINDS[first.outcome], record, [*results]), rerun=False)


def _unrecorded(job: Snapshot) -> Iterator[Finding]:
    """Triggers that failed on the first release, which kept too little to rerun them."""
    failed = {
        shard: asked
        for shard, c in job.cursors()
        if (asked := c.last_request)
        and asked.outcome in FAILURES
        and not (
            c.unfinished_trigger
            or asked.request in job.setbacks
            or c.left_unfinished(str(asked.fire))
        )
        and (not c.last or asked.ended >= c.last.ended)
    }
    if failed:
        newest = max(failed.values(), key=lambda result: result.ended)
        kind, again = _KINDS[newest.outcome], f"--at {iso(newest.fire, job.zone)}"
        finding = _finding(
            job, kind, FireRecord(newest.fire, newest.request, reason=newest.reason), [*failed]
        )
        trigger = command("trigger", job.job, again)
        fix = f"{_FIRST_STEP[kind]}, then run {trigger} with its parameter."
        yield replace(finding, fix=fix, fire=None, rerun=False)


def _finding(
    job: Snapshot, kind: ProblemKind, record: FireRecord, shards: list[int], more: int = 0
) -> Finding:
    verb = {"lost": "was lost", "in_doubt": "is in doubt"}.get(kind, kind)
    reason = record.reason
    if reason.startswith((EXPIRED, DOUBT)):
        reason = reason.partition(": ")[2]
    what = "The latest run" if is_scheduled(record.identity) else f"The request {record.identity}"
    fix = f"{_FIRST_STEP[kind]}, then run {rerun_command(job.job, record, job.zone)}."
    resized = bool(job.plan and record.finished and record.generation != job.plan.generation)
    if resized:
        fix = f"{_FIRST_STEP[kind]}, then run {repair_after_resize(job, record)}"
    elif job.resizing:
        fix = f"{_FIRST_STEP[kind]}, then run {repair_during_resize(job, record)}"
    elif job.after and record.finished and not record.inputs:
        cancel = command("cancel", job.job, f"--request {record.identity}")
        fix += f" Its ctx.upstream will be empty again. To give it up: {cancel}."
    return Finding(
        kind,
        f"{what} {verb} on {name_shards(shards)} (fire of {iso(record.fire, job.zone)})"
        + _because(reason)
        + (" The shards' errors differ." if _errors_differ(job, record, shards) else "")
        + (f" So did {more:,} earlier ones." if more else ""),
        fix,
        tuple(shards),
        record.identity,
        to_datetime(record.fire, parse_zone(job.zone)),
        rerun=not (resized or job.resizing),
    )


def _errors_differ(job: Snapshot, record: FireRecord, shards: list[int]) -> bool:
    """As far as the cursors still tell."""
    cursors = filter(None, (job.shards[n].cursor for n in shards if n < len(job.shards)))
    results = (c.last if is_scheduled(record.identity) else c.last_request for c in cursors)
    failures = (each for each in results if each and each.outcome in FAILURES)
    return len({each.reason for each in failures if each.fire == record.fire}) > 1


def _hooks(job: Snapshot) -> Iterator[Finding]:
    for record, more in _latest_few(each for each in job.setbacks.values() if each.failed_hooks):
        hook, reason = next(iter(record.failed_hooks.items()))
        yield Finding(
            "hook_failed",
            f"The hook {hook} raised for the fire of {iso(record.fire, job.zone)}"
            + _because(reason)
            + (f" So it did for {more:,} earlier fires." if more else ""),
            f"Remove the cause, then run {rerun_command(job.job, record, job.zone, ' --hook')}. "
            f"To give it up: {command('cancel', job.job, f'--request {record.identity}')}.",
            fire=record.identity,
            fire_time=to_datetime(record.fire, parse_zone(job.zone)),
        )


def _latest_few(records: Iterable[FireRecord]) -> Iterator[tuple[FireRecord, int]]:
    """Newest first. The last comes with how many are left unnamed, and the others with 0."""
    ordered = sorted(records, key=lambda each: -each.finished)
    for number, record in enumerate(ordered[:_MOST_NAMED], 1):
        yield record, len(ordered) - number if number == _MOST_NAMED else 0


def _because(reason: str) -> str:
    reason = first_line(reason[:300])
    return f": {reason}." if reason else "."
