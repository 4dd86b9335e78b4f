import threading
import time
from functools import wraps

import httpx
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from elasticpy import App, ConfigError
from elasticpy.alerts import ErrorHandler
from elasticpy.cluster.running import due
from elasticpy.data import Timers
from elasticpy.data.timers.job import TimersJob
from elasticpy.registry import tree
from tests.data.timers.support import app_of, run_command
from tests.support.console import Console
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    monkeypatch.setattr(due, "_LOOK_EVERY", 0.05)
    monkeypatch.setattr(due, "_COUNT_EVERY", 0.2)
    monkeypatch.setattr(due, "_COUNT_COST", 1)


def looks_of(engine):
    looks = []
    sa.event.listen(engine, "before_cursor_execute", lambda *call: looks.append(call[2]))

    def wait_more(count):
        before = len(looks)
        wait_until(lambda: sum("DISTINCT" in sql for sql in looks[before:]) >= count)
        return looks[before:]

    return wait_more


def test_an_idle_job_asks_once_for_all_shards_and_writes_and_logs_nothing(hosted, engine, timers):
    wait_looks = looks_of(engine)
    timers.set(1, after="1h")
    hosted.start(app_of(timers, lambda ctx, timer, tx: hosted.note(ctx), shards=50))
    paths = hosted.tree("job")
    wait_until(lambda: hosted.client.get(paths.census))
    wait_looks(3)
    events, began = hosted.events(), time.monotonic()
    asked = [sql for sql in wait_looks(10) if "COUNT" not in sql]
    assert len(asked) <= (time.monotonic() - began) / 0.05 + 2
    assert hosted.events() == events
    assert hosted.client.get(paths.census).version == 0
    assert not any(hosted.cursor("job", shard).last for shard in range(50))
    timers.set(1, after=0)
    hosted.wait_for("run.succeeded")
    wait_looks(3)
    assert (len(hosted.notes()), len(hosted.events("run.succeeded"))) == (1, 1)


def test_a_question_that_is_never_answered_holds_up_no_timer(hosted, engine, timers, monkeypatch):
    monkeypatch.setattr(due, "_PATIENCE", 0.2)
    hanging, over = threading.Semaphore(2), threading.Event()

    @sa.event.listens_for(engine, "before_cursor_execute")
    def hang(*call):
        if "DISTINCT" in call[2] and hanging.acquire(blocking=False):
            over.wait()

    timers.set(1, after=0)
    try:
        hosted.start(app_of(timers, lambda ctx, timer, tx: hosted.note(ctx)))
        hosted.wait_for("run.succeeded")
    finally:
        over.set()
    assert len(hosted.notes()) == 1
    assert "no answer" in hosted.events("timers.unanswered")[0]["message"]


def test_timers_go_on_once_any_of_many_unanswered_questions_ends(
    hosted, engine, timers, monkeypatch
):
    monkeypatch.setattr(due, "_PATIENCE", 0.2)
    monkeypatch.setattr(due, "_MOST_ABANDONED", 2)
    monkeypatch.setattr(due, "_COMPLAIN_EVERY", 0)
    gates = [threading.Event(), threading.Event()]
    unused = iter(gates)

    @sa.event.listens_for(engine, "before_cursor_execute")
    def hang(*call):
        if "DISTINCT" in call[2] and (gate := next(unused, None)):
            gate.wait()

    timers.set(1, after=0)
    try:
        hosted.start(app_of(timers, lambda ctx, timer, tx: hosted.note(ctx)))
        stuck = "Timers wait for their database: its last call has still not returned."
        hosted.wait_for("timers.unanswered", message=stuck)
        gates[0].set()
        hosted.wait_for("run.succeeded")
    finally:
        for gate in gates:
            gate.set()


def test_a_count_that_is_never_answered_is_made_again(hosted, engine, timers, monkeypatch):
    monkeypatch.setattr(due, "_COUNT_PATIENCE", 0.2)
    monkeypatch.setattr(due, "_RESTATE_EVERY", 0.1)
    hanging, over = threading.Semaphore(1), threading.Event()

    @sa.event.listens_for(engine, "before_cursor_execute")
    def hang(*call):
        if "count(" in call[2].lower() and hanging.acquire(blocking=False):
            over.wait()

    def counted():
        census = tree.census_or_none(hosted.client.get(hosted.tree("job").census))
        return census and census.waiting == 1

    timers.set(1, after="1h")
    try:
        hosted.start(app_of(timers, lambda ctx, timer, tx: None))
        wait_until(counted, "a second count")
        assert not hanging.acquire(blocking=False)
    finally:
        over.set()


