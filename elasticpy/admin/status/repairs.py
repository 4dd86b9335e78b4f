"""The command that repairs a fire, in words for an operator."""

import shlex
from collections.abc import Iterable

from elasticpy.admin.status.lineage import line_above
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core.job.masking import excerpt
from elasticpy.core.requests import FireRecord, is_scheduled
from elasticpy.core.time.zones import iso
from elasticpy.text.wording import command


def rerun_command(job: str, record: FireRecord, zone: str, more: str = "") -> str:
    scheduled = is_scheduled(record.identity)
    which = f"--at {iso(record.fire, zone)}" if scheduled else f"--request {record.identity}"
    return command("rerun", job, which + more)


def repair_after_resize(job: Snapshot, record: FireRecord, upstream: str | None = None) -> str:
    """For a fire of the job, or of one above it, whose shards are not today's."""
    name = upstream or job.job
    return (
        f"{trigger_in_place_of(job, record, upstream)}. "
        f"A rerun is refused, since the total of {name} has changed. "
        f"To clear what is left of this: {command('cancel', name, f'--request {record.identity}')}."
    )


def repair_during_resize(job: Snapshot, record: FireRecord) -> str:
    assert job.plan
    back = command("config set", job.job, f"shards={job.plan.total}")
    return (
        f"{trigger_in_place_of(job, record)}. The total is changing, so a rerun is refused "
        f"unless you first go back with {back}."
    )


def repair_command(job: Snapshot, record: FireRecord, upstream: str | None = None) -> str:
    """A rerun, or a trigger if the total of the job, or of that one above it, has changed."""
    above = job.lineage.ancestors[upstream] if upstream else None
    generation = above.generation if above else job.generation
    if record.generation != generation:
        return trigger_in_place_of(job, record, upstream)
    return rerun_command(upstream or job.job, record, above.zone if above else job.zone)


def trigger_in_place_of(job: Snapshot, record: FireRecord, upstream: str | None = None) -> str:
    """The trigger that does what a rerun cannot: no less than the fire did, and no more."""
    flags, parameter = [], record.parameter
    shown = parameter is None or (parameter.isprintable() and excerpt("", parameter) == parameter)
    if parameter is not None:
        flags.append(f"--parameter={shlex.quote(parameter) if shown else '...'}")
    is_first = not (upstream or job.after)
    if is_first and record.flow == "none" and job.plan and job.plan.followers:
        flags.append("--no-downstream")
    words = trigger_afresh(job, record.fire, [upstream] if upstream else [], *flags)
    return words if shown else f"{words}, with its parameter in place of the dots"


def trigger_afresh(
    job: Snapshot, fire: int | None, upstreams: Iterable[str] = (), *flags: str
) -> str:
    """A follower that is triggered has no input, so this names the first jobs of its pipeline."""
    ancestors = job.lineage.ancestors
    owing = [*upstreams]
    line = jobs_above(job, owing or job.after)
    first = [name for name in line if name not in ancestors or not ancestors[name].after]
    at = () if fire is None else (f"--at {iso(fire, job.zone)}",)
    rest = " ".join((*at, *flags))
    words = " and ".join(command("trigger", name, rest) for name in first or [job.job])
    if first and job.paused:
        words = f"{command('resume', job.job)} and then {words}"
    # Those below a job that owes the fire have not had it either.
    done = [name for name in line if name in ancestors and name not in owing]
    beside = {each for name in done for each in ancestors[name].followers} - {job.job, *line}
    if beside and fire is not None:
        return f"{words} (which runs {', '.join(sorted(beside))} again too, unless paused)"
    return words


def jobs_above(job: Snapshot, upstreams: Iterable[str]) -> list[str]:
    return line_above(upstreams, job.lineage.ancestors)
