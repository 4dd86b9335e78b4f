"""A user's database, through SQLAlchemy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Engine, event, text
from sqlalchemy.exc import DBAPIError, UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session

from elasticpy.data.database.port import not_a_database
from elasticpy.errors import ConfigError, Fail

_statement = cache(text)


@contextmanager
def connect(target: Any) -> Iterator["SqlAlchemyDatabase"]:
    target = target() if isinstance(target, scoped_session) else target
    session = target if isinstance(target, Session) else None
    try:
        bind = session.get_bind() if session else target
    except UnboundExecutionError:
        raise ConfigError("The session has no single database. Use Session(engine).") from None
    if not isinstance(bind, Engine | Connection):
        raise not_a_database(target)
    if any(isinstance(it, Session | Connection) and it.in_transaction() for it in (target, bind)):
        # What it has read or written so far was not behind the fence.
        raise ConfigError(
            f"The {type(target).__name__.lower()} is already in a transaction, and a fenced "
            "block must begin its own. Call commit() or rollback() on it first."
        )
    with ExitStack() as stack:
        connection = stack.enter_context(bind.connect()) if isinstance(bind, Engine) else bind
        yield stack.enter_context(closing(SqlAlchemyDatabase(connection, session)))


class SqlAlchemyDatabase:
    """Owns its listeners on the connection, from its first block until `close`.

    They stay between blocks, because to add and remove them costs as much as a statement.
    """

    def __init__(self, connection: Connection, session: Session | None) -> None:
        self._connection = connection
        self._session = session
        self.identity = connection.engine
        self.dialect = connection.dialect.name
        self._listeners: dict[str, Callable[..., None]] = {}
        self._in_block = self.last_failed = False
        self._check: Callable[[str], None] | None = None

    def close(self) -> None:
        while self._listeners:
            event.remove(self._connection, *self._listeners.popitem())

    def transaction(self) -> AbstractContextManager[object]:
        return self._connection.begin()

    @contextmanager
    def block(self) -> Iterator[Any]:
        with (self._session or self._connection).begin():
            if self._session:
                self._session.connection(bind_arguments={"bind": self._connection})
            self._listen("commit", self._before_commit)
            self._in_block = True
            try:
                yield self._session or self._connection
            finally:
                self._in_block = False

    def run(self, sql: str, values: dict[str, Any] | None = None) -> Sequence[Sequence[Any]]:
        result = self._connection.execute(_statement(sql), values)
        return result.all() if result.returns_rows else []

    def send(self, sql: str, values: dict[str, Any]) -> tuple[Sequence[Sequence[Any]], int]:
        """The driver's own cursor takes half the time, but no listener or log would see it."""
        connection, engine = self._connection, self._connection.engine
        observed = self._check or engine.echo or engine.dispatch.before_cursor_execute
        if self._in_block and not observed and connection.in_transaction():
            return _through_driver(connection, sql, values)
        result = connection.execute(_statement(sql), values)
        return (result.all(), 0) if result.returns_rows else ([], result.rowcount)

    @contextmanager
    def watching(self, check: Callable[[str], None]) -> Iterator[None]:
        self._listen("before_cursor_execute", self._before_statement)
        if self.dialect == "sqlite":
            self._listen("after_cursor_execute", self._after_statement)
        self._check = check
        try:
            yield
        finally:
            self._check = None

    def flush(self) -> None:
        if not (self._session or self._connection).in_transaction():
            raise Fail(
                "The transaction was ended inside its block, as by a session's rollback. Raise to "
                "roll it all back, or use begin_nested() for a part."
            )
        if self._session:
            self._session.flush()

    def autocommits(self) -> bool:
        driver: Any = self._connection.connection.driver_connection
        if self.dialect == "sqlite":
            return not driver.in_transaction
        if hasattr(driver, "get_autocommit"):
            return bool(driver.get_autocommit())
        return getattr(self._connection.connection.dbapi_connection, "autocommit", None) is True

    def _listen(self, name: str, listener: Callable[..., None]) -> None:
        if name not in self._listeners:
            event.listen(self._connection, name, listener)
            self._listeners[name] = listener

    def _before_statement(self, _connection: object, _cursor: object, sql: str, *_: object) -> None:
        if self._check:
            self._check(sql)
            self.last_failed = True

    def _after_statement(self, *_: object) -> None:
        self.last_failed = False

    def _before_commit(self, connection: Connection) -> None:
        """In a block it would store the work without its checkpoint, and let go of the lock."""
        if self._in_block:
            # SQLAlchemy takes a failed commit for the transaction's end, and sends no rollback.
            connection.connection.rollback()
            raise Fail(
                "commit() was called inside a fenced block. Remove it: the block commits at its "
                "end."
            )


@lru_cache(64)
def _compiled(sql: str, dialect: Dialect) -> tuple[str, Sequence[str] | None]:
    """In the driver's style, with the order of the parameters if they go by position."""
    compiled = _statement(sql).compile(dialect=dialect)
    return compiled.string, compiled.positiontup


def _through_driver(
    connection: Connection, sql: str, values: dict[str, Any]
) -> tuple[Sequence[Sequence[Any]], int]:
    """It fails as `Connection.execute` does, and likewise gives up a broken connection."""
    dialect, driver = connection.dialect, connection.connection
    sql, order = _compiled(sql, dialect)
    try:
        with closing(driver.cursor()) as cursor:
            cursor.execute(sql, values if order is None else tuple(map(values.get, order)))
            return (cursor.fetchall(), 0) if cursor.description else ([], cursor.rowcount)
    except dialect.loaded_dbapi.Error as error:
        if lost := dialect.is_disconnect(error, driver, None):
            connection.invalidate(error)
        base = dialect.loaded_dbapi.Error
        raise DBAPIError.instance(
            sql, None, error, base, connection_invalidated=lost, dialect=dialect
        ) from error
    except BaseException as error:
        # As when a task is cancelled: the statement may be half sent.
        connection.invalidate(error)
        raise
