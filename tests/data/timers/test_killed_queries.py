"""A query goes on when its run is stopped or its process is killed, unless something ends it."""

import os
import signal
import sys
import threading
import uuid
from contextlib import suppress
from itertools import product
from multiprocessing import Pipe

import pytest
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.ext.asyncio import create_async_engine
from structlog.testing import capture_logs

from elasticpy import Cancelled, ElasticpyError, ShardContext
from elasticpy.core.attempt import Cause, Facts, Fence
from elasticpy.core.job.config import parse_config
from elasticpy.data import Timers
from elasticpy.data.database.sqlalchemy import SqlAlchemyDatabase
from elasticpy.data.timers import cutoff
from elasticpy.data.timers.job import TimersJob
from elasticpy.data.timers.records import TimerInHand
from elasticpy.data.timers.table import TimerTable
from elasticpy.execution.processes.runner import RunnerLink
from elasticpy.testing import run_shard
from tests.data.timers.endless import ENDLESS, UNDER_WAY
from tests.data.timers.support import (
    app_of,
    attempt_of,
    elsewhere,
    everywhere,
    on_postgres,
    on_servers,
    run_command,
)
from tests.support.waiting import wait_until

_SELL = "UPDATE stock SET sold = sold + 1"


@pytest.fixture
def ask(cluster, database_url, engine, monkeypatch):
    monkeypatch.setenv("TIMERS_URL", database_url)
    # As on a PostgreSQL that does not notice by itself that a client has gone.
    monkeypatch.setenv("PGOPTIONS", "-c client_connection_check_interval=1h")
    cluster.use("tests.data.timers.jobs")
    with engine.begin() as tx:
        tx.execute(sa.text("CREATE TABLE stock (sold INTEGER)"))
        tx.execute(sa.text("INSERT INTO stock VALUES (0)"))

    def ask(sql):
        with engine.connect() as connection:
            return connection.scalar(sa.text(sql))

    return ask


@pytest.fixture
def job():
    return "stalling"


@pytest.fixture
def timers(engine, job):
    timers = Timers(job, engine)
    timers.set("slow", at="2020-01-01T00:00Z")
    timers.set_many([1, 2, 3], after=0)
    return timers


@pytest.fixture
def stalled(cluster, engine, ask, timers):
    """A worker whose handler is in an endless query, and holds the row that all timers need."""
    worker = cluster.start("--job", timers.name, "--grace", "100ms", session_timeout=4)
    wait_until(lambda: ask(UNDER_WAY[engine.dialect.name]))
    return worker


@pytest.mark.parametrize(
    ("database_url", "job"),
    [
        *product(["postgres", "mariadb", "mysql"], ["querying", "queryingInThread"]),
        ("sqlite", "querying"),
    ],
    indirect=["database_url"],
)
def test_the_locks_of_a_timer_that_timed_out_hold_up_no_other(cluster, ask, timers):
    cluster.start("--job", timers.name)
    wait_until(lambda: not timers.list("waiting"))
    assert [(each.key, each.error) for each in timers.list()] == [("slow", "timed out after 2s")]
    assert ask("SELECT sold FROM stock") == 3


@on_servers
@pytest.mark.parametrize("job", ["queryingInThread"])
def test_the_run_command_leaves_no_query_that_timed_out(ask, timers, tmp_path):
    assert (run_command(timers.name, tmp_path), timers.get("slow").error) == (
        1,
        "timed out after 2s",
    )
    timers.cancel("slow")
    run_shard(app_of(timers, lambda ctx, timer, tx: tx.execute(sa.text(_SELL))), timers.name)
    assert ask("SELECT sold FROM stock") == 3


@on_postgres
@pytest.mark.parametrize("job", ["stallingTooLong"])
def test_the_run_command_goes_on_after_a_timeout_and_still_fails(ask, timers, tmp_path):
    assert run_command(timers.name, tmp_path) == 1
    assert ask("SELECT sold FROM stock") >= 3


