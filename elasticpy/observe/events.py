"""The stream of events that a worker emits."""

from collections.abc import Callable
from traceback import format_exc
from typing import Any, Literal, Protocol, get_args

from msgspec import Struct

from elasticpy.core.cursor import Outcome
from elasticpy.core.timers import Census

Level = Literal["debug", "info", "warning", "error"]

ENDINGS: dict[str, str] = {
    f"run.{ending}": ending for ending in (*get_args(Outcome), "handed_over", "interrupted")
}
"""Each event that ends an attempt or records a skip, to the word for that ending."""


class Event(Struct, frozen=True):
    """`fields` are JSON values: instants are ISO text, and durations are seconds.

    Every `run.*` event that ends an attempt or records a skip has `job`, `instance`, `shard`,
    `total`, `shard_parameter`, `fire_time`, `run_id`, `attempt` and `reason`. They are
    `run.succeeded`, `run.failed` (with `retry_in` while the run stays open), `run.lost`,
    `run.skipped`, `run.handed_over` and `run.interrupted` (the run gets a new attempt).
    One that ran here adds `started`, `lateness`, `duration` and `token`, and `exception` if it
    raised. One whose worker died adds `ran_on` and `started`. A request's adds `request`. A long
    stretch of skips is one event, with `until`.
    """

    name: str
    level: Level
    fields: dict[str, Any]
    unlogged: dict[str, Any] = {}
    """For the history alone: a run's `kind`, and its `parameter`, which may be long or private."""


Subscriber = Callable[[Event], None]
"""May be called on the worker's loop, so it must not block, and must not change the event."""


class Outlet(Protocol):
    """A subscriber that holds a thread, a port or a buffer until its worker ends."""

    def __call__(self, event: Event, /) -> None: ...

    def close(self, wait: float, /) -> None:
        """Has about `wait` seconds to send what it still holds."""


class Events:
    """Owns the list of subscribers. Any thread may emit, and they are called on that thread."""

    def __init__(self, *subscribers: Subscriber) -> None:
        self._subscribers = list(subscribers)

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.append(subscriber)

    def emit(self, name: str, level: Level = "info", **fields: Any) -> None:
        self.publish(Event(name, level, fields))

    def publish(self, event: Event) -> None:
        for subscriber in self._subscribers:
            try:
                subscriber(event)
            except Exception:
                from elasticpy.observe.logs import later

                later("error", "subscriber.failed", {"on": event.name, "exception": format_exc()})


class Vitals(Struct, frozen=True):
    """A worker's state at one moment, for metrics and probes. Any thread may ask for it."""

    turning: bool
    """The loop has turned within the last few heartbeats."""
    leased: bool
    draining: bool
    stuck: tuple[str, ...]
    """The ids of runs whose thread is far past its timeout."""
    owned: dict[str, int]
    """Each job that this worker is a member of, to the number of shards that it owns."""
    leading: frozenset[str]
    running: int
    timers: dict[str, Census] = {}
    """For each timers job whose counting falls to this worker."""
