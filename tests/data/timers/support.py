import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from elasticpy import App, ShardContext
from elasticpy.core.attempt import Facts
from elasticpy.core.job.config import parse_config
from elasticpy.execution.attempts import Attempt
from tests.support.cluster import ROOT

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


def run_command(job, folder, **env):
    """The exit status of `elasticpy run` on a job of `jobs.py`."""
    argv = [sys.executable, "-m", "elasticpy", "run", "--app", "tests.data.timers.jobs:app", job]
    env = os.environ | env | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=False).returncode


def elsewhere(call, *args, **named):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *args, **named).result()
