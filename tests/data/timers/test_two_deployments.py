"""Two deployments that share a table. The second acts from inside the first's handler."""

from dataclasses import replace

import pytest
import sqlalchemy as sa
from structlog.testing import capture_logs

from elasticpy.data import Timers
from elasticpy.data.database.sqlalchemy import SqlAlchemyDatabase
from elasticpy.data.timers import sql
from elasticpy.data.timers.job import TimersJob
from elasticpy.data.timers.records import TimerInHand
from elasticpy.data.timers.table import TimerTable
from elasticpy.testing import run_shard, run_timers
from tests.data.timers.support import app_of, attempt_of, elsewhere, on_postgres, on_servers


def change_all(engine, assignments):
    with engine.begin() as tx:
        tx.execute(sa.text(f"UPDATE elasticpy_timers SET {assignments}"))


@on_servers
@pytest.mark.parametrize("interruptions", [0, 1, 2])
def test_a_timer_that_one_runs_is_left_alone_by_the_other(timers, engine, effects, interruptions):
    def first(ctx, timer, tx):
        change_all(engine, "run_at = due")  # The back-off of a try that was noted has passed.
        before = elsewhere(timers.get, "slow")
        elsewhere(run_shard, second, "job")
        assert elsewhere(timers.get, "slow") == before
        effects.add(tx, f"first: {timer.key}")

    second = app_of(timers, lambda ctx, timer, tx: effects.add(tx, f"second: {timer.key}"))
    timers.set("slow", at="2020-01-01T00:00Z")
    timers.set("next", after=0)
    # One version for all, as after a retry.
    change_all(engine, f"interruptions = {interruptions}, version = 7")
    run_shard(app_of(timers, first, retries=0), "job")
    assert (effects.all(), timers.list()) == (["first: slow", "second: next"], [])


@on_postgres
def test_a_serializable_timer_that_one_runs_is_left_alone_by_the_other(database_url, effects):
    def first(ctx, timer, tx):
        elsewhere(run_shard, app_of(timers, lambda ctx, timer, tx: effects.add(tx, 2)), "job")
        effects.add(tx, 1)

    engine = sa.create_engine(database_url, isolation_level="SERIALIZABLE", poolclass=sa.NullPool)
    (timers := Timers("job", engine)).set(1, after=0)
    run_shard(app_of(timers, first), "job")
    assert effects.all() == ["1"]


@on_postgres
def test_a_note_stays_if_the_other_has_begun_that_try(timers, engine, database_url):
    @sa.event.listens_for(engine, "before_cursor_execute")
    def race(connection, cursor, sql, values, *_):
        if "lock1" in values:  # Only the handler's transaction takes the marks too.
            other.execute(sa.text("SELECT pg_advisory_xact_lock(:lock0)"), values)

    timers.set(1, after=0)
    change_all(engine, "interruptions = 1")
    with sa.create_engine(database_url, poolclass=sa.NullPool).connect() as other:
        run_shard(app_of(timers, lambda ctx, timer, tx: None), "job")
    assert timers.get(1).attempt == 3


@on_servers
@pytest.mark.parametrize(("held", "attempt"), [(True, 2), (False, 1)])
def test_a_dead_runners_note_stays_if_the_other_has_begun_that_try(
    timers, database_url, held, attempt
):
    timers.set(1, after=0)
    own = sa.create_engine(database_url, poolclass=sa.NullPool)
    with own.begin() as tx:
        row = TimerTable(SqlAlchemyDatabase(tx, None), "job").get("1")
    change_all(own, "interruptions = 1")
    with own.connect() as other:
        if held:
            assert TimerTable(SqlAlchemyDatabase(other, None), "job").lock([row.identity])
        job = TimersJob(timers, lambda ctx, timer, tx: None)
        job.follow_up(attempt_of("job")[1], TimerInHand(row, 1, 0, begun=False))
    assert timers.get(1).attempt == attempt
    with own.begin() as tx:  # The worker has kept no lock on a connection of its pool.
        assert held or TimerTable(SqlAlchemyDatabase(tx, None), "job").lock([row.identity])


