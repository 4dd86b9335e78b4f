"""The fence under the isolation levels, search paths, pools and statements that users bring."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import sqlalchemy as sa

from elasticpy import Fail
from elasticpy.data import Superseded, fenced
from tests.data.attempts import attempt, refund, refunded, resumes_from, stock, write
from tests.support.waiting import wait_until


def on(*databases):
    return pytest.mark.parametrize("database_url", databases, indirect=True)


@on("postgres", "mariadb", "mysql")
@pytest.mark.parametrize("level", ["SERIALIZABLE", "REPEATABLE READ"])
def test_shards_do_not_fail_or_hold_up_each_other_at_any_isolation_level(engine, level):
    stock(engine)
    strict, together = engine.execution_options(isolation_level=level), Barrier(4)

    def run(shard):
        for token in range(1, 4):
            ctx = attempt(token, shard=shard, total=4, epoch=token)
            for _ in range(2):
                with fenced(ctx, strict) as tx:
                    together.wait(20)
                    refund(tx, shard)
                    ctx.checkpoint(token)
            together.wait(20)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert refunded(engine) == sorted([*range(4)] * 6)


@on("postgres", "mariadb")
@pytest.mark.parametrize("level", ["SERIALIZABLE", "REPEATABLE READ"])
def test_a_successor_resumes_after_a_commit_that_it_waited_for(engine, level):
    strict = engine.execution_options(isolation_level=level)
    waiting = (
        "SELECT COUNT(*) FROM pg_locks WHERE NOT granted"
        if engine.name == "postgresql"
        else "SELECT COUNT(*) FROM information_schema.processlist "
        "WHERE db = DATABASE() AND info LIKE 'INSERT INTO elasticpy_fence_shards%'"
    )

    def waits():
        with engine.connect() as connection:
            return connection.scalar(sa.text(waiting))

    with ThreadPoolExecutor(1) as pool:
        with fenced(old := attempt(1), strict):
            old.checkpoint(7)
            resumed = pool.submit(resumes_from, attempt(2), strict)
            wait_until(waits, "the successor to wait for the shard's row")
        assert resumed.result() == 7


@on("sqlite")
def test_an_engine_with_execution_options_is_fenced(engine):
    stock(engine)
    write(attempt(1), engine.execution_options(logging_token="refunds"), 1)
    assert refunded(engine) == [1]


@on("postgres", "mariadb")
def test_a_block_keeps_the_users_level_and_a_listener_may_query_first(engine):
    stock(engine)
    strict = sa.create_engine(engine.url, isolation_level="SERIALIZABLE", poolclass=sa.NullPool)
    asked = "SHOW transaction_isolation" if engine.name == "postgresql" else "SELECT @@tx_isolation"
    with fenced(attempt(1), strict) as tx:
        assert tx.scalar(sa.text(asked)).upper() == "SERIALIZABLE"
    sa.event.listen(strict, "begin", lambda tx: tx.exec_driver_sql("SELECT * FROM refunds"))
    write(attempt(2), strict, 2)
    assert resumes_from(attempt(3), strict) == 2


@on("postgres")
@pytest.mark.parametrize(
    "move",
    [
        "SET LOCAL search_path = tenant",
        "SET search_path = tenant",
        "SELECT set_config('search_path', 'tenant', false)",
    ],
)
def test_a_block_may_change_the_search_path(engine, move):
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE SCHEMA tenant")
        connection.commit()
        ctx = attempt(1)
        for step in (1, 2):
            with fenced(ctx, connection) as tx:
                tx.exec_driver_sql(move)
                ctx.checkpoint(step)
        assert resumes_from(attempt(2), connection) == 2
    assert sa.inspect(engine).get_table_names("tenant") == []


@on("postgres")
def test_the_fences_schema_may_have_any_name(engine, django):
    from django.db import connections

    with engine.begin() as tx:
        tx.execute(sa.text('ALTER SCHEMA public RENAME TO "5% \\:a"'))
        tx.execute(sa.text(f'ALTER DATABASE {engine.url.database} SET search_path = "5% \\:a"'))
    engine.dispose()
    connections[django.alias].close()
    for token, database in ((1, engine), (3, django.alias)):
        with fenced(ctx := attempt(token), database):
            ctx.checkpoint(token)
        assert resumes_from(attempt(token + 1), database) == token


@on("mariadb", "mysql")
def test_a_block_may_use_another_database(engine):
    with engine.connect() as connection:
        with fenced(ctx := attempt(1), connection) as tx:
            tx.exec_driver_sql("USE mysql")
            ctx.checkpoint(1)
        assert resumes_from(attempt(2), connection) == 1


@on("sqlite", "postgres", "mariadb", "mysql")
def test_a_statement_that_would_end_the_transaction_is_never_sent(engine):
    stock(engine)
    statements = ["COMMIT", "rollback", "-- done\n/* really */ commit", "; COMMIT"]
    if engine.name == "postgresql":
        statements += ["DELETE FROM orders; COMMIT;", "SELECT 'a\\', $$'$$; -- it's done\nEND"]
    if engine.name == "mysql":
        statements += [
            *("CREATE TABLE IF NOT EXISTS refunds (n INT)", "TRUNCATE orders", "DROP TABLE orders"),
            *("/*!40000 ALTER TABLE orders DISABLE KEYS */", "LOCK TABLES orders WRITE", "BEGIN"),
            *("ANALYZE TABLE orders", "CREATE INDEX i ON refunds (order_id)"),
            *("SET autocommit = 1", "SET @a = 1, @@session.autocommit = ON"),
        ]
    for statement in statements:
        with pytest.raises(Fail, match="out of the block"), fenced(attempt(1), engine) as tx:
            refund(tx, 1)
            tx.exec_driver_sql(statement)
    with fenced(attempt(1), engine) as tx:
        tx.exec_driver_sql("CREATE TEMPORARY TABLE scratch (n INT)")
        nested = tx.begin_nested()
        refund(tx, 2)
        nested.rollback()
        refund(tx, 3)
    assert refunded(engine) == [3]


@on("sqlite", "postgres", "mariadb", "mysql")
def test_comments_are_read_as_the_database_reads_them(engine):
    stock(engine)
    hidden, harmless = ["/* a /* b */ COMMIT"], ["/* a /* b */ SELECT 1 -- */ COMMIT"]
    if engine.name == "postgresql":
        hidden = [
            *("/* a /* b */ */ COMMIT", "/*/* /**/ */ -- */ /*/ */ END", "-- a\rCOMMIT"),
            *("SELECT 1 /* /* */ it's */; COMMIT; SELECT ''", "SELECT '/*'; COMMIT"),
            *("SELECT 1 -- /*\n; COMMIT", "SELECT 1 -- a\r; COMMIT", "PREPARE/**/TRANSACTION 'a'"),
        ]
        harmless = [
            *("/* /* a */ COMMIT */ SELECT 1", "SELECT 1 /* /* a */ ; COMMIT */"),
            "SAVEPOINT a; ROLLBACK /* only */ TO a",
        ]
    if engine.name != "mysql":
        hidden.append("/*! a */ COMMIT")
        harmless.append("/*! COMMIT */ SELECT 1")
    for statement in hidden:
        with pytest.raises(Fail, match="was not sent"), fenced(attempt(1), engine) as tx:
            refund(tx, 1)
            tx.exec_driver_sql(statement)
    with fenced(attempt(1), engine) as tx:
        refund(tx, 2)
        for statement in harmless:
            tx.exec_driver_sql(statement).close()
    assert refunded(engine) == [2]


@on("postgres")
def test_only_a_real_semicolon_begins_another_statement(engine):
    stock(engine)
    with fenced(ctx := attempt(1), engine) as tx:
        tx.exec_driver_sql(
            "SELECT '; commit', E'\\'; commit' AS \"; end\" /* ; commit */; -- ; commit\n"
            "DO $do$ BEGIN PERFORM 1; END $do$; INSERT INTO refunds VALUES (1);"
            "CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT 1; END; SET search_path = none"
        )
        ctx.checkpoint(1)
    assert resumes_from(attempt(2), engine) == 1
    assert refunded(engine) == [1]


@on("mariadb")
def test_a_later_statement_of_a_string_that_commits_fails_the_run_with_no_retry(engine):
    from pymysql.constants.CLIENT import MULTI_STATEMENTS

    stock(engine)
    several = sa.create_engine(
        engine.url, connect_args={"client_flag": MULTI_STATEMENTS}, poolclass=sa.NullPool
    )
    with pytest.raises(Fail, match="may be stored"), fenced(attempt(1), several) as tx:
        tx.exec_driver_sql("INSERT INTO refunds VALUES (1); TRUNCATE orders")


@on("mysql")
def test_ddl_through_django_is_never_sent(django):
    with pytest.raises(Fail, match="TRUNCATE"), fenced(attempt(1), django.alias) as tx:
        django.orders.create(id=1)
        tx.cursor().execute("TRUNCATE guards_refund")
    assert not django.orders.exists()


@on("mariadb", "mysql")
@pytest.mark.parametrize("then_fails", [False, True])
def test_a_procedure_that_commits_fails_the_run_with_no_retry(engine, then_fails):
    stock(engine)
    with engine.begin() as tx:
        tx.exec_driver_sql("CREATE PROCEDURE tidy() TRUNCATE orders")
        tx.exec_driver_sql("CREATE PROCEDURE harmless() DELETE FROM orders")
    with pytest.raises(TimeoutError), fenced(attempt(1), engine) as tx:
        tx.exec_driver_sql("CALL harmless()")
        raise TimeoutError
    with pytest.raises(Fail, match="may be stored"), fenced(attempt(1), engine) as tx:
        tx.exec_driver_sql("CALL tidy()")
        if then_fails:
            raise TimeoutError


@on("pgbouncer")
def test_the_fence_works_through_a_pool_in_transaction_mode(database_url):
    engine = sa.create_engine(database_url, connect_args={"prepare_threshold": None})
    stock(engine)
    old = attempt(1)
    for order_id in range(10):
        write(old, engine, order_id)
    assert resumes_from(attempt(2), engine) == 9
    with pytest.raises(Superseded):
        write(old, engine, 10)
    assert refunded(engine) == [*range(10)]
    engine.dispose()
