"""`elasticpy trigger`, `rerun` and `backfill`"""

from collections.abc import Callable, Sequence
from typing import Any

import click

from elasticpy.admin import Admin
from elasticpy.admin.firing import Submitted
from elasticpy.cli.arguments import (
    confirm,
    job_argument,
    on_terminal,
    own_option,
    reason_option,
    shard_option,
    yes_option,
)
from elasticpy.cli.options import RegistryOptions, json_option, registry_options
from elasticpy.cli.text import notice, print_json, say
from elasticpy.cli.waiting import fire_words, report_outcomes, wait_for
from elasticpy.core.time.durations import parse_duration
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.text.wording import command, name_shards

_DOWNSTREAM_HELP = "Do not fire the jobs that run after this one."
_PARAMETER_HELP = "Stands in for the job's parameter."


def _wait_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        registry_options,
        json_option,
        reason_option,
        click.option("--wait-timeout", metavar="DURATION", help="Stop waiting then, and exit 1."),
        click.option("--wait", is_flag=True, help="Show progress; exit 0 only if all succeed."),
    ):
        function = option(function)
    return function


@click.command(
    epilog="""\b
Examples:
  elasticpy trigger closeUnpaid --wait
  elasticpy trigger sendOrders --shard 2 --at 2030-01-31T10:00 --parameter dry"""
)
@job_argument()
@own_option("trigger", "--parameter", metavar="TEXT", help=_PARAMETER_HELP)
@shard_option("trigger")
@own_option("trigger", "--at", metavar="ISO", help="The fire time that the handler sees.")
@own_option("trigger", "--key", metavar="TEXT", help="A later trigger with this key does nothing.")
@own_option("trigger", "--no-downstream", is_flag=True, help=_DOWNSTREAM_HELP)
@_wait_options
def trigger(job: str, no_downstream: bool, **rest: Any) -> None:
    """Run a job now, even a paused one. A shard that is busy runs it afterwards."""
    choice = {name: rest.pop(name) for name in ("parameter", "shards", "at", "key", "reason")}
    _request(job, lambda admin: admin.trigger(job, downstream=not no_downstream, **choice), **rest)


@click.command(
    epilog="""\b
Examples:
  elasticpy rerun sendOrders --wait
  elasticpy rerun sendOrders --at 2030-01-31T10:00 --shard 2"""
)
@job_argument()
@own_option("rerun", "--at", metavar="ISO", help="Which fire.  [default: the latest]")
@own_option("rerun", "--request", metavar="ID", help="Or which trigger or backfill.")
@shard_option("rerun")
@own_option("rerun", "--hook", is_flag=True, help="Only call again the fire's hooks that raised.")
@_wait_options
def rerun(job: str, **rest: Any) -> None:
    """Run a fire again on the shards where it did not succeed.

    The run keeps its id, fire time and checkpoint, and its success counts as that run's. It gets
    the --parameter that the fire was given, or else the job's present one, and the present shard
    parameters.
    """
    choice = {name: rest.pop(name) for name in ("at", "request", "shards", "hook", "reason")}
    _request(job, lambda admin: admin.rerun(job, **choice), **rest)


@click.command(
    epilog="""\b
Example:
  elasticpy backfill sendOrders --from 2025-01-01 --to 2025-01-31T23:59 --wait"""
)
@job_argument()
@own_option("backfill", "--from", "start", metavar="ISO", required=True, help="The range's start.")
@own_option("backfill", "--to", "end", metavar="ISO", required=True, help="Its end, included.")
@own_option("backfill", "--parameter", metavar="TEXT", help=_PARAMETER_HELP)
@shard_option("backfill")
@own_option("backfill", "--no-downstream", is_flag=True, help=_DOWNSTREAM_HELP)
@click.option("--dry-run", is_flag=True, help="List the fires, but not run them.")
@yes_option
@_wait_options
def backfill(job: str, start: str, end: str, dry_run: bool, yes: bool, **rest: Any) -> None:
    """Run each past fire of the schedule in a range, oldest first, whether or not it ran before."""
    choice = {name: rest.pop(name) for name in ("parameter", "shards", "reason")}
    choice["downstream"] = not rest.pop("no_downstream")
    if dry_run:
        with rest["registry"].admin() as admin:
            fires = admin.backfill(job, start, end, preview=True, **choice)
        if rest["as_json"]:
            print_json(fires)
        else:
            click.echo("\n".join(map(fire_words, fires)))
        return

    def submit(admin: Admin) -> list[Submitted]:
        last = end
        if on_terminal() and not yes:
            fires = admin.backfill(job, start, end, preview=True, **choice)
            confirm(f"Run {_describe(fires)}?")
            last = fires[-1].fire_time.isoformat()
        return admin.backfill(job, start, last, **choice)

    _request(job, submit, **rest)


def _request(
    job: str,
    submit: Callable[[Admin], Submitted | list[Submitted]],
    wait: bool,
    wait_timeout: str | None,
    as_json: bool,
    registry: RegistryOptions,
) -> None:
    limit = None if wait_timeout is None else parse_duration(wait_timeout, "--wait-timeout") / 1000
    if limit is not None and not wait:
        raise ConfigError("--wait-timeout is for --wait. Give both, or neither.")
    with registry.admin() as admin:
        idle = not admin.status(job).instances
        if idle and wait and limit is None:
            raise ElasticpyError(
                f"The job {job!r} has no live instance, so nothing was requested. Start a worker, "
                "or leave out --wait to queue the request for one."
            )
        made = submit(admin)
        requests = made if isinstance(made, list) else [made]
        named = "" if requests[1:] else f" (request {requests[0].id})"
        verb = "This key has already requested" if requests[0].repeated else "Requested"
        (notice if as_json else say)(f"{verb} {_describe(requests)}{named}.")
        for note in requests[0].notes:
            notice(note)
        if idle and not requests[0].repeated:
            notice(f"No live instance: it waits for a worker. {command('cancel', job)} drops it.")
        outcomes = list(wait_for(admin, requests, limit)) if wait else []
    if as_json:
        shown = outcomes or requests
        print_json(shown if isinstance(made, list) else shown[0])
    if wait:
        report_outcomes(job, outcomes, quiet=as_json)


def _describe(requests: Sequence[Submitted]) -> str:
    first, last = requests[0], requests[-1]
    shards = (
        "all shards"
        if first.shards is None
        else name_shards(first.shards)
        if first.shards
        else "its hooks alone"
    )
    if len(requests) > 1:
        between = f"{fire_words(first)} to {fire_words(last)}"
        return f"{len(requests):,} fires of {first.job}, {between}, on {shards}"
    return f"a {first.kind} of {first.job} for {fire_words(first)}, on {shards}"
