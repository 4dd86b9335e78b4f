"""What a worker knows of a timers job, whose runs start when rows in a database fall due."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from elasticpy.core.cursor import PROTOCOL, ClaimedRun, Cursor
from elasticpy.core.job.config import JobConfig
from elasticpy.core.terms import Claim, Terms


class Census(Struct, frozen=True, omit_defaults=True):
    """A job's timers, counted. The registry holds a copy, so `status` needs no database."""

    waiting: int = 0
    due: int = 0
    """Those of the waiting whose time has come."""
    oldest_due: int | None = None
    behind: int = 0
    """For how long that one has been due, by the database's clock."""
    failed: int = 0
    failures: tuple[tuple[str, str], ...] = ()
    """The key and the error of the latest few."""
    error: str = ""
    """Why the database could not be asked. The numbers are then the last known."""


class TimerSource(ABC):
    """A job's handler that also answers these, on a thread for handlers."""

    @abstractmethod
    def due_shards(self, among: Collection[int], total: int) -> set[int]:
        """Those of the shards that have a timer due."""

    @abstractmethod
    def census(self) -> Census: ...


def claim_due(cursor: Cursor, disabled: bool, terms: Terms, now: int) -> Claim | None:
    """The run of an idle shard that has timers due. Its fire is the moment of its claim."""
    if cursor.open or disabled or terms.config.disabled or terms.closing:
        return None
    run = ClaimedRun(max(now, cursor.fire + 1), terms.instance, now, protocol=PROTOCOL)
    return Claim(replace(cursor, open=run), run)


def intake(config: JobConfig) -> int:
    """For how many milliseconds a run starts further timers.

    Runs are short, so that jobs share the slots, a failure is soon told of, and the run's last
    timer still has nearly the whole timeout.
    """
    return min(1000, (config.timeout or 20_000) // 20)


def follows_trouble(cursor: Cursor) -> bool | None:
    """Whether the attempt before the one just claimed may have ended in the middle of a timer."""
    if cursor.open is not None and cursor.open.attempt > 1:
        return True
    return None if cursor.last is None else cursor.last.outcome != "succeeded"
