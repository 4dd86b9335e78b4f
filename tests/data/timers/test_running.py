"""What a run does to timers, with no worker. A rival acts from inside the handler."""

import asyncio
import sqlite3
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from django.db import IntegrityError
from sqlalchemy.ext.asyncio import create_async_engine

from elasticpy import ConfigError, ElasticpyError, Fail, Retry
from elasticpy.data import Timers, bucket
from elasticpy.data.timers import run, table
from elasticpy.data.timers.job import TimersJob
from elasticpy.testing import run_shard, run_timers
from tests.data.timers.support import app_of, elsewhere, everywhere, on_postgres, on_servers

LATER = datetime(2130, 1, 31, 10, tzinfo=UTC)

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@everywhere
def test_a_timer_runs_once_never_early_and_leaves_no_row(timers, effects):
    app = app_of(timers, lambda ctx, timer, tx: effects.add(tx, timer.payload))
    timers.set(1, at=LATER + timedelta(microseconds=1), payload="x")
    assert run_timers(app, "job", at=LATER) == []
    for _ in range(2):
        run_timers(app, "job", at=LATER, after="1ms")
    assert (effects.all(), timers.list()) == (["x"], [])


def test_each_timer_is_one_shards_whatever_the_total(timers, effects):
    app = app_of(timers, lambda ctx, timer, tx: effects.add(tx, timer.key))
    timers.set_many(range(30), after=0)
    timers.set("not yet", after="1h")
    run_shard(app, "job", 0, total=3)
    assert 0 < len(effects.all()) < 30
    for shard in range(2):
        run_shard(app, "job", shard, total=2)
    assert effects.all() == sorted(map(str, range(30)))


@everywhere
def test_one_shards_backlog_hides_no_other_shards_timer(timers, monkeypatch):
    monkeypatch.setattr(table, "_SAMPLE", 1)
    keys = [[key for key in range(300) if bucket(key) % 4 == shard] for shard in range(4)]
    timers.set_many(keys[0], at="2020-01-01T00:00Z")
    timers.set_many([keys[1][0], keys[3][0]], after=0)
    timers.set(keys[2][0], after="1h")
    assert TimersJob(timers, lambda ctx, timer, tx: None).due_shards([0, 1, 2], 4) == {0, 1}


@everywhere
def test_a_cancel_or_replacement_that_commits_during_the_run_wins(timers, effects):
    def handler(ctx, timer, tx):
        if timer.key == "cancelled":
            assert elsewhere(timers.cancel, timer.key)
            assert elsewhere(timers.cancel, "next in line")
        elif timer.payload is None:
            assert timer.key == "replaced"
            elsewhere(timers.set, timer.key, at=timer.due, payload="new")
        effects.add(tx, timer.payload)

    for second, key in enumerate(["cancelled", "next in line", "replaced"]):
        timers.set(key, at=datetime.fromtimestamp(second, UTC))
    for _ in range(2):
        run_timers(app_of(timers, handler), "job")
    assert (effects.all(), timers.list()) == (["new"], [])


@everywhere
def test_of_two_workers_that_run_one_timer_only_one_commits(timers, effects):
    peer = app_of(timers, lambda ctx, timer, tx: effects.add(tx, "peer"))

    def stale(ctx, timer, tx):
        elsewhere(run_timers, peer, "job")
        effects.add(tx, "stale")

    timers.set(1, after=0)
    assert run_timers(app_of(timers, stale), "job") == []
    assert effects.all() == ["peer"]


@everywhere
def test_a_second_deployments_try_does_not_void_one_that_is_under_way(timers, engine, effects):
    def peer(ctx, timer, tx):
        raise KeyboardInterrupt  # It has noted its try, and records no end.

    def first(ctx, timer, tx):
        with suppress(KeyboardInterrupt):
            elsewhere(run_timers, app_of(timers, peer), "job", after="1m")
        assert timers.get(1).attempt == 4
        effects.add(tx, "first")

    timers.set(1, after=0)
    with engine.begin() as tx:
        tx.execute(sa.text("UPDATE elasticpy_timers SET interruptions = 1"))
    assert [timer.key for timer in run_timers(app_of(timers, first), "job")] == [1]
    assert effects.all() == ["first"]


