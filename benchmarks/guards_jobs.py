"""The jobs of benchmarks.guards. Each closes the orders with ids in the range of its parameter."""

import hashlib
import os
import time
from collections import Counter
from functools import cache

from sqlalchemy import BigInteger, Text, any_, bindparam, column, create_engine, select, table

from elasticpy import App
from elasticpy.data import Locks, scan_fenced

BATCH = 1000
SHARDS = 8
WAIT = 0.04
HASHES = 40
WORKERS = {"cpu": (1, 2), "wait": (1, 2, 4, 8)}

app = App(timezone="UTC")
seconds_in_locks = Counter()


@cache
def engine():
    return create_engine(os.environ["BENCHMARK_DATABASE"], pool_size=SHARDS)


@cache
def locks(store):
    return Locks(os.environ[f"BENCHMARK_{store.upper()}"])


class Orders:
    """The job's own table, so that no variant works among another's dead rows."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.table = table(ctx.job, column("id", BigInteger), column("status", Text))
        self.id = self.table.c.id
        start, end = map(int, ctx.parameter.split())
        self.query = select(self.id).where(self.id >= start, self.id < end)
        self.close = self.table.update().where(self.id == any_(bindparam("ids")))
        self.close = self.close.values(status="closed")

    def walk(self, work):
        """The loop that a shop writes by hand: one transaction reads a batch and works on it."""
        query, last = self.query.where(self.ctx.where(self.id)).order_by(self.id), -1
        while True:
            with engine().begin() as tx:
                rows = tx.execute(query.where(self.id > last).limit(BATCH + 1)).all()
                ids = [row.id for row in rows[:BATCH]]
                work(tx, ids)
            if len(rows) <= BATCH:
                return
            last = ids[-1]

    def walk_fenced(self, before=lambda ids: None):
        def process(tx, batch):
            ids = [row.id for row in batch]
            before(ids)
            tx.execute(self.close, {"ids": ids})

        scan_fenced(self.ctx, engine(), self.query, process, key=self.id, size=BATCH)


@app.job("none")
def unguarded(ctx):
    orders = Orders(ctx)
    orders.walk(lambda tx, ids: tx.execute(orders.close, {"ids": ids}))


@app.job("conditional")
def conditional(ctx):
    orders = Orders(ctx)
    close = orders.close.where(orders.table.c.status == "unpaid")
    orders.walk(lambda tx, ids: tx.execute(close, {"ids": ids}))


@app.job("fence")
@app.job("memory")
def behind_the_fence(ctx):
    Orders(ctx).walk_fenced()


def under_locks(ctx):
    store, how = ctx.job.split("_")
    orders = Orders(ctx)

    def work(tx, ids):
        for part in [ids] if how == "batch" else [[order_id] for order_id in ids]:
            began = time.perf_counter()
            with locks(store).acquire_free(part) as lock:
                locked = time.perf_counter()
                # A lock guards nothing unless the commit comes before its release.
                tx.execute(orders.close, {"ids": lock.keys})
                tx.connection.commit()
                committed = time.perf_counter()
            seconds_in_locks[ctx.job] += locked - began + time.perf_counter() - committed

    orders.walk(work)


def compute(ids):
    for order_id in ids:
        digest = b"%d" % order_id
        for _ in range(HASHES):
            digest = hashlib.sha256(digest).digest()


def cpu_bound(ctx):
    Orders(ctx).walk_fenced(compute)


def waiting(ctx):
    Orders(ctx).walk_fenced(lambda ids: ctx.sleep(WAIT))


for name in ("redis_batch", "redis_single", "zookeeper_batch", "zookeeper_single"):
    app.job(name)(under_locks)
for kind, handler in (("cpu", cpu_bound), ("wait", waiting)):
    for suffix in (*WORKERS[kind], "threads"):
        app.job(f"{kind}_{suffix}", shards=SHARDS)(handler)
