"""Celery on Redis, with RedBeat. Run as a script, it stores one entry for each shard."""

import os
import time
from datetime import UTC, datetime

from celery import Celery

from benchmarks.scheduling.recorder import record

app = Celery("benchmark", broker=os.environ["REDIS"])
app.conf.update(
    beat_scheduler="redbeat.RedBeatScheduler",
    beat_max_loop_interval=5,
    redbeat_redis_url=os.environ["REDIS"],
    task_ignore_result=True,
)


@app.task(name="nothing")
def nothing(shard):
    # A task is not told its fire time, so a run over a second late is counted as less late.
    now = time.time()
    record(now, now // 1, shard)


if __name__ == "__main__":
    from redbeat import RedBeatSchedulerEntry
    from redbeat.schedules import rrule

    # An interval would drift from the whole seconds that lateness is measured against.
    start = datetime.now(UTC).replace(microsecond=0)
    for shard in range(int(os.environ["SHARDS"])):
        schedule = rrule("SECONDLY", dtstart=start, app=app)
        RedBeatSchedulerEntry(f"shard{shard}", "nothing", schedule, args=[shard], app=app).save()
