"""The timers' table, and where the SQL for it differs between databases."""

from dataclasses import dataclass

from elasticpy.errors import ConfigError

FORMAT = 1
TABLE = "elasticpy_timers"

# Instants are epoch milliseconds. `due` names the occurrence, and `run_at` is when to try it next,
# or NULL once it has failed for good. `failed` is the due time of an occurrence that did.
# A new `version` is drawn at random, so a key that is deleted and set again never repeats one.
_COLUMNS = """
  name VARCHAR(200) NOT NULL,
  timer_key VARCHAR(512) NOT NULL,
  format INTEGER NOT NULL,
  bucket INTEGER NOT NULL,
  version BIGINT NOT NULL,
  due BIGINT NOT NULL,
  run_at BIGINT,
  cron VARCHAR(500),
  zone VARCHAR(80) NOT NULL,
  payload {text},
  failures INTEGER NOT NULL DEFAULT 0,
  interruptions INTEGER NOT NULL DEFAULT 0,
  failed BIGINT,
  error TEXT,
  PRIMARY KEY (name, timer_key)"""
_INDEXES = {"run_at": "name, run_at, bucket", "failed": "name, failed"}
_PARTIAL = (
    f"CREATE TABLE IF NOT EXISTS {TABLE} ({_COLUMNS.format(text='TEXT')}\n)",
    *(
        f"CREATE INDEX IF NOT EXISTS {TABLE}_{column} ON {TABLE} ({columns}) "
        f"WHERE {column} IS NOT NULL"
        for column, columns in _INDEXES.items()
    ),
)
_NAME = "CONCAT('elasticpy-', {})"
_MARK = _NAME.format(":mark")
_MARKED = (
    "FROM pg_locks WHERE locktype = 'advisory' AND granted "
    "AND (CAST(classid AS BIGINT) << 32 | CAST(objid AS BIGINT)) = :mark"
)
# PostgreSQL has it from 14 on, and refuses it on some systems.
_CHECK = "'client_connection_check_interval'"
_WATCH_THE_CLIENT = (
    f"CASE WHEN current_setting({_CHECK}, true) = '0' AND strpos(version(), 'linux') > 0 "
    f"THEN set_config({_CHECK}, '1s', true) END"
)
_GIVEN = ("format", "version", "due", "run_at", "cron", "zone", "payload")
_AFRESH = "failures = 0, interruptions = 0, failed = NULL, error = NULL"
_ON_CONFLICT = "ON CONFLICT (name, timer_key) DO UPDATE SET " + ", ".join(
    [*(f"{column} = excluded.{column}" for column in _GIVEN), _AFRESH]
)


@dataclass(frozen=True, kw_only=True)
class TimerDialect:
    schema: tuple[str, ...]
    exists: str
    now: str
    """The database's clock, which is the only one that timers go by."""
    given_now: str = ":now"
    shard: str = "MOD(bucket, :total)"
    or_replace: str = _ON_CONFLICT
    has_ctid: bool = False
    """Whether a row has an address, by which one statement can both lock and change it."""
    locks_gaps: bool = False
    """Whether a write that finds no row keeps others from inserting the keys around it."""
    unless_locked: str = "FOR UPDATE SKIP LOCKED"
    untouched: str = ""
    """True, whatever the snapshot, of a row that none but its writer has locked or changed."""
    limit_idling: str = ""
    """An expression that has the server end this transaction if we fall silent, or are gone."""
    tracks_reads: str = ""
    """A query for whether a transaction is given up when others write near what it has read."""
    begin_run: tuple[str, ...] = ()
    end_run: tuple[str, ...] = ()
    begin_timer: tuple[str, ...] = ()
    end_timer: tuple[str, ...] = ()
    try_lock: str = ""
    unlock: str = ""
    """Expressions for `locks.py`. Without the second, a lock ends with its transaction."""
    is_marked: str = ""
    end_marked: tuple[str, ...] = ()
    one_writer: bool = False
    """Whether a write locks the whole database."""


_DIALECTS = {
    "sqlite": TimerDialect(
        schema=_PARTIAL,
        exists=f"SELECT 1 FROM sqlite_master WHERE name = '{TABLE}_failed'",
        now="CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
        shard="(bucket - bucket / :total * :total)",
        unless_locked="",
        one_writer=True,
    ),
    "postgresql": TimerDialect(
        schema=_PARTIAL,
        exists=f"SELECT 1 WHERE to_regclass('{TABLE}') IS NOT NULL",
        now="CAST(FLOOR(EXTRACT(EPOCH FROM statement_timestamp()) * 1000) AS BIGINT)",
        given_now="CAST(:now AS BIGINT)",
        has_ctid=True,
        untouched="(xmax = '0' OR xmax = xmin)",
        limit_idling="CONCAT(set_config('idle_in_transaction_session_timeout', :idle_ms, true), "
        f"{_WATCH_THE_CLIENT})",
        tracks_reads="SELECT 1 WHERE current_setting('transaction_isolation') = 'serializable'",
        try_lock="pg_try_advisory_xact_lock({})",
        is_marked=f"SELECT 1 {_MARKED}",
        end_marked=(
            # The right to end a connection is its login's, not that of a role which it assumed.
            "SET LOCAL ROLE NONE",
            f"SELECT pg_terminate_backend(pid) {_MARKED}",
            "SELECT pg_advisory_xact_lock(:mark)",
        ),
    ),
    "mysql": TimerDialect(
        schema=(
            f"CREATE TABLE IF NOT EXISTS {TABLE} ({_COLUMNS.format(text='MEDIUMTEXT')}"
            + "".join(f",\n  INDEX {TABLE}_{name} ({on})" for name, on in _INDEXES.items())
            + "\n) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        ),
        exists="SELECT 1 FROM information_schema.tables "
        f"WHERE table_schema = DATABASE() AND table_name = '{TABLE}'",
        now="(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)",
        or_replace="ON DUPLICATE KEY UPDATE "
        + ", ".join([*(f"{column} = VALUES({column})" for column in _GIVEN), _AFRESH]),
        locks_gaps=True,
        begin_run=(
            "SET @elasticpy_timers_idle = @@wait_timeout, SESSION wait_timeout = :idle_seconds",
        ),
        end_run=("SET SESSION wait_timeout = COALESCE(@elasticpy_timers_idle, @@wait_timeout)",),
        # After a deadlock that the handler caught, MySQL goes on in a new transaction, without the
        # handler's earlier writes. The savepoint is then gone, and releasing it fails.
        begin_timer=("SAVEPOINT elasticpy_timer",),
        end_timer=("RELEASE SAVEPOINT elasticpy_timer",),
        try_lock=f"GET_LOCK({_NAME}, 0)",
        unlock=f"RELEASE_LOCK({_NAME})",
        is_marked=f"SELECT 1 FROM DUAL WHERE IS_USED_LOCK({_MARK}) IS NOT NULL",
        end_marked=(
            f"KILL IS_USED_LOCK({_MARK})",
            f"DO GET_LOCK({_MARK}, 10), RELEASE_LOCK({_MARK})",
        ),
    ),
}


def dialect_of(database: str) -> TimerDialect:
    if found := _DIALECTS.get("mysql" if database == "mariadb" else database):
        return found
    raise ConfigError(
        f"Timers do not work on {database!r}. Use postgresql, mariadb, mysql or sqlite."
    )


def timers_schema(database: str) -> list[str]:
    """The statements that create the timers' table and its indexes, for a migration."""
    return list(dialect_of(database).schema)
