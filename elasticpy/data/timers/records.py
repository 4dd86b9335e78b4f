"""A timer as users see it, as the table holds it, and what becomes of it. Nothing here has I/O."""

import json
import secrets
import zlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from elasticpy.core.time.durations import to_datetime
from elasticpy.core.time.schedule import Schedule, parse_schedule
from elasticpy.core.time.zones import parse_zone
from elasticpy.data.slices.keys import as_integer
from elasticpy.data.timers.sql import FORMAT
from elasticpy.errors import ConfigError, ElasticpyError

TimerKey = int | str | UUID

_LONGEST_KEY = 255
_WIDEST_STORED_KEY = 512


@dataclass(frozen=True)
class StoredTimer:
    """One timer, as it stood when it was read."""

    key: TimerKey
    due: datetime
    """In the timer's zone. It is the same on every attempt."""
    payload: Any = None
    attempt: int = 1
    """The number of the attempt that runs now, or that comes next."""
    cron: str | None = None
    timezone: str = "UTC"
    next_run: datetime | None = None
    """Later than `due` while it waits for a retry, and None if it will not run by itself."""
    failed: bool = False
    """It has used up its retries. For a recurring timer: its latest occurrence has."""
    error: str | None = None


class TimerRow(NamedTuple):
    """The table's columns, which `sql.py` describes."""

    timer_key: str
    version: int
    due: int
    run_at: int | None
    cron: str | None
    zone: str
    payload: str | None
    failures: int = 0
    interruptions: int = 0
    failed: int | None = None
    error: str | None = None
    format: int = FORMAT

    @property
    def identity(self) -> int:
        """The version alone will not do, since a retry of all failed timers gives them the same."""
        return self.version ^ zlib.crc32(self.timer_key.encode())

    def checked(self) -> "TimerRow":
        if self.format > FORMAT:
            raise ElasticpyError(
                f"The timer {self.timer_key} has format {self.format}, and this release reads "
                f"format {FORMAT}. Upgrade elasticpy here."
            )
        return self

    def timer(self) -> StoredTimer:
        zone = parse_zone(self.zone)
        return StoredTimer(
            decode_key(self.timer_key),
            to_datetime(self.due, zone),
            None if self.payload is None else json.loads(self.payload),
            self.failures + self.interruptions + 1,
            self.cron,
            self.zone,
            None if self.run_at is None else to_datetime(self.run_at, zone),
            self.failed is not None,
            self.error,
        )

    def caught_up(self, name: str, now: int) -> "TimerRow":
        """At its latest due time, unless an occurrence has begun and is being tried again."""
        if self.cron is None or self.failures or self.interruptions:
            return self
        latest = schedule_of(name, self.timer_key, self.cron, self.zone).at_or_before(now, self.due)
        return self._replace(due=latest or self.due)

    def following(self, name: str) -> "TimerRow | None":
        """The next occurrence, if there is one."""
        if self.cron is None:
            return None
        due = schedule_of(name, self.timer_key, self.cron, self.zone).after(self.due)
        if due is None:
            return None
        return TimerRow(self.timer_key, self.version, due, due, self.cron, self.zone, self.payload)


class TimerInHand(NamedTuple):
    """What a runner tells its worker before each timer."""

    row: TimerRow
    noted: int
    """The interruptions that its row has now."""
    mark: int
    begun: bool = True
    """False between the note of a try and the call of its handler."""

    @property
    def key(self) -> str:
        return self.row.timer_key

    @property
    def identity(self) -> int:
        return self.row.identity


class Rehearsal:
    """Owns what a test learns of a run at its chosen time, in which no retry waits."""

    def __init__(self, now: int) -> None:
        self.now = now
        self.timers: list[StoredTimer] = []
        self.errors: list[BaseException] = []


def new_version() -> int:
    return secrets.randbits(63)


def schedule_of(name: str, key: str, cron: str, zone: str) -> Schedule:
    """H is hashed from the key, which spreads timers. Without it, they share one parsed cron."""
    return parse_schedule(cron, None, zone, f"{name}:{key}" if "H" in cron.upper() else None)


def encode_key(key: object) -> str:
    """Text goes in JSON's quotes. They tell "7" from 7, and keep MySQL from ignoring end spaces."""
    if isinstance(key, UUID):
        return str(key)
    if (number := as_integer(key)) is not None:
        if abs(number) >= 10**_LONGEST_KEY:
            raise ConfigError(f"The key is too large. Keep to {_LONGEST_KEY} digits.")
        return str(number)
    if not isinstance(key, str):
        raise ConfigError(
            f"A {type(key).__name__} cannot be a timer's key. Give an integer, text or a UUID."
        )
    text = json.dumps(key, ensure_ascii=False)
    if len(key) > _LONGEST_KEY or len(text) > _WIDEST_STORED_KEY:
        raise ConfigError(
            f"The key {key[:40]!r}... is too long. Keep to {_LONGEST_KEY} plain characters."
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ConfigError(f"The key {key!r} holds half a character. Give valid text.") from None
    return text


def decode_key(text: str) -> TimerKey:
    if text.startswith('"'):
        return str(json.loads(text))
    return UUID(text) if "-" in text[1:] else int(text)
