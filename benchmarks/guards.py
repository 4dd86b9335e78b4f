"""Closes orders in PostgreSQL under each guard, and on several workers.

python -m benchmarks.guards [guards] [workers] [memory] [--orders N]

Variants take turns, a slice each, so that a busy machine slows them alike. A ratio is the median
over those rounds, with its quartiles.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack

from sqlalchemy import text

from benchmarks import guards_jobs as jobs
from elasticpy.admin import Admin
from elasticpy.errors import ElasticpyError
from elasticpy.testing import run_shard
from tests.support.databases import PostgreSQL, Redis
from tests.support.waiting import wait_until
from tests.support.zookeeper import ZooKeeper

# Each guard closes one order in this many.
SAMPLES = {
    "none": 1,
    "conditional": 1,
    "fence": 1,
    "redis_batch": 1,
    "redis_single": 200,
    "zookeeper_batch": 5,
    "zookeeper_single": 200,
}
GUARD_ROUNDS = 40
WORKER_ROUNDS = 5
PEAK_MEMORY = """
import sys
from benchmarks.guards_jobs import app
from elasticpy.testing import run_shard
run_shard(app, "memory", parameter=sys.argv[1])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def create(name, count):
    with jobs.engine().execution_options(isolation_level="AUTOCOMMIT").connect() as db:
        db.execute(
            text(
                f'CREATE TABLE "{name}" WITH (autovacuum_enabled = off) AS SELECT id, '
                f"'unpaid' AS status FROM generate_series(0::bigint, {count - 1}) AS id"
            )
        )
        db.execute(text(f'ALTER TABLE "{name}" ADD PRIMARY KEY (id)'))
        db.execute(text(f'VACUUM ANALYZE "{name}"'))


def audit_and_drop(name):
    with jobs.engine().begin() as db:
        if left := db.scalar(text(f"SELECT COUNT(*) FROM \"{name}\" WHERE status <> 'closed'")):
            raise SystemExit(f"{name} left {left} orders open")
        db.execute(text(f'DROP TABLE "{name}"'))


def take_turns(counts, rounds, run):
    """Each variant's seconds per order, round by round."""
    costs, order, loads = defaultdict(list), list(counts), []
    for name, count in counts.items():
        create(name, count)
    for turn in range(rounds):
        random.Random(turn).shuffle(order)
        for name in order:
            start, end = (counts[name] * edge // rounds for edge in (turn, turn + 1))
            began = time.perf_counter()
            run(name, start, end)
            costs[name].append((time.perf_counter() - began) / (end - start))
        loads.append(os.getloadavg()[0])
    for name in counts:
        audit_and_drop(name)
    print(f"\nLoad average {min(loads):.1f} to {max(loads):.1f}, on {os.cpu_count()} cores.\n")
    return costs


def ratio(tops, bottoms):
    ratios = [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def rate(costs):
    return f"{float(f'{1 / statistics.median(costs):.3g}'):,.0f}"


def guards(orders):
    counts = {name: orders // one_in for name, one_in in SAMPLES.items()}
    locking = defaultdict(list)

    def run(name, start, end):
        run_shard(jobs.app, name, parameter=f"{start} {end}")
        locking[name].append(jobs.seconds_in_locks.pop(name, 0) / (end - start))

    costs = take_turns(counts, GUARD_ROUNDS, run)
    print("| guard | orders | orders a second | time against none | locking per key |")
    print("| --- | --: | --: | --: | --: |")
    for name, count in counts.items():
        per_key = statistics.median(locking[name]) * 1e6
        print(
            f"| {name} | {count:,} | {rate(costs[name])} | {ratio(costs[name], costs['none'])} "
            f"| {f'{per_key:,.0f} µs' if per_key else ''} |"
        )
    for store in ("redis", "zookeeper"):
        times = ratio(locking[f"{store}_single"], locking[f"{store}_batch"])
        print(f"\nPer key, a single {store} lock costs {times} times a batched one.")


def workers(orders):
    sizes = {f"{kind}_{count}": count for kind in jobs.WORKERS for count in jobs.WORKERS[kind]}
    threaded = [f"{kind}_threads" for kind in jobs.WORKERS]
    hosts = os.environ["BENCHMARK_ZOOKEEPER"]

    def start(names, concurrency):
        command = [sys.executable, "-m", "elasticpy", "worker", "--zk", hosts]
        command += ["--app", "benchmarks.guards_jobs:app", "--concurrency", str(concurrency)]
        command += [word for name in names for word in ("--job", name)]
        worker = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(worker.terminate)

    def shared_out(name, count):
        try:
            owners = {shard.owner for shard in admin.status(name).shards}
        except ElasticpyError:
            return False
        return None not in owners and len(owners) == count

    def run(name, start, end):
        progress = admin.wait(admin.trigger(name, parameter=f"{start} {end}"), timeout=600)
        if not progress.succeeded:
            raise SystemExit(f"{name} did not succeed: {progress.results}")

    with ExitStack() as stack, Admin(hosts) as admin:
        for number in range(max(sizes.values())):
            start([name for name, count in sizes.items() if number < count], 1)
        start(threaded, jobs.SHARDS)
        sizes |= dict.fromkeys(threaded, 1)
        wait_until(lambda: all(shared_out(*size) for size in sizes.items()), "the workers")
        costs = take_turns(dict.fromkeys(sizes, orders), WORKER_ROUNDS, run)
    print("| handler | workers | runs at once on each | orders a second | speed-up |")
    print("| --- | --: | --: | --: | --: |")
    for name in sorted(sizes):
        kind = name.partition("_")[0]
        print(
            f"| {kind} | {sizes[name]} | {jobs.SHARDS if name in threaded else 1} "
            f"| {rate(costs[name])} | {ratio(costs[f'{kind}_1'], costs[name])} |"
        )


def memory(orders):
    print()
    for count in (orders // 10, orders):
        create("memory", count)
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, f"0 {count}"]))
        audit_and_drop("memory")
        print(f"Peak memory of a fenced scan of {count:,} orders: {peak / 1024:.1f} MB")


def main():
    parts = {part.__name__: part for part in (guards, workers, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--orders", type=int, default=1_000_000)
    options = parser.parse_args()
    if set(options.parts) - set(parts) or options.orders < 10_000:
        parser.error(f"choose from {', '.join(parts)}, with at least 10,000 orders")
    with (
        tempfile.TemporaryDirectory() as folder,
        ZooKeeper(folder, disk_sync=True) as zookeeper,
        Redis() as redis,
        PostgreSQL(disk_sync=True) as postgres,
        postgres.database() as url,
    ):
        os.environ["BENCHMARK_DATABASE"] = url
        os.environ["BENCHMARK_REDIS"] = redis.url
        os.environ["BENCHMARK_ZOOKEEPER"] = zookeeper.hosts
        for name in options.parts:
            parts[name](options.orders)
        jobs.locks("zookeeper").close()


if __name__ == "__main__":
    main()
