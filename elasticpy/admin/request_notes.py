"""What an operator is told of a request: the pauses in its way, and a rerun's parameter."""

from collections.abc import Collection, Sequence

from elasticpy.admin.site import Site
from elasticpy.admin.status.caveats import retry_is_held
from elasticpy.admin.status.records import JobStatus
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.admin.status.summary import job_status
from elasticpy.core.job.config import JobConfig
from elasticpy.core.job.masking import excerpt
from elasticpy.host import now
from elasticpy.registry.tree import JobTree
from elasticpy.text.wording import command, name_shards

_MOST_FLAGS = 10
_GIVEN = "It gets the parameter that its fire was given"
_PRESENT = "It gets the job's present parameter"


def pause_notes(site: Site, job: Snapshot, shards: Collection[int] | None) -> tuple[str, ...]:
    """What pauses do to a request for these shards. None stands for all.

    To keep a request cheap, cursors are read only if the job or one of these shards is paused.
    """
    concerned = range(job.plan.total if job.plan else 0) if shards is None else shards
    marks = [*map(JobTree(site.namespace, job.job).disabled, concerned)]
    if job.paused or any(site.client.get_many(marks)):
        return _pauses_in_the_way(job_status(site.read(job.job), now()), shards)
    return ()


def _pauses_in_the_way(job: JobStatus, shards: Collection[int] | None) -> tuple[str, ...]:
    chosen = job.shards if shards is None else [job.shards[n] for n in shards if n < job.total]
    held = {each.shard: each for each in chosen if retry_is_held(each)}
    notes = []
    if skipped := sorted(each.shard for each in chosen if each.paused and each.shard not in held):
        notes.append(
            f"It will be skipped on the paused {name_shards(skipped)}. Resume first, and ask again."
        )
    if held:
        own = [f"--shard {n}" for n in sorted(held) if held[n].paused]
        flags = " ".join(own if len(own) <= _MOST_FLAGS else [*own[:_MOST_FLAGS], "..."])
        notes.append(
            f"It waits on {name_shards(sorted(held))}, behind a retry that a pause holds. "
            f"Both run after {command('resume', job.job, flags)}."
        )
    return tuple(notes)


def parameter_notes(given: str | None, config: JobConfig | None) -> tuple[str, ...]:
    """A rerun gets its fire's own, or else the job's of today. With neither, there is no note."""
    if given is not None:
        return (f"{_GIVEN}, {excerpt('parameter', given)!r}.",)
    if config and config.parameter:
        return (f"{_PRESENT}, {excerpt('parameter', config.parameter)!r}.",)
    return ()


def find_parameter_note(notes: Sequence[str]) -> str:
    """Among a rerun's notes, for a front that shows it apart from the warnings."""
    found = (note for note in notes if note.startswith((_GIVEN, _PRESENT)))
    return next(found, f"{_PRESENT}, which is empty.")