@on_servers
def test_a_thread_that_hangs_past_its_timeout_loses_its_locks(engine, ask):
    def handler(ctx, timer, tx):
        tx.execute(sa.text(_SELL))
        attempt.cancel(Cause.TIMEOUT)
        seen.append(ask("SELECT sold FROM stock FOR UPDATE"))

    seen, timers = [], Timers("job", engine)
    attempt, ctx = attempt_of("job", timeout=1000)
    timers.set(1, after=0)
    with pytest.raises(Cancelled):
        TimersJob(timers, handler).execute(ctx)
    assert (seen, timers.get(1).error) == ([0], "timed out after 1s")


@on_servers
def test_a_django_handler_is_woken_from_its_query(django):
    def handler(ctx, timer, tx):
        django.orders.create(id=1)
        attempt.cancel(Cause.TIMEOUT)
        tx.cursor().execute(ENDLESS[tx.vendor])

    timers = Timers("job", django.alias)
    attempt, ctx = attempt_of("job", timeout=1000)
    timers.set(1, after=0)
    with pytest.raises(Cancelled):
        TimersJob(timers, handler).execute(ctx)
    assert (timers.get(1).error, django.orders.count()) == ("timed out after 1s", 0)


@on_postgres
def test_a_spare_connection_that_has_gone_stale_is_replaced(engine, database_url, ask):
    def handler(ctx, timer, tx):
        with own.connect() as spare:
            pid = spare.scalar(sa.text("SELECT pg_backend_pid()"))
        assert ask(f"SELECT pg_terminate_backend({pid}, 30000)")
        attempt.cancel(Cause.TIMEOUT)
        tx.execute(sa.text(ENDLESS["postgresql"]))

    timers = Timers("job", own := sa.create_engine(database_url))
    attempt, ctx = attempt_of("job", timeout=1000)
    timers.set(1, after=0)
    with pytest.raises(Cancelled):
        TimersJob(timers, handler).execute(ctx)
    assert timers.get(1).error == "timed out after 1s"
    own.dispose()


@on_postgres
def test_a_pooler_that_does_not_serve_the_spare_is_told_of_and_holds_up_no_handler(
    database_url, monkeypatch
):
    monkeypatch.setattr(cutoff, "_COMPLAIN_AFTER", 0.01)

    def handler(ctx, timer, tx):
        attempt.cancel(Cause.TIMEOUT)
        queued.wait(60)
        wait_until(lambda: lines)

    def queue(*call):
        if "pg_locks" in call[2]:
            queued.set()
            waited_out.append(not served.wait(60))

    engine = sa.create_engine(database_url, poolclass=sa.NullPool)
    sa.event.listen(engine, "before_cursor_execute", queue)
    timers, queued, served = Timers("job", engine), threading.Event(), threading.Event()
    waited_out = []
    attempt, ctx = attempt_of("job", timeout=1000)
    timers.set(1, after=0)
    with capture_logs() as lines, pytest.raises(Cancelled):
        TimersJob(timers, handler).execute(ctx)
    assert (queued.is_set(), waited_out, lines[0]["event"]) == (True, [], "timer.query_left")
    served.set()
    assert timers.get(1).error == "timed out after 1s"


@on_postgres
@pytest.mark.parametrize("waits_at", ["SET version = %(next)s", "idle_in_transaction"])
def test_a_run_that_times_out_before_the_handler_leaves_no_note(engine, waits_at):
    @sa.event.listens_for(engine, "before_cursor_execute")
    def wait(connection, cursor, sql, *_):
        sent.append(sql)
        if waits_at in sql and any("advisory" in each for each in sent):
            attempt.cancel(Cause.TIMEOUT)

    sent, timers = [], Timers("job", engine)
    attempt, ctx = attempt_of("job", timeout=1000)
    timers.set(1, at="2020-01-01T00:00Z")
    with engine.begin() as tx:
        tx.execute(sa.text("UPDATE elasticpy_timers SET interruptions = 1"))
    before = timers.get(1)
    with pytest.raises(Cancelled):
        TimersJob(timers, lambda ctx, timer, tx: None).execute(ctx)
    assert timers.get(1) == before


