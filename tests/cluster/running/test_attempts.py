"""Retries, timeouts, process isolation, hand-over, and the ways in which a worker ends."""

import logging
import signal
import subprocess
import sys
import threading
from datetime import datetime
from itertools import pairwise

import psutil
import pytest

from elasticpy import App, Worker
from elasticpy.observe import logs
from tests.support.cluster import PRELUDE, Cluster
from tests.support.waiting import wait_until


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def triggered(cluster, *args, **options):
    worker = cluster.start(*args, **options)
    cluster.wait_shared("job", worker)
    cluster.cli("trigger", "job")
    return worker


def sentinel_of(worker):
    (found,) = [c for c in psutil.Process(worker.pid).children() if "sentinel" in c.cmdline()]
    return found


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_retries_back_off_resume_and_end_at_fail(cluster, isolation):
    cluster.define(f"""
        @app.job("job", shards=3, retries=2, retry_backoff="200ms", isolation={isolation!r})
        def job(ctx):
            note(ctx, resumed=ctx.resume_from)
            ctx.log.info("tried", number=ctx.attempt)
            ctx.checkpoint({{"attempt": ctx.attempt}})
            if ctx.shard == 0:
                raise ValueError("no stock")
            if ctx.shard == 1:
                raise Fail("no such warehouse")
            if ctx.attempt == 1:
                raise Retry(after="50ms")
    """)
    worker = triggered(cluster)
    last = worker.wait_for("run.failed", shard=0, attempt=3)
    assert (last["reason"], last.get("retry_in")) == ("ValueError: no stock", None)
    assert 'raise ValueError("no stock")' in last["exception"]
    waits = [event["retry_in"] for event in worker.events("run.failed", shard=0)[:2]]
    assert waits == [pytest.approx(0.2, rel=0.11), pytest.approx(0.4, rel=0.11)]
    notes = cluster.notes(shard=0)
    assert [note["resumed"] for note in notes] == [None, {"attempt": 1}, {"attempt": 2}]
    assert all(a["token"] < b["token"] and a["run_id"] == b["run_id"] for a, b in pairwise(notes))
    assert worker.wait_for("run.failed", shard=1)["reason"] == "no such warehouse"
    worker.wait_for("run.succeeded", shard=2, attempt=2)
    assert worker.wait_for("run.failed", shard=2)["retry_in"] == 0.05
    assert len(cluster.notes(shard=1)) == 1
    assert worker.events("tried", job="job", shard=0, number=3)


def test_a_killed_runner_ends_only_its_own_attempt_and_runners_are_reused(cluster):
    cluster.define("""
        @app.job("job", shards=2, isolation="process")
        def job(ctx):
            note(ctx, "began")
            while not opened("go"):
                ctx.sleep(0.02)
    """)
    worker = triggered(cluster)
    pids = {note["shard"]: note["pid"] for note in cluster.wait_notes(2, "began")}
    assert len({worker.pid, *pids.values()}) == 3
    psutil.Process(pids[0]).kill()
    assert "SIGKILL" in worker.wait_for("run.failed", shard=0)["reason"]
    cluster.open("go")
    worker.wait_for("run.succeeded", shard=1)
    cluster.cli("trigger", "job", "--shard", 0, "--wait")
    assert cluster.notes("began")[-1]["pid"] == pids[1]

    psutil.Process(pids[1]).kill()
    cluster.cli("trigger", "job", "--wait")
    assert worker.stop() == 0
    assert all(gone(note["pid"]) for note in cluster.notes("began"))


def test_a_process_past_its_timeout_is_killed_even_if_it_holds_the_gil(cluster):
    cluster.define("""
        @app.job("job", every="250ms", timeout=5, isolation="process")
        def job(ctx):
            note(ctx)
            if not opened("hung"):
                (HERE / "gate-hung").touch()
                sum(range(10**12))
    """)
    worker = cluster.start(session_timeout=4)
    assert worker.wait_for("run.failed")["reason"] == "timed out after 5s"
    assert gone(cluster.notes()[0]["pid"])
    worker.wait_for("run.succeeded")
    assert not worker.events("lease.lost")


def test_a_thread_past_its_timeout_keeps_running_and_gives_up_its_slot(cluster):
    cluster.define("""
        @app.job("job", timeout="100ms")
        def job(ctx):
            while not opened("go"):
                time.sleep(0.02)
            note(ctx, cancelled=ctx.cancelled)

        app.job("other")(note)
    """)
    worker = triggered(cluster, "--concurrency", 1)
    worker.wait_for("run.stuck", shard=0)
    cluster.cli("trigger", "other", "--wait")
    assert cluster.client.get(cluster.tree("job").running(0))
    cluster.open("go")
    assert worker.wait_for("run.failed")["reason"] == "timed out after 100ms"
    assert cluster.notes(job="job")[0]["cancelled"]


