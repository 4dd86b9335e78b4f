"""The subscriber that stores a worker's records, on a thread of its own."""

import secrets
import threading
import time
from collections import deque
from itertools import count

from elasticpy import host
from elasticpy.observe.events import Event, Events
from elasticpy.observe.history.records import OUTCOME_OF_EVENT, HistoryRecord
from elasticpy.observe.transcripts import TRANSCRIPTS

RETENTION = 30 * 86_400_000
BUFFER_BYTES = 24 * 1024 * 1024

_BATCH_BYTES = 512 * 1024
_LINGER = 0.2
_LONGEST_PAUSE = 5.0
_REPORT_EVERY = 10.0
_PRUNE_EVERY = 600.0


class HistoryWriter:
    """Owns the records that are not yet stored. Any thread adds them, and its own writes them.

    Never blocks its caller. When the buffer is full, the oldest records are dropped.

    `retention` is in milliseconds, and None keeps records for ever. A worker prunes only the jobs
    that it has recorded, so that workers with other jobs may keep theirs for longer.
    """

    def __init__(
        self,
        url: str,
        namespace: str,
        events: Events,
        retention: int | None = RETENTION,
        *,
        logs: bool = True,
    ) -> None:
        # Not at the top, or every worker and command would load SQLAlchemy.
        from elasticpy.observe.history.store import History

        self._history = History(url, namespace)
        self._events = events
        self._retention = retention
        self._singly = 0
        self._ids = count(secrets.randbits(62))
        self._lock = threading.Lock()
        self._buffer: deque[HistoryRecord] = deque()
        self._bytes = 0
        self._batch: list[HistoryRecord] = []
        self._dropped = self._reported = 0
        self._report_at = 0.0
        self._prune_at: dict[str, float] = {}
        self._arrived = threading.Event()
        self._closing = threading.Event()
        if logs:
            TRANSCRIPTS.readers.add(self)
        self._thread = threading.Thread(target=self._run, name="elasticpy-history", daemon=True)
        self._thread.start()

    def __call__(self, event: Event) -> None:
        if event.name not in OUTCOME_OF_EVENT:
            return
        log = TRANSCRIPTS.take(event.fields) if self in TRANSCRIPTS.readers else None
        record = HistoryRecord.of(event, host.now(), next(self._ids), log)
        with self._lock:
            self._buffer.append(record)
            self._bytes += _size(record)
            while self._bytes > BUFFER_BYTES:
                self._bytes -= _size(self._buffer.popleft())
                self._dropped += 1
        if not self._arrived.is_set():
            self._arrived.set()
        # From here too, since the thread may be hanging on the database.
        self._report_drops()

    def close(self, wait: float) -> None:
        """Gives the database `wait` seconds to take what is left, and reports what it did not."""
        TRANSCRIPTS.readers.discard(self)
        self._closing.set()
        self._arrived.set()
        self._thread.join(wait)
        with self._lock:
            self._dropped += len(self._buffer) + len(self._batch)
            self._buffer.clear()
            self._batch, self._bytes, self._report_at = [], 0, 0
        self._report_drops()

    def _run(self) -> None:
        from elasticpy.observe.history.database import HistoryUnavailable

        prepared, pause = False, 0.0
        while True:
            last_try = self._closing.is_set()
            try:
                if not prepared and (lack := self._history.prepare()):
                    message = "Runs are recorded without their logs and parameters."
                    self._events.emit("history.partial", "warning", reason=lack, message=message)
                prepared = True
                self._arrived.clear()
                busy = self._write(again=bool(pause))
                busy = (not self._closing.is_set() and self._prune()) or busy
            except HistoryUnavailable as error:
                if not pause:
                    self._events.emit("history.unavailable", "warning", reason=str(error))
                if last_try:
                    break
                # The table may be what is missing, as after a restore.
                prepared, pause = False, min(pause * 2 or _LINGER, _LONGEST_PAUSE)
                self._closing.wait(pause)
            else:
                if pause:
                    self._events.emit("history.recovered", database=self._history.name)
                pause = 0
                if not busy and last_try:
                    break
                if not busy and not self._closing.is_set():
                    self._arrived.wait(_REPORT_EVERY)
                    self._closing.wait(_LINGER)
            self._report_drops()
        self._history.close()

    def _try_singly(self, batch: list[HistoryRecord]) -> bool:
        """One record that the database refuses must not cost the others."""
        with self._lock:
            self._buffer.extendleft(reversed(batch))
            self._bytes += sum(map(_size, batch))
            self._batch, self._singly = [], len(batch)
        return True

    def _write(self, again: bool) -> bool:
        """Stores one batch, and says whether more records wait."""
        from elasticpy.observe.history.database import Unstorable

        with self._lock:
            if not self._batch:
                goal = self._bytes - (1 if self._singly else _BATCH_BYTES)
                while self._buffer and self._bytes > goal:
                    self._batch.append(self._buffer.popleft())
                    self._bytes -= _size(self._batch[-1])
            batch = self._batch
            more = bool(self._buffer)
        if not batch:
            return False
        refused = 0
        try:
            self._history.add(batch, again=again)
        except Unstorable as error:
            if not self._singly:
                self._events.emit("history.refused", "warning", reason=str(error))
            if batch[1:]:
                return self._try_singly(batch)
            refused = 1  # Tried for ever, it would hold up every later record.
        with self._lock:
            self._singly = max(self._singly - 1, 0)
            self._batch = []
            self._dropped += refused
        for job in {record.job for record in batch}:
            self._prune_at.setdefault(job, 0)
        return more

    def _prune(self) -> bool:
        """Takes one step, so that writes go on between steps, and says whether it took any."""
        now = time.monotonic()
        job = next((job for job, due in self._prune_at.items() if due <= now), None)
        if job is None or self._retention is None:
            return False
        # Put off first: a user who may only insert must still get its records written.
        self._prune_at[job] = now + _PRUNE_EVERY
        if self._history.prune_some(job, host.now() - self._retention):
            self._prune_at[job] = now
        return True

    def _report_drops(self) -> None:
        if self._dropped == self._reported or time.monotonic() < self._report_at:
            return
        with self._lock:
            total, fresh = self._dropped, self._dropped - self._reported
            self._reported, self._report_at = total, time.monotonic() + _REPORT_EVERY
        if fresh:
            self._events.emit(
                "history.dropped",
                "warning",
                dropped=fresh,
                dropped_total=total,
                database=self._history.name,
                reason="the history database is down or too slow; the runs were not affected",
            )


def _size(record: HistoryRecord) -> int:
    texts = record.error, record.traceback, record.shard_parameter, record.parameter, record.log
    return 600 + sum(len(text) for text in texts if text)