@on_servers
def test_an_open_cancel_holds_up_no_run_and_its_rollback_loses_nothing(timers, engine, effects):
    called = []

    def handler(ctx, timer, tx):
        called.append(timer.key)
        effects.add(tx, timer.key)
        if called == [1]:
            elsewhere(timers.cancel, 1, tx=payment)

    app = app_of(timers, handler)
    for key in (1, 2):
        timers.set(key, at=datetime.fromtimestamp(key, UTC))
    with engine.connect() as payment:
        for _ in range(2):
            run_timers(app, "job")
        assert (called, effects.all()) == ([1, 2], ["2"])
    run_timers(app, "job")
    assert effects.all() == ["1", "2"]


@on_servers
@pytest.mark.parametrize("ends", ["rollback", "stays open"])
def test_a_cancel_that_begins_after_the_listing_is_seen(timers, engine, ends):
    def handler(ctx, timer, tx):
        called.append(timer.key)
        if timer.key == 1:
            elsewhere(timers.cancel, 2, tx=payment)
            if ends == "rollback":
                payment.rollback()
        else:
            assert elsewhere(timers.cancel, 2)  # It would hang if the look had kept its lock.

    called = []
    for key in (1, 2):
        timers.set(key, at=datetime.fromtimestamp(key, UTC))
    with engine.connect() as payment:
        run_timers(app_of(timers, handler), "job")
    assert called == ([1, 2] if ends == "rollback" else [1])


@everywhere
def test_a_timer_that_is_cancelled_before_its_turn_hides_none_of_the_next_page(timers, monkeypatch):
    monkeypatch.setattr(run, "_PAGE", 2)
    for key in range(1, 5):
        timers.set(key, at=datetime.fromtimestamp(key, UTC))
    app = app_of(timers, lambda ctx, timer, tx: timers.cancel(2, tx=tx))
    assert [each.key for each in run_timers(app, "job")] == [1, 3, 4]


@on_postgres
@pytest.mark.parametrize("lock", [1, 2, 3, 4])
def test_a_cancel_at_repeatable_read_fails_no_run(timers, database_url, effects, lock):
    """It commits between the snapshot and the lock of the listing, read, note or failure."""
    engine = sa.create_engine(
        database_url, isolation_level="REPEATABLE READ", poolclass=sa.NullPool
    )
    locks = []

    @sa.event.listens_for(engine, "before_cursor_execute")
    def race(connection, cursor, sql, *_):
        if "FOR UPDATE" in sql and len(locks) < lock:
            locks.append(cursor.execute("SELECT 1"))
            assert len(locks) < lock or timers.cancel("bad")

    def handler(ctx, timer, tx):
        effects.add(tx, timer.key)
        if timer.key == "bad":
            raise ValueError

    timers.set("bad", at="2020-01-01T00:00Z")
    timers.set("good", after=0)
    with effects.engine.begin() as tx:
        tx.execute(sa.text("UPDATE elasticpy_timers SET interruptions = 1"))
    run_shard(app_of(Timers("job", engine), handler), "job")
    assert (effects.all(), timers.list()) == (["good"], [])


@on_postgres
@pytest.mark.parametrize("kind", ["once", "recurring", "noted", "changes timers"])
def test_other_timers_never_make_a_serializable_handler_start_over(database_url, effects, kind):
    def handler(ctx, timer, tx):
        effects.add(tx, timer.key)
        if kind == "changes timers":
            timers.set(timer.key, after="1h", tx=tx)
            assert [others.cancel(key, tx=tx) for key in (2, 3)] == [True, False]
        calls.append(tx.scalar(sa.text("SHOW enable_seqscan")))
        elsewhere(timers.set, len(calls), after="1h")
        elsewhere(timers.count)
        elsewhere(run_timers, other, "other", after="2m")

    engine = sa.create_engine(database_url, isolation_level="SERIALIZABLE", poolclass=sa.NullPool)
    timers, calls = Timers("job", engine), []
    other = app_of(others := Timers("other", engine), lambda ctx, timer, tx: None)
    others.set(1, cron="* * * * *")
    others.set(2, after="1h")
    timers.set("slow", **({"cron": "* * * * *"} if kind == "recurring" else {"after": 0}))
    with engine.begin() as tx:
        if kind == "noted":
            tx.execute(sa.text("UPDATE elasticpy_timers SET interruptions = 1"))
        tx.execute(sa.text("ANALYZE elasticpy_timers"))  # It now knows that the table is small.
    run_timers(app_of(timers, handler, retries=0), "job", after="2m")
    assert (calls, effects.all()) == (["on"], ["slow"])
    assert (others.get(2) is None, others.get(3)) == (kind == "changes timers", None)


