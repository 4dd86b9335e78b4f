"""Three workers of each contender, a handler that does nothing, and a fire every second."""

import time
from collections import defaultdict
from statistics import median

from benchmarks.scheduling.rig import Rig, cpu_of, percentile
from tests.support.databases import Redis
from tests.support.waiting import wait_until

_WARM_UP = 3


def elasticpy(rig, shards, redis):
    rig.cluster.wait_shared("job0", *[rig.worker() for _ in range(3)])
    return rig.server.pid


def floor(rig, shards, redis):
    for seat in range(3):
        root = f"/{rig.cluster.namespace}"
        rig.python("benchmarks.scheduling.floor", rig.server.hosts, root, seat, shards)
    return rig.server.pid


def apscheduler(rig, shards, redis):
    for seat in range(3):
        rig.python("benchmarks.scheduling.with_apscheduler", seat, shards)


def celery(rig, shards, redis):
    import redis as client

    module = "benchmarks.scheduling.with_celery"
    rig.env["REDIS"] = f"redis://127.0.0.1:{redis.port}/0"
    with client.from_url(rig.env["REDIS"]) as connection:
        connection.flushall()
        pid = connection.info()["process_id"]
    assert rig.python(module).wait() == 0
    for seat in range(3):
        rig.python("celery", "-A", module, "worker", "-n", f"worker{seat}@localhost", "-l", "INFO")
    wait_until(
        lambda: sum("ready." in log.read_text() for log in rig.cluster.folder.glob("*.log")) == 3
    )
    rig.python("celery", "-A", module, "beat")
    return pid


def trial(server, redis, contender, shards, seconds):
    with Rig(server, shards=shards) as rig:
        backend = contender(rig, shards, redis)
        wait_until(lambda: len({run[2] for run in rig.runs()}) == shards, "every shard to run")

        def meters():
            return rig.cpu(), cpu_of(backend) if backend else 0, rig.transactions()

        first = time.time() // 1 + _WARM_UP + 1
        time.sleep(first - 0.2 - time.time())
        before = meters()
        time.sleep(first + seconds - 0.2 - time.time())
        used = [after - start for after, start in zip(meters(), before, strict=True)]
        time.sleep(0.3)
        runs = [run for run in rig.runs() if first <= run[1] < first + seconds]
    due = shards * seconds
    return {
        "late": [(started - fire) * 1000 for started, fire, _ in runs],
        "due": due,
        "made": len({run[1:] for run in runs}),
        "cpu": used[0] / due * 1000,
        "server cpu": used[1] / due * 1000,
        "transactions": used[2] / due,
    }


def measure(server, sizes, rounds, seconds, contenders):
    """Contenders take turns within each round, so that the machine's noise falls on all alike."""
    trials = defaultdict(list)
    with Redis() as redis:
        trial(server, redis, floor, 3000, 8)  # Warms the JVM.
        for _ in range(rounds):
            for shards in sizes:
                for contender in (floor, elasticpy, apscheduler, celery):
                    name = contender.__name__
                    if name in contenders and (contender is not celery or shards == 30):
                        trials[shards, name].append(
                            trial(server, redis, contender, shards, seconds)
                        )
    return {key: _sum_up(found) for key, found in trials.items()}


def _sum_up(trials):
    late = [value for each in trials for value in each["late"]]
    summary = {"missed": sum(each["due"] - each["made"] for each in trials)}
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        rounds = [percentile(each["late"], share) for each in trials]
        summary[name] = percentile(late, share), min(rounds), max(rounds)
    for name in ("cpu", "server cpu", "transactions"):
        summary[name] = median(each[name] for each in trials)
    return summary