def test_a_decorator_may_supply_a_handlers_other_arguments(hosted, timers):
    def with_shop(function):
        return wraps(function)(lambda *given: function(*given, "shop"))

    @with_shop
    def handle(ctx, timer, tx, shop):
        hosted.note(ctx, shop=shop)

    timers.set(1, after=0)
    hosted.start(app_of(timers, handle))
    assert hosted.wait_notes(1)[0]["shop"] == "shop"


def test_a_pause_holds_timers_and_a_new_total_runs_each_once(
    hosted, admin, engine, timers, effects
):
    app = app_of(timers, lambda ctx, timer, tx: effects.add(tx, timer.key), shards=2, disabled=True)
    timers.set_many(range(600), after=0)
    workers = [hosted.start(app), hosted.start(app)]
    hosted.wait_shared("job", *workers)
    counts = wait_until(lambda: admin.status("job").timers)
    assert (counts.waiting, counts.due, effects.all()) == (600, 600, [])
    admin.resume("job")
    wait_until(effects.all)
    admin.set_config("job", {"shards": 5})
    hosted.wait_shared("job", *workers, total=5)
    timers.set_many(range(600, 650), after=0)
    wait_until(lambda: not timers.list())
    assert effects.all() == sorted(map(str, range(650)))


def test_a_failed_timer_is_alerted_and_shown_until_it_is_dealt_with(hosted, admin, timers):
    class Inbox(ErrorHandler):
        def send(self, alert):
            hosted.record("alert", text=alert.text)

    def handler(ctx, timer, tx):
        if timer.key == "hangs":
            ctx.sleep(60)

    port = reserve_port()
    options = {"retries": 1, "retry_backoff": "10ms", "timeout": "500ms", "on_error": Inbox()}
    timers.set_many(["hangs", "fine"], after=0)
    hosted.start(app_of(timers, handler, **options), metrics_port=port)
    (problem,) = wait_until(
        lambda: (
            hosted.events("run.failed")
            and [each for each in admin.status("job").problems if each.kind == "timers_failed"]
        )
    )
    assert '"hangs": timed out after 500ms' in problem.message
    assert "timed out" in hosted.wait_notes(what="alert")[0]["text"]
    assert "0 waiting, 0 due, 1 failed" in hosted.cli("status", "job").stdout
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert 'elasticpy_timers_failed{job="job"} 1.0' in metrics
    with Console(hosted.hosts, hosted.namespace) as console:
        page = httpx.get(f"{console.url}/jobs/job", trust_env=False).text
    assert "0 timers waiting" in page
    assert "Timer &#34;hangs&#34;</b> timed out" in page
    timers.cancel("hangs")
    wait_until(lambda: not admin.status("job").problems)


def test_a_database_that_fails_is_told_of_and_then_used_again(hosted, admin, engine, timers):
    def rename(old, new):
        with engine.begin() as tx:
            tx.execute(sa.text(f"ALTER TABLE elasticpy_timers RENAME {old} TO {new}"))

    timers.set(1, after=0)
    rename("run_at", "gone")
    hosted.start(app_of(timers, lambda ctx, timer, tx: hosted.note(ctx)))
    assert "run_at" in hosted.wait_for("run.failed")["reason"]
    wait_until(lambda: "timers_unreachable" in {each.kind for each in admin.status("job").problems})
    rename("gone", "run_at")
    hosted.wait_notes()
    wait_until(lambda: not admin.status("job").problems)


def test_an_async_handler_runs_on_a_worker(hosted, async_url, timers, effects):
    async def handler(ctx, timer, tx):
        await effects.add(tx, timer.key)

    hosted.start(
        app_of(Timers("job", create_async_engine(async_url, poolclass=sa.NullPool)), handler)
    )
    timers.set(1, after="100ms")
    assert wait_until(effects.all) == ["1"]


