"""Setting, cancelling and reading timers, which needs only the database."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, get_args

from elasticpy.core.job.config import check_name
from elasticpy.core.time.durations import Duration, to_datetime
from elasticpy.data.database.connect import is_django
from elasticpy.data.database.port import Database
from elasticpy.data.timers.access import OnDatabase, TimerAccess
from elasticpy.data.timers.records import StoredTimer, TimerKey, encode_key
from elasticpy.data.timers.settings import parse_setting, zone_name
from elasticpy.data.timers.table import TimerState, TimerTable
from elasticpy.errors import ConfigError, Fail


class RunningTimer(NamedTuple):
    """The timer whose handler is being called."""

    name: str
    key: str
    end: Callable[[TimerTable], bool]
    """Writes its end now. False if the given table is not in the handler's transaction."""
    now: int | None
    """The time that a test has chosen."""
    serializable: bool


running: ContextVar[RunningTimer | None] = ContextVar("running", default=None)


@dataclass(frozen=True)
class TimerCounts:
    waiting: int
    due: int
    """Those of the waiting whose time has come."""
    failed: int
    oldest_due: datetime | None


class Timers:
    """The timers of one name, in a SQLAlchemy engine's database or that of a Django alias.

    `timezone` is the zone of the timers that name none. Any thread may use the object.
    A method's `tx` is the caller's connection, session or Django alias; without it, the method
    commits by itself. Each method has an async form, whose name begins with `a`.
    """

    name: str

    def __init__(self, name: str, database: Any, *, timezone: str | None = None) -> None:
        self.name = check_name(name, "name of timers")
        self._access = TimerAccess(database)
        self._zone = None if timezone is None else zone_name(timezone)

    def __repr__(self) -> str:
        return f"<Timers {self.name}>"

    def set(
        self,
        key: TimerKey,
        *,
        after: Duration | None = None,
        at: datetime | str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        payload: Any = None,
        tx: Any = None,
    ) -> None:
        """Sets the key's timer, in place of any that it has. Give one of after, at and cron."""
        self.set_many(
            [key], after=after, at=at, cron=cron, timezone=timezone, payload=payload, tx=tx
        )

    def set_many(
        self, timers: Iterable[TimerKey | Mapping[str, Any]], *, tx: Any = None, **shared: Any
    ) -> int:
        """Sets all or none, and returns how many.

        Each is a key, or a dict of `set`'s arguments. Those in `shared` hold for all.
        """
        return self._access.call(self._setting(timers, shared, tx), tx)

    def cancel(self, key: TimerKey, *, tx: Any = None) -> bool:
        """Deletes the key's timer. False means that it has none: perhaps it has already run."""
        return self._access.call(self._cancelling(key, tx), tx)

    def retry(self, key: TimerKey | None = None, *, tx: Any = None) -> int:
        """Makes a failed timer due again, or with no key all of them. Returns how many."""
        return self._access.call(self._retrying(key), tx)

    def get(self, key: TimerKey, *, tx: Any = None) -> StoredTimer | None:
        return self._access.call(self._getting(key), tx)

    def list(
        self, state: TimerState | None = None, *, limit: int = 100, tx: Any = None
    ) -> Sequence[StoredTimer]:
        """Up to `limit` timers, the soonest first. `state` is waiting, due, retrying or failed."""
        return self._access.call(self._listing(state, limit), tx)

    def count(self, *, tx: Any = None) -> TimerCounts:
        return self._access.call(self._count, tx)

    async def aset(
        self,
        key: TimerKey,
        *,
        after: Duration | None = None,
        at: datetime | str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        payload: Any = None,
        tx: Any = None,
    ) -> None:
        await self.aset_many(
            [key], after=after, at=at, cron=cron, timezone=timezone, payload=payload, tx=tx
        )

    async def aset_many(
        self, timers: Iterable[TimerKey | Mapping[str, Any]], *, tx: Any = None, **shared: Any
    ) -> int:
        return await self._access.acall(self._setting(timers, shared, tx), tx)

    async def acancel(self, key: TimerKey, *, tx: Any = None) -> bool:
        return await self._access.acall(self._cancelling(key, tx), tx)

    async def aretry(self, key: TimerKey | None = None, *, tx: Any = None) -> int:
        return await self._access.acall(self._retrying(key), tx)

    async def aget(self, key: TimerKey, *, tx: Any = None) -> StoredTimer | None:
        return await self._access.acall(self._getting(key), tx)

    async def alist(
        self, state: TimerState | None = None, *, limit: int = 100, tx: Any = None
    ) -> Sequence[StoredTimer]:
        return await self._access.acall(self._listing(state, limit), tx)

    async def acount(self, *, tx: Any = None) -> TimerCounts:
        return await self._access.acall(self._count, tx)

    def _setting(
        self, timers: Iterable[TimerKey | Mapping[str, Any]], shared: Mapping[str, Any], tx: Any
    ) -> OnDatabase[int]:
        if isinstance(timers, str | bytes | Mapping) or not isinstance(timers, Iterable):
            raise ConfigError(
                f"set_many was given a {type(timers).__name__}. Give a list of keys, or of dicts "
                "such as {'key': 7, 'after': '30m'}."
            )
        given = (each if isinstance(each, Mapping) else {"key": each} for each in timers)
        parsed = (parse_setting(self.name, {**shared, **each}, self._zone) for each in given)
        by_key = {setting.key: setting for setting in parsed}
        end_own = self._ending_own(by_key, tx)

        def work(database: Database) -> int:
            table = self._table(database)
            now = table.now() if any(each.at is None for each in by_key.values()) else 0
            # In one order, so that two bulks cannot deadlock.
            rows = [by_key[key].row(self.name, now) for key in sorted(by_key)]
            end_own(table)
            table.put(rows)
            return len(rows)

        return work

    def _cancelling(self, key: TimerKey, tx: Any) -> OnDatabase[bool]:
        stored = encode_key(key)
        end_own = self._ending_own([stored], tx)

        def work(database: Database) -> bool:
            end_own(table := self._table(database))
            return table.delete(stored)

        return work

    def _retrying(self, key: TimerKey | None) -> OnDatabase[int]:
        stored = None if key is None else encode_key(key)
        return lambda database: self._table(database).retry(stored)

    def _getting(self, key: TimerKey) -> OnDatabase[StoredTimer | None]:
        stored = encode_key(key)
        return lambda database: row.timer() if (row := self._table(database).get(stored)) else None

    def _listing(self, state: TimerState | None, limit: int) -> OnDatabase[Sequence[StoredTimer]]:
        if state not in (None, *get_args(TimerState)):
            raise ConfigError(
                f"The state is {state!r}. Use 'waiting', 'due', 'retrying' or 'failed'."
            )
        if not isinstance(limit, int) or not 0 < limit < 2**31:
            raise ConfigError(f"The limit is {limit!r}. Give a whole number from 1 to 2 billion.")
        return lambda database: [row.timer() for row in self._table(database).select(state, limit)]

    def _count(self, database: Database) -> TimerCounts:
        found = self._table(database).census()
        oldest = None if found.oldest_due is None else to_datetime(found.oldest_due)
        return TimerCounts(found.waiting, found.due, found.failed, oldest)

    def _table(self, database: Database) -> TimerTable:
        if run := running.get():
            return TimerTable(database, self.name, run.now, serializable=run.serializable)
        return TimerTable(database, self.name)

    def _ending_own(self, keys: Collection[str], tx: Any) -> Callable[[TimerTable], None]:
        """A handler's change to its own timer would look like a rival's, and undo its run."""
        run = running.get()
        if not (run and run.name == self.name and run.key in keys):
            return lambda table: None
        apart = tx is None and not is_django(self._access.target)

        def end(table: TimerTable) -> None:
            if apart or not run.end(table):
                raise Fail(
                    "A handler must set or cancel its own timer in its transaction. Add tx=tx."
                )

        return end


def access_of(timers: Timers) -> TimerAccess:
    return timers._access
