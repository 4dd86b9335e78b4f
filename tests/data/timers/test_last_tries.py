"""A timer's last try, which has its worker to itself."""

import threading
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from elasticpy import App
from elasticpy.data import Timers, bucket
from elasticpy.execution.quarantine import Quarantine, Try
from tests.support.waiting import wait_until

FRESH, SUSPECT, LAST, OTHER_LAST = Try(1, 0), Try(2, 1), Try(3, 2), Try(4, 2)


class Process(ExitStack):
    def __init__(self):
        super().__init__()
        self.now = 0
        self.quarantine = Quarantine(lambda: self.now)

    def start(self, row):
        """It runs until `close`."""
        return self.enter_context(self.quarantine.admit(row))

    def would_admit(self, *rows):
        def ask(row):
            with self.quarantine.admit(row) as admitted:
                return admitted

        return [*map(ask, rows)]


@pytest.fixture
def process():
    with Process() as process:
        yield process


def test_a_last_try_waits_for_those_that_run_and_then_has_the_process_to_itself(process):
    assert process.start(FRESH)
    assert process.would_admit(SUSPECT, LAST, FRESH, SUSPECT) == [True, False, False, False]
    process.close()
    assert process.start(LAST)
    assert process.would_admit(FRESH, SUSPECT, OTHER_LAST) == [False] * 3
    process.close()
    assert process.would_admit(OTHER_LAST, FRESH, SUSPECT) == [False, True, True]
    process.now = 3
    assert process.would_admit(OTHER_LAST) == [True]


@pytest.mark.parametrize(("other", "wait"), [(FRESH, 30), (SUSPECT, 600), (OTHER_LAST, 600)])
def test_a_last_try_that_hangs_keeps_others_out_only_for_a_while(process, other, wait):
    assert process.start(LAST)
    process.now = wait - 1
    assert process.would_admit(other) == [False]
    process.now = wait
    assert process.would_admit(other) == [True]


@pytest.mark.parametrize(("other", "wait"), [(FRESH, 30), (SUSPECT, 600)])
def test_a_timer_that_hangs_keeps_a_last_try_out_only_for_a_while(process, other, wait):
    assert process.start(other)
    while not process.start(LAST) and process.now < 1000:
        process.now += 1
    assert process.now == wait


def test_a_last_try_that_never_comes_back_is_not_waited_for(process):
    assert process.start(FRESH)
    assert process.would_admit(LAST, SUSPECT) == [False, False]
    assert process.quarantine.is_closed()
    process.now = 5
    assert process.would_admit(SUSPECT) == [True]
    assert not process.quarantine.is_closed()


def test_a_last_try_that_comes_back_late_waits_anew(process):
    assert process.start(FRESH)
    assert process.would_admit(LAST) == [False]
    process.close()
    process.now = 1000
    assert process.start(SUSPECT)
    assert process.would_admit(LAST) == [False]


@pytest.mark.timeout(180)
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("beside", ["crashing", "bystanding"])
def test_timers_that_kill_their_worker_fail_none_that_ran_beside_them(
    cluster, database_url, engine, effects, beside
):
    deadly, (fine, *_) = ([key for key in range(30) if bucket(key) % 2 == s][:2] for s in (0, 1))
    timers = Timers("crashing", engine)
    timers.set_many(deadly, after=0, payload="deadly")
    (others := Timers(beside, engine)).set(fine, after=0, payload="fine")
    cluster.use("tests.data.timers.jobs")

    def waiting():
        return timers.count().waiting + others.count().waiting

    while waiting():
        worker = cluster.start(
            "--job", "crashing", "--job", "bystanding", env={"TIMERS_URL": database_url}, wait=False
        )
        wait_until(lambda: worker.process.poll() or not waiting())  # noqa: B023
    assert effects.all() == [f"{fine}:fine"]
    assert sorted(each.key for each in timers.list("failed")) == deadly


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_last_try_says_that_it_waits_and_runs_once_the_others_have_ended(hosted, engine):
    def handler(ctx, timer, tx):
        hosted.note(ctx, key=timer.key)
        over.wait(60)

    over, app = threading.Event(), App()
    for name in ("first", "last"):
        app.timers(Timers(name, engine))(handler)
    Timers("first", engine).set("first", after=0)
    hosted.start(app)
    hosted.wait_notes()
    with engine.begin() as tx:
        Timers("last", engine).set("last", after=0, tx=tx)
        tx.execute(sa.text("UPDATE elasticpy_timers SET interruptions = 2 WHERE name = 'last'"))
    assert hosted.wait_for("timer.waiting")["key"] == '"last"'
    assert len(hosted.notes()) == 1
    over.set()
    assert hosted.wait_for("timer.last_try")["key"] == '"last"'
    assert [each["key"] for each in hosted.wait_notes(2)] == ["first", "last"]