@on_postgres
def test_serializable_timers_are_found_after_their_rows_have_moved(database_url, engine):
    def handler(ctx, timer, tx):
        if timer.key == 1:
            with engine.begin() as other:  # As VACUUM FULL would, which must wait for us.
                other.execute(sa.text("UPDATE elasticpy_timers SET zone = zone WHERE due > 1000"))

    own = sa.create_engine(database_url, isolation_level="SERIALIZABLE", poolclass=sa.NullPool)
    timers = Timers("job", own)
    for key in (1, 2, 3):
        timers.set(key, at=datetime.fromtimestamp(key, UTC))
    assert [each.key for each in run_timers(app_of(timers, handler), "job")] == [1, 2, 3]


@on_servers
def test_a_timer_that_commits_late_still_runs(timers, engine):
    app = app_of(timers, lambda ctx, timer, tx: None)
    timers.set("prompt", after=0)
    with engine.begin() as slow:
        timers.set("late", at="2020-01-01T00:00Z", tx=slow)
        assert [each.key for each in run_timers(app, "job")] == ["prompt"]
    assert [each.key for each in run_timers(app, "job")] == ["late"]


@everywhere
def test_a_bad_timer_is_retried_then_kept_and_holds_up_no_other(timers, effects):
    attempts, broken = [], True

    def handler(ctx, timer, tx):
        effects.add(tx, timer.key)
        if timer.key == "bad" and broken:
            attempts.append((timer.attempt, timer.due.year))
            tx.execute(sa.text("SELECT * FROM no_such_table"))

    app = app_of(timers, handler, retries=2)
    timers.set("bad", at="2020-01-01T00:00Z")
    timers.set("good", after=0)
    with pytest.raises(sa.exc.DBAPIError):
        run_timers(app, "job")
    assert (attempts, effects.all()) == ([(1, 2020), (2, 2020), (3, 2020)], ["good"])
    (failed,) = timers.list("failed")
    assert "no_such_table" in failed.error
    assert (failed.next_run, run_timers(app, "job", after="9d")) == (None, [])
    broken = False
    assert (timers.retry("good"), timers.retry()) == (0, 1)
    run_timers(app, "job")
    assert (effects.all(), timers.list()) == (["bad", "good"], [])


@on_sqlite
def test_a_run_with_no_worker_starts_no_timer_after_half_of_its_timeout(timers):
    timers.set_many([1, 2], after=0)
    run_shard(app_of(timers, lambda ctx, timer, tx: time.sleep(0.5), timeout=1), "job")
    assert [each.attempt for each in timers.list()] == [1]


@on_sqlite
def test_a_retry_waits_for_its_back_off_or_for_what_the_handler_asks(timers):
    def handler(ctx, timer, tx):
        raise {1: ValueError("\0"), 2: Retry(after="2h"), 3: Fail("no")}[timer.key]

    timers.set_many([1, 2, 3], after=0)
    done = run_shard(app_of(timers, handler, retry_backoff="1h"), "job", check=False)
    waits = [
        (timers.get(key).next_run - timers.get(key).due) / timedelta(hours=1) for key in (1, 2)
    ]
    assert waits == pytest.approx([1, 2], abs=0.15)
    assert str(done.error) == "timer 3 failed: no"
    timers.set(4, after=0)
    assert [each.key for each in timers.list("retrying")] == [1, 2]


def test_a_recurring_timer_runs_its_latest_time_once_and_outlives_a_failure(timers):
    def handler(ctx, timer, tx):
        if timer.due.day == 10 and not mended:
            raise ValueError("down")

    def run_at(at):
        return [each.due.isoformat() for each in run_timers(app, "job", at=at, check=False)]

    app, mended = app_of(timers, handler), False
    timers.set(1, cron="30 2 * * *", timezone="America/New_York")
    assert run_at("2099-03-07T12:00Z") == ["2099-03-07T02:30:00-05:00"]
    assert run_at("2099-03-08T12:00Z") == ["2099-03-08T03:00:00-04:00"]
    assert run_at("2099-03-10T12:00Z") == []
    timer = timers.get(1)
    assert (timer.failed, timer.error, timer.due.day) == (True, "ValueError: down", 11)
    mended = timers.retry(1)
    assert run_at("2099-03-10T13:00Z") == ["2099-03-10T02:30:00-04:00"]
    assert run_at("2099-03-11T12:00Z") == ["2099-03-11T02:30:00-04:00"]
    assert timers.count().failed == 0


