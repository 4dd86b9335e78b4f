"""One session's calls of the functions in schema.sql."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from elasticpy.registry.polled import SessionGone, parent_of
from elasticpy.registry.port import Committed, Conflict, ConflictKind, Create, Delete, Node, Op, Set
from elasticpy.registry.postgres.link import ConnectionFailed, PgConnection


class Overdue(Struct, array_like=True):
    """A session that has been silent for its timeout, by the server's clock. In milliseconds."""

    id: int
    deadline: int
    timeout: int


class ReadResult(Struct):
    """One snapshot. `nodes`, `children` and `counts` are in the order of the paths asked for."""

    zxid: int
    time: int
    overdue: list[Overdue]
    missed: bool
    """Some of the changes that were asked for have been deleted."""
    changes: list[tuple[list[str], list[str]]]
    nodes: list[tuple[bytes, int, int, int, int, int, int] | None]
    children: list[list[str] | None]
    counts: list[int]

    def found(self) -> list[Node | None]:
        return [row and Node(*row) for row in self.nodes]


class _Written(Struct):
    session: int
    zxid: int
    results: list[tuple[int, int | ConflictKind]]


_READING: msgspec.json.Decoder[ReadResult | None] = msgspec.json.Decoder(ReadResult | None)
_WRITTEN: msgspec.json.Decoder[_Written | None] = msgspec.json.Decoder(_Written | None)


class SessionStore:
    """Owns what names a session to the server, and the latest zxid that it has seen.

    Each call carries that zxid, so that a server which lacks it knows that it has lost commits.
    """

    def __init__(self, timeout: float) -> None:
        self.id = 0
        self.secret = secrets.token_hex(16)
        self._timeout = round(timeout * 1000)
        self._known = 0
        self._links = 0

    def enter(self, link: PgConnection) -> None:
        """Begins or resumes the session. Nothing that was sent on an earlier link lands after it.

        It is a write, so a synchronous standby has by then all that the primary can show us.
        """
        self._links += 1
        self.write(link, [])

    def write(
        self, link: PgConnection, transactions: Sequence[Sequence[Op]]
    ) -> list[Committed | Conflict]:
        rows = [[_row(op) for op in ops] for ops in transactions]
        who = self.secret, self._links, self._known, self._timeout
        written = _WRITTEN.decode(link.call("write", *who, _patience(link), rows, writes=True))
        if written is None:
            raise SessionGone
        self.id, self._known = written.session, written.zxid
        return [
            Committed(first, second) if isinstance(second, int) else Conflict(first, second)
            for first, second in written.results
        ]

    def read(
        self,
        link: PgConnection,
        since: int | None,
        gets: list[str],
        lists: list[str],
        counts: list[str],
    ) -> ReadResult:
        answer = link.call("read", self.secret, self._known, since, gets, lists, counts)
        if (reading := _READING.decode(answer)) is None:
            self.write(link, [])
            raise ConnectionFailed("the server has been restarted or replaced")
        self._known = reading.zxid
        return reading


def end_sessions(link: PgConnection, secret: str | None, overdue: Sequence[Overdue] = ()) -> None:
    deadlines = {str(each.id): each.deadline for each in overdue}
    link.call("end_sessions", secret, deadlines, _patience(link), writes=True)


def _patience(link: PgConnection) -> int:
    return int(link.patience * 1000)


def _row(op: Op) -> tuple[Any, ...]:
    if isinstance(op, Set):
        return "set", op.path, op.version, op.data
    if isinstance(op, Create):
        return "create", op.path, None, op.data, parent_of(op.path), op.ephemeral, op.sequential
    return "delete" if isinstance(op, Delete) else "check", op.path, op.version
