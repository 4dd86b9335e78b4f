import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Session

from elasticpy import Cancelled, ConfigError, ElasticpyError, Fail
from elasticpy.core.attempt import Cause
from elasticpy.data import Superseded, fence_schema, fenced
from elasticpy.errors import AlreadyComplete
from tests.data.attempts import (
    DAY,
    FIRE,
    attempt,
    orders,
    refund,
    refunded,
    refunds,
    resumes_from,
    stock,
    write,
)

on_servers = pytest.mark.parametrize("database_url", ["postgres", "mariadb"], indirect=True)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __table__ = orders


@pytest.fixture(autouse=True)
def _tables(request):
    if "engine" in request.fixturenames:
        stock(request.getfixturevalue("engine"))


def test_an_attempt_is_refused_once_a_successor_has_entered_even_if_it_rolled_back(engine):
    old = attempt(10)
    write(old, engine, 1)
    with pytest.raises(ZeroDivisionError), fenced(attempt(11), engine):
        raise ZeroDivisionError
    for stale in (old, attempt(9)):
        with pytest.raises(Superseded):
            write(stale, engine, 2)
    assert refunded(engine) == [1]


def test_a_lower_total_shuts_out_the_shards_that_it_lacks(engine):
    old = attempt(10, shard=2)
    write(old, engine, 1)
    write(attempt(21, total=2, epoch=20, fire=FIRE + 1), engine, 2)
    for stale in (old, attempt(11, shard=1)):
        with pytest.raises(Superseded):
            write(stale, engine, 3)
    write(attempt(31, shard=2, epoch=30, fire=FIRE + 2), engine, 4)
    assert refunded(engine) == [1, 2, 4]


def test_a_rebuilt_registry_wins_with_low_tokens(engine):
    old = attempt(9000, epoch=8000)
    write(old, engine, 1)
    write(attempt(5, birth=2, epoch=3, fire=FIRE + 1), engine, 2)
    for stale in (old, attempt(9001, epoch=8000, shard=1)):
        with pytest.raises(Superseded):
            write(stale, engine, 3)
    assert refunded(engine) == [1, 2]


def test_jobs_and_namespaces_are_fenced_apart(engine):
    write(attempt(100), engine, 1, final=True)
    write(attempt(1, job="Refund"), engine, 2)
    write(attempt(1, job="退" * 200, namespace="款" * 200, request="f" * 32), engine, 3)
    assert refunded(engine) == [1, 2, 3]


def test_a_lease_that_ends_inside_the_block_commits_nothing(engine):
    ctx = attempt(1)
    with pytest.raises(Cancelled), fenced(ctx, engine) as tx:
        refund(tx, 1)
        ctx._link.stop = Cause.LEASE
    assert refunded(engine) == []


def test_work_and_checkpoint_commit_together_or_not_at_all(engine):
    ctx = attempt(1)
    write(ctx, engine, 1)
    with pytest.raises(ZeroDivisionError), fenced(ctx, engine) as tx:
        refund(tx, 2)
        ctx.checkpoint(2)
        raise ZeroDivisionError
    with pytest.raises(Fail, match="commit"), fenced(ctx, engine) as tx:
        refund(tx, 3)
        tx.commit()
    assert (refunded(engine), resumes_from(attempt(2), engine)) == ([1], 1)


def test_the_largest_checkpoint_is_kept_whole(engine):
    ctx, state = attempt(1), "😀\0" + "x" * (64 * 1024 - 12)
    with fenced(ctx, engine):
        ctx.checkpoint(state)
    assert resumes_from(attempt(2), engine) == state


def test_a_rerun_knows_its_progress_after_other_runs_came_between(engine):
    write(attempt(1), engine, 1)
    write(attempt(2, fire=FIRE + DAY), engine, 2, final=True)
    write(attempt(3, request="abc"), engine, 3, final=True)
    assert resumes_from(attempt(4), engine) == 1
    with pytest.raises(AlreadyComplete):
        write(attempt(5, fire=FIRE + DAY), engine, 2)
    assert refunded(engine) == [1, 2, 3]


def test_a_block_after_the_attempts_own_final_one_fails_rather_than_skip_its_work(engine):
    ctx = attempt(1)
    write(ctx, engine, 1, final=True)
    for _ in range(2):
        with pytest.raises(Fail, match="final=True"):
            write(ctx, engine, 2, final=True)
    assert refunded(engine) == [1]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("facts", [{}, {"fence": None}], ids=["worker", "static shard"])
