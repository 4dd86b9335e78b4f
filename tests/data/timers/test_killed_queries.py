"""A query goes on when its runner is killed, unless a worker ends it."""

import os
import signal

import pytest
import sqlalchemy as sa

from elasticpy.data import Timers
from tests.support.waiting import wait_until

pytestmark = pytest.mark.parametrize(
    "database_url", ["postgres", "mariadb", "mysql"], indirect=True
)

UNDER_WAY = {
    "postgresql": "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
    "AND state = 'active' AND query LIKE 'SELECT pg_sleep%'",
    "mysql": "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() "
    "AND info LIKE 'SELECT BENCHMARK%'",
}


@pytest.fixture
def ask(cluster, database_url, engine, monkeypatch):
    monkeypatch.setenv("TIMERS_URL", database_url)
    cluster.use("tests.data.timers.jobs")
    with engine.begin() as tx:
        tx.execute(sa.text("CREATE TABLE stock (sold INTEGER)"))
        tx.execute(sa.text("INSERT INTO stock VALUES (0)"))

    def ask(sql):
        with engine.connect() as connection:
            return connection.scalar(sa.text(sql))

    return ask


@pytest.fixture
def timers(engine):
    timers = Timers("stalling", engine)
    timers.set("slow", at="2020-01-01T00:00Z")
    timers.set_many([1, 2, 3], after=0)
    return timers


@pytest.fixture
def stalled(cluster, engine, ask, timers):
    """A worker whose runner is in an endless query, and holds the row that all timers need."""
    worker = cluster.start("--job", "stalling", "--grace", "100ms", session_timeout=4)
    wait_until(lambda: ask(UNDER_WAY[engine.dialect.name]))
    return worker


def test_the_locks_of_a_timer_that_timed_out_hold_up_no_other(cluster, engine, ask):
    timers = Timers("querying", engine)
    timers.set("slow", at="2020-01-01T00:00Z")
    timers.set_many([1, 2, 3], after=0)
    cluster.start("--job", "querying")
    wait_until(lambda: not timers.list("waiting"))
    assert [(each.key, each.error) for each in timers.list()] == [("slow", "timed out after 2s")]
    assert ask("SELECT sold FROM stock") == 3


@pytest.mark.parametrize("how", ["cancel", "grace", "crash"])
def test_a_worker_ends_its_dead_runners_query_though_no_run_follows(
    cluster, engine, ask, timers, stalled, how
):
    cluster.cli("pause", "stalling")
    if how == "cancel":
        cluster.cli("cancel", "stalling")
    elif how == "grace":
        stalled.stop()
    else:
        os.kill(int((cluster.folder / "runner").read_text()), signal.SIGKILL)
        assert stalled.wait_for("run.failed")["reason"].endswith('while timer "slow" ran')
    wait_until(lambda: not ask(UNDER_WAY[engine.dialect.name]))
    assert ask("SELECT sold FROM stock FOR UPDATE") == 0
    assert (timers.count().waiting, timers.get("slow").error) == (4, None)


@pytest.mark.parametrize("how", ["kill", "freeze"])
def test_the_next_owner_ends_the_query_that_a_lost_worker_left(cluster, ask, timers, stalled, how):
    getattr(stalled, how)()
    heir = cluster.start("--job", "stalling")
    wait_until(lambda: not timers.list())
    assert ask("SELECT sold FROM stock") == 4
    assert not heir.events("timer.failed")
