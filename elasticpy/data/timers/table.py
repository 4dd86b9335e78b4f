"""Every statement on the timers' table. The caller provides the transaction, or uses `apart`."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

from elasticpy.core.timers import Census
from elasticpy.data.database.port import Database
from elasticpy.data.database.refusals import collided
from elasticpy.data.slices.keys import bucket
from elasticpy.data.timers.records import TimerRow, decode_key, new_version
from elasticpy.data.timers.sql import FORMAT, TABLE, dialect_of
from elasticpy.errors import ElasticpyError

T = TypeVar("T")
TimerState = Literal["waiting", "due", "retrying", "failed"]

_ROW = ", ".join(TimerRow.__annotations__)
_ONE = "name = :name AND timer_key = :key"
_SAME = f"{_ONE} AND version = :version"
_AT = " AND ctid = CAST(CAST(:address AS TEXT) AS TID)"
_PLACE = "RETURNING CAST(ctid AS TEXT), version"
_INSERTED = ("timer_key", "bucket", "version", "due", "cron", "zone", "payload")
_REWRITTEN = ("due", "run_at", "failures", "interruptions", "failed", "error")
# With the largest payloads, this many stay below MySQL's default max_allowed_packet.
_PER_INSERT = 100
_SAMPLE = 2000
_DELETE_TRIES = 5
_RESTARTS = 10
# A payload may be large, so it is read only when its timer's turn has come.
_HEAD = _ROW.replace("payload", "NULL")
# A row that will never run, and that its transaction deletes again.
_PLACEHOLDER = (
    f"INSERT INTO {TABLE} (name, timer_key, format, bucket, version, due, zone) "
    f"VALUES (:name, :key, {FORMAT}, 0, :version, 0, 'UTC')"
)
_FAILURES_SHOWN = 5


class Receipt(NamedTuple):
    key: str
    address: str | None


class HeldElsewhere(Exception):
    """Another run has the timer's named lock."""