@on_postgres
@pytest.mark.parametrize("job", ["crowded"])
def test_a_runner_that_is_killed_before_the_handler_leaves_no_note(cluster, ask, timers):
    worker = cluster.start("--job", "crowded")
    wait_until((cluster.folder / "queued").exists)
    cluster.cli("pause", "crowded")
    worker.wait_for("run.failed")
    wait_until(lambda: timers.get("slow").error is None)
    assert (timers.get("slow").attempt, timers.get("slow").next_run.year) == (1, 2020)


@on_postgres
def test_a_pool_with_none_to_spare_is_told_of(database_url):
    def handler(ctx, timer, tx):
        attempt.cancel(Cause.TIMEOUT)
        wait_until(lambda: lines)

    engine = sa.create_engine(database_url, pool_size=1, max_overflow=0, pool_timeout=0.01)
    timers = Timers("job", engine)
    attempt, ctx = attempt_of("job", timeout=1000)
    timers.set(1, after=0)
    with capture_logs() as lines, pytest.raises(Cancelled):
        TimersJob(timers, handler).execute(ctx)
    assert (lines[0]["event"], timers.get(1).error) == ("timer.query_left", "timed out after 1s")
    engine.dispose()


@on_postgres
@pytest.mark.parametrize("job", ["stallingInThread"])
@pytest.mark.skipif(sys.platform != "linux", reason="PostgreSQL is asked to on Linux only")
def test_postgres_ends_a_killed_workers_query_with_no_help(cluster, ask, timers):
    worker = cluster.start("--job", timers.name, env={"PGOPTIONS": ""})
    wait_until(lambda: ask(UNDER_WAY["postgresql"]))
    worker.kill()
    assert ask("SELECT sold FROM stock FOR UPDATE") == 0


@on_servers
@pytest.mark.parametrize(
    ("job", "how"),
    [*product(["stalling", "stallingInThread"], ["cancel", "grace"]), ("stalling", "crash")],
)
def test_a_worker_ends_the_query_of_a_stopped_run_though_no_run_follows(
    cluster, engine, ask, timers, stalled, how
):
    cluster.cli("pause", timers.name)
    if how == "cancel":
        cluster.cli("cancel", timers.name)
    elif how == "grace":
        stalled.stop()
    else:
        os.kill(int((cluster.folder / "runner").read_text()), signal.SIGKILL)
        assert stalled.wait_for("run.failed")["reason"].endswith('while timer "slow" ran')
    wait_until(lambda: not ask(UNDER_WAY[engine.dialect.name]))
    assert ask("SELECT sold FROM stock FOR UPDATE") == 0
    assert (timers.count().waiting, timers.get("slow").attempt) == (4, 2)


@on_servers
@pytest.mark.parametrize("job", ["stalling", "stallingInThread"])
@pytest.mark.parametrize("how", ["kill", "freeze"])
def test_the_next_owner_ends_the_query_that_a_lost_worker_left(cluster, ask, timers, stalled, how):
    getattr(stalled, how)()
    heir = cluster.start("--job", timers.name)
    wait_until(lambda: not timers.list())
    assert ask("SELECT sold FROM stock") == 4
    assert not heir.events("timer.failed")


@on_servers
def test_the_query_of_a_task_that_timed_out_is_ended(hosted, async_url, engine, ask):
    async def handler(ctx, timer, tx):
        await tx.execute(sa.text(_SELL))
        await theirs.aset(timer.key, after="1h", tx=tx)
        await tx.execute(sa.text(ENDLESS[engine.dialect.name]))

    theirs = Timers("job", create_async_engine(async_url, poolclass=sa.NullPool))
    Timers("job", engine).set(1, after=0)
    hosted.start(app_of(theirs, handler, timeout="4s", retries=0))
    hosted.wait_for("run.failed")
    assert [each.error for each in Timers("job", engine).list("failed")] == ["timed out after 4s"]
    assert ask("SELECT sold FROM stock FOR UPDATE NOWAIT") == 0


