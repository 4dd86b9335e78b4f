"""From a set of timers to a connection: its own or the caller's, plain or async."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from elasticpy.data.database.connect import connected, is_async_database, is_django
from elasticpy.data.database.port import Database
from elasticpy.data.database.refusals import collided, lost_a_race
from elasticpy.data.timers.sql import dialect_of
from elasticpy.errors import ConfigError

T = TypeVar("T")
OnDatabase = Callable[[Database], T]

_TRIES = 3


class TimerAccess:
    """Owns the way to the timers' database, and whether their table is known to be there.

    Any thread may use it. It holds no connection between calls.
    """

    def __init__(self, database: Any) -> None:
        self.target = _checked(database)
        self._prepared = False

    def call(self, work: OnDatabase[T], tx: Any = None) -> T:
        """In the caller's transaction, or else in one of its own."""
        if is_async_database(self.target if tx is None else tx):
            raise ConfigError(
                "An async engine, connection or session needs the async form of the method, "
                "such as `await timers.aset(...)`."
            )
        return self._alone(work, self.target) if tx is None else self._within(work, tx)

    async def acall(self, work: OnDatabase[T], tx: Any = None) -> T:
        done: T
        if tx is None and is_async_database(self.target):
            from sqlalchemy.util import greenlet_spawn

            done = await greenlet_spawn(self._alone, work, self.target.sync_engine)
        elif hasattr(tx, "run_sync"):
            done = await tx.run_sync(lambda plain: self._within(work, plain))
        elif is_django(self.target):
            from asgiref.sync import sync_to_async

            done = await sync_to_async(self.call)(work, tx)
        elif tx is None:
            import asyncio

            done = await asyncio.to_thread(self.call, work)
        else:
            raise _not_a_transaction(tx, "an AsyncConnection or AsyncSession")
        return done

    @contextmanager
    def connection(self, target: Any) -> Iterator[Database]:
        """Outside any transaction of ours, and with the table there."""
        if isinstance(target, str) and not is_django(target):
            raise ConfigError(
                "Text names a database only in a Django project, as an alias such as 'default'. "
                "Give Timers a SQLAlchemy engine."
            )
        try:
            with connected(target) as database:
                self._prepare(database)
                yield database
        except Exception:
            # Perhaps the table was dropped, or the alias now names another database.
            self._prepared = False
            if is_django(target):
                _close_if_broken(target)
            raise

    def spare(self) -> AbstractContextManager[Database]:
        """A connection that the calling thread does not keep."""
        target = self.target
        return _second_django_connection(target) if is_django(target) else connected(target)

    def _alone(self, work: OnDatabase[T], target: Any) -> T:
        if is_django(target) and _in_django_transaction(target):
            return self._within(work, target)
        for tries_left in reversed(range(_TRIES)):
            try:
                with self.connection(target) as database, database.transaction():
                    return work(database)
            except Exception as error:
                if not (tries_left and collided(error)):
                    raise
        raise AssertionError

    def _within(self, work: OnDatabase[T], tx: Any) -> T:
        database, apart = _joined(tx, self.target)
        dialect = dialect_of(database.dialect)
        if dialect.one_writer:
            # The caller may hold SQLite's one lock, and may yet roll the new table back.
            _create_if_missing(database)
        elif not self._prepared and not database.run(dialect.exists):
            # On MySQL, to create a table commits the transaction that does it.
            with apart() as own:
                self._prepare(own)
        else:
            self._prepared = True
        with _atomic(tx):
            return work(database)

    def _prepare(self, database: Database) -> None:
        for tries_left in () if self._prepared else reversed(range(_TRIES)):
            try:
                with database.transaction():
                    _create_if_missing(database)
            except Exception as error:
                if not (tries_left and lost_a_race(error)):
                    raise
            else:
                self._prepared = True
                return


def _create_if_missing(database: Database) -> None:
    """Looks first, so that a user who may not create tables needs no such right."""
    dialect = dialect_of(database.dialect)
    for statement in () if database.run(dialect.exists) else dialect.schema:
        database.run(statement)


