from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from elasticpy import App, ShardContext
from elasticpy.core.attempt import Facts
from elasticpy.core.job.config import parse_config
from elasticpy.execution.attempts import Attempt

everywhere = pytest.mark.parametrize(
    "database_url", ["sqlite", "postgres", "mariadb", "mysql"], indirect=True
)
on_servers = pytest.mark.parametrize(
    "database_url", ["postgres", "mariadb", "mysql"], indirect=True
)
on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


def app_of(timers, handler, **options):
    app = App(timezone="UTC")
    app.timers(timers, **options)(handler)
    return app


def attempt_of(job, **config):
    """A worker's attempt at the job's only shard, with no worker."""
    config = replace(parse_config({"shardingTotalCount": "1"}), **config)
    facts = Facts(job=job, shard=0, total=1, instance="", fire=0, zone="UTC", config=config)
    attempt = Attempt(facts, lambda: True, print, print)
    return attempt, ShardContext(facts, attempt)


def elsewhere(call, *args, **named):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *args, **named).result()