def test_an_async_handler_is_cancelled_as_a_task(cluster):
    cluster.define("""
        @app.job("job", timeout="500ms")
        async def job(ctx):
            await ctx.acheckpoint("saved")
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                note(ctx, cancelled=ctx.cancelled)
                raise
    """)
    worker = triggered(cluster)
    assert worker.wait_for("run.failed")["reason"] == "timed out after 500ms"
    assert cluster.notes()[0]["cancelled"]


def test_jobs_take_turns_when_slots_are_short(cluster):
    cluster.define("""
        @app.job("job", shards=500)
        def job(ctx):
            note(ctx)
            while not opened("go"):
                ctx.sleep(0.02)

        app.job("other")(note)
    """)
    worker = triggered(cluster, "--concurrency", 2)
    cluster.wait_notes(2)
    worker.wait_for("worker.saturated")
    cluster.cli("trigger", "other")
    wait_until(lambda: cluster.client.children(cluster.tree("other").requests))
    assert len(cluster.notes()) == 2
    cluster.open("go")
    assert [note["job"] for note in cluster.wait_notes(501)].index("other") < 250


LONG_AND_SHORT = """
    @app.job("job", shards=2, isolation={isolation!r})
    def job(ctx):
        note(ctx, "began", resumed=ctx.resume_from)
        position = ctx.resume_from or 0
        while not opened("go") and ctx.attempt == 1:
            ctx.sleep(0.02)
            if ctx.shard == 0:
                position += 1
                note(ctx, "step", position=position)
                ctx.checkpoint(position)
        note(ctx)
"""


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_sigterm_lets_a_short_run_finish_and_hands_a_long_one_over(cluster, isolation):
    cluster.define(LONG_AND_SHORT.format(isolation=isolation))
    first = triggered(cluster)
    cluster.wait_notes(2, "began")
    cluster.wait_notes(3, "step")
    first.signal(signal.SIGTERM)
    first.wait_for("run.handed_over", shard=0)
    first.wait_for("leader.lost")
    cluster.cli("trigger", "job")
    peer = cluster.start()
    (resumed,) = cluster.wait_notes(1, "began", attempt=2)
    assert resumed["instance"] == peer.instance
    assert resumed["resumed"] == cluster.notes("step", instance=first.instance)[-1]["position"]
    assert not cluster.notes("began", shard=1, instance=peer.instance)

    cluster.open("go")
    assert first.process.wait(60) == 0
    assert [event["shard"] for event in first.events("run.succeeded")] == [1]
    assert len(cluster.notes("began", instance=first.instance)) == 2
    cluster.wait_notes(4)


def test_a_long_run_follows_its_shard_to_a_newcomer(cluster):
    cluster.define(LONG_AND_SHORT.format(isolation="thread").replace("ctx.shard == 0", "True"))
    first = triggered(cluster)
    cluster.wait_notes(2, "began")
    peer = cluster.start()
    moved = peer.wait_for("run.succeeded", attempt=2)["shard"]
    assert [event["shard"] for event in first.events("run.handed_over")] == [moved]


def test_a_rolling_restart_loses_and_repeats_nothing(cluster):
    cluster.define("""
        @app.job("job", every="250ms", shards=6, catch_up="all")
        def job(ctx):
            time.sleep(0.1)
            note(ctx)
    """)
    workers = [cluster.start() for _ in range(2)]
    for _ in range(3):
        cluster.wait_notes(6, instance=workers[-1].instance)
        assert workers.pop(0).stop() == 0
        workers.append(cluster.start())
    cluster.wait_notes(6, instance=workers[-1].instance)
    for shard in range(6):
        fires = sorted(note["fire"] for note in cluster.notes(shard=shard))
        assert {b - a for a, b in pairwise(fires)} == {0.25}
    assert not cluster.events("run.lost")


STUBBORN = """
    @app.job("job", failover=True)
    def job(ctx):
        note(ctx, "began")
        while ctx.attempt == 1:
            {wait}(0.02)
"""


@pytest.mark.parametrize("wait", ["ctx.sleep", "time.sleep"])
def test_a_run_that_outlasts_the_grace_is_failed_over_once_it_has_stopped(cluster, wait):
    cluster.define(STUBBORN.format(wait=wait))
    first = triggered(cluster, "--grace", "0.2", session_timeout=60)
    cluster.wait_notes(1, "began")
    peer = cluster.start()
    assert first.stop() == 0
    wait_until(lambda: peer.events("run.succeeded", attempt=2), timeout=35)
    assert bool(first.events("run.interrupted")) == (wait == "ctx.sleep")


