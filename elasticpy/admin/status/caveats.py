"""The runs that are no problem yet, and yet keep a job from being called healthy."""

from collections.abc import Iterator, Mapping, Sequence

from elasticpy.admin.status.pipeline import making_up_for, skipped_trigger
from elasticpy.admin.status.records import (
    Finding,
    JobStatus,
    NoteKind,
    OpenRun,
    SettledRun,
    ShardStatus,
)
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core.cursor import EXPIRED, IN_DOUBT
from elasticpy.core.requests import is_scheduled
from elasticpy.text.wording import command, first_line, name_shards

CAVEATS = ("cancelling", "retrying", "skipped")


def caveat_of(job: JobStatus) -> str | None:
    return next((note.kind for note in job.notes if note.kind in CAVEATS), None)


def retry_is_held(shard: ShardStatus) -> bool:
    """By a pause. The shard starts no other run meanwhile."""
    run = shard.open_run
    return bool(shard.state == "retrying" and run and not run.retry_at and not run.cancelled)


def run_notes(job: Snapshot, shards: Sequence[ShardStatus]) -> Iterator[Finding]:
    runs = {each.shard: each.open_run for each in shards if each.open_run}
    if cancelled := {n: run for n, run in runs.items() if run.cancelled and shards[n].running}:
        run = next(iter(cancelled.values()))
        yield _note(
            "cancelling",
            f"A cancelled run still runs on {name_shards(cancelled)}, on {run.instance}.",
            "A thread ends only when its handler returns. Have it check ctx.cancelled, use "
            "isolation='process', or restart that worker.",
            cancelled,
        )
    # Also during the next attempt, or the note would come and go with each.
    if retrying := {n: run for n, run in runs.items() if run.failures and not run.cancelled}:
        run = next(iter(retrying.values()))
        held = [n for n in retrying if retry_is_held(shards[n])]
        pause = f" A pause holds the retry on {name_shards(held)} until a resume." if held else ""
        yield _note(
            "retrying",
            f"Retrying on {name_shards(retrying)}, after: {first_line(run.reason)}.{pause}",
            "Remove the cause while retries last, or end the run with "
            f"{command('cancel', job.job)}.",
            retrying,
        )
    triggered = skipped_trigger(job) is not None
    lasts = {
        each.shard: each.last_run if triggered else each.last_scheduled or each.last_run
        for each in shards
        if not each.paused
    }
    skipped = {n: last for n, last in lasts.items() if last and last.outcome == "skipped"}
    if skipped and len(skipped) == len(lasts) and not runs:
        last = next(iter(skipped.values()))
        made_up = all(
            (asked := shards[n].last_request)
            and (asked.fire_time, asked.outcome) == (last.fire_time, "succeeded")
            for n in skipped
        )
        when, fire = last.fire_time.isoformat(), round(last.fire_time.timestamp() * 1000)
        made_up = made_up or (is_scheduled(last.fire) and job.is_made_up(fire))
        if last.reason not in (EXPIRED, IN_DOUBT) and not made_up:
            yield _note(
                "skipped",
                f"The latest fire, of {when}, was skipped: {first_line(last.reason)}.",
                f"If its work is still wanted, run {making_up_for(job, fire)}.",
                skipped,
            )


def _note(
    kind: NoteKind, message: str, fix: str, runs: Mapping[int, OpenRun | SettledRun]
) -> Finding:
    first = runs[min(runs)]
    return Finding(kind, message, fix, tuple(runs), first.fire, first.fire_time)


def troubled_shards(job: JobStatus) -> set[int]:
    """Of today's. A problem may be about a fire that had another total, and so other shards."""

    def made(shard: ShardStatus, fire: str) -> bool:
        return any(run and run.fire == fire for run in (shard.last_scheduled, shard.last_request))

    return {
        n
        for each in job.problems
        for n in each.shards
        if each.rerun or not each.fire or (n < job.total and made(job.shards[n], each.fire))
    }
