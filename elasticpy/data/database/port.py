"""What the fence and the timers need of a user's database."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from elasticpy.errors import ConfigError


class Database(Protocol):
    @property
    def identity(self) -> object:
        """Equal for connections to one database."""

    @property
    def dialect(self) -> str: ...

    @property
    def last_failed(self) -> bool:
        """On SQLite, whether the latest statement that `watching` let through has raised."""

    def transaction(self) -> AbstractContextManager[object]:
        """For our own statements."""

    def block(self) -> AbstractContextManager[Any]:
        """A transaction that the user shares, giving what they write through."""

    def run(self, sql: str, values: dict[str, Any] | None = None) -> Sequence[Sequence[Any]]:
        r"""Runs SQL with `:name` parameters. Any other colon is written `\:`."""

    def send(self, sql: str, values: dict[str, Any]) -> tuple[Sequence[Sequence[Any]], int]:
        """As `run`, but cheaper in a block, and it also returns how many rows a write affected."""

    def watching(self, check: Callable[[str], None]) -> AbstractContextManager[object]:
        """Shows `check` each statement before it is sent. If that raises, it is not sent."""

    def flush(self) -> None:
        """Sends the writes that an ORM still holds."""

    def autocommits(self) -> bool:
        """Asked after the first write of a transaction."""


def not_a_database(target: object) -> ConfigError:
    # Not its value, which may be a URL with a password.
    return ConfigError(
        f"A {type(target).__name__} is not a database. Give a SQLAlchemy engine, connection or "
        "session, or in a Django project the alias of a database, such as 'default'."
    )