def test_a_block_that_sqlite_rolled_back_midway_commits_nothing(engine, facts):
    with (
        pytest.raises(ElasticpyError, match="rolled"),
        fenced(attempt(1, **facts), engine, final=True) as tx,
    ):
        refund(tx, 1)
        with pytest.raises(sa.exc.IntegrityError):
            tx.exec_driver_sql("INSERT OR ROLLBACK INTO orders VALUES (1), (1)")
        refund(tx, 2)
    write(attempt(2), engine, 3)
    assert refunded(engine) == [3]


def test_a_static_shards_block_that_begins_with_a_savepoint_is_one_transaction(engine):
    for order in (1, 2):
        with suppress(LookupError), fenced(attempt(1, fence=None), engine) as tx:
            with tx.begin_nested():
                refund(tx, order)
            if order == 1:
                raise LookupError
    assert refunded(engine) == [2]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_commit_through_sqlites_driver_fails_a_block_for_good_but_not_a_static_one(engine):
    def work(ctx, first):
        with fenced(ctx, engine) as tx:
            refund(tx, first)
            refund(tx, first + 1)
            tx.connection.executescript("SELECT 1")

    work(attempt(1, fence=None), 1)
    with pytest.raises(Fail, match="executescript"):
        work(attempt(1), 3)
    assert refunded(engine) == [1, 2, 3, 4]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_django_writes_nothing_outside_the_fence_once_sqlite_has_rolled_back(django):
    from django.db import IntegrityError

    with pytest.raises(ElasticpyError, match="rolled"), fenced(attempt(1), django.alias) as tx:
        with pytest.raises(IntegrityError):
            tx.cursor().execute("UPDATE OR ROLLBACK elasticpy_fence_shards SET token = NULL")
        django.orders.create(id=1)
    assert not django.orders.count()


def test_old_runs_are_pruned_and_their_rerun_is_refused_rather_than_repeated(engine):
    write(attempt(1), engine, 1, final=True)
    write(attempt(2, fire=FIRE + 31 * DAY), engine, 2)
    with engine.connect() as connection:
        assert connection.scalar(sa.text("SELECT COUNT(*) FROM elasticpy_fence_runs")) == 1
    with pytest.raises(Fail, match="elasticpy trigger"):
        write(attempt(3), engine, 1)
    write(attempt(4, request="asked"), engine, 3)
    assert refunded(engine) == [1, 2, 3]


def test_shards_that_start_together_on_an_empty_database_all_get_in(engine):
    together = threading.Barrier(6)

    def run(shard):
        for epoch in (1, 2):
            together.wait(60)
            write(attempt(epoch, shard=shard, total=6, epoch=epoch), engine, shard)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run, range(6)))
    assert refunded(engine) == sorted([*range(6)] * 2)


@on_servers
def test_an_open_block_holds_up_no_other_shard(engine):
    with fenced(attempt(1, shard=1), engine, idle=600) as tx:
        refund(tx, 1)
        write(attempt(1, shard=0), engine, 0)
        write(attempt(1, shard=2), engine, 2)
    assert refunded(engine) == [0, 1, 2]


@on_servers
@pytest.mark.parametrize(("rows", "heir"), [(1, {}), (5, {}), (5, {"shard": 1, "epoch": 2})])
def test_a_block_that_is_stuck_is_ended_for_its_successor(engine, rows, heir):
    with pytest.raises(sa.exc.DBAPIError), fenced(attempt(1), engine, idle=1) as tx:
        # For several rows psycopg uses a pipeline, after which PostgreSQL's timer may not run.
        tx.execute(sa.insert(refunds), [{"order_id": 1}] * rows)
        write(attempt(2, **heir), engine, 2, idle=1)
    assert refunded(engine) == [2]


def test_mariadb_gets_its_connection_back_as_it_was_and_no_commit_slips_by(mariadb_url):
    engine = sa.create_engine(mariadb_url, pool_size=1, max_overflow=0)
    stock(engine)
    settings = sa.text("SELECT @@wait_timeout, @@innodb_lock_wait_timeout")
    with engine.connect() as connection:
        before = connection.execute(settings).one()
    with pytest.raises(sa.exc.DBAPIError), fenced(attempt(1), Session(engine)) as session:
        # As the server does after a deadlock, which this handler has swallowed.
        session.connection().connection.rollback()
        refund(session, 1)
    with engine.connect() as connection:
        assert connection.execute(settings).one() == before
    assert refunded(engine) == []
    engine.dispose()