def test_a_second_signal_forces_the_exit(cluster):
    cluster.define(STUBBORN.format(wait="time.sleep"))
    worker = triggered(cluster, "--grace", 600)
    cluster.wait_notes(1, "began")
    worker.signal(signal.SIGINT)
    worker.wait_for("worker.draining")
    wait_until(lambda: worker.signal(signal.SIGINT) or worker.process.poll() is not None)
    assert worker.process.returncode == 130
    assert "Traceback" not in worker.output


def test_a_worker_stops_while_zookeeper_is_down(own_zookeeper, namespace, tmp_path):
    with Cluster(tmp_path, own_zookeeper.hosts, namespace) as cluster:
        cluster.define(LONG_AND_SHORT.format(isolation="thread").replace("ctx.shard == 0", "False"))
        worker = triggered(cluster, "--grace", 600, session_timeout=60)
        cluster.wait_notes(2, "began")
        own_zookeeper.kill()
        worker.wait_for("registry.unreachable")
        cluster.open("go")
        worker.signal(signal.SIGTERM)
        assert worker.process.wait(25) == 0
        assert cluster.start(wait=False).wait_for("registry.unreachable")
        assert cluster.workers[-1].stop() == 0


def test_the_sentinel_spares_a_frozen_workers_session_and_ends_its_runners(cluster):
    cluster.define(STUBBORN.format(wait="time.sleep").replace("True", "True, isolation='process'"))
    worker = triggered(cluster, session_timeout=9)
    (began,) = cluster.wait_notes(1, "began")
    node = cluster.tree("job").instance(worker.instance)
    session = cluster.client.get(node).owner
    worker.freeze()
    wait_until(lambda: gone(began["pid"]), "the runner to be ended with the lease")
    assert cluster.client.get(node).owner == session
    worker.thaw()
    assert "lease" in worker.wait_for("run.interrupted")["reason"]
    worker.wait_for("run.succeeded", attempt=2)


def test_a_killed_workers_runners_are_gone_before_the_next_attempt(cluster):
    cluster.define("""
        import psutil

        @app.job("job", failover=True, isolation="process")
        def job(ctx):
            if ctx.attempt == 1:
                (HERE / "runner").write_text(str(os.getpid()))
                note(ctx, "began")
                time.sleep(600)
            pid = int((HERE / "runner").read_text())
            note(ctx, alive=psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie")
    """)
    first = triggered(cluster)
    cluster.wait_notes(1, "began")
    cluster.start()
    sentinel = sentinel_of(first)
    first.kill()
    assert cluster.wait_notes(1)[0]["alive"] is False
    wait_until(lambda: gone(sentinel.pid))


def test_the_sentinel_learns_no_secret_by_argv_or_environment_and_is_replaced(cluster):
    cluster.define('app.job("job")(note)')
    worker = cluster.start(session_timeout=6)
    cluster.wait_shared("job", worker)
    sentinel = sentinel_of(worker)
    assert sentinel.cmdline()[-2:] == ["sentinel", str(worker.pid)]
    assert sentinel.environ().keys() - {"LC_CTYPE"} <= psutil.Process(worker.pid).environ().keys()
    sentinel.kill()
    wait_until(lambda: {c.pid for c in psutil.Process(worker.pid).children()} - {sentinel.pid})


def test_a_forked_child_claims_nothing_and_leaves_the_session_alone(cluster):
    script = cluster.folder / "forks.py"
    script.write_text(
        PRELUDE
        + f"""
import sys
app.job("job", every="100ms")(note)

def runs():
    notes = HERE / "notes.jsonl"
    return len(notes.read_text().splitlines()) if notes.exists() else 0

def wait_for_runs():
    enough = runs() + 3
    while runs() < enough:
        time.sleep(0.01)

with Worker(app, zk={cluster.hosts!r}, namespace={cluster.namespace!r}) as worker:
    wait_for_runs()
    if not (child := os.fork()):
        worker.wait()
        wait_for_runs()
        sys.exit(0)
    print(os.getpid(), os.waitpid(child, 0)[1], flush=True)
    wait_for_runs()
"""
    )
    # Python 3.12 and later warn of any fork beside threads.
    argv = [sys.executable, "-W", "ignore:This process:DeprecationWarning", script]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=90)
    parent, status = map(int, done.stdout.split())
    assert (done.returncode, status, done.stderr) == (0, 0, "")
    assert {note["pid"] for note in cluster.notes()} == {parent}


