"""APScheduler, with a fixed share of the shards in each process. It coordinates nothing."""

import sys
import time

from apscheduler.schedulers.blocking import BlockingScheduler

from benchmarks.scheduling.recorder import record


def nothing(shard):
    # A job is not told its fire time, so a run over a second late is counted as less late.
    now = time.time()
    record(now, now // 1, shard)


if __name__ == "__main__":
    seat, total = map(int, sys.argv[1:])
    scheduler = BlockingScheduler(timezone="UTC")
    for shard in range(seat, total, 3):
        scheduler.add_job(nothing, "cron", second="*", args=[shard])
    scheduler.start()
