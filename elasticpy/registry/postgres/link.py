"""One connection to PostgreSQL, and why it failed."""

import contextlib
import os
import re
import select
import socket
import threading
import time
from typing import Any

import msgspec
import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from elasticpy.registry.postgres import schema

_DENIED = "42501"
# libpq gives no code for a connection that fails.
_REFUSALS = {
    "authentication failed|no password supplied|(role|database) .* not exist|no such (user|data)": (
        "Check the URL's user and database, and its password, PGPASSWORD or ~/.pgpass."
    ),
    "not permitted to log in|permission denied for database": (
        "Give the role LOGIN, and CONNECT on the database."
    ),
    r"invalid \w+ (value|number)|bad value for|definition of service|unsupported startup": (
        "Correct that option of the URL."
    ),
}
# libpq may try both with TLS and without, so one of these counts only if every try met with one.
_REFUSALS_OF_A_TRY = {
    "certificate|private key|does not support SSL|channel binding": (
        "Check the TLS options against the server's settings and certificate."
    ),
    "pg_hba.conf": "Check pg_hba.conf, and whether the server needs TLS.",
}
# These may pass by themselves, so they count as an outage.
_LIMITS = {
    "too many connections for role": "Raise the role's CONNECTION LIMIT",
    "too many connections for database": "Raise the database's CONNECTION LIMIT",
    "too many clients|remaining connection slots": "Raise the server's max_connections",
    "no more connections allowed": "Raise the pooler's limit on client connections",
}


class ConnectionFailed(Exception):
    """The connection is of no more use. It has a `fix` if trying again will not help.

    If that may help, it can have `advice`, which is as in `Disconnected`.
    """

    def __init__(self, cause: str, *, code: str = "", fix: str = "", advice: str = "") -> None:
        super().__init__(cause)
        self.code = code
        self.fix = fix
        self.advice = advice


class PgConnection:
    """Owns one connection. One thread uses it, and any may sever it.

    Each call is one message of the simple protocol, which the server runs and commits with no
    further word from us. In the extended protocol, a client that was cut off between Execute and
    Sync would keep its locks. Nothing is prepared or set for the session, so a pooler may give each
    call to another backend. No call is ever cancelled: that would end its wait for a standby.
    """

    def __init__(
        self,
        options: dict[str, Any],
        in_schema: str,
        patience: float,
        deadline: float | None = None,
    ) -> None:
        """Nothing is waited for past the `deadline`, which is on the monotonic clock."""
        self.patience = patience
        self._deadline = deadline
        self._schema = in_schema
        try:
            self._connection = _connect(options, deadline)
        except (psycopg.Error, UnicodeError) as error:
            fix, advice = _fix_for(str(error)), _advice_for(str(error))
            raise ConnectionFailed(cause_of(error), fix=fix, advice=advice) from None
        self._pg = self._connection.pgconn
        try:
            self._socket = socket.socket(fileno=os.dup(self._pg.socket))
        except OSError:
            self._connection.close()
            raise
        self._closing = threading.Lock()
        self._warnings: list[str] = []
        self._connection.add_notice_handler(self._notice)
        self.version = self._pg.server_version // 10_000
        local = self._socket.getsockname()
        self.address: str = local[0] if isinstance(local, tuple) else "127.0.0.1"

    def call(self, function: str, *arguments: object, writes: bool = False) -> bytes:
        # A stricter default would take the snapshot before the function has its lock.
        level = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " if writes else ""
        listed = ", ".join(map(self.literal, arguments))
        return self.run(f"{level}SELECT {schema.quoted(self._schema)}.{function}({listed})")

    def literal(self, value: object) -> str:
        if value is None or isinstance(value, int):
            return "NULL" if value is None else str(value)
        text = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
        try:
            return pq.Escaping(self._pg).escape_literal(text).decode()
        except psycopg.Error as error:
            raise ConnectionFailed(cause_of(error)) from None

    def run(self, statements: str) -> bytes:
        """Runs them as one transaction, and returns the last one's value once it has committed."""
        try:
            results = self._exchange(statements.encode())
        except psycopg.Error as error:
            raise ConnectionFailed(cause_of(error)) from None
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY)
                code = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()
                text = (message or result.error_message).decode(errors="replace")
                role = self._pg.user.decode(errors="replace")
                fix = schema.denial_fix(text, self._schema, role) if code == _DENIED else ""
                raise ConnectionFailed(cause_of(text), code=code, fix=fix)
        if self._warnings:
            raise ConnectionFailed(self._warnings.pop())
        return (results[-1].ntuples and results[-1].get_value(0, 0)) or b""

    def sever(self) -> None:
        with self._closing, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._closing:
            self._connection.close()
            self._socket.close()

    def _exchange(self, query: bytes) -> list[pq.abc.PGresult]:
        """psycopg's own `execute` would wait for ever on a server that has gone silent."""
        pg = self._pg
        results: list[pq.abc.PGresult] = []
        pg.send_query(query)
        while pg.flush():
            self._await(select.POLLIN | select.POLLOUT)
        while True:
            while pg.is_busy():
                self._await(select.POLLIN)
            if (result := pg.get_result()) is None:
                return results
            results.append(result)

    def _await(self, events: int) -> None:
        wait = self.patience if self._deadline is None else self._deadline - time.monotonic()
        if not _ready(self._socket.fileno(), events, wait):
            raise ConnectionFailed(
                f"no answer within {self.patience:.2g} s (a primary also falls silent while it "
                "waits for its synchronous standby)"
            )
        self._pg.consume_input()

    def _notice(self, notice: psycopg.errors.Diagnostic) -> None:
        # A commit whose wait for the standby was cancelled is reported as a success, with this.
        if notice.source_function == "SyncRepWaitForLSN":
            self._warnings.append("a commit was not confirmed by the synchronous standby")