def test_a_django_handler_outlives_a_connection_that_the_server_ends(hosted, django):
    def handler(ctx, timer, tx):
        django.orders.create(id=timer.key)
        if timer.attempt == 1:
            tx.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    timers = Timers("job", django.alias)
    timers.set(1, after=0)
    worker = hosted.start(app_of(timers, handler, retries=0, retry_backoff="10ms"))
    wait_until(lambda: not timers.list())
    worker.stop()
    assert [order.id for order in django.orders.all()] == [1]


def test_an_ordinary_job_of_the_same_name_cannot_join(hosted, timers):
    hosted.wait_shared("job", hosted.start(app_of(timers, lambda ctx, timer, tx: None)))
    hosted.start(hosted.app())
    assert "is a timers job" in hosted.wait_for("job.refused")["message"]


def test_a_timers_job_takes_no_schedule_and_keeps_its_failover(hosted, admin, timers):
    hosted.wait_shared("job", hosted.start(app_of(timers, lambda ctx, timer, tx: None)))
    schedules = {"cron": "* * * * *"}, {"every": "1m"}, {"delay": "1m"}, {"after": "other"}
    for edit in (*schedules, {"failover": False}):
        with pytest.raises(ConfigError, match="is a timers job"):
            admin.set_config("job", edit)


def test_status_does_not_give_the_jobs_zone_as_that_of_its_timers(hosted, admin, timers):
    app = App(timezone="Asia/Tokyo")
    app.timers(timers)(lambda ctx, timer, tx: None)
    timers.set(1, cron="0 8 * * *")
    hosted.wait_shared("job", hosted.start(app))
    wait_until(lambda: admin.status("job").timers)
    shown = " ".join(hosted.cli("status", "job").stdout.split())
    assert "schedule timers, each in its own zone (times here are in Asia/Tokyo)" in shown
    assert timers.get(1).timezone == "UTC"


def test_the_console_misses_no_shard_that_had_nothing_due(hosted, timers):
    timers.set(1, after=0)
    hosted.start(app_of(timers, lambda ctx, timer, tx: None, shards=4))
    hosted.wait_for("run.succeeded")
    with Console(hosted.hosts, hosted.namespace) as console:
        page = console.http.get("/jobs/job").text
    assert "1 succeeded" in page
    assert "not on record" not in page


def test_a_timer_that_kills_its_process_fails_and_holds_up_no_other(
    cluster, database_url, engine, effects, monkeypatch
):
    monkeypatch.setenv("TIMERS_URL", database_url)
    timers = Timers("isolated", engine)
    timers.set("deadly", at="2020-01-01T00:00Z")
    timers.set_many([1, 2], after=0)
    cluster.use("tests.data.timers.jobs")
    cluster.start("--job", "isolated")
    (failed,) = wait_until(lambda: timers.list("failed"))
    assert (failed.key, effects.all()) == ("deadly", ["1:None", "2:None"])
    assert "cut short by a crash" in failed.error
    assert failed.attempt - 1 == 3


def test_no_timer_waits_for_one_that_is_seen_to_kill_only_its_runner(
    cluster, database_url, engine, effects, monkeypatch
):
    monkeypatch.setenv("TIMERS_URL", database_url)
    Timers("patient", engine).set(1, after=0)
    cluster.use("tests.data.timers.jobs")
    worker = cluster.start("--job", "isolated", "--job", "patient")
    worker.wait_for("patient.began")
    (timers := Timers("isolated", engine)).set("deadly", after=0)
    wait_until(lambda: timers.list("failed"))
    assert not worker.events("timer.waiting")


def test_a_new_jobs_first_timer_shows_no_sign_of_trouble_while_it_runs(hosted, timers):
    def handler(ctx, timer, tx):
        stored = timers.get(1)
        hosted.note(ctx, tries=stored.attempt, error=stored.error)

    hosted.wait_shared("job", hosted.start(app_of(timers, handler)))
    timers.set(1, after=0)
    assert [(each["tries"], each["error"]) for each in hosted.wait_notes()] == [(1, None)]


