"""Many shards, many jobs, many workers, and the moments when they change."""

import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import datetime
from statistics import median

import psutil

from benchmarks.scheduling.balance import balance
from benchmarks.scheduling.pipeline import pipeline
from benchmarks.scheduling.rig import ROOT, Rig, cpu_of, percentile
from elasticpy import App, Worker
from tests.support.waiting import wait_until


def _spread(seconds):
    millis = [round(value * 1000) for value in seconds]
    return f"{median(millis):.0f} ms ({min(millis)} to {max(millis)})"


def _megabytes(workers):
    return max(psutil.Process(worker.pid).memory_info().rss for worker in workers) / 1e6


def _two_fires(rig, due):
    first = (time.time() + 0.5) // 10 * 10 + 10
    time.sleep(first - 0.2 - time.time())
    cpu = rig.cpu()
    time.sleep(first + 19 - time.time())
    late = [started - fire for started, fire, _ in rig.runs() if first <= fire <= first + 10]
    return (
        f"{len(late):,} of {2 * due:,} runs, p99 lateness {percentile(late, 0.99) * 1000:.0f} ms, "
        f"{(rig.cpu() - cpu) / len(late) * 1000:.2f} ms of CPU a run"
    )


def _join(rig, workers):
    """A fourth worker joins. Gives it, and the seconds from its instance node to the plan and
    to the last mirror, by ZooKeeper's own stamps."""
    cluster, paths, newcomer = rig.cluster, rig.cluster.tree("job0"), rig.worker()
    plan = cluster.wait_shared("job0", *workers, newcomer)
    mirrors = [paths.mirror(shard) for shard in plan.shards_of(newcomer.instance)]
    wait_until(lambda: cluster.client.get(mirrors[-1]).data.decode() == newcomer.instance)
    joined, planned, mirrored = cluster.client.get_many(
        [paths.instance(newcomer.instance), paths.plan, mirrors[-1]]
    )
    return newcomer, *((node.mtime - joined.ctime) / 1000 for node in (planned, mirrored))


def many_shards(server):
    for shards in (1000, 10_000):
        with Rig(server, shards=shards, every="10s") as rig:
            workers = [rig.worker() for _ in range(3)]
            rig.cluster.wait_shared("job0", *workers)
            time.sleep(2)
            runs = _two_fires(rig, shards)
            time.sleep(4)
            _, planned, mirrored = _join(rig, workers)
            yield (
                f"{shards:,} shards, a fire every 10 s",
                f"{runs}; {_megabytes(workers):.0f} MB; "
                f"when a worker joins, the new plan is written after {planned * 1000:.0f} ms "
                f"and its mirrors after {mirrored * 1000:.0f} ms",
            )


def many_jobs(server):
    for jobs in (100, 1000):
        with Rig(server, jobs=jobs, every="10s") as rig:
            launched = time.time()
            workers = [rig.worker() for _ in range(3)]

            def planned(rig=rig, jobs=jobs):
                time.sleep(0.5)
                plans = rig.cluster.events("reshard.completed")
                return len({e["job"] for e in plans if len(e["assignment"]) == 3}) == jobs

            wait_until(planned, "a plan of every job over three workers")
            runs = _two_fires(rig, jobs)
            events = rig.cluster.events("shards.changed") + rig.cluster.events("reshard.completed")
            ready = max(datetime.fromisoformat(event["timestamp"]) for event in events).timestamp()
            threads = max(psutil.Process(worker.pid).num_threads() for worker in workers)
            yield (
                f"{jobs:,} new jobs on each worker, a fire every 10 s",
                f"the last shard has its final owner {ready - launched:.1f} s after launch; "
                f"{runs}; {_megabytes(workers):.0f} MB; {threads} threads",
            )