def _checked(database: Any) -> Any:
    plain = sys.modules.get("sqlalchemy")
    engine = (
        getattr(database, "sync_engine", database) if not hasattr(database, "run_sync") else None
    )
    if plain and isinstance(engine, plain.Engine):
        dialect_of(engine.dialect.name)
        return database
    if isinstance(alias := getattr(database, "alias", database), str) and "://" not in alias:
        return alias
    # Not its value, which may be a URL with a password.
    raise ConfigError(
        f"Timers cannot live in a {type(database).__name__}. Give a SQLAlchemy engine, as from "
        "create_engine(url), or in a Django project the alias of a database, such as 'default'."
    )


def _joined(tx: Any, home: Any) -> tuple[Database, Callable[[], AbstractContextManager[Database]]]:
    """The caller's connection, and a way to a second one to the same database."""
    if is_django(tx):
        from elasticpy.data.database.django import DjangoDatabase

        database = DjangoDatabase(tx)
        if database.identity != home:
            raise ConfigError(
                f"tx is of the database {database.identity!r}, where no worker looks for these "
                "timers. Give the alias that Timers was given."
            )
        return database, lambda: _second_django_connection(home)
    if "sqlalchemy" not in sys.modules:
        raise _not_a_transaction(tx, "the alias or connection of a Django database")
    from sqlalchemy import Connection
    from sqlalchemy.exc import UnboundExecutionError
    from sqlalchemy.orm import Session, scoped_session

    from elasticpy.data.database.sqlalchemy import SqlAlchemyDatabase

    try:
        connection = tx.connection() if isinstance(tx, Session | scoped_session) else tx
    except UnboundExecutionError:
        raise ConfigError(
            "The session has no single database. Give its connection to that of the timers, as in "
            'tx=session.connection(bind_arguments={"mapper": Order}).'
        ) from None
    if not isinstance(connection, Connection):
        raise _not_a_transaction(tx, "a SQLAlchemy connection or session")
    if not isinstance(home, str) and _differ(connection.engine, home):
        raise ConfigError(
            "tx is of another database than the engine that Timers was given, so no worker would "
            "look for the timer there. Give a tx of that engine, or a Timers on the engine of tx."
        )
    return SqlAlchemyDatabase(connection, None), lambda: connected(connection.engine)


def _differ(one: Any, other: Any) -> bool:
    """Whether two engines are plainly of two databases. One server may go by many hosts."""
    if dialect_of(one.dialect.name) is not dialect_of(other.dialect.name):
        return True
    names = one.url.database, other.url.database
    if names[0] == names[1] or not all(names):
        return False
    return one.dialect.name != "sqlite" or len(set(map(os.path.realpath, names))) > 1


def _not_a_transaction(tx: object, wanted: str) -> ConfigError:
    return ConfigError(f"tx is a {type(tx).__name__}. Give {wanted}, or leave it out.")


def _in_django_transaction(alias: str) -> bool:
    from django.db import connections

    return alias in connections and not connections[alias].get_autocommit()


def _atomic(tx: Any) -> AbstractContextManager[object]:
    """Outside atomic(), Django would commit each of a bulk's statements by itself."""
    if not is_django(tx) or _in_django_transaction(alias := getattr(tx, "alias", tx)):
        return nullcontext()
    from django.db import transaction

    block: AbstractContextManager[object] = transaction.atomic(alias)
    return block


@contextmanager
def _second_django_connection(alias: str) -> Iterator[Database]:
    from django.db import connections

    from elasticpy.data.database.django import DjangoDatabase

    first = connections[alias]
    connections[alias] = second = connections.create_connection(alias)
    try:
        yield DjangoDatabase(alias)
    finally:
        connections[alias] = first
        second.close()


def _close_if_broken(alias: str) -> None:
    """Django does this between requests, and a worker's thread has none."""
    from django.db import connections

    with suppress(Exception):
        connection = connections[alias]
        if not connection.in_atomic_block and not connection.is_usable():
            connection.close()