@on_servers
def test_a_run_that_finds_only_a_timer_which_another_holds_says_so(timers):
    def first(ctx, timer, tx):
        with capture_logs() as lines:
            elsewhere(run_shard, app_of(timers, lambda ctx, timer, tx: None), "job")
        said.extend((line["event"], line["key"]) for line in lines)

    said = []
    timers.set(1, after=0)
    run_shard(app_of(timers, first), "job")
    assert said == [("timer.waiting", "1")]


@on_servers
def test_a_worker_leaves_a_backlog_to_the_deployment_that_it_meets_in_it(timers, effects):
    def first(ctx, timer, tx):
        effects.add(tx, f"first: {timer.key}")
        if timer.key == 2:
            elsewhere(timers.set, 1, at="2020-01-01T00:00Z")
            elsewhere(second.execute, attempt_of("job")[1])

    second = TimersJob(timers, lambda ctx, timer, tx: effects.add(tx, f"second: {timer.key}"))
    timers.set(2, at="2021-01-01T00:00Z")
    timers.set(3, after=0)
    run_shard(app_of(timers, first), "job")
    assert effects.all() == ["first: 2", "first: 3", "second: 1"]


@on_postgres
@pytest.mark.parametrize("written", ["once", "again"])
def test_the_others_listing_voids_no_timers_end(timers, engine, written):
    def handler(ctx, timer, tx):
        assert TimerTable(SqlAlchemyDatabase(other, None), "job").due(0, 1, 10, 30_000)

    for _ in range(1 + (written == "again")):
        timers.set(1, after=0)
    with engine.connect() as other:
        assert len(run_timers(app_of(timers, handler), "job")) == 1


@on_postgres
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_timer_that_the_other_ends_just_before_our_lock_is_not_called(
    timers, database_url, level
):
    """These levels hold open the moment between a statement's snapshot and its lock."""
    engine = sa.create_engine(database_url, isolation_level=level, poolclass=sa.NullPool)

    @sa.event.listens_for(engine, "before_cursor_execute")
    def race(connection, cursor, sql, *_):
        if "advisory" in sql:
            cursor.execute("SELECT 1")
            elsewhere(run_timers, app_of(timers, lambda *_: calls.append("other")), "job")

    calls = []
    timers.set(1, after=0)
    run_shard(app_of(Timers("job", engine), lambda *_: calls.append("ours")), "job")
    assert calls == ["other"]


@on_servers
def test_a_django_timer_that_one_runs_is_left_alone_by_the_other(django):
    def first(ctx, timer, tx):
        elsewhere(second)
        django.orders.create(id=1)

    def second():
        from django.db import connections

        run_shard(app_of(timers, lambda ctx, timer, tx: django.orders.create(id=2)), "job")
        connections.close_all()

    timers = Timers("job", django.alias)
    timers.set(1, after=0)
    run_shard(app_of(timers, first), "job")
    assert [order.id for order in django.orders.all()] == [1]


@on_servers
def test_a_run_leaves_no_lock_on_a_connection_of_the_pool(timers, engine, database_url, effects):
    def interrupted(ctx, timer, tx):
        raise KeyboardInterrupt

    timers.set(1, after=0)
    with pytest.raises(KeyboardInterrupt):
        run_shard(app_of(timers, interrupted), "job")
    assert engine.pool.checkedin()
    theirs = Timers("job", sa.create_engine(database_url, poolclass=sa.NullPool))
    run_shard(app_of(theirs, lambda ctx, timer, tx: effects.add(tx, timer.key)), "job")
    assert effects.all() == ["1"]


@pytest.mark.parametrize("database_url", ["mariadb"], indirect=True)
def test_a_server_that_refuses_named_locks_still_runs_timers(timers, effects, monkeypatch):
    refusing = replace(sql.dialect_of("mysql"), try_lock="NO_SUCH({})")
    monkeypatch.setitem(sql._DIALECTS, "mysql", refusing)
    timers.set(1, after=0)
    run_shard(app_of(timers, lambda ctx, timer, tx: effects.add(tx, timer.key)), "job")
    assert effects.all() == ["1"]
