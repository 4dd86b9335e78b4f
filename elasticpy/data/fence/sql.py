"""The fence's tables, and where the SQL for them differs between databases."""

from dataclasses import dataclass

from elasticpy.errors import ConfigError

FORMAT = 1
TESTS_NAMESPACE = "elasticpy.testing"
"""Tests have their own, so that their tokens never shut out a worker on the same database."""

_TABLES = {
    "elasticpy_fence_jobs": (
        "format INTEGER NOT NULL",
        "birth BIGINT NOT NULL",
        "epoch BIGINT NOT NULL",
        "PRIMARY KEY (namespace, job)",
    ),
    "elasticpy_fence_shards": (
        "shard INTEGER NOT NULL",
        "birth BIGINT NOT NULL",
        "epoch BIGINT NOT NULL",
        "token BIGINT NOT NULL",
        "forgotten BIGINT",
        "PRIMARY KEY (namespace, job, shard)",
    ),
    "elasticpy_fence_runs": (
        "shard INTEGER NOT NULL",
        "fire BIGINT NOT NULL",
        "run_id VARCHAR(320) NOT NULL",
        "checkpoint {text}",
        "complete INTEGER NOT NULL",
        "PRIMARY KEY (namespace, job, shard, fire, run_id)",
    ),
}

_ENDS = r"(COMMIT|END|ABORT|PREPARE\s+TRANSACTION)\b|ROLLBACK\b(?!(\s+\w+)?\s+TO\b)"
# These commit first, as the manuals of MySQL and MariaDB list them.
_MYSQL_COMMITS = (
    r"(ALTER|RENAME|TRUNCATE|GRANT|REVOKE|LOCK|START|CHECK|OPTIMIZE|REPAIR|FLUSH|CACHE|INSTALL"
    r"|UNINSTALL)\b|(CREATE|DROP)\b(?!\s+(OR\s+REPLACE\s+)?TEMPORARY\b|\s+PREPARE\b)"
    r"|BEGIN\b(?!\s+NOT\b)|ANALYZE(\s+\w+)?\s+TABLES?\b|LOAD\s+INDEX\b|SET\s+PASSWORD\b"
    r"|SET\b[^;]*(?<![^@]@)\bautocommit\s*:?=\s*(1|ON|TRUE)\b"
)
# A line's comment, quotes of three kinds, and a function's body in either form.
_POSTGRES_QUOTED = (
    r"--[^\n\r]*|\bE'(?:\\.|''|[^'\\])*'|'[^']*'|\"[^\"]*\""
    r"|(\$\w*\$).*?\1|\bBEGIN\s+ATOMIC\b.*?;\s*END\b"
)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    tables: str
    """Lists the tables that exist."""
    text: str = "TEXT"
    table_options: str = ""
    unless_there: str = "ON CONFLICT DO NOTHING"
    or_replace_run: str = (
        "ON CONFLICT (namespace, job, shard, fire, run_id) "
        "DO UPDATE SET checkpoint = :checkpoint, complete = :complete"
    )
    share_lock: str = ""
    row_lock: str = ""
    """Empty where only a write takes a lock."""
    isolate_ours: tuple[str, ...] = ()
    """Under SERIALIZABLE, what we read of our own tables would tie one shard to another."""
    reads_afresh: bool = False
    """After `isolate_ours`, each statement sees all that has been committed."""
    begin_ours: tuple[str, ...] = ()
    """Bounds idling, and gives up on a lock after a second, to look again at what is needed."""
    begin_block: tuple[str, ...] = ()
    schema: str = "NULL"
    """Gives the quoted name of our tables' schema, which a block may put out of sight."""
    with_row_lock: str = ""
    """More to select along with the lock, which saves a round trip on every block."""
    ends_transaction: str = _ENDS
    """A pattern for the statements that a block may not send."""
    comment: str = r"--[^\n]*|/\*.*?\*/"
    """A pattern for what the database skips before a statement."""
    nests_comments: bool = False
    """No pattern can match those, so they are taken out first, wherever they are not `quoted`."""
    quoted: str = ""
    """A pattern for text in which ";" ends no statement. Where it is empty a string is not split,
    and the loss of our savepoint shows that a later statement has committed."""
    moves: str = ""
    """A pattern for those that may change where the connection looks for tables, for good."""
    search_path: str = "NULL"
    move_back: str = ""
    """After such a block, lest the connection's next one make a second fence somewhere else."""
    after_lock: tuple[str, ...] = ()
    before_commit: tuple[str, ...] = ()
    restore: tuple[str, ...] = ()
    """For settings that outlive the transaction."""
    evict: tuple[str, ...] = ()
    """Ends the idle blocks of superseded attempts that the server leaves open."""

    def create_table(self, name: str) -> str:
        columns = ("namespace VARCHAR(200) NOT NULL", "job VARCHAR(200) NOT NULL", *_TABLES[name])
        body = ",\n  ".join(columns).format(text=self.text)
        return f"CREATE TABLE IF NOT EXISTS {name} (\n  {body}\n){self.table_options}"


