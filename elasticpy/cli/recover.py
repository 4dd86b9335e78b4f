"""`elasticpy recover`"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from elasticpy.cli.arguments import confirm, job_argument, on_terminal, own_option, yes_option
from elasticpy.cli.options import RegistryOptions, json_option, registry_options
from elasticpy.cli.text import print_json, say
from elasticpy.errors import ElasticpyError
from elasticpy.text.wording import count

if TYPE_CHECKING:
    from elasticpy.admin.recovering import Recovery
    from elasticpy.admin.status.records import JobStatus


@click.command(
    epilog="""\b
Examples:
  elasticpy recover                                         every job of the namespace
  elasticpy recover closeUnpaid --until 2030-01-31T02:00Z   no worker ran after that time"""
)
@job_argument(required=False)
@own_option(
    "recover",
    "--until",
    metavar="ISO",
    help="When the last worker stopped, with its offset.  [default: now]",
)
@yes_option
@json_option
@registry_options
def command(
    job: str | None, until: str | None, yes: bool, as_json: bool, registry: RegistryOptions
) -> None:
    """Go on safely after the registry was restored from a backup, or copied.

    Fires that may have run since the backup, and the waiting requests, are skipped as in doubt.
    Tokens go on above all that were given. Run it before you start the workers.
    """
    with registry.admin() as admin:
        jobs, unreadable = _all_jobs(admin.statuses()) if job is None else ([job], [])
        if not (jobs or unreadable):
            raise ElasticpyError(
                f"The namespace {admin.namespace!r} has no job to recover. Check --namespace."
            )
        waiting = sum(len(admin.recover(each, until=until, preview=True).requests) for each in jobs)
        if jobs and on_terminal() and not yes:
            confirm(
                f"Skip the unsettled fires of {count(len(jobs), 'job')}, "
                f"and {count(waiting, 'waiting request')}?"
            )
        done = [admin.recover(each, until=until) for each in jobs]
    if as_json:
        print_json(done)
    else:
        for each in done:
            say(_describe(each))
    if unreadable:
        raise ElasticpyError(
            f"Not recovered, because unreadable: {', '.join(unreadable)}. `elasticpy status` says "
            "why, and how to mend that. Then recover each by name."
        )


def _describe(done: "Recovery") -> str:
    requests = f", along with {count(len(done.requests), 'request')}" if done.requests else ""
    until = done.until.isoformat(timespec="seconds")
    return f"Recovered {done.job}. Fires owed until {until} are skipped as in doubt{requests}."


def _all_jobs(statuses: Iterable["JobStatus"]) -> tuple[list[str], list[str]]:
    """Those that have run, and those that cannot be read, which may have."""
    ours = [each for each in statuses if not each.java_class]
    unreadable = [
        each.job
        for each in ours
        if any(problem.kind == "unreadable" and not problem.shards for problem in each.problems)
    ]
    return [each.job for each in ours if each.total and each.job not in unreadable], unreadable
