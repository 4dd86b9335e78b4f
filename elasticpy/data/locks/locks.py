"""Locks by key, over a registry or Redis."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self, TypeVar
from uuid import UUID

from elasticpy.core.time.durations import Duration, parse_duration
from elasticpy.data.locks.holds import Hold, Keeper, LockStore
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.registry.address import Address, Tls
from elasticpy.registry.namespaces import check_namespace
from elasticpy.registry.postgres.url import is_url

Key = str | int | UUID
L = TypeVar("L", bound="Lock | None")


class LockBusy(ElasticpyError):
    """Someone else held a key for the whole wait."""


class LockLost(ElasticpyError):
    """The lock ended before it was released, so someone else may have it."""


class Lock:
    """Some keys, held until `release` or the end of a `with` block. It renews itself."""

    keys: list[Any]
    """The keys that it holds, as they were given."""

    def __init__(self, keeper: Keeper, hold: Hold, keys: list[Any]) -> None:
        self._keeper, self._hold = keeper, hold
        self.keys = keys

    @property
    def lost(self) -> bool:
        """True, for good, from before anyone else can have one of the keys."""
        return self._hold.is_lost()

    def check(self) -> None:
        """Raises LockLost if it is. Call this just before an effect."""
        if self.lost:
            raise LockLost(
                f"The lock on {_some(self.keys)} was lost while it was held: this process froze or "
                "was cut off. Check that its work was not also done by someone else."
            )

    def release(self) -> None:
        """If the store cannot be reached, the release is repeated in the background."""
        self._keeper.release(self._hold)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.release()
        if kind is None:
            self.check()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        import asyncio

        await asyncio.shield(asyncio.to_thread(self.__exit__, *failure))


class Locks:
    """Owns each process's connection to a store of locks. Share one between threads.

    `store` is ZooKeeper's hosts, `embedded`, or a PostgreSQL or Redis URL. A holder that dies or
    freezes loses its locks after `ttl`. Locks are not reentrant.
    """

    def __init__(
        self,
        store: str,
        *,
        namespace: str = "elasticpy",
        ttl: Duration = 10,
        digest: str | None = None,
        tls: Tls | None = None,
        sasl: str | None = None,
    ) -> None:
        check_namespace(namespace)
        seconds = parse_duration(ttl, "ttl") / 1000
        if not 0.1 <= seconds <= 3600:
            raise ConfigError(f"ttl is {ttl!r}. Give 0.1 to 3600 seconds: a held lock is renewed.")
        if not isinstance(store, str):
            raise ConfigError(
                "Give Locks ZooKeeper's hosts, 'embedded', or a postgresql:// or redis:// URL."
            )
        self._open: Callable[[], LockStore]
        if "://" in store and not is_url(store):
            from elasticpy.data.locks.redis import RedisStore

            if digest or tls or sasl:
                warnings.warn(
                    "digest, tls and sasl have no effect on Redis. Put the password in its URL, "
                    "and write rediss:// for TLS.",
                    stacklevel=2,
                )
            self._open = partial(RedisStore, store, namespace, seconds)
        else:
            from elasticpy.data.locks.registry import RegistryStore

            self._open = partial(
                RegistryStore, Address(store, seconds, digest, tls, sasl), namespace
            )
        self._keepers = {os.getpid(): Keeper(self._open())}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnects. Locks that are still held are lost."""
        if keeper := self._keepers.pop(os.getpid(), None):
            keeper.close()

    def acquire(self, *keys: Key, wait: Duration = 10) -> Lock:
        """Takes all the keys at once, or raises LockBusy after `wait`."""
        return self._acquire(keys, wait, threading.Event())

    def try_acquire(self, *keys: Key) -> Lock | None:
        """Takes all the keys, or none if one is held."""
        try:
            return self.acquire(*keys, wait=0)
        except LockBusy:
            return None

    def acquire_free(self, keys: Iterable[Key]) -> Lock:
        """Takes those of the keys that are free, all at once. The lock's `keys` says which."""
        if isinstance(keys, str):
            raise ConfigError("acquire_free takes a list of keys. For one key, use try_acquire.")
        keeper, by_name = self._keeper(), _by_name(keys)
        hold, _ = keeper.take(list(by_name), partial=True)
        return Lock(keeper, hold, [by_name[name] for name in hold.names])

    async def aacquire(self, *keys: Key, wait: Duration = 10) -> Lock:
        return await _in_thread(lambda abandoned: self._acquire(keys, wait, abandoned))

    async def atry_acquire(self, *keys: Key) -> Lock | None:
        return await _in_thread(lambda _: self.try_acquire(*keys))

    async def aacquire_free(self, keys: Iterable[Key]) -> Lock:
        return await _in_thread(lambda _: self.acquire_free(keys))

    def _acquire(self, keys: Iterable[Key], wait: Duration, abandoned: threading.Event) -> Lock:
        keeper, by_name = self._keeper(), _by_name(keys)
        deadline = time.monotonic() + parse_duration(wait, "wait") / 1000
        while True:
            hold, busy = keeper.take(list(by_name), partial=False)
            if busy is None:
                return Lock(keeper, hold, list(by_name.values()))
            if (left := deadline - time.monotonic()) <= 0 or abandoned.is_set():
                raise LockBusy(
                    f"The lock on {_some([by_name[busy]])} is held. Wait longer, or try later."
                )
            keeper.store.await_release(busy, min(left, 1))

    def _keeper(self) -> Keeper:
        # By process, since a forked child has its parent's sockets but none of its threads.
        pid = os.getpid()
        return self._keepers.get(pid) or self._keepers.setdefault(pid, Keeper(self._open()))


def _by_name(keys: Iterable[Key]) -> dict[str, Key]:
    by_name = {}
    for key in keys:
        if not isinstance(key, Key):
            raise ConfigError(
                f"A lock's key is text, an integer or a UUID, not a {type(key).__name__}. "
                "For a list of keys, write acquire(*keys)."
            )
        by_name[str(key)] = key
    return by_name


def _some(keys: list[Any]) -> str:
    return repr(keys[0])[:80] + (f" and {len(keys) - 1} more" if len(keys) > 1 else "")


async def _in_thread(take: Callable[[threading.Event], L]) -> L:
    """A lock that arrives after its task was cancelled is released, or it would renew for ever."""
    import asyncio
    from concurrent.futures import Future

    abandoned = threading.Event()
    taken: Future[L] = Future()
    taken.set_running_or_notify_cancel()

    def work() -> None:
        try:
            taken.set_result(take(abandoned))
        except BaseException as error:
            taken.set_exception(error)

    def undo() -> None:
        if taken.exception() is None and isinstance(lock := taken.result(), Lock):
            lock.release()

    # Not the loop's pool: waiters would fill it, and the release that they wait for needs it.
    threading.Thread(target=work, name="elasticpy-lock-wait", daemon=True).start()
    try:
        return await asyncio.wrap_future(taken)
    except asyncio.CancelledError:
        abandoned.set()
        threading.Thread(target=undo, name="elasticpy-lock-undo", daemon=True).start()
        raise