TABLES = tuple(_TABLES)

_POSTGRES_IDLE = "set_config('idle_in_transaction_session_timeout', :idle_ms, true)"
# PostgreSQL's timer does not run while it sends rows or in a pipeline, nor always after psycopg's
# executemany. A row's xmax is the transaction that has locked it.
_POSTGRES_EVICT = """
SELECT pg_terminate_backend(pid)
FROM elasticpy_fence_shards JOIN pg_stat_activity ON backend_xid = xmax
WHERE namespace = :namespace AND job = :job
  AND ((birth, epoch) < (:birth, :epoch)
    OR (birth = :birth AND epoch = :epoch AND shard = :shard AND token < :token))
  AND wait_event_type = 'Client' AND state_change < now() - make_interval(secs => :idle_seconds)
"""
# wait_timeout, because MySQL lacks MariaDB's idle_transaction_timeout.
_MYSQL_IDLE = (
    "SET @elasticpy_idle = @@wait_timeout, @elasticpy_lock = @@innodb_lock_wait_timeout, "
    "SESSION wait_timeout = :idle_seconds"
)
_DIALECTS = {
    "sqlite": Dialect(
        tables="SELECT name FROM sqlite_master WHERE type = 'table'",
        # Some errors roll back the whole transaction, as in MySQL below. The savepoint follows the
        # first write, or it would itself be the transaction.
        after_lock=("SAVEPOINT elasticpy_fence",),
        before_commit=("RELEASE SAVEPOINT elasticpy_fence",),
    ),
    "postgresql": Dialect(
        tables="SELECT relname FROM pg_class WHERE pg_table_is_visible(oid) AND relname IN "
        f"{TABLES}",
        share_lock="FOR SHARE",
        row_lock="FOR UPDATE",
        isolate_ours=("SET TRANSACTION ISOLATION LEVEL READ COMMITTED",),
        reads_afresh=True,
        begin_ours=(f"SELECT {_POSTGRES_IDLE}, set_config('lock_timeout', '1s', true)",),
        with_row_lock=f", {_POSTGRES_IDLE}",
        schema="(SELECT CAST(CAST(relnamespace AS regnamespace) AS text) FROM pg_class "
        "WHERE oid = to_regclass('elasticpy_fence_runs'))",
        comment=r"--[^\n\r]*",
        nests_comments=True,
        quoted=_POSTGRES_QUOTED,
        moves=r"(SET(?!\s+LOCAL\b)|RESET)\b|SELECT\b.{0,40}set_config",
        search_path="current_setting('search_path')",
        move_back="SELECT set_config('search_path', :search_path, false) "
        "WHERE to_regclass('elasticpy_fence_runs') IS DISTINCT FROM to_regclass(:runs)",
        evict=(_POSTGRES_EVICT,),
    ),
    "mysql": Dialect(
        tables="SELECT table_name FROM information_schema.tables "
        f"WHERE table_schema = DATABASE() AND table_name IN {TABLES}",
        text="MEDIUMTEXT",
        table_options=" ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        # INSERT IGNORE takes a shared lock, and two of those deadlock on the update that follows.
        unless_there="ON DUPLICATE KEY UPDATE job = job",
        or_replace_run="ON DUPLICATE KEY UPDATE checkpoint = :checkpoint, complete = :complete",
        share_lock="LOCK IN SHARE MODE",
        row_lock="FOR UPDATE",
        # The default. READ COMMITTED cannot write where the binary log holds statements.
        isolate_ours=("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",),
        schema="CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`')",
        ends_transaction=f"{_ENDS}|{_MYSQL_COMMITS}",
        # MySQL runs what is in a comment that opens with "!".
        comment=r"(?:--|#)[^\n]*|/\*M?!\d*|/\*.*?\*/",
        moves=r"USE\b",
        move_back="USE {schema}",
        begin_ours=(f"{_MYSQL_IDLE}, SESSION innodb_lock_wait_timeout = 1",),
        # After a deadlock or a procedure's commit, MySQL silently goes on in a new transaction,
        # without our lock. The savepoint is then gone, and releasing it fails.
        begin_block=(_MYSQL_IDLE, "SAVEPOINT elasticpy_fence"),
        before_commit=("RELEASE SAVEPOINT elasticpy_fence",),
        restore=(
            "SET SESSION wait_timeout = COALESCE(@elasticpy_idle, @@wait_timeout), SESSION "
            "innodb_lock_wait_timeout = COALESCE(@elasticpy_lock, @@innodb_lock_wait_timeout)",
        ),
    ),
}


def dialect_of(database: str) -> Dialect:
    if found := _DIALECTS.get("mysql" if database == "mariadb" else database):
        return found
    raise ConfigError(
        f"The fence does not work on {database!r}. Use postgresql, mariadb, mysql or sqlite, "
        "or guard the rows with a conditional update."
    )


def fence_schema(database: str) -> list[str]:
    """The statements that create the fence's tables, for a migration."""
    return [dialect_of(database).create_table(name) for name in TABLES]
