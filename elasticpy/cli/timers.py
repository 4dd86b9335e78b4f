"""`elasticpy timers`: list, count, retry and cancel, straight in the timers' database."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from elasticpy.cli import name_variables
from elasticpy.cli.options import app_option, json_option
from elasticpy.cli.text import notice, print_json, say
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.text.wording import count, first_line

if TYPE_CHECKING:
    from elasticpy.data.timers.records import StoredTimer, TimerKey
    from elasticpy.data.timers.timers import Timers

_app = app_option("The App that has the timers' job, and so knows their database.")


@click.group(
    epilog="""\b
Examples:
  elasticpy timers count --app shop.jobs:app
  elasticpy timers list closeOrder --state failed --app shop.jobs:app
  elasticpy timers retry closeOrder --failed --app shop.jobs:app
  elasticpy timers cancel closeOrder 1042 --app shop.jobs:app"""
)
def command() -> None:
    """List, count, retry and cancel timers. It needs their database, and no registry."""


@command.command("list")
@click.argument("job")
@click.option(
    "--state", type=click.Choice(["waiting", "due", "retrying", "failed"]), help="Only these."
)
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="At most.")
@_app
@json_option
def list_timers(
    job: str, state: str | None, limit: int, app: tuple[str, ...], as_json: bool
) -> None:
    """List the timers of JOB, the soonest first."""
    from elasticpy.cli.layout import columns, show
    from elasticpy.data.timers.records import encode_key

    (timers,) = _find(app, job)
    found = _call(timers, "list", state, limit=limit + 1)
    if found[limit:]:
        notice(f"These are the first {limit:,}. Raise --limit for more.")
    if as_json:
        return print_json(found[:limit])
    rows = [
        (
            encode_key(each.key),
            ("failed", "red") if each.failed else "retrying" if each.error else "waiting",
            each.due.isoformat(timespec="seconds"),
            each.cron or "",
            str(each.attempt - 1 or ""),
            (each.error or "").partition("\n")[0],
        )
        for each in found[:limit]
    ]
    if not rows:
        return notice(f"{job} has no {state + ' ' if state else ''}timers.")
    show(columns(("key", "state", "due", "cron", "attempts", "error"), rows))


@command.command("count")
@click.argument("job", required=False)
@_app
@json_option
def count_timers(job: str | None, app: tuple[str, ...], as_json: bool) -> None:
    """Count the timers of JOB, or of every timers job."""
    from elasticpy.cli.layout import columns, show

    counts = {timers.name: _call(timers, "count") for timers in _find(app, job)}
    if as_json:
        return print_json(counts)
    rows = [
        (
            name,
            *(f"{number:,}" for number in (each.waiting, each.due, each.failed)),
            each.oldest_due.isoformat(timespec="seconds") if each.oldest_due else "",
        )
        for name, each in counts.items()
    ]
    show(columns(("job", "waiting", "due", "failed", "oldest due"), rows))


@command.command()
@click.argument("job")
@click.argument("keys", metavar="[KEY]...", nargs=-1)
@click.option("--failed", is_flag=True, help="Every failed timer.")
@_app
def retry(job: str, keys: tuple[str, ...], failed: bool, app: tuple[str, ...]) -> None:
    """Make failed timers due again, with all their retries."""
    from elasticpy.data.timers.records import encode_key

    if failed == bool(keys):
        raise ConfigError("Say which timers to retry: give either their keys or --failed.")
    (timers,) = _find(app, job)
    if failed:
        return say(f"Retrying {count(_call(timers, 'retry'), 'timer')}.")
    chosen = {encode_key(each.key): each for each in (_timer(timers, text) for text in keys)}
    if refused := [name for name, each in chosen.items() if not each.failed]:
        raise ElasticpyError(
            "Only a failed timer can be retried, so nothing was changed. "
            f"Not failed: {', '.join(refused)}. List the failed ones with --state failed."
        )
    missed = [name for name, each in chosen.items() if not _call(timers, "retry", each.key)]
    say(f"Retrying {count(len(chosen) - len(missed), 'timer')}.")
    if missed:
        raise ElasticpyError(
            f"Not retried: {', '.join(missed)}. A later occurrence is already being tried again, "
            "or the timer has just been changed."
        )


@command.command()
@click.argument("job")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@_app
def cancel(job: str, keys: tuple[str, ...], app: tuple[str, ...]) -> None:
    """Delete timers, whether they wait or have failed."""
    (timers,) = _find(app, job)
    chosen = [_timer(timers, text).key for text in keys]
    say(f"Cancelled {count(sum(_call(timers, 'cancel', key) for key in chosen), 'timer')}.")


def _find(paths: tuple[str, ...], name: str | None) -> list["Timers"]:
    from elasticpy.app import catalog_of
    from elasticpy.data.timers.job import TimersJob
    from elasticpy.loading.apps import load_apps

    if (app := load_apps(paths)) is None:
        raise ConfigError("Name the app that has the timers, as in --app shop.jobs:app.")
    jobs = catalog_of(app).select(None if name is None else [name])
    if found := [job.target.timers for job in jobs if isinstance(job.target, TimersJob)]:
        return found
    what = f"{name!r} is not a timers job" if name else "The app has no timers job"
    raise ConfigError(f"{what}. One is defined with @app.timers(...).")


def _timer(timers: "Timers", text: str) -> "StoredTimer":
    """A shell has only text, so it is whichever of the keys that look alike has a timer."""
    from elasticpy.data.timers.records import decode_key

    meanings: list[TimerKey] = [text]
    with suppress(ValueError):
        # Python also reads 007 and 7_000 as integers, but those are the text keys of other timers.
        if isinstance(decoded := decode_key(text), str) or str(decoded) == text:
            meanings.insert(0, decoded)
    for key in meanings:
        found: StoredTimer | None = _call(timers, "get", key)
        if found:
            return found
    raise ElasticpyError(f"{timers.name} has no timer {text!r}, so nothing was changed.")


def _call(timers: "Timers", method: str, *args: Any, **named: Any) -> Any:
    import asyncio

    from elasticpy.data.database.connect import is_async_database
    from elasticpy.data.timers.timers import access_of

    engine = access_of(timers).target

    async def awaiting(call: Callable[..., Any]) -> Any:
        try:
            return await call(*args, **named)
        finally:
            await engine.dispose()

    try:
        if is_async_database(engine):
            return asyncio.run(awaiting(getattr(timers, f"a{method}")))
        return getattr(timers, method)(*args, **named)
    except ElasticpyError:
        raise
    except Exception as error:
        cause = first_line(str(getattr(error, "orig", None) or error))
        raise ElasticpyError(
            f"The database of {timers.name} failed: {cause}. Check that it is running, and that "
            "the app's settings are right here."
        ) from None


for _each in command.commands.values():
    name_variables(_each)
