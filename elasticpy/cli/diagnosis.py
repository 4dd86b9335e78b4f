"""`elasticpy doctor` and `dump`"""

import click

from elasticpy.cli.arguments import job_argument
from elasticpy.cli.layout import line, marked, show
from elasticpy.cli.options import RegistryOptions, json_option, registry_options
from elasticpy.cli.text import print_json
from elasticpy.errors import RegistryUnavailable

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red")}


@click.command()
@click.option("--session-timeout", metavar="SECONDS", help="What your workers ask for.")
@click.option("--history", metavar="DATABASE_URL", help="The workers' history, to find a restore.")
@json_option
@registry_options
def doctor(
    session_timeout: str | None, history: str | None, as_json: bool, registry: RegistryOptions
) -> None:
    """Check the connection, the session timeout, clocks, access rights and the tree.

    Run it on a worker's machine, with the worker's registry flags. It exits 1 if a check fails.
    """
    with registry.admin(session_timeout) as admin:
        found = admin.doctor(history=registry.history(history))
    if as_json:
        print_json(found)
    else:
        show(
            text
            for each in found
            for text in marked(_MARKS[each.result], f"{each.check}: {each.message}", each.fix)
        )
    if failed := {each.check for each in found if each.result == "failed"}:
        raise click.exceptions.Exit(RegistryUnavailable.exit_code if "connection" in failed else 1)


@click.command()
@job_argument(required=False)
@json_option
@registry_options
def dump(job: str | None, as_json: bool, registry: RegistryOptions) -> None:
    """Print every node of a job, or of all jobs, with secrets masked."""
    with registry.admin() as admin:
        nodes = [
            node for name in (admin.jobs() if job is None else [job]) for node in admin.dump(name)
        ]
    if as_json:
        print_json(nodes)
        return
    lines = []
    for node in nodes:
        head = (node.path, "bold"), (" (ephemeral)" if node.ephemeral else "", "dim")
        if "\n" in node.data:
            lines += [line(*head), *(line(("  | ", "dim"), row) for row in node.data.splitlines())]
        else:
            lines.append(line(*head, node.data and f" = {node.data}"))
    show(lines)