def test_a_script_can_define_an_isolated_job_and_run_its_own_worker(cluster):
    script = cluster.folder / "all_in_one.py"
    script.write_text(
        PRELUDE
        + """
@app.job("job", every="200ms", isolation="process")
def job(ctx):
    note(ctx, parent=os.getppid())

if __name__ == "__main__":
    with Worker(app, zk="embedded") as worker:
        while not (HERE / "notes.jsonl").exists():
            worker.wait(0.05)
    print(os.getpid())
"""
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=90)
    assert cluster.notes()[0]["parent"] == int(done.stdout)


def test_an_embedded_worker_leaves_no_thread_signal_handler_or_logging_behind(tmp_path):
    app, ran = App(), threading.Event()
    app.job("job", every="50ms")(lambda ctx: ran.set())

    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, [*logging.root.handlers], logging.root.level

    logs.start()  # The one thread that writes the log is the process's, and serves every worker.
    before, threads = state(), set(threading.enumerate())
    with Worker(app, zk=f"embedded:{tmp_path}/registry.db"):
        assert ran.wait(60)
        assert state() == before
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_an_async_attempt_lasts_until_the_threads_that_it_started_return(cluster):
    cluster.define("""
        @app.job("job", timeout="100ms")
        async def job(ctx):
            def work():
                while not opened("go"):
                    time.sleep(0.02)

            await asyncio.to_thread(work)
    """)
    worker = triggered(cluster)
    worker.wait_for("run.stuck")
    assert cluster.client.get(cluster.tree("job").running(0))
    cluster.open("go")
    worker.wait_for("run.failed")


def test_a_runners_start_is_not_timed_and_no_log_line_can_fail_its_attempt(cluster):
    cluster.define("""
        import sys
        if sys.argv[0] == "-c":
            time.sleep(2.5)

        @app.job("job", timeout=2, isolation="process")
        def job(ctx):
            ctx.log.bind(method_name="card").info("paid", odd={(1, 2): object()})
    """)
    worker = triggered(cluster)
    worker.wait_for("run.succeeded")
    assert worker.events("paid", method_name="card")


def test_a_runners_start_is_no_part_of_its_shards_duration(cluster):
    cluster.define("""
        import sys
        if sys.argv[0] == "-c":
            time.sleep(0.2)
            (HERE / "imported").write_text(str(time.time()))

        @app.job("job", isolation="process")
        def job(ctx):
            pass
    """)
    run = triggered(cluster).wait_for("run.succeeded")
    imported = float((cluster.folder / "imported").read_text())
    assert datetime.fromisoformat(run["started"]).timestamp() > imported - 0.01
    assert cluster.cursor("job", 0).usual == round(run["duration"] * 1000)


def test_a_child_that_a_handler_forks_can_be_terminated(cluster):
    cluster.define("""
        import multiprocessing

        def child():
            (HERE / "gate-forked").touch()
            time.sleep(600)

        @app.job("job")
        def job(ctx):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            while not opened("forked"):
                time.sleep(0.02)
            process.terminate()
            process.join()
    """)
    triggered(cluster).wait_for("run.succeeded")


def test_fires_go_on_when_nobody_reads_the_log(cluster):
    cluster.define("""
        @app.job("job", every="50ms")
        def job(ctx):
            ctx.log.info("x" * 50_000)
            note(ctx)
    """)
    argv = [sys.executable, "-m", "elasticpy", "worker", "--app", "jobs1", "--zk", "embedded"]
    with subprocess.Popen(argv, cwd=cluster.folder, stderr=subprocess.PIPE) as process:
        try:
            cluster.wait_notes(20)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_worker_whose_loop_hangs_loses_its_shards(hosted):
    app, over = hosted.app(shards=2), threading.Event()
    hanging, peer = hosted.start(app, session_timeout=3), hosted.start(app)
    hosted.wait_shared("job", hanging, peer)
    (shard,) = hosted.plan("job").shards_of(hanging.instance)
    hanging.worker._loop.post(over.wait)
    try:
        hosted.wait_more(shard=shard, instance=peer.instance)
    finally:
        over.set()


def test_a_pause_holds_retries_until_the_resume(cluster):
    cluster.define("""
        @app.job("job", every="200ms", retries=1000, retry_backoff=0)
        def job(ctx):
            if not opened("go"):
                ctx.sleep(0.02)
                raise Retry
    """)
    worker = cluster.start()
    worker.wait_for("run.failed")
    cluster.cli("pause", "job")
    wait_until(lambda: cluster.plan("job").segments[-1].every is None)
    held = wait_until(lambda: (run := cluster.cursor("job", 0).open).state == "retry" and run)
    cluster.open("go")
    cluster.cli("status", "job")
    assert cluster.cursor("job", 0).open == held
    cluster.cli("resume", "job")
    worker.wait_for("run.succeeded", attempt=held.attempt + 1)