@pytest.mark.parametrize("job", ["hanging", "awaiting"])
def test_a_timer_that_is_killed_at_its_timeout_has_just_its_retries(
    cluster, database_url, async_url, engine, effects, monkeypatch, job
):
    monkeypatch.setenv("TIMERS_URL", database_url)
    monkeypatch.setenv("ASYNC_TIMERS_URL", async_url.render_as_string(hide_password=False))
    timers = Timers(job, engine)
    timers.set("quick", at="2020-01-01T00:00Z")
    timers.set("slow", after=0)
    cluster.use("tests.data.timers.jobs")
    cluster.start("--job", job)
    (failed,) = wait_until(lambda: timers.list("failed"))
    assert (failed.key, failed.error) == ("slow", "timed out after 1s")
    assert effects.all() == ["quick:None", "slow:None", "slow:None"]


def test_a_database_that_hangs_does_not_keep_a_timed_out_run_open(
    cluster, database_url, engine, effects, monkeypatch
):
    monkeypatch.setenv("TIMERS_URL", database_url)
    timers = Timers("hanging", engine)
    timers.set("slow", after=0)
    with engine.begin() as tx:
        tx.execute(sa.text("LOCK TABLE effects IN SHARE MODE"))
        cluster.use("tests.data.timers.jobs")
        worker = cluster.start("--job", "hanging")
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'effects'::regclass"
        wait_until(lambda: tx.scalar(sa.text(waiting)))
        tx.execute(sa.text("LOCK TABLE elasticpy_timers IN SHARE MODE"))
        assert worker.wait_for("run.failed")["reason"] == "timed out after 1s"
    assert "run.stuck" not in worker.output
    (failed,) = wait_until(lambda: timers.list("failed"))
    assert failed.error == "timed out after 1s"


def test_one_slow_count_is_not_taken_for_a_large_table(hosted, timers, monkeypatch):
    def census(job):
        counts.append(usual(job))
        time.sleep(0.05 if len(counts) == 1 else 0)
        return counts[-1]

    counts, usual = [], TimersJob.census
    monkeypatch.setattr(TimersJob, "census", census)
    monkeypatch.setattr(due, "_COUNT_COST", 100_000)
    monkeypatch.setattr(due, "_RESTATE_EVERY", 3600)
    hosted.start(app_of(timers, lambda ctx, timer, tx: None))
    wait_until(lambda: counts[1:])


@pytest.mark.parametrize("how", ["run", "worker"])
def test_a_deadly_timer_fails_though_nothing_remembers_the_run_before(
    cluster, database_url, engine, effects, how
):
    timers = Timers("forgetful", engine)
    timers.set("deadly", at="2020-01-01T00:00Z")
    timers.set(1, after=0)
    env = {"TIMERS_URL": database_url}
    for start in range(4):
        if how == "run":
            run_command("forgetful", cluster.folder, **env)
        else:
            cluster.use("tests.data.timers.jobs")
            cluster.namespace += "x"
            worker = cluster.start("--job", "forgetful", env=env, wait=False)
            worker.wait_for("run.failed") if start == 3 else worker.process.wait(60)
    assert ([each.key for each in timers.list("failed")], effects.all()) == (["deadly"], ["1:None"])


def test_a_timer_is_not_begun_with_a_timeout_that_connecting_has_used_up(hosted, database_url):
    engine = sa.create_engine(database_url, poolclass=sa.NullPool)
    timers = Timers("job", engine)
    timers.set_many([1, 2], after=0)
    sa.event.listen(engine, "connect", lambda *_: time.sleep(0.5))  # All of 5% of the timeout.
    hosted.start(
        app_of(timers, lambda ctx, timer, tx: hosted.note(ctx, run=ctx.run_id), timeout=10)
    )
    assert len({each["run"] for each in hosted.wait_notes(2)}) == 2


@pytest.mark.parametrize(
    ("how", "job"), [("worker", "far"), ("worker", "farInThread"), ("run", "far")]
)
def test_the_wait_for_a_connection_is_not_taken_from_a_timers_timeout(
    cluster, database_url, engine, effects, how, job
):
    (timers := Timers(job, engine)).set(1, after=0)
    env = {"TIMERS_URL": database_url}
    if how == "run":
        run_command(job, cluster.folder, **env)
    else:
        cluster.use("tests.data.timers.jobs")
        cluster.start("--job", job, env=env)
    wait_until(lambda: not timers.list("waiting"))
    assert effects.all() == ["1:None"]