def _connect(options: dict[str, Any], deadline: float | None) -> psycopg.Connection[Any]:
    if deadline is None:
        return psycopg.connect(**options, autocommit=True)
    # psycopg's own timeout cannot be under 2 s, which a lease may not have to spare.
    pg = pq.PGconn.connect_start(make_conninfo(**options).encode())
    with contextlib.ExitStack() as stack:
        stack.callback(pg.finish)
        state: int = pq.PollingStatus.WRITING
        while state != pq.PollingStatus.OK:
            if pg.status == pq.ConnStatus.BAD:
                raise psycopg.OperationalError(pg.error_message.decode(errors="replace"))
            events = select.POLLIN if state == pq.PollingStatus.READING else select.POLLOUT
            if not _ready(pg.socket, events, deadline - time.monotonic()):
                raise psycopg.OperationalError("connection timeout expired")
            state = pg.connect_poll()
        pg.nonblocking = 1
        stack.pop_all()
    return psycopg.Connection(pg)


def _ready(descriptor: int, events: int, wait: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, events)
    return bool(poll.poll(max(wait, 0) * 1000))


def _fix_for(message: str) -> str:
    if fix := _look_up(_REFUSALS, message):
        return fix
    tries = (line for line in message.splitlines() if "failed: " in line)
    fixes = [_look_up(_REFUSALS_OF_A_TRY, line) for line in tries]
    return fixes[0] if fixes and all(fixes) else ""


def _advice_for(message: str) -> str:
    advice = _look_up(_LIMITS, message)
    return advice and f"{advice}, or close connections that are not needed."


def _look_up(remedies: dict[str, str], message: str) -> str:
    """That of the first pattern which the message holds, if any."""
    return next((remedy for pattern, remedy in remedies.items() if re.search(pattern, message)), "")


def cause_of(error: object) -> str:
    """The first line, without the address that libpq puts before it."""
    return (
        str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
    )
