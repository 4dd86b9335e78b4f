"""ZooKeeper's batch requests, in the shape that kazoo's connection sends.

kazoo 2.11 has neither the multi-read of ZooKeeper 3.6 nor a way to set many watches, and its
transactions cost several times what packing them here does.
"""

import struct
from collections.abc import Iterable, Sequence

from elasticpy.registry.port import (
    Check,
    Committed,
    Conflict,
    ConflictKind,
    Create,
    Delete,
    Node,
    Op,
    Set,
)

_CREATE, _DELETE, _GET, _SET, _CHILDREN, _CHECK, _ERROR = 1, 2, 4, 5, 8, 13, -1
_INT = struct.Struct("!i")
_HEADER = struct.Struct("!i?i")
_HEADER_AND_LENGTH = struct.Struct("!i?ii")
_STAT = struct.Struct("!qqqqiiiqiiq")
_END = _HEADER.pack(-1, True, -1)
_NO_NODE = -101
_CONFLICTS: dict[int, ConflictKind] = {
    _NO_NODE: "missing",
    -110: "exists",
    -103: "version",
    -111: "not_empty",
}


class Refusal(int):
    """An error code that is no conflict, such as a lack of rights."""


def pack_acl(identities: Sequence[tuple[str, str]]) -> bytes:
    """Each scheme and identity gets every permission."""
    parts = [_INT.pack(len(identities))]
    for identity in identities:
        parts.append(_INT.pack(31))
        parts += (_INT.pack(len(text)) + text for text in map(str.encode, identity))
    return b"".join(parts)


def quorum_write() -> "Multi":
    """It changes nothing, but is committed like any write, even if the root may not be read.

    A `sync` will not do: a leader that is cut off answers it, while its successor ends the session.
    """
    return Multi([Check("/")], "", b"")


class Multi:
    type = 14

    def __init__(self, ops: Sequence[Op], chroot: str, acl: bytes) -> None:
        parts: list[bytes] = []
        number, header = _INT.pack, _HEADER_AND_LENGTH.pack
        for op in ops:
            path = (chroot + op.path).encode()
            if isinstance(op, Create):
                flags = number(op.ephemeral | op.sequential << 1)
                head = header(_CREATE, False, -1, len(path))
                parts += (head, path, number(len(op.data)), op.data, acl, flags)
            elif isinstance(op, Set):
                head = header(_SET, False, -1, len(path))
                parts += (head, path, number(len(op.data)), op.data, number(op.version))
            else:
                kind = _DELETE if isinstance(op, Delete) else _CHECK
                parts += (header(kind, False, -1, len(path)), path, number(op.version))
        self._packed = b"".join(parts) + _END

    def serialize(self) -> bytes:
        return self._packed

    def deserialize(self, reply: bytes, offset: int) -> list[Committed | Conflict | Refusal]:
        """A list of one, because kazoo walks the result of a transaction."""
        index = 0
        while True:
            kind, done, code = _HEADER.unpack_from(reply, offset)
            offset += _HEADER.size
            if done:
                return [Committed(0, 0)]
            if kind == _SET:
                # A transaction that failed holds nothing but errors, and all share one zxid.
                _, zxid, _, time, *_ = _STAT.unpack_from(reply, offset)
                return [Committed(zxid, time)]
            if kind == _ERROR and code:
                return [Conflict(index, _CONFLICTS[code]) if code in _CONFLICTS else Refusal(code)]
            if kind == _ERROR:
                offset += _INT.size
            elif kind == _CREATE:
                offset += _INT.size + _INT.unpack_from(reply, offset)[0]
            index += 1


class MultiRead:
    type = 22

    def __init__(self, reads: Iterable[tuple[str, bool]], chroot: str) -> None:
        """Each path, with whether it is its children that are wanted."""
        parts: list[bytes] = []
        for path, children in reads:
            kind = _CHILDREN if children else _GET
            encoded = (chroot + path).encode()
            parts += (_HEADER_AND_LENGTH.pack(kind, False, -1, len(encoded)), encoded, b"\0")
        self._packed = b"".join(parts) + _END

    def serialize(self) -> bytes:
        return self._packed

    def deserialize(self, reply: bytes, offset: int) -> list[Node | list[str] | None] | Refusal:
        found: list[Node | list[str] | None] = []
        while not reply[offset + _INT.size]:
            kind, _, code, length = _HEADER_AND_LENGTH.unpack_from(reply, offset)
            offset += _HEADER_AND_LENGTH.size
            if kind == _ERROR:
                if code != _NO_NODE:
                    return Refusal(code)
                found.append(None)
            elif kind == _GET:
                end = offset + max(length, 0)
                found.append(node_from(reply[offset:end], _STAT.unpack_from(reply, end)))
                offset = end + _STAT.size
            else:
                names, offset = _texts(reply, offset, length)
                found.append(sorted(names))
        return found


class SetWatches:
    """Watches many nodes. One that has changed since `zxid` fires at once."""

    type = 101

    def __init__(
        self, zxid: int, data: Sequence[str], missing: Sequence[str], children: Sequence[str]
    ) -> None:
        parts = [struct.pack("!q", zxid)]
        for paths in (data, missing, children):
            parts.append(_INT.pack(len(paths)))
            parts += (_INT.pack(len(encoded)) + encoded for encoded in map(str.encode, paths))
        self._packed = b"".join(parts)

    def serialize(self) -> bytes:
        return self._packed

    def deserialize(self, reply: bytes, offset: int) -> None:
        return None


class GetEphemerals:
    """The paths of all the session's ephemeral nodes."""

    type = 103

    def serialize(self) -> bytes:
        return _INT.pack(1) + b"/"

    def deserialize(self, reply: bytes, offset: int) -> list[str]:
        return _texts(reply, offset + _INT.size, _INT.unpack_from(reply, offset)[0])[0]


def _texts(reply: bytes, offset: int, count: int) -> tuple[list[str], int]:
    texts = []
    for _ in range(count):
        start = offset + _INT.size
        offset = start + _INT.unpack_from(reply, offset)[0]
        texts.append(reply[start:offset].decode())
    return texts, offset


def node_from(data: bytes | None, stat: Sequence[int]) -> Node:
    czxid, mzxid, ctime, mtime, version, _, _, owner = stat[:8]
    return Node(data or b"", version, czxid, mzxid, ctime, mtime, owner)
