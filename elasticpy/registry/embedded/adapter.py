"""The port, on a SQLite file that the workers of one machine share."""

import contextlib
import sqlite3
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from elasticpy.errors import ConfigError
from elasticpy.registry.embedded.store import NodeStore
from elasticpy.registry.polled import Asked, RequestQueue, SessionGone, Watches, fail
from elasticpy.registry.port import (
    Beat,
    Call,
    Changed,
    Children,
    ChildrenMany,
    Connected,
    Count,
    Disconnected,
    Expired,
    Get,
    GetMany,
    OnNotice,
    Reply,
    Sync,
    Transact,
)

# SQLite tells no process of another's writes, so watches have to look.
_POLL = 0.025
_HOUSEKEEPING = 0.25


class EmbeddedRegistry:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        try:
            NodeStore(path).close()
        except (OSError, sqlite3.Error) as error:
            if "locked" not in str(error):
                raise ConfigError(
                    f"The embedded registry {path} cannot be opened: {error}. "
                    "Name a writable file with --registry embedded:FILE."
                ) from None

    @property
    def name(self) -> str:
        return f"the embedded registry {self._path}"

    def connect(self, listener: OnNotice, *, pings: bool = True) -> "_EmbeddedSession":
        return _EmbeddedSession(self._path, self._timeout, listener, pings)

    def end_session(self, credentials: str, wait: float) -> bool:
        session, inode = map(int, credentials.split(":"))
        try:
            if _inode(self._path) == inode:
                with contextlib.closing(NodeStore(self._path)) as store:
                    store.end_session(session)
        except sqlite3.Error:
            return False
        return True


class _EmbeddedSession:
    """Owns one session, its watches and its queue of requests.

    Any thread may submit. Its own thread alone uses the file, answers and gives notices.
    """

    def __init__(self, path: Path, timeout: float, listener: OnNotice, pings: bool) -> None:
        self._pings = pings
        self._path = path
        self._timeout = timeout
        self._listener = listener
        self._id = 0
        self._inode: int | None = None
        self._closing = False
        self._requests = RequestQueue()
        self._taken: deque[Asked] = deque()
        self._watches = Watches()
        self._zxid = 0
        self._thread = threading.Thread(target=self._live, name="elasticpy-registry", daemon=True)
        self._thread.start()

    def submit(self, request: Call, reply: Reply) -> None:
        self._requests.submit(request, reply)

    def reconnect(self) -> None:
        """There is no link that could be dead."""

    def close(self, wait: float = 0) -> None:
        self._listener = lambda notice: None
        self._closing = True
        self._requests.wake()
        self._thread.join(wait)

    def credentials(self) -> str:
        return f"{self._id}:{self._inode}"

    def _live(self) -> None:
        while not self._closing:
            try:
                with contextlib.closing(NodeStore(self._path)) as store:
                    self._connect(store)
                    self._serve(store)
                    store.end_session(self._id)
            except SessionGone:
                return self._disconnect(Expired())
            except (OSError, sqlite3.Error, ConfigError) as error:
                self._disconnect(Disconnected(str(error)))
                time.sleep(_HOUSEKEEPING)
        self._disconnect(Disconnected("closed"))

    def _connect(self, store: NodeStore) -> None:
        if self._id:
            self._check_file()
            store.keep_alive(self._id)
        else:
            store.expire_sessions()
            self._id, self._inode = store.begin_session(self._timeout), _inode(self._path)
        self._zxid = store.zxid()
        self._requests.open()
        self._listener(Connected(self._id, self._timeout, "127.0.0.1"))

    def _disconnect(self, notice: Disconnected | Expired) -> None:
        waiting = [*self._taken, *self._requests.shut()]
        self._taken.clear()
        self._watches.fire_all()
        self._listener(notice)
        fail(waiting)

    def _serve(self, store: NodeStore) -> None:
        tidied = pinged = time.monotonic()
        while True:
            if not self._taken:
                closing, wait = self._closing, _POLL if self._watches else _HOUSEKEEPING
                self._taken += self._requests.take(0 if closing else wait)
                if closing and not self._taken:
                    return
            if self._taken:
                answer = self._answer(store, self._taken[0][0])
                self._taken.popleft()[1](answer)
            else:
                self._notify(store)
            if (now := time.monotonic()) > tidied + _HOUSEKEEPING:
                tidied = now
                self._check_file()
                if self._pings and now > pinged + self._timeout / 3:
                    pinged = now
                    store.keep_alive(self._id)
                store.expire_sessions()

    def _answer(self, store: NodeStore, request: Call) -> Any:
        if isinstance(request, Sync | Beat):
            self._check_file()
            store.keep_alive(self._id)
            return 0.0 if isinstance(request, Beat) else None
        if isinstance(request, Transact):
            result = store.transact(self._id, request.ops)
            self._notify(store)
            return result
        with store.snapshot():
            self._notify(store)
            if isinstance(request, Count):
                return store.count(request.path)
            if isinstance(request, GetMany):
                return [store.get(path) for path in request.paths]
            if isinstance(request, ChildrenMany):
                return [store.children(path) for path in request.paths]
            if request.watch:
                self._watches.add(request)
            if isinstance(request, Children):
                return store.children(request.path)
            node = store.get(request.path)
            return node if isinstance(request, Get) else node is not None

    def _notify(self, store: NodeStore) -> None:
        if not (changes := store.changes_after(self._zxid)):
            return
        fired = [] if changes[0][0] == self._zxid + 1 else self._watches.fire_all()
        self._zxid = changes[-1][0]
        if self._watches:
            written = (path for _, path, structural in changes if not structural)
            fired += self._watches.fire(written, (path for _, path, made in changes if made))
        for request in fired:
            self._listener(Changed(request))

    def _check_file(self) -> None:
        """An open file outlives its deletion, and we would then coordinate with nobody."""
        if _inode(self._path) != self._inode:
            raise SessionGone


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
