"""What commands print. Text from the registry or a handler never steers the terminal."""

import re

import click

# Control characters, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, lines: bool = False) -> str:
    """`text` with control characters spelt out. With `lines`, line ends and tabs stay."""
    kept = "\n\t" if lines else ""
    return _UNPRINTABLE.sub(lambda char: char[0] if char[0] in kept else ascii(char[0])[1:-1], text)


def say(line: str) -> None:
    click.echo(printable(line))


def notice(line: str) -> None:
    """A line for the person, kept out of what a script reads."""
    click.echo(printable(line), err=True)


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))
