"""The app that elasticpy's workers run."""

import os
import time

from benchmarks.scheduling.recorder import record
from elasticpy import App

app = App(timezone="UTC")


def nothing(ctx):
    record(time.time(), ctx.fire_time.timestamp(), ctx.shard)


for number in range(int(os.environ.get("JOBS", 1))):
    app.job(f"job{number}", every=os.environ["EVERY"], shards=int(os.environ["SHARDS"]))(nothing)