@everywhere
@pytest.mark.parametrize("next_try_has_begun", [False, True])
def test_a_timeout_that_is_recorded_late_voids_no_later_try(engine, next_try_has_begun):
    def follow_up():
        attempt, ctx = attempt_of("job", timeout=1000)
        attempt.cancel(Cause.TIMEOUT)
        attempt.cause()
        TimersJob(timers, handler).follow_up(ctx, left)

    def handler(ctx, timer, tx):
        elsewhere(follow_up)

    timers = Timers("job", engine)
    timers.set(1, after=0)
    with engine.begin() as tx:
        tx.execute(sa.text("UPDATE elasticpy_timers SET interruptions = 1"))
        left = TimerInHand(TimerTable(SqlAlchemyDatabase(tx, None), "job").get("1"), 1, 0)
    if next_try_has_begun:
        run_shard(app_of(timers, handler), "job")
        assert timers.list() == []
    else:
        follow_up()
        assert timers.get(1).error == "timed out after 1s"


@pytest.fixture
def login(engine, database_url, timers, ask):
    """Makes an ordinary user who assumes the tables' role, and gives its environment."""
    shop = f"shop_{uuid.uuid4().hex}"
    timers.count()

    def run(*statements):
        with engine.begin() as tx:
            for statement in statements:
                tx.execute(sa.text(statement))

    def login(name):
        user = f"{shop}_{name}"
        run(
            f"CREATE ROLE {user} LOGIN PASSWORD 'secret' IN ROLE {shop}",
            f"ALTER ROLE {user} SET role = {shop}",
        )
        url = sa.make_url(database_url).set(username=user, password="secret")
        return {"TIMERS_URL": url.render_as_string(hide_password=False)}

    run(f"CREATE ROLE {shop}", f"GRANT ALL ON stock, elasticpy_timers TO {shop}")
    return login


@on_postgres
@pytest.mark.parametrize("job", ["stallingInThread"])
@pytest.mark.parametrize("heirs_login", ["same", "other"])
def test_a_query_is_ended_under_an_assumed_role_and_told_of_under_another_login(
    cluster, ask, timers, login, heirs_login
):
    worker = cluster.start("--job", timers.name, env=(env := login("first")), session_timeout=4)
    wait_until(lambda: ask(UNDER_WAY["postgresql"]))
    worker.freeze()
    heir = cluster.start("--job", timers.name, env=env if heirs_login == "same" else login("next"))
    if heirs_login == "same":
        wait_until(lambda: not timers.list())
        assert not heir.events("timer.query_left")
    else:
        assert "secret" not in heir.wait_for("timer.query_left")["reason"]
        assert ask(UNDER_WAY["postgresql"])


@on_servers
@pytest.mark.parametrize(("cause", "calls"), [(Cause.LEASE, 1), (None, 0)])
def test_a_runner_that_wakes_after_its_lease_spares_its_successor(timers, cause, calls):
    def run(handler, answer, **more):
        """In a runner whose worker gives this answer whenever it is asked."""
        ours, workers = Pipe()
        for _ in range(20):
            workers.send((answer, False, False, False))
        facts = Facts(job="stalling", shard=0, total=1, instance="", fire=0, zone="UTC", **more)
        facts = replace(
            facts, fence=Fence("shop", 1, 1), config=parse_config({"shardingTotalCount": "1"})
        )
        with ours, workers, suppress(Cancelled, ElasticpyError):
            TimersJob(timers, handler).execute(ShardContext(facts, RunnerLink(ours)))

    def successor(ctx, timer, tx):
        elsewhere(run, lambda *_: None, cause, follows_trouble=True)
        survived.append(tx.scalar(sa.text("SELECT 1")))

    survived = []
    for key in (1, 2, 3):
        timers.cancel(key)
    run(successor, None)
    assert len(survived) == calls
