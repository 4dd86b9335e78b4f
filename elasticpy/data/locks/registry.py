"""Locks as ephemeral nodes, in any registry.

They stand beside the namespace, since only jobs may stand under it. Each is one node with no
parent of its own, so nothing is left when it goes.
"""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import quote

from elasticpy.data.locks.holds import Hold
from elasticpy.errors import ElasticpyError
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.client import TRIES, Client
from elasticpy.registry.lease_clock import lease_time
from elasticpy.registry.namespaces import locks_path, ticks_path
from elasticpy.registry.port import (
    Check,
    Committed,
    Conflict,
    Create,
    Delete,
    Op,
    SessionFull,
    Set,
    chunks,
    put,
)
from elasticpy.registry.trust import BEATS_PER_TIMEOUT, trusted_for

_PLAIN = re.compile(r"[A-Za-z0-9_:-]{1,100}")
_PER_TRANSACTION = 1000
_LONGEST_STEP = 100


class RegistryStore:
    """Owns the session that holds the locks, which holders' threads and the keeper's share."""

    def __init__(self, address: Address, namespace: str) -> None:
        self._client = Client(open_registry(address))
        self._locks = locks_path(namespace)
        self._ticks = ticks_path(namespace)
        # Each path repeats the namespace, and ZooKeeper takes at most 1 MB in a request.
        self._per_transaction = _PER_TRANSACTION if len(namespace.encode()) < 200 else 400
        self._next_beat = self._trusted_until = float("-inf")

    def ttl(self) -> float:
        return self._client.session().timeout

    def trusted_until(self) -> float:
        """One beat serves all holds. It also covers a later session, which ends later."""
        if lease_time() >= self._next_beat:
            ttl, sent = self.ttl(), lease_time()
            until = sent + trusted_for(ttl, self._client.beat())
            self._trusted_until = max(self._trusted_until, until)
            self._next_beat = sent + min(ttl / BEATS_PER_TIMEOUT, 1) / 2
        return self._trusted_until

    def take(self, names: Sequence[str], owner: str, partial: bool) -> tuple[list[str], str | None]:
        try:
            return self._take(names, owner, partial)
        except SessionFull as error:
            self.release(names, owner)
            raise SessionFull(
                f"The lock is refused. {error} Lock fewer keys at a time, release some, or keep "
                "the locks in Redis."
            ) from None

    def _take(
        self, names: Sequence[str], owner: str, partial: bool
    ) -> tuple[list[str], str | None]:
        taken: list[str] = []
        for start in range(0, len(names), self._per_transaction):
            part = names[start : start + self._per_transaction]
            while part:
                # Tying later parts to the marker keeps the whole hold in one session.
                marker = self._marker(owner)
                first: Op = Check(marker) if taken else Create(marker, ephemeral=True)
                creates = [Create(path, owner.encode(), True) for path in self._paths(part)]
                result = self._client.transact([first, *creates])
                if isinstance(result, Committed):
                    taken += part
                    break
                if result.index == 0:
                    # The session has expired with what it took, or the folder is yet to be made.
                    self._client.ensure(self._locks)
                    return self._take(names, owner, partial)
                if not partial:
                    return taken, part[result.index - 1]
                nodes = self._client.get_many(self._paths(part))
                part = [name for name, node in zip(part, nodes, strict=True) if node is None]
        return taken, None

    def renew(self, holds: Sequence[Hold]) -> list[bool]:
        owners = self._owners([name for hold in holds for name in hold.names])
        return [
            all(owners.get(name) == hold.owner.encode() for name in hold.names) for hold in holds
        ]

    def release(self, names: Sequence[str], owner: str) -> bool:
        # A delete cannot name the node's owner. While the marker stands the session does too, so
        # what was read as ours cannot have expired and become someone else's.
        marker = self._marker(owner)
        owners = self._owners(names)
        owned = self._paths([name for name in names if owners.get(name) == owner.encode()])
        parts = chunks(owned, self._per_transaction) or [[]]
        for part in parts:
            guard = Delete(marker) if part is parts[-1] else Check(marker)
            result = self._client.transact([guard, *map(Delete, part)])
            if isinstance(result, Conflict):
                if result.index:
                    self.release(names, owner)
                return False
        return len(owned) == len(names)

    def await_release(self, name: str, seconds: float) -> None:
        mark = self._client.mark()
        if self._client.get(self._paths([name])[0], watch=True):
            self._client.wait(mark, seconds)

    def advance(self, name: str, tick: int) -> bool:
        path, data = f"{self._ticks}/{_step(name)}", b"%d" % tick
        for _ in range(TRIES):
            node = self._client.get(path)
            if node and not node.data.isdigit():
                raise ElasticpyError(
                    f"{path} should hold the last tick of {name!r}, and does not, so the call "
                    "does not run. Delete that node."
                )
            if node and int(node.data) >= tick:
                return False
            if node is None:
                self._client.ensure(self._ticks)
            write = put(path, data, node)
            if isinstance(self._client.transact([write]), Committed):
                return True
        raise self._unsteady()

    def now(self) -> int:
        for _ in range(TRIES):
            if isinstance(result := self._client.transact([Set(self._ticks, b"")]), Committed):
                return result.time
            self._client.ensure(self._ticks)
        raise self._unsteady()

    def close(self) -> None:
        self._client.close()

    def _unsteady(self) -> ElasticpyError:
        return ElasticpyError(f"{self._ticks} keeps changing. Stop what deletes or edits it.")

    def _owners(self, names: Sequence[str]) -> dict[str, bytes]:
        """The owner of each name that our session holds."""
        nodes = self._client.get_many(self._paths(names))
        # A session that this process has given up on may linger, but nothing keeps it alive.
        session = self._client.session().session
        return {
            name: node.data
            for name, node in zip(names, nodes, strict=True)
            if node and node.owner == session
        }

    def _marker(self, owner: str) -> str:
        return f"{self._locks}/@{owner}"

    def _paths(self, names: Sequence[str]) -> list[str]:
        return [f"{self._locks}/{_step(name)}" for name in names]


def _step(name: str) -> str:
    """A node's name for any text: readable where it can be, and never the same for two."""
    if _PLAIN.fullmatch(name):
        return name
    data = name.encode(errors="surrogatepass")
    escaped = quote(data, safe=":").replace(".", "%2E")
    return escaped if 0 < len(escaped) <= _LONGEST_STEP else f"#{hashlib.sha256(data).hexdigest()}"