def test_a_handler_may_set_or_cancel_its_own_timer_in_its_transaction(timers, effects):
    def handler(ctx, timer, tx):
        effects.add(tx, timer.key)
        if timer.key == "again":
            timers.set(timer.key, after="1h", tx=tx)
        else:
            timers.cancel(timer.key, tx=tx if timer.key == "last" else None)

    timers.set("again", after=0)
    timers.set_many(["last", "outside"], cron="* * * * *")
    with pytest.raises(Fail, match="Add tx=tx"):
        run_timers(app_of(timers, handler), "job", at=LATER)
    assert effects.all() == ["again", "last"]
    assert (timers.get("last"), timers.get("again").due.hour) == (None, 11)


@everywhere
def test_a_savepoint_that_undoes_a_change_to_the_own_timer_does_not_undo_its_end(timers, effects):
    def handler(ctx, timer, tx):
        assert timer.key not in called
        called.append(timer.key)
        effects.add(tx, timer.key)
        if timer.key == "set before":
            timers.set(timer.key, at=LATER, tx=tx)
        with suppress(LookupError), tx.begin_nested():
            timers.cancel(timer.key, tx=tx)
            raise LookupError
        if timer.key == "set after":
            timers.set(timer.key, at=LATER, tx=tx)

    keys, called = ["not set", "set after", "set before"], []
    timers.set_many(keys, after=0)
    for _ in range(2):
        run_timers(app_of(timers, handler), "job")
    with effects.engine.connect() as connection:
        left = connection.execute(sa.text("SELECT timer_key FROM elasticpy_timers")).all()
    assert (effects.all(), sorted(left)) == (keys, [('"set after"',), ('"set before"',)])


@everywhere
def test_a_handler_that_sets_its_own_timer_on_a_second_connection_fails(timers, engine):
    def handler(ctx, timer, tx):
        with engine.begin() as second:
            timers.set(timer.key, after="1h", tx=second)

    timers.set(1, after=0)
    with pytest.raises(Fail, match="Add tx=tx"):
        run_timers(app_of(timers, handler, idle=2), "job")


@on_sqlite
@pytest.mark.parametrize("nested", [True, False])
def test_a_first_write_for_which_sqlites_driver_begins_nothing_rolls_back(timers, effects, nested):
    def handler(ctx, timer, tx):
        if nested:
            with tx.begin_nested():
                effects.add(tx, timer.key)
        else:
            tx.execute(sa.text("WITH one AS (SELECT 1) INSERT INTO effects SELECT * FROM one"))
        if timer.attempt == 1:
            raise ValueError

    timers.set(1, after=0)
    run_timers(app_of(timers, handler), "job")
    assert effects.all() == ["1"]


@on_sqlite
@pytest.mark.parametrize("writes_on", [True, False])
@pytest.mark.parametrize("raw", [True, False])
def test_a_transaction_that_sqlite_rolled_back_midway_does_not_end_its_timer(
    timers, effects, writes_on, raw
):
    def handler(ctx, timer, tx):
        effects.add(tx, "debit")
        with tx.begin_nested():
            effects.add(tx, "fee")
        send = tx.connection.cursor().execute if raw else tx.exec_driver_sql
        with suppress(sa.exc.IntegrityError, sqlite3.IntegrityError):
            send("UPDATE OR ROLLBACK elasticpy_timers SET zone = NULL")
        if writes_on:
            effects.add(tx, "credit")

    timers.set(1, after=0)
    with pytest.raises(ElasticpyError, match="midway"):
        run_timers(app_of(timers, handler), "job")
    assert (effects.all(), timers.get(1).failed) == ([], True)


@on_sqlite
def test_a_handler_that_commits_out_of_sight_is_not_called_again(timers, effects):
    def handler(ctx, timer, tx):
        effects.add(tx, 1)
        effects.add(tx, 2)
        tx.connection.executescript("SELECT 1")

    timers.set(1, after=0)
    with pytest.raises(Fail, match="executescript"):
        run_timers(app_of(timers, handler), "job")
    assert (effects.all(), timers.get(1).failed) == (["1", "2"], True)


@on_sqlite
def test_a_rollback_by_sqlite_that_passes_through_a_savepoint_is_retried(timers, effects):
    def handler(ctx, timer, tx):
        with tx.begin_nested():
            effects.add(tx, timer.attempt)
            if timer.attempt == 1:
                tx.execute(sa.text("UPDATE OR ROLLBACK elasticpy_timers SET zone = NULL"))

    timers.set(1, after=0)
    run_timers(app_of(timers, handler), "job")
    assert effects.all() == ["2"]