def one_job(server):
    ready = []
    for _ in range(5):
        with Rig(server, every="10ms") as rig:
            launched = time.time()
            rig.worker()
            ready.append(min(wait_until(rig.runs))[0] - launched)
    with Rig(server, every="1d") as rig:
        worker = rig.worker()
        rig.cluster.wait_shared("job0", worker)
        rig.cluster.client.close()
        time.sleep(2)
        cpu, requests = cpu_of(worker.pid), rig.requests()
        time.sleep(20)
        share, requests = (cpu_of(worker.pid) - cpu) / 20, rig.requests() - requests - 1
        (sentinel,) = psutil.Process(worker.pid).children()
        memory = _megabytes([worker]), _megabytes([sentinel])
        yield (
            "a worker with one job",
            f"first run {_spread(ready)} after launch; {sum(memory):.1f} MB, of which its "
            f"sentinel has {memory[1]:.1f}; idle, "
            f"{share:.2%} of a core and {requests} requests in 20 s",
        )


def installed(server):
    """The test tools bring packages that structlog and kazoo load if they find them."""
    for extras in ("", "[all]"):
        with Rig(server, every="1d") as rig:
            python = rig.cluster.folder / "venv/bin/python"
            subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
            install = [python, "-m", "pip", "install", f"{ROOT}{extras}"]
            subprocess.run(install, check=True, capture_output=True)
            where = ["--registry", server.hosts, "--namespace", rig.cluster.namespace]
            app = ["--app", "benchmarks.scheduling.ours"]
            worker = rig.python("elasticpy", "worker", *where, *app, python=python)
            wait_until(lambda rig=rig: (plan := rig.cluster.plan("job0")) and plan.total)
            time.sleep(20)
            (sentinel,) = psutil.Process(worker.pid).children()
            memory = _megabytes([worker]) + _megabytes([sentinel])
            yield f"a worker with one job, from `pip install '.{extras}'`", f"{memory:.1f} MB"


def join(server):
    with Rig(server, shards=300) as rig:
        workers = [rig.worker() for _ in range(3)]
        before = rig.cluster.wait_shared("job0", *workers)
        time.sleep(4)
        plans, moved, around, apart = [], set(), [], []
        for _ in range(5):
            newcomer, planned, _ = _join(rig, workers)
            after = rig.cluster.plan("job0")
            stay = {shard for shard in range(300) if before.owner(shard) == after.owner(shard)}
            plans.append(planned)
            moved.add(300 - len(stay))
            next_fire = rig.cluster.client.get(rig.cluster.tree("job0").plan).mtime // 1000 + 1
            time.sleep(next_fire + 3 - time.time())
            for started, fire, shard in rig.runs():
                if shard in stay and fire in (next_fire, next_fire + 2):
                    (around if fire == next_fire else apart).append(started - fire)
            newcomer.stop()
            before = rig.cluster.wait_shared("job0", *workers)
        yield (
            "a fourth worker joins 300 shards",
            f"{', '.join(map(str, moved))} shards move; the new plan is written after "
            f"{_spread(plans)}; the other shards' median lateness is "
            f"{median(around) * 1000:.0f} ms at the next fire, and "
            f"{median(apart) * 1000:.0f} ms two fires later",
        )


def many_workers(server):
    app = App(timezone="UTC")
    app.job("job0", shards=300)(lambda ctx: None)
    for count in (5, 50):
        with Rig(server) as rig, ExitStack() as stack:

            def worker(rig=rig):
                return Worker(
                    app, zk=server.hosts, namespace=rig.cluster.namespace, session_timeout=60
                )

            def cost(change, rig=rig):
                time.sleep(1)
                before = rig.requests()
                change()
                time.sleep(0.5)
                return rig.requests() - before - 1

            for _ in range(count - 1):
                stack.enter_context(worker())
            wait_until(
                lambda r=rig, n=count: (p := r.cluster.plan("job0")) and len(p.instances) == n - 1
            )
            last = worker()
            costs = cost(last.__enter__), cost(lambda last=last: last.__exit__(None, None, None))
        yield f"{count} workers, 300 shards", "a join costs {} requests, a leave {}".format(*costs)


def help_text(server):
    seconds = []
    for _ in range(15):
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "elasticpy", "--help"], capture_output=True, check=True
        )
        seconds.append(time.perf_counter() - began)
    yield "`elasticpy --help`", _spread(seconds)


PARTS = (
    many_shards,
    many_jobs,
    one_job,
    installed,
    join,
    pipeline,
    balance,
    many_workers,
    help_text,
)
