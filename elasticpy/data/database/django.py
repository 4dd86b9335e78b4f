"""A user's database, through Django."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

from django.db import connections, transaction

from elasticpy.errors import ConfigError


class DjangoDatabase:
    """Borrows the calling thread's connection of one alias, which Django opens and closes."""

    def __init__(self, target: Any) -> None:
        self.identity = alias = getattr(target, "alias", target)
        if alias not in connections:
            raise ConfigError(
                f"Django has no database of that alias. Give one of: {', '.join(connections)}."
            )
        self._connection = connections[alias]
        self.dialect: str = self._connection.vendor
        self.last_failed = False

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        # As atomic(durable=True) judges it, which lets Django's TestCase through.
        if not all(block._from_testcase for block in self._connection.atomic_blocks) or not (
            self._connection.in_atomic_block or self._connection.get_autocommit()
        ):
            raise ConfigError(
                "Django is already in a transaction, and a fenced block must begin its own. "
                "Move the block out of transaction.atomic()."
            )
        with transaction.atomic(self.identity):
            yield self._connection

    block = transaction

    def run(self, sql: str, values: dict[str, Any] | None = None) -> Sequence[Sequence[Any]]:
        return self.send(sql, values or {})[0]

    def send(self, sql: str, values: dict[str, Any]) -> tuple[Sequence[Sequence[Any]], int]:
        with self._connection.cursor() as cursor:
            cursor.execute(_in_percent_style(sql), values)
            return cursor.fetchall() if cursor.description else [], cursor.rowcount

    def watching(self, check: Callable[[str], None]) -> AbstractContextManager[object]:
        def wrapper(execute: Callable[..., object], sql: object, *more: object) -> object:
            check(str(sql))
            self.last_failed = True
            result = execute(sql, *more)
            self.last_failed = False
            return result

        watch: AbstractContextManager[object] = self._connection.execute_wrapper(wrapper)
        return watch

    def flush(self) -> None:
        """Django's ORM writes at once."""

    def autocommits(self) -> bool:
        if self.dialect == "sqlite":
            return not self._connection.connection.in_transaction
        return bool(self._connection.get_autocommit())


@lru_cache(256)
def _in_percent_style(sql: str) -> str:
    return re.sub(r"(?<!\\):(\w+)", r"%(\1)s", sql.replace("%", "%%")).replace("\\:", ":")
