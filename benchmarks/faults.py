"""Four faults on three workers: 9 shards, a 2 s cron, a 4 s session, failover and catch_up=all.

python -m benchmarks.faults
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from sqlalchemy import create_engine, text

from tests.chaos.audit import EFFECTS, WITNESS, audit
from tests.support.cluster import Cluster
from tests.support.databases import PostgreSQL
from tests.support.waiting import wait_until
from tests.support.zookeeper import ZooKeeper

JOB = """
@app.job("job", cron="0/2 * * * * ?", shards=9, failover=True, catch_up="all")
def job(ctx):
    witness(ctx, 0.8)
"""


class Trial:
    def __init__(self, cluster, server, url):
        self.cluster, self.server, self.url = cluster, server, url
        self.workers = [self.start() for _ in range(3)]
        self.takeovers = []

    def start(self, skew=0):
        return self.cluster.start(env={"EFFECTS": self.url, "SKEW": str(skew)}, session_timeout=4)

    def mid_run(self):
        """Returns the leader, once every worker is warm and in the middle of a run."""
        self.cluster.wait_shared("job", *self.workers)
        for worker in self.workers:
            worker.wait_for("run.succeeded")
        self.caught_up(time.time())
        time.sleep(2 - time.time() % 2 + 0.3)
        return self.cluster.leader("job")

    def caught_up(self, through):
        def fires():
            return [self.cluster.cursor("job", shard).fire for shard in range(9)]

        wait_until(lambda: min(fires()) >= through * 1000, "every shard to catch up")

    def kill(self):
        victim = self.mid_run()
        seen, killed = len(self.cluster.notes("began")), time.time()
        victim.kill()
        began = self.cluster.wait_notes(seen + 3, "began")[seen : seen + 3]
        self.takeovers.append(max(note["began"] for note in began) - killed)
        self.workers[self.workers.index(victim)] = self.start()

    def freeze(self):
        victim = self.mid_run()
        victim.freeze()
        time.sleep(7)
        victim.thaw()
        victim.wait_for("session.expired")

    def skew(self):
        self.workers.append(self.start(skew=-1.5))
        self.cluster.wait_shared("job", *self.workers)
        time.sleep(7)
        self.workers.pop().stop()

    def outage(self):
        self.mid_run()
        self.server.kill()
        time.sleep(9)
        self.server.start()


FAULTS = {
    "kill -9 the leader": Trial.kill,
    "freeze it for 7 s": Trial.freeze,
    "one clock 1.5 s behind": Trial.skew,
    "ZooKeeper down for 9 s": Trial.outage,
}


def measure(fault, repeats, postgres):
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres.database() as url,
        ZooKeeper(Path(folder, "zookeeper"), disk_sync=True) as server,
        Cluster(folder, server.hosts, "faults") as cluster,
    ):
        database = create_engine(url)
        with database.begin() as tx:
            tx.execute(text(EFFECTS))
        cluster.define(WITNESS + JOB)
        trial = Trial(cluster, server, url)
        for _ in range(repeats):
            fault(trial)
        through = time.time()
        trial.caught_up(through)
        with database.begin() as tx:
            effects = tx.execute(text("SELECT * FROM effects")).all()
        database.dispose()
        return audit(cluster, effects, "job", 2, through), trial.takeovers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print("| fault | runs due | missing | twice | stale attempts accepted | failovers | takeover |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    with PostgreSQL() as postgres:
        for name, fault in FAULTS.items():
            found, takeovers = measure(fault, repeats, postgres)
            millis = [round(seconds * 1000) for seconds in takeovers]
            took = (
                f"{statistics.median(millis)} ms ({min(millis)} to {max(millis)})" if millis else ""
            )
            figures = found.due, found.missing, found.twice, found.overlaps, found.failovers
            print("|", " | ".join(map(str, [name, *figures, took])), "|", flush=True)


if __name__ == "__main__":
    main()
