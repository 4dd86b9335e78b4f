"""A history record, and how one is made from an event."""

from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from elasticpy.core.time.durations import to_instant
from elasticpy.core.time.zones import iso
from elasticpy.observe.events import ENDINGS, Event

OUTCOMES = tuple(ENDINGS.values())
OUTCOME_OF_EVENT = ENDINGS | {"hook.failed": "failed"}
HOOK = -1
"""Stands for the shard in the record of a fire's hook that raised."""

_LINE = 1000
_TRACEBACK = 12_000  # Four bytes a character still fit MySQL's TEXT.


class HistoryRecord(Struct, frozen=True, kw_only=True, gc=False):
    """Instants and durations are in milliseconds. Each field is a column of one of the tables."""

    job: str
    ended: int
    id: int
    """Tells apart the records of one millisecond, and lets a write be tried again safely."""
    shard: int
    total: int
    instance: str
    outcome: str
    fire_time: int
    run_id: str
    attempt: int
    shard_parameter: str | None = None
    request: str | None = None
    skipped_until: int | None = None
    started: int | None = None
    lateness: float | None = None
    duration: float | None = None
    retry_in: float | None = None
    token: int | None = None
    error: str | None = None
    traceback: str | None = None
    kind: str | None = None
    """`trigger`, `backfill` or `after`. It, `parameter` and `log` are read only on demand."""
    parameter: str | None = None
    log: str | None = None

    @classmethod
    def of(cls, event: Event, now: int, record_id: int, log: str | None = None) -> Self:
        fields = event.fields
        if event.name == "hook.failed":
            reason = f"{fields['hook']}: {fields['reason']}"
            fields = fields | {"shard": HOOK, "run_id": fields["fire_id"], "reason": reason}
        field = fields.get
        return cls(
            job=fields["job"],
            ended=now,
            id=record_id,
            shard=fields["shard"],
            total=fields["total"],
            instance=_storable(field("ran_on") or field("instance"), 255) or "",
            outcome=OUTCOME_OF_EVENT[event.name],
            fire_time=_instant(fields["fire_time"]) or 0,
            run_id=field("run_id") or "",
            attempt=field("attempt") or 0,
            shard_parameter=_storable(field("shard_parameter"), _LINE),
            request=_storable(field("request"), 255),
            skipped_until=_instant(field("until")),
            started=_instant(field("started")),
            lateness=_millis(field("lateness")),
            duration=_millis(field("duration")),
            retry_in=_millis(field("retry_in")),
            token=field("token"),
            error=_storable(field("reason"), _LINE),
            traceback=_storable(field("exception"), _TRACEBACK),
            kind=event.unlogged.get("kind"),
            parameter=_storable(event.unlogged.get("parameter"), _LINE),
            log=_storable(log, _TRACEBACK),
        )

    @property
    def witnessed(self) -> bool:
        """The attempt's own worker recorded it, so its parameters are the handler's own."""
        return self.duration is not None

    def as_json(self) -> dict[str, Any]:
        """As in the log: instants are ISO text, and durations are seconds."""
        return {
            "job": self.job,
            "shard": self.shard,
            "total": self.total,
            "shard_parameter": self.shard_parameter,
            "instance": self.instance,
            "fire_time": iso(self.fire_time),
            "skipped_until": None if self.skipped_until is None else iso(self.skipped_until),
            "run_id": self.run_id,
            "request": self.request,
            "attempt": self.attempt,
            "token": self.token,
            "started": None if self.started is None else iso(self.started),
            "ended": iso(self.ended),
            "lateness": seconds(self.lateness),
            "duration": seconds(self.duration),
            "outcome": self.outcome,
            "retry_in": seconds(self.retry_in),
            "error": self.error,
            "traceback": self.traceback,
        }


def seconds(millis: float | None) -> float | None:
    return None if millis is None else round(millis / 1000, 6)


def _millis(seconds: float | None) -> float | None:
    return None if seconds is None else seconds * 1000


def _instant(text: str | None) -> int | None:
    return to_instant(datetime.fromisoformat(text)) if text else None


def _storable(text: str | None, most: int) -> str | None:
    """PostgreSQL refuses NUL, and every driver refuses a lone surrogate."""
    if not text:
        return None
    if len(text) > most:
        text = f"{text[: most // 2]} … {text[3 - most // 2 :]}"
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()
