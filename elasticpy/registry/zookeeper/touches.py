"""When ZooKeeper's leader has last heard of a session, which is when its timeout runs from.

A follower forwards a write at once, but that does not restart the session's timer. The leader
learns which sessions were heard only when it pings the follower, twice a tick. A follower that
dies in between takes that news with it.
"""

from collections import deque

# Half a tick, since a session lasts two ticks or more.
_RELAYED_WITHIN = 1 / 4


class Touches:
    """Owns the times of one link's answered beats and pings, on the connection's thread.

    Making the link tells the leader.
    """

    def __init__(self, dialled: float, timeout: float) -> None:
        self._relay = timeout * _RELAYED_WITHIN
        self._known = dialled
        self._unrelayed: deque[tuple[float, float]] = deque(maxlen=32)

    def note(self, sent: float, answered: float) -> None:
        self._unrelayed.append((sent, answered))

    def lag(self, sent: float) -> float:
        """For a write that was sent then and has committed: all relayed before it has arrived."""
        while self._unrelayed and self._unrelayed[0][1] + self._relay <= sent:
            self._known = max(self._known, self._unrelayed.popleft()[0])
        return max(sent - self._known, 0)