class TimerTable:
    """The timers of one name, over one connection. `now`, if given, replaces the database's.

    PostgreSQL gives a `serializable` transaction up when others write to a table or an index page
    that it has read. So no table is then scanned, and a listed row is found by its address.
    """

    def __init__(
        self, database: Database, name: str, now: int | None = None, *, serializable: bool = False
    ) -> None:
        self.database, self.serializable = database, serializable
        self._addresses: dict[int, str] = {}
        self.dialect = dialect_of(database.dialect)
        self._now = self.dialect.now if now is None else self.dialect.given_now
        self._always = {"name": name, "now": now}

    def run(self, sql: str, **values: Any) -> Sequence[Sequence[Any]]:
        return self.database.run(sql, self._always | values)

    def apart(self, work: Callable[[], T]) -> T:
        """In a transaction of its own. At REPEATABLE READ, any cancel may make that start over."""
        for _ in range(0 if self.dialect.one_writer else _RESTARTS):
            try:
                with self.database.transaction():
                    return work()
            except Exception as error:
                if not collided(error):
                    raise
        with self.database.transaction():
            return work()

    def now(self) -> int:
        return int(self._always["now"] or self.run(f"SELECT {self._now}")[0][0])

    def put(self, rows: Sequence[TimerRow]) -> None:
        for start in range(0, len(rows), _PER_INSERT):
            chunk = rows[start : start + _PER_INSERT]
            values: dict[str, Any] = {}
            for index, row in enumerate(chunk):
                fields = row._asdict() | {"bucket": bucket(decode_key(row.timer_key))}
                values |= {f"{column}{index}": fields[column] for column in _INSERTED}
            self.run(_insert(len(chunk), self.dialect.or_replace), **values)

    def delete(self, key: str) -> bool:
        delete = f"DELETE FROM {TABLE} WHERE {_ONE}"
        if self.dialect.locks_gaps:
            # With a row to find, it locks that key alone. MySQL counts an update as two rows.
            upsert = f"{_PLACEHOLDER} ON DUPLICATE KEY UPDATE version = :version"
            found = self._change(upsert, key=key, version=new_version()) == 2
            self._change(delete, key=key)
            return found
        if self._is_tracked:
            # An insert finds the row without reading its index page.
            upsert = f"{_PLACEHOLDER} ON CONFLICT (name, timer_key) DO UPDATE SET zone = 'UTC'"
            ours = new_version()
            ((address, version),), _ = self._send(f"{upsert} {_PLACE}", key=key, version=ours)
            self._change(delete + _AT, key=key, address=address)
            return bool(version != ours)
        for _ in range(_DELETE_TRIES):
            if self._change(delete, key=key):
                return True
            # PostgreSQL misses the row if the transaction that it waited for has set it anew.
            if not self.holds(key):
                return False
        raise ElasticpyError(f"The timer {key} is set again as fast as it is deleted. Try again.")

    def retry(self, key: str | None) -> int:
        """MySQL assigns from left to right, so `due` must come before `failed`."""
        return self._change(
            f"UPDATE {TABLE} SET due = failed, run_at = {self._now}, version = :version, "
            "failures = 0, interruptions = 0, failed = NULL, error = NULL "
            f"WHERE {_ONE if key else 'name = :name'} AND failed IS NOT NULL "
            "AND (run_at IS NULL OR failures + interruptions = 0)",
            key=key,
            version=new_version(),
        )

    def get(self, key: str) -> TimerRow | None:
        found, _ = self._send(f"SELECT {_ROW} FROM {TABLE} WHERE {_ONE}", key=key)
        return TimerRow(*found[0]).checked() if found else None

    def select(self, state: TimerState | None, limit: int) -> list[TimerRow]:
        """The soonest first. With no state, those that will not run again come before."""
        waiting = "run_at IS NOT NULL ORDER BY run_at, bucket"
        parts = {
            None: ("failed IS NOT NULL AND run_at IS NULL ORDER BY failed", waiting),
            "waiting": (waiting,),
            "due": (f"run_at <= {self._now} ORDER BY run_at, bucket",),
            "retrying": (f"failures + interruptions > 0 AND {waiting}",),
            "failed": ("failed IS NOT NULL ORDER BY failed",),
        }
        rows: list[TimerRow] = []
        for part in parts[state]:
            sql = f"SELECT {_ROW} FROM {TABLE} WHERE name = :name AND {part} LIMIT :most"
            rows += [TimerRow(*found).checked() for found in self.run(sql, most=limit - len(rows))]
        return rows

    def census(self) -> Census:
        ours = f"FROM {TABLE} WHERE name = :name"
        due = f"{ours} AND run_at <= {self._now}"
        now, waiting, ripe, oldest, failed = self.run(
            f"SELECT {self._now}, (SELECT COUNT(*) {ours} AND run_at IS NOT NULL), "
            f"(SELECT COUNT(*) {due}), (SELECT MIN(run_at) {due}), "
            f"(SELECT COUNT(*) {ours} AND failed IS NOT NULL)"
        )[0]
        latest = f"{ours} AND failed IS NOT NULL ORDER BY failed DESC LIMIT {_FAILURES_SHOWN}"
        found = self.run(f"SELECT timer_key, error {latest}") if failed else ()
        failures = tuple((key, error or "") for key, error in found)
        return Census(waiting, ripe, oldest, now - (oldest or now), failed, failures)

    def due_shards(self, among: Collection[int], total: int) -> set[int]:
        """It asks again for the rest, since one shard's backlog may fill a whole sample."""
        rest = set(among)
        while rest and (found := self._sample(rest, total)):
            rest -= found
        return set(among) - rest

    def _sample(self, among: Collection[int], total: int) -> set[int]:
        """The shards go in as a mask, so that the statement is the same whichever they are."""
        mask = ["0"] * total
        for shard in among:
            mask[shard] = "1"
        found = self.run(
            f"SELECT DISTINCT shard FROM (SELECT {self.dialect.shard} AS shard FROM {TABLE} "
            f"WHERE name = :name AND run_at <= {self._now} "
            f"AND SUBSTR(:mask, {self.dialect.shard} + 1, 1) = '1' "
            "ORDER BY run_at LIMIT :most) AS sample",
            mask="".join(mask),
            total=total,
            most=max(_SAMPLE, 10 * len(among)),
        )
        return {int(shard) for (shard,) in found}

    def due(self, shard: int, total: int, most: int, idle_ms: int) -> list[TimerRow]:
        """Without their payloads. No position is kept, so a late commit is seen."""
        dialect, address = self.dialect, "CAST(address AS TEXT)" if self.serializable else "NULL"
        ours = (
            f"FROM {TABLE} WHERE name = :name AND run_at <= {self._now} "
            f"AND {dialect.shard} = :shard ORDER BY run_at, bucket"
        )
        if dialect.untouched:
            # It passes over rows that are being changed. To lock the others too would void the
            # end of a second deployment's try. OFFSET keeps the planner from pricing a lock for
            # every shard's rows, at which it would spend 40 ms on compiling this.
            ours = (
                f"FROM (SELECT {_HEAD}, ctid AS address, {dialect.untouched} AS untouched {ours} "
                "OFFSET 0) AS ripe WHERE untouched OR EXISTS "
                f"(SELECT 1 FROM {TABLE} WHERE ctid = address {dialect.unless_locked})"
            )
        found = self.run(
            f"SELECT {dialect.limit_idling or 0}, {address}, {_HEAD} {ours} LIMIT :most",
            shard=shard,
            total=total,
            most=most,
            idle_ms=str(idle_ms),
        )
        rows = [TimerRow(*each[2:]) for each in found]
        if self.serializable:
            self._addresses = {row.identity: it[1] for row, it in zip(rows, found, strict=True)}
        return rows

    def address_of(self, listed: TimerRow) -> str | None:
        """For the handler's transaction."""
        return self._addresses.get(listed.identity)

    def relocate(self, listed: TimerRow) -> bool:
        """Whether it is at another address now, as after a note or a VACUUM FULL."""
        if not (before := self.address_of(listed)):
            return False
        where, same = _same(listed, None)
        find = f"SELECT CAST(ctid AS TEXT) FROM {TABLE} WHERE {where}"
        for (address,) in self.apart(lambda: self.run(find, **same)):
            self._addresses[listed.identity] = address
        return self.address_of(listed) != before

    def read(
        self,
        row: TimerRow,
        idle_ms: int,
        *,
        lock: bool,
        named: Sequence[int] = (),
        at: str | None = None,
    ) -> tuple[TimerRow, int] | None:
        """The whole row and the time, unless it has changed, or is seen to be changing.

        It tries the `named` locks on the way, which saves a statement, and must get the first.
        """
        limit = self.dialect.limit_idling
        tries, numbers = _for_each(self.dialect.try_lock, "lock", named)
        columns = [self._now, "payload", *tries, self.dialect.untouched or "1"]
        where, same = _same(row, at)
        found, _ = self._send(
            f"SELECT {', '.join(columns)} FROM {TABLE} WHERE {where} "
            + (limit and f"AND {limit} IS NOT NULL ")
            + (self.dialect.unless_locked if lock else ""),
            idle_ms=str(idle_ms),
            **same,
            **numbers,
        )
        if not found:
            return None
        now, payload, *got, untouched = found[0]
        if named and not got[0]:
            raise HeldElsewhere
        # The statement's snapshot is from before it had the lock, so the row may be gone by now.
        if not (lock or untouched or self._is_free(row, idle_ms, at)):
            return None
        return row._replace(payload=payload), now

    def _is_free(self, row: TimerRow, idle_ms: int, at: str | None) -> bool:
        """Locks it for a moment only, so that a cancel need not wait for the handler."""
        self.run("SAVEPOINT elasticpy_look")
        found = self.read(row, idle_ms, lock=True, at=at)
        self.run("ROLLBACK TO SAVEPOINT elasticpy_look")
        self.run("RELEASE SAVEPOINT elasticpy_look")
        return found is not None

    def lock(self, named: Sequence[int], instead_of: Sequence[int] = ()) -> bool:
        """Tries named locks. False if another connection holds the last."""
        unlock = self.dialect.unlock
        releases, old = _for_each(unlock, "old", instead_of if unlock else ())
        tries, new = _for_each(self.dialect.try_lock, "lock", named)
        return bool(self.run(f"SELECT {', '.join(releases + tries)}", **old, **new)[0][-1] != 0)

    def replace(
        self,
        old: TimerRow,
        new: TimerRow | None,
        *,
        overtake: bool = True,
        noted: int | None = None,
        at: str | None = None,
    ) -> bool:
        """Rewrites or deletes the row, if it is still as it was read. False if it is not.

        Without `overtake` the row keeps its version, so a try that is under way can still commit.
        With `noted`, the row also counts as changed once it has more interruptions than that.

        It does not wait for someone who is changing the row: they may be waiting for a row that
        the handler has written, as a payment that cancels its order's deadline does.
        """
        where, same = _same(old, at)
        if noted is not None:
            where, same = f"{where} AND interruptions <= :noted", same | {"noted": noted}
        free = f"FROM {TABLE} WHERE {where} {self.dialect.unless_locked}"
        if self.dialect.has_ctid:
            where = f"ctid = (SELECT ctid {free})"
        elif self.dialect.unless_locked and not self._send(f"SELECT 1 {free}", **same)[0]:
            return False
        if new is None:
            return bool(self._change(f"DELETE FROM {TABLE} WHERE {where}", **same))
        changed = self._change(
            f"UPDATE {TABLE} SET version = :next, "
            + ", ".join(f"{column} = :{column}" for column in _REWRITTEN)
            + f" WHERE {where}",
            next=new_version() if overtake else old.version,
            **same,
            **{column: getattr(new, column) for column in _REWRITTEN},
        )
        return bool(changed)

    def leave_receipt(self, row: TimerRow) -> Receipt:
        """Only this transaction sees it, and a savepoint that undoes the row's end undoes it."""
        key = f"!{row.version}"  # No timer's key looks like this.
        insert = f"{_PLACEHOLDER} {_PLACE}" if self._is_tracked else _PLACEHOLDER
        placed, _ = self._send(insert, key=key, version=0)
        return Receipt(key, placed[0][0] if placed else None)

    def holds(self, key: str, address: str | None = None) -> bool:
        where = _ONE + _AT if address and self._is_tracked else _ONE
        return bool(self._send(f"SELECT 1 FROM {TABLE} WHERE {where}", key=key, address=address)[0])

    def write_nothing(self) -> None:
        """Takes SQLite's lock, and shows whether the connection has a transaction at all."""
        self.run(f"UPDATE {TABLE} SET version = version WHERE 1 = 0")

    @property
    def _is_tracked(self) -> bool:
        """A serializable handler may also set timers that are in another kind of database."""
        return self.serializable and bool(self.dialect.tracks_reads)

    def _change(self, sql: str, **values: Any) -> int:
        return self._send(sql, **values)[1]

    def _send(self, sql: str, **values: Any) -> tuple[Sequence[Sequence[Any]], int]:
        if not self._is_tracked:
            return self.database.send(sql, self._always | values)
        allow_scans = "set_config('enable_seqscan', :allowed, true)"
        before = self.run(f"SELECT current_setting('enable_seqscan'), {allow_scans}", allowed="off")
        # The comment keeps it from a plan that the connection has made for the same text.
        answer = self.database.send(f"{sql} /* by index */", self._always | values)
        self.run(f"SELECT {allow_scans}", allowed=before[0][0])
        return answer


def _same(row: TimerRow, address: str | None) -> tuple[str, dict[str, Any]]:
    where = _SAME + _AT if address else _SAME
    return where, {"key": row.timer_key, "version": row.version, "address": address}


def _for_each(call: str, name: str, numbers: Sequence[int]) -> tuple[list[str], dict[str, int]]:
    values = {f"{name}{index}": number for index, number in enumerate(numbers)}
    return [call.format(f":{each}") for each in values], values


@cache
def _insert(count: int, or_replace: str) -> str:
    rows = (
        f"(:name, {FORMAT}, :due{index}, {', '.join(f':{each}{index}' for each in _INSERTED)})"
        for index in range(count)
    )
    return (
        f"INSERT INTO {TABLE} (name, format, run_at, {', '.join(_INSERTED)}) "
        f"VALUES {', '.join(rows)} {or_replace}"
    )