@on_sqlite
def test_django_writes_nothing_once_sqlite_has_rolled_back(django):
    def handler(ctx, timer, tx):
        django.orders.create(id=1)
        with suppress(IntegrityError):
            tx.cursor().execute("UPDATE OR ROLLBACK elasticpy_timers SET zone = NULL")
        django.orders.create(id=2)

    timers = Timers("job", django.alias)
    timers.set(1, after=0)
    run_timers(app_of(timers, handler), "job", check=False)
    assert (django.orders.count(), timers.get(1).failed) == (0, True)


@pytest.mark.parametrize(
    ("database_url", "each"),
    [("sqlite", 2), ("postgres", 2), ("mysql", 6)],
    indirect=["database_url"],
)
def test_a_timer_costs_few_statements(timers, engine, each):
    def cost(count):
        timers.set_many(range(count), after=0)
        sent.clear()
        run_shard(app_of(timers, lambda ctx, timer, tx: None), "job")
        return len(sent)

    sent = []
    sa.event.listen(engine, "before_cursor_execute", lambda *call: sent.append(call[2]))
    assert cost(11) - cost(1) == 10 * each


@pytest.mark.parametrize("end", ["commit", "rollback", "COMMIT"])
def test_a_handler_that_ends_the_transaction_itself_fails(timers, effects, end):
    def handler(ctx, timer, tx):
        effects.add(tx, timer.key)
        tx.execute(sa.text(end)) if end.isupper() else getattr(tx, end)()

    timers.set(1, after=0)
    run_timers(app_of(timers, handler), "job", check=False)
    assert (effects.all(), timers.get(1).failed) == ([], True)


def test_an_engine_that_autocommits_is_refused(engine):
    timers = Timers("job", engine.execution_options(isolation_level="AUTOCOMMIT"))
    timers.set(1, after=0)
    with pytest.raises(ConfigError, match="autocommit"):
        run_timers(app_of(timers, lambda ctx, timer, tx: None), "job")


@on_servers
def test_the_database_frees_the_rows_that_a_frozen_handler_holds(timers, engine, effects):
    def frozen(ctx, timer, tx):
        tx.execute(sa.text("UPDATE effects SET what = 'frozen'"))
        with engine.begin() as peer:
            peer.execute(sa.text("UPDATE effects SET what = 'peer'"))

    with engine.begin() as tx:
        effects.add(tx, "order")
    timers.set(1, after=0)
    with pytest.raises(ElasticpyError, match="raise the job's idle"):
        run_timers(app_of(timers, frozen, idle=1, retries=0), "job")
    assert (effects.all(), timers.get(1).failed) == (["peer"], False)


@on_servers
def test_a_worker_whose_clock_is_ahead_runs_nothing_early(timers, monkeypatch):
    timers.set(1, after="1h")
    ahead = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: ahead)
    run_shard(app_of(timers, lambda ctx, timer, tx: None), "job", at=LATER)
    assert timers.get(1)


def test_an_async_handler_commits_with_its_timer(async_url, timers, effects):
    async def handler(ctx, timer, tx):
        await effects.add(tx, timer.key)
        await asyncio.sleep(0)
        if timer.key == 2:
            raise ValueError
        await theirs.aset(1, at=LATER, tx=tx)

    theirs = Timers("job", create_async_engine(async_url, poolclass=sa.NullPool))
    timers.set_many([1, 2], after=0)
    run_timers(app_of(theirs, handler), "job", check=False)
    assert (effects.all(), timers.get(1).due, timers.get(2).failed) == (["1"], LATER, True)
    with pytest.raises(ConfigError, match="async engine"):
        app_of(timers, handler)


@on_postgres
@pytest.mark.parametrize("level", ["READ COMMITTED", "SERIALIZABLE"])
def test_asyncpg_is_sent_the_types_that_it_insists_on(async_url, timers, effects, level):
    async def handler(ctx, timer, tx):
        if timer.attempt == 1:
            raise ValueError
        await effects.add(tx, timer.key)
        await theirs.aset(1, after="1h", tx=tx)

    url = async_url.set(drivername="postgresql+asyncpg")
    theirs = Timers("job", create_async_engine(url, isolation_level=level, poolclass=sa.NullPool))
    timers.set(1, after=0)
    run_timers(app_of(theirs, handler), "job", at=LATER)
    assert (effects.all(), timers.get(1).due.hour) == (["1"], 11)


