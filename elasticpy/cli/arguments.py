"""The arguments and flags of the commands that act on one job."""

import sys
from collections.abc import Callable
from typing import Any

import click

from elasticpy.cli.options import resolve
from elasticpy.errors import ElasticpyError
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.text.printable import printable

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
reason_option = click.option("--reason", metavar="TEXT", help="Why, for `elasticpy changes`.")


def job_argument(*, required: bool = True) -> Decorator:
    return click.argument("job", required=required, shell_complete=_complete_job)


def own_option(command: str, flag: str, *names: str, **settings: Any) -> Decorator:
    """A flag whose variable names the command, as in ELASTICPY_PAUSE_SHARD.

    The plain names belong to static shards and script jobs, which may call these commands.
    """
    variable = f"ELASTICPY_{command}_{flag.removeprefix('--')}".upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, **settings)


def shard_option(command: str) -> Decorator:
    return own_option(
        command,
        "--shard",
        "shards",
        type=int,
        metavar="N",
        multiple=True,
        callback=lambda _ctx, _option, shards: shards or None,
        help="Only this shard. May be repeated.",
    )


def on_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(question: str) -> None:
    if not click.confirm(printable(question), err=True):
        raise ElasticpyError("Nothing was done.")


def _complete_job(ctx: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    from elasticpy.admin.status.reading import job_names
    from elasticpy.registry.client import Client

    try:
        given = resolve(ctx.params)
        address = Address(
            given.zk or "embedded", digest=given.digest, tls=given.tls, sasl=given.sasl
        )
        with Client(open_registry(address), patience=1) as client:
            return [job for job in job_names(client, given.namespace) if job.startswith(typed)]
    except ElasticpyError:
        # An error message would land in the middle of the line being typed.
        return []
