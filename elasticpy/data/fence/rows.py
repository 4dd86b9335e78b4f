"""The fence's rows: which attempt may write, and how far each run has come.

A block locks only its own shard's row, so shards never wait for each other. That row names the one
attempt that may write. The job's row keeps an older generation from adding rows: after 3 shards
become 2, no newer token would ever supersede shard 2's.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from elasticpy.core.attempt import Facts, Fence
from elasticpy.data.database.port import Database
from elasticpy.data.database.refusals import lost_a_race, lost_its_savepoint, too_late_to_isolate
from elasticpy.data.database.unbroken import Unbroken
from elasticpy.data.fence.sql import FORMAT, TABLES, dialect_of
from elasticpy.data.fence.statements import Statements
from elasticpy.errors import ConfigError, Fail, Outranked

_KEPT_DAYS = 30

_JOB = "namespace = :namespace AND job = :job"
_SHARD = f"{_JOB} AND shard = :shard"
_RUN = f"{_SHARD} AND fire = :fire AND run_id = :run_id"
_OLDER = "(birth < :birth OR (birth = :birth AND epoch < :epoch))"
_OLD_RUNS = f"elasticpy_fence_runs WHERE {_SHARD} AND fire < :horizon"


class Superseded(Outranked):
    """A later attempt has entered a fenced block, so this one may write nothing more."""


@dataclass(frozen=True)
class FencedProgress:
    checkpoint: str | None = None
    complete: bool = False
    forgotten: bool = False
    """The run is older than the rows that are kept."""


class FenceRows:
    """Owns what one block has learnt of its connection, on the handler's thread."""

    def __init__(self, database: Database, facts: Facts, fence: Fence, idle_ms: int) -> None:
        self._database = database
        self._dialect = dialect_of(database.dialect)
        self._isolate = self._dialect.isolate_ours
        self._schema, self._search_path = "", ""
        self._is_request = bool(facts.request)
        self._generation = fence.birth, fence.epoch
        self._values: dict[str, Any] = {
            "format": FORMAT,
            "namespace": fence.namespace,
            "job": facts.job,
            "birth": fence.birth,
            "epoch": fence.epoch,
            "shard": facts.shard,
            "token": facts.token,
            "fire": facts.fire,
            "run_id": facts.run_id,
            "horizon": min(facts.fire, int(time.time() * 1000)) - _KEPT_DAYS * 86_400_000,
            "idle_ms": str(idle_ms),
            "idle_seconds": math.ceil(idle_ms / 1000),
        }

    def admit(self) -> FencedProgress:
        """Makes this the shard's one valid attempt, whatever becomes of its first block.

        From here on only this attempt or a successor can change the progress that it returns.
        """
        try:
            return self._admit()
        except Exception as error:
            if not too_late_to_isolate(error):
                raise
        # A listener of the user's has queried first, or we are inside Django's TestCase.
        self._isolate = ()
        return self._admit()

    def _admit(self) -> FencedProgress:
        with self._ours():
            self._create_tables()
            job = self._job_generation("")
            mine = self._run(f"SELECT birth, epoch FROM elasticpy_fence_shards WHERE {_SHARD}")
        if job is None or job < self._generation:
            with self._ours():
                self._raise_generation()
        if not mine or tuple(mine[0]) < self._generation:
            with self._ours():
                self._sweep_shards()
        with self._ours():
            self._raise_token()
            if self._isolate and self._dialect.reads_afresh:
                return self._progress()
        # Not in the last transaction, whose snapshot may be older than a commit that it waited
        # for. Nor in the block, where under SERIALIZABLE it would conflict with other shards.
        with self._database.transaction():
            for statement in self._isolate:
                self._run(statement)
            return self._progress()

    @contextmanager
    def block(self, progress: FencedProgress) -> Iterator[Any]:
        sent, unbroken = Statements(self._dialect), Unbroken(self._database)

        def check(sql: str) -> None:
            unbroken.check(sql)
            sent.check(sql)

        try:
            with self._within(self._database.block, self._dialect.begin_block) as tx:
                self._lock()
                # After the lock, so that a stale attempt hears that it is stale.
                if progress.forgotten:
                    raise Fail(
                        f"The fence keeps runs for {_KEPT_DAYS} days, and no longer knows how far "
                        "this one came. To run it from its start, use: "
                        "elasticpy trigger JOB --at TIME --shard N"
                    )
                for statement in self._dialect.after_lock:
                    self._run(statement)
                try:
                    with self._database.watching(check):
                        yield tx
                    unbroken.check()
                    self._release()
                except Exception as error:
                    # After a deadlock the savepoint is gone too, but so is the work.
                    if sent.may_have_committed and not lost_a_race(error):
                        self._refuse_if_committed()
                    raise
        finally:
            if sent.may_have_moved:
                self._move_back()

    def record(self, progress: FencedProgress) -> None:
        self._run(
            f"INSERT INTO {_as_sql(self._runs())} "
            "(namespace, job, shard, fire, run_id, checkpoint, complete) "
            "VALUES (:namespace, :job, :shard, :fire, :run_id, :checkpoint, :complete) "
            + self._dialect.or_replace_run,
            checkpoint=progress.checkpoint,
            complete=int(progress.complete),
        )

    def evict_frozen(self) -> None:
        for statement in self._dialect.evict:
            # It fails while the tables are being created, and on another role's connection.
            with suppress(Exception), self._ours():
                self._run(statement)

    def _release(self) -> None:
        for statement in self._dialect.before_commit:
            self._run(statement)

    def _refuse_if_committed(self) -> None:
        """For a block that is failing. A retry would repeat whatever work was committed."""
        try:
            self._release()
        except Exception as error:
            if lost_its_savepoint(error):
                raise Fail(
                    "The fenced transaction ended inside its block, as it does when a procedure "
                    "commits or runs DDL. Part of the work may be stored, so check it before a "
                    "rerun, and move that statement out of the block."
                ) from error

    def _move_back(self) -> None:
        statement = self._dialect.move_back.format(schema=_as_sql(self._schema))
        # It fails on a connection that is gone, whose settings went with it.
        with suppress(Exception), self._database.transaction():
            self._run(statement, search_path=self._search_path, runs=self._runs())

    def _runs(self) -> str:
        return f"{self._schema}.elasticpy_fence_runs" if self._schema else "elasticpy_fence_runs"

    def _lock(self) -> None:
        if not self._dialect.row_lock:
            self._run(f"UPDATE elasticpy_fence_shards SET token = token WHERE {_SHARD}")
        if self._database.autocommits():
            raise ConfigError(
                "The connection commits each statement by itself, so nothing can be fenced. "
                "Give fenced an engine without AUTOCOMMIT."
            )
        rows = self._run(
            f"SELECT birth, epoch, token, {self._dialect.schema}, {self._dialect.search_path}"
            f"{self._dialect.with_row_lock} "
            f"FROM elasticpy_fence_shards WHERE {_SHARD} {self._dialect.row_lock}"
        )
        if not rows or tuple(rows[0][:3]) != (*self._generation, self._values["token"]):
            by = max(rows[0][1:3]) if rows and rows[0][0] == self._generation[0] else 0
            raise Superseded("a later attempt has taken over this shard", by)
        self._schema, self._search_path = rows[0][3:5]

    def _progress(self) -> FencedProgress:
        rows = self._run(
            "SELECT checkpoint, complete, forgotten >= :fire "
            f"FROM (SELECT forgotten FROM elasticpy_fence_shards WHERE {_SHARD}) AS mine "
            f"LEFT JOIN elasticpy_fence_runs ON {_RUN}"
        )
        if not rows:
            raise Superseded("a later attempt has taken over this shard")
        checkpoint, complete, pruned = rows[0]
        if complete is None:
            return FencedProgress(forgotten=bool(pruned) and not self._is_request)
        return FencedProgress(checkpoint, bool(complete))

    def _create_tables(self) -> None:
        there = {row[0] for row in self._run(self._dialect.tables)}
        for name in TABLES:
            try:
                if name not in there:
                    self._run(self._dialect.create_table(name))
            except Exception as error:
                if lost_a_race(error):
                    raise
                raise Fail(
                    f"The fence's table {name} is missing, and cannot be created. Add the "
                    "statements of elasticpy.data.fence_schema(DATABASE) to your migrations."
                ) from error

    def _job_generation(self, lock: str) -> tuple[int, int] | None:
        rows = self._run(
            f"SELECT format, birth, epoch FROM elasticpy_fence_jobs WHERE {_JOB} {lock}"
        )
        if not rows:
            return None
        stored_format, birth, epoch = rows[0]
        if stored_format != FORMAT:
            raise Fail(
                f"The fence's rows are in format {stored_format}, and this release reads format "
                f"{FORMAT}. Upgrade elasticpy on this worker."
            )
        if birth > self._generation[0]:
            raise Superseded(
                "this job was created again, or also runs on another registry. If you went back "
                "to an older registry or backup, stop the workers of any other registry and run "
                "`elasticpy recover`"
            )
        if (birth, epoch) > self._generation:
            raise Superseded("the job's total has changed", epoch)
        return birth, epoch

    def _raise_generation(self) -> None:
        self._run(
            "INSERT INTO elasticpy_fence_jobs (namespace, job, format, birth, epoch) "
            f"VALUES (:namespace, :job, :format, :birth, :epoch) {self._dialect.unless_there}"
        )
        self._run(
            "UPDATE elasticpy_fence_jobs SET birth = :birth, epoch = :epoch "
            f"WHERE {_JOB} AND {_OLDER}"
        )

    def _sweep_shards(self) -> None:
        """Shuts out every shard of older generations, also those that the new total lacks."""
        older = f"SELECT shard FROM elasticpy_fence_shards WHERE {_JOB} AND {_OLDER} ORDER BY shard"
        # Row by row, because MySQL would lock every row of a range, current ones included.
        for (shard,) in self._run(older):
            self._run(
                "UPDATE elasticpy_fence_shards SET birth = :birth, epoch = :epoch, token = -1 "
                f"WHERE {_SHARD} AND {_OLDER}",
                shard=shard,
            )

    def _raise_token(self) -> None:
        self._run(
            "INSERT INTO elasticpy_fence_shards (namespace, job, shard, birth, epoch, token) "
            "VALUES (:namespace, :job, :shard, :birth, :epoch, :token) "
            + self._dialect.unless_there
        )
        self._job_generation(self._dialect.share_lock)
        # An equal token matches too, to wait for a commit of our own whose reply was lost.
        self._run(
            f"UPDATE elasticpy_fence_shards SET token = :token WHERE {_SHARD} "
            "AND birth = :birth AND epoch = :epoch AND token <= :token"
        )
        if (latest := self._run(f"SELECT MAX(fire) FROM {_OLD_RUNS}")[0][0]) is not None:
            self._run(f"DELETE FROM {_OLD_RUNS}")
            self._run(
                f"UPDATE elasticpy_fence_shards SET forgotten = :latest WHERE {_SHARD} "
                "AND (forgotten IS NULL OR forgotten < :latest)",
                latest=latest,
            )

    def _ours(self) -> AbstractContextManager[object]:
        return self._within(self._database.transaction, self._isolate + self._dialect.begin_ours)

    @contextmanager
    def _within(
        self, transaction: Callable[[], AbstractContextManager[Any]], first: tuple[str, ...]
    ) -> Iterator[Any]:
        try:
            with transaction() as tx:
                for statement in first:
                    self._run(statement)
                yield tx
        finally:
            for statement in self._dialect.restore:
                # It fails on a connection that is gone, whose settings went with it.
                with suppress(Exception), self._database.transaction():
                    self._run(statement)

    def _run(self, sql: str, **values: object) -> Any:
        return self._database.run(sql, self._values | values)


def _as_sql(name: str) -> str:
    """A quoted name may hold a colon, which is no parameter."""
    return name.replace(":", "\\:")
