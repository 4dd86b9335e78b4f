"""What elasticpy needs of a registry: read, watch, transact, and a session."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

from elasticpy.errors import ElasticpyError

MAX_REQUEST_BYTES = 512 * 1024
ANY_VERSION = -1
_OP_OVERHEAD = 96
_READ_OVERHEAD = 16


class Node(Struct, frozen=True, gc=False):
    data: bytes
    version: int
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    owner: int
    """The session that an ephemeral node goes with; 0 for a persistent one."""


class Create(Struct, frozen=True, gc=False):
    path: str
    data: bytes = b""
    ephemeral: bool = False
    sequential: bool = False


class Set(Struct, frozen=True, gc=False):
    path: str
    data: bytes
    version: int = ANY_VERSION


class Delete(Struct, frozen=True, gc=False):
    path: str
    version: int = ANY_VERSION


class Check(Struct, frozen=True, gc=False):
    path: str
    version: int = ANY_VERSION


Op = Create | Set | Delete | Check
T = TypeVar("T", bound=str | Op)


class Committed(Struct, frozen=True, gc=False):
    """`zxid` and `time` are the registry's, and known only if the transaction holds a Set."""

    zxid: int
    time: int


ConflictKind = Literal["missing", "exists", "version", "not_empty"]


class Conflict(Struct, frozen=True, gc=False):
    """The operation at `index` failed, so none was applied."""

    index: int
    kind: ConflictKind


class Get(Struct, frozen=True, gc=False):
    """Gives a Node or None. A watch fires once, when the node is created, set or deleted."""

    path: str
    watch: bool = False


class Exists(Struct, frozen=True, gc=False):
    """Gives a bool, and is watched like Get. It is cheaper for a node that is rarely there."""

    path: str
    watch: bool = False


class Children(Struct, frozen=True, gc=False):
    """Gives sorted names, or None. A watch fires once, when that answer changes."""

    path: str
    watch: bool = False


class Count(Struct, frozen=True, gc=False):
    """Gives the number of a node's children, without their names; 0 if it is missing."""

    path: str


class GetMany(Struct, frozen=True):
    """Gives a Node or None for each path, in one round trip."""

    paths: Sequence[str]


class ChildrenMany(Struct, frozen=True):
    """Gives sorted names or None for each path, in one round trip."""

    paths: Sequence[str]


class Transact(Struct, frozen=True):
    """Gives Committed or Conflict, or SessionFull."""

    ops: Sequence[Op]
    share: float = 1
    """How much of the session's room for ephemeral nodes may be in use once it has landed."""
    reserves: Sequence[str] = ()
    """Ephemeral nodes for which room is kept from now on, so that they never lack it."""


class SessionFull(ElasticpyError):
    """A transaction was not sent, because the session has no room for its ephemeral nodes.

    Only a registry that too many of them would harm says so.
    """


class Sync(Struct, frozen=True):
    """Gives None: later reads are up to date, unless the server is cut off from its peers.

    So it proves nothing of the session. It may overtake any other request.
    """


class Beat(Struct, frozen=True):
    """Keeps the session alive, and is all that a lease may rest on. It may overtake any request.

    It is answered only once it is as durable as a transaction, so that no server that takes over
    can end the session early. It gives a lag, in seconds: unless it is closed, the session lasts
    for its timeout from that long before this was submitted. The lag is 0 where the beat itself
    restarts the session's timer.
    """


Watchable = Get | Exists | Children
Call = Watchable | Count | GetMany | ChildrenMany | Transact | Sync | Beat
Reply = Callable[[Any], None]
"""Is given the answer, or the ElasticpyError that stands for it. It must not block."""


class Connected(Struct, frozen=True):
    session: int
    timeout: float
    """As negotiated, in seconds."""
    address: str
    """The local address that reaches the registry."""


class Disconnected(Struct, frozen=True):
    """Requests fail until the next Connected, and every watch is dead."""

    cause: str
    advice: str = ""
    """What to do, in one sentence, if the registry is running and has said what is wrong."""


class Expired(Struct, frozen=True):
    """The session is over for good, and its ephemeral nodes go.

    That includes a session that outlived a restore, if something that it saw has been lost.
    """

    refusal: str = ""
    """The cause and the fix, if the registry refused our credentials. Wait before a new session."""


class Changed(Struct, frozen=True, gc=False):
    """A watch that this request set has fired."""

    request: Watchable


Notice = Connected | Disconnected | Expired | Changed
OnNotice = Callable[[Notice], None]


class Connection(Protocol):
    """One session, which reconnects by itself. Replies and notices come on any thread.

    Reads keep their order. So do transactions, except that one which an overloaded registry put
    off may land after later ones. A read sees every transaction that was submitted before it, and
    may see later ones.
    """

    def submit(self, request: Call, reply: Reply) -> None:
        """Never blocks."""

    def reconnect(self) -> None:
        """Drops a link that seems dead, keeping the session."""

    def close(self, wait: float = 0) -> None:
        """Ends the session, waiting at most `wait` seconds for the registry to agree."""

    def credentials(self) -> str:
        """A secret with which `Registry.end_session` ends this session from another process."""


class Registry(Protocol):
    @property
    def name(self) -> str:
        """Where it is, for people. It holds no secret."""

    def connect(self, listener: OnNotice, *, pings: bool = True) -> Connection:
        """Begins a new session, and returns at once.

        Without `pings`, only the caller's own Beats keep it alive, so it ends if the caller hangs.
        """

    def end_session(self, credentials: str, wait: float) -> bool:
        """Ends the session of a process that has died. Returns whether it is gone."""


def put(path: str, data: bytes, read: Node | None) -> Create | Set:
    """A write that lands only if the node is still as it was read, or still missing."""
    return Set(path, data, read.version) if read else Create(path, data)


def size_of(op: Op) -> int:
    """An upper bound of the bytes that the operation takes in a request."""
    path = len(op.path) if op.path.isascii() else len(op.path.encode())
    return _OP_OVERHEAD + path + len(getattr(op, "data", b""))


def _size_of_read(path: str) -> int:
    return _READ_OVERHEAD + len(path.encode())


def check_size(request: Call, chroot: str = "") -> None:
    """ZooKeeper drops the connection over a request of 1 MB, with all else that is in flight.

    Callers keep to half of that. The other half is for the chroot, which goes before every path.
    """
    if isinstance(request, Transact):
        count, size = len(request.ops), sum(map(size_of, request.ops))
    elif isinstance(request, GetMany | ChildrenMany):
        count, size = len(request.paths), sum(map(_size_of_read, request.paths))
    else:
        return
    if size > MAX_REQUEST_BYTES:
        raise ElasticpyError(f"A request of {size // 1024} KB is over the limit of 512 KB.")
    if size + count * len(chroot.encode()) >= 2 * MAX_REQUEST_BYTES:
        raise ElasticpyError(
            f"With the chroot before each of its {count} paths, a request is over ZooKeeper's "
            "limit of 1 MB. Use a shorter chroot."
        )


def chunks(items: Sequence[T], size: int = 400) -> list[Sequence[T]]:
    """Paths or operations in parts of one length, each well within the limit of a request."""
    sizes = (_size_of_read(item) if isinstance(item, str) else size_of(item) for item in items)
    # An even length keeps together the pairs that are read side by side.
    size = max(min(size, MAX_REQUEST_BYTES // 4 // max(sizes, default=1) * 2), 1)
    return [items[start : start + size] for start in range(0, len(items), size)]