def test_a_session_or_a_connection_is_fenced(engine):
    old = attempt(1)
    with Session(engine) as session, engine.connect() as connection:
        with fenced(old, session):
            session.add(Order(id=1))
        with pytest.raises(Cancelled), fenced(old, session):
            session.add(Order(id=2))
            session.flush()
            old._link.stop = Cause.LEASE
        write(attempt(3), connection, 1)
        with pytest.raises(Superseded):
            write(attempt(2), session, 2)
        assert session.scalars(sa.select(Order.id)).all() == [1]
        with pytest.raises(ConfigError, match="already in a transaction"):
            write(attempt(4), session, 3)
    assert refunded(engine) == [1]


@pytest.mark.parametrize(
    "through", [lambda engine: engine, AsyncSession], ids=["engine", "session"]
)
def test_async_engines_and_sessions_are_fenced(engine, async_url, through):
    async def awrite(ctx, database, order_id, error=None):
        async with fenced(ctx, database) as tx:
            found = ctx.resume_from
            await refund(tx, order_id)
            await ctx.acheckpoint(order_id)
            if error:
                raise error
        return found

    async def main():
        made = create_async_engine(async_url)
        database, old = through(made), attempt(1)
        await awrite(old, database, 1)
        with pytest.raises(asyncio.CancelledError):
            await awrite(old, database, 2, asyncio.CancelledError)
        assert await awrite(attempt(2), database, 3) == 1
        with pytest.raises(Superseded):
            await awrite(old, database, 4)
        with pytest.raises(ConfigError, match="async with"):
            write(old, database, 5)
        await made.dispose()

    asyncio.run(main())
    assert refunded(engine) == [1, 3]


def test_django_writes_are_inside_the_fence(django):
    from django.db import transaction

    old = attempt(1)
    with fenced(old, django.alias):
        django.orders.create(id=1)
        old.checkpoint("100%")
    new = attempt(2)
    with pytest.raises(Cancelled), fenced(new, django.alias):
        assert new.resume_from == "100%"
        django.orders.create(id=2)
        new._link.stop = Cause.LEASE
    with pytest.raises(Superseded), fenced(old, django.alias):
        django.orders.create(id=3)
    with pytest.raises(ConfigError, match="atomic"), transaction.atomic(django.alias):
        resumes_from(attempt(3), django.alias)
    assert [order.id for order in django.orders] == [1]


def test_an_engine_that_autocommits_is_refused(engine):
    with pytest.raises(ConfigError, match="AUTOCOMMIT"):
        write(attempt(1), engine.execution_options(isolation_level="AUTOCOMMIT"), 1)
    assert refunded(engine) == []


def test_a_static_shard_gets_a_plain_transaction_and_no_tables(engine):
    ctx = attempt(0, fence=None)
    write(ctx, engine, 1)
    assert (refunded(engine), ctx.resume_from) == ([1], 1)
    assert set(sa.inspect(engine).get_table_names()) == {orders.name, refunds.name}


def test_a_later_format_is_refused(engine):
    write(attempt(1), engine, 1)
    with engine.begin() as tx:
        tx.execute(sa.text("UPDATE elasticpy_fence_jobs SET format = 2"))
    with pytest.raises(Fail, match="Upgrade"):
        write(attempt(2), engine, 2)


def test_a_user_who_may_not_create_tables_needs_only_the_documented_migration(postgres_url):
    owner, role = sa.create_engine(postgres_url), sa.make_url(postgres_url).database
    stock(owner)
    with owner.begin() as tx:
        tx.execute(sa.text(f"CREATE ROLE {role} LOGIN"))
    limited = sa.create_engine(owner.url.set(username=role))
    with pytest.raises(Fail, match="fence_schema"):
        write(attempt(1), limited, 1)
    with owner.begin() as tx:
        for statement in fence_schema("postgresql"):
            tx.execute(sa.text(statement))
        rights = "SELECT, INSERT, UPDATE, DELETE"
        tx.execute(sa.text(f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role}"))
    write(attempt(2), limited, 2)
    assert refunded(owner) == [2]
    owner.dispose()
    limited.dispose()