def test_djangos_models_commit_with_the_timer(django):
    def handler(ctx, timer, tx):
        django.orders.create(id=timer.key)
        if timer.key == 2:
            raise ValueError

    timers = Timers("job", django.alias)
    timers.set_many([1, 2], after=0)
    run_timers(app_of(timers, handler), "job", check=False)
    assert [order.id for order in django.orders.all()] == [1]
    assert [(each.key, each.attempt) for each in timers.list("failed")] == [(2, 5)]


@on_sqlite
def test_a_row_of_a_later_format_is_left_as_it_is_and_holds_up_no_other(timers, effects):
    timers.set(1, at="2020-01-01T00:00Z")
    timers.set(2, after=0)
    with effects.engine.begin() as tx:
        tx.execute(sa.text("UPDATE elasticpy_timers SET format = 2 WHERE timer_key = '1'"))
    with pytest.raises(ElasticpyError, match="format 2"):
        run_timers(app_of(timers, lambda ctx, timer, tx: effects.add(tx, timer.key)), "job")
    assert (effects.all(), timers.count().due) == (["2"], 1)


@on_sqlite
def test_a_handler_that_closes_tx_is_told_so(timers, effects):
    def handler(ctx, timer, tx):
        with tx:
            effects.add(tx, timer.key)

    timers.set(1, after=0)
    with pytest.raises(Fail, match="timer 1 closed tx"):
        run_timers(app_of(timers, handler), "job")
    assert (timers.get(1).failed, timers.get(1).attempt, effects.all()) == (True, 2, [])


def assert_only_the_timer_that_closes_tx_fails(app, timers):
    timers.set(1, at="2020-01-01T00:00Z")
    timers.set(2, after=0)
    assert [each.key for each in run_timers(app, "job", check=False)] == [2]
    (left,) = timers.list()
    assert (left.failed, left.attempt, "timer 1 closed tx" in left.error) == (True, 2, True)


def test_a_handler_that_closes_tx_fails_at_once_and_holds_up_no_other(timers, effects):
    def handler(ctx, timer, tx):
        effects.add(tx, timer.key)
        if timer.key == 1:
            tx.close()

    assert_only_the_timer_that_closes_tx_fails(app_of(timers, handler), timers)
    assert (effects.all(), effects.engine.pool.checkedout()) == (["2"], 0)


def test_an_async_handler_that_closes_tx_fails_at_once(async_url, timers, effects):
    async def handler(ctx, timer, tx):
        await effects.add(tx, timer.key)
        if timer.key == 1:
            await tx.close()

    theirs = Timers("job", create_async_engine(async_url, poolclass=sa.NullPool))
    assert_only_the_timer_that_closes_tx_fails(app_of(theirs, handler), timers)
    assert effects.all() == ["2"]


def test_a_django_handler_that_closes_tx_fails_at_once(django):
    def handler(ctx, timer, tx):
        django.orders.create(id=timer.key)
        if timer.key == 1:
            tx.close()

    timers = Timers("job", django.alias)
    assert_only_the_timer_that_closes_tx_fails(app_of(timers, handler), timers)
    assert [order.id for order in django.orders.all()] == [2]


@on_sqlite
def test_a_handler_that_rolls_back_and_then_cancels_itself_loses_no_timer(timers):
    def handler(ctx, timer, tx):
        tx.rollback()
        timers.cancel(timer.key, tx=tx)

    timers.set(1, after=0)
    assert run_timers(app_of(timers, handler, retries=0), "job", check=False) == []
    assert timers.get(1).failed


@on_sqlite
def test_a_timer_whose_handler_never_begins_fails_and_is_kept(timers, database_url):
    def lazy():
        yield

    async def unawaited():
        pass

    def plain(ctx, timer, tx):
        return lazy() if timer.key == "lazy" else unawaited()

    async def awaited(ctx, timer, tx):
        return plain(ctx, timer, tx)

    url = sa.make_url(database_url).set(drivername="sqlite+aiosqlite")
    on_a_loop = Timers("job", create_async_engine(url, poolclass=sa.NullPool))
    for app in (app_of(timers, plain), app_of(on_a_loop, awaited)):
        for key in ("lazy", "unawaited"):
            timers.set(key, after=0)
            with pytest.raises(Fail, match="never ran"):
                run_timers(app, "job")
            assert timers.get(key).failed
