"""What the registries on a database share: one thread serves a session, and looks for changes."""

import threading
from collections.abc import Iterable
from queue import Empty, SimpleQueue

from elasticpy.errors import ElasticpyError, RegistryUnavailable
from elasticpy.queues import thread_queue
from elasticpy.registry.port import Call, Children, Reply, Watchable, check_size

Asked = tuple[Call, Reply]


class SessionGone(Exception):
    """The database no longer has the session. Its thread tells the listener so, and ends."""


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def fail(requests: Iterable[Asked]) -> None:
    for _, reply in requests:
        reply(RegistryUnavailable("the connection was lost"))


class RequestQueue:
    """Owns the requests that a session's thread has yet to take. Any thread may submit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = False
        self._requests: SimpleQueue[Asked | None] = thread_queue()

    def submit(self, request: Call, reply: Reply) -> None:
        try:
            check_size(request)
        except ElasticpyError as error:
            return reply(error)
        with self._lock:
            if self._open:
                return self._requests.put((request, reply))
        reply(RegistryUnavailable("not connected"))

    def wake(self) -> None:
        self._requests.put(None)

    def take(self, wait: float) -> list[Asked]:
        """All that is there, once something is, or `wait` is over, or someone wakes it."""
        try:
            found = [self._requests.get(timeout=max(wait, 0))]
        except Empty:
            return []
        found += [self._requests.get() for _ in range(self._requests.qsize())]
        return [asked for asked in found if asked]

    def open(self) -> None:
        self._open = True

    def shut(self) -> list[Asked]:
        """Refuses new requests, and returns those that were waiting."""
        with self._lock:
            self._open = False
        return self.take(0)


class Watches:
    """Owns the watches of a session that have yet to fire, on that session's thread."""

    def __init__(self) -> None:
        self._on_node: dict[str, set[Watchable]] = {}
        self._on_children: dict[str, set[Watchable]] = {}

    def __bool__(self) -> bool:
        return bool(self._on_node or self._on_children)

    def add(self, request: Watchable) -> None:
        table = self._on_children if isinstance(request, Children) else self._on_node
        table.setdefault(request.path, set()).add(request)

    def concern(self, path: str) -> bool:
        """Whether a write to this node could fire one."""
        lists = self._on_children
        return path in self._on_node or path in lists or parent_of(path) in lists

    def fire(self, written: Iterable[str], structural: Iterable[str]) -> list[Watchable]:
        """Removes and returns those that are set off. `structural` were created or deleted."""
        fired: list[Watchable] = []
        for path in written:
            fired += self._on_node.pop(path, ())
        for path in structural:
            fired += self._on_node.pop(path, ())
            fired += self._on_children.pop(path, ())
            fired += self._on_children.pop(parent_of(path), ())
        return fired

    def fire_all(self) -> list[Watchable]:
        return self.fire([*self._on_node], [*self._on_children])
