"""Workers share a job's shards through ZooKeeper."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from elasticpy import App, ConfigError
from elasticpy.registry.port import Create
from tests.cluster.noted import assert_every_fire_ran_once, assert_no_repeat, by_fire, whole_fire
from tests.support.hosted import Hosted
from tests.support.waiting import wait_until


def test_a_job_is_shared_through_a_join_a_change_of_total_and_the_leaders_death(cluster, zk):
    cluster.define("""
        @app.job("orders", cron="* * * * * ?", shards=2, shard_parameters="0=Beijing,1=Shanghai")
        def orders(ctx):
            note(ctx, ids=[order for order in range(10) if ctx.owns(order)])
    """)
    workers = [cluster.start(wait=False), cluster.start(wait=False)]
    cluster.wait_shared("orders", *workers, total=2)
    runs = whole_fire(cluster, 2)
    assert [run["shard_parameter"] for run in runs] == ["Beijing", "Shanghai"]
    assert {run["pid"] for run in runs} == {worker.pid for worker in workers}

    workers.append(cluster.start())
    cluster.wait_shared("orders", *workers, total=2)
    config = f"/{cluster.namespace}/orders/config"
    zk.set(config, zk.get(config)[0].replace(b"shardingTotalCount: 2", b"shardingTotalCount: 3"))
    plan = cluster.wait_shared("orders", *workers, total=3)
    runs = whole_fire(cluster, 3)
    assert [run["ids"] for run in runs] == [[0, 3, 6, 9], [1, 4, 7], [2, 5, 8]]
    assert {run["pid"] for run in runs} == {worker.pid for worker in workers}
    leader = cluster.leader("orders")
    told = leader.wait_for("reshard.completed", total=3)
    assert (told["reason"], told["assignment"]) == ("total changed from 2 to 3", plan.assignment())

    leader.kill()
    workers.remove(leader)
    cluster.wait_shared("orders", *workers, total=3)
    successor = cluster.leader("orders")
    assert successor.wait_for("leader.elected")["leader"] == successor.instance != leader.instance
    told = successor.wait_for("reshard.completed", reason=f"{leader.instance} left")
    assert told["moved"] == plan.shards_of(leader.instance)
    assert {run["pid"] for run in whole_fire(cluster, 3)} == {worker.pid for worker in workers}

    assert [worker.stop() for worker in workers] == [0, 0]
    assert_no_repeat(cluster.notes())
    assert all(len({r["total"] for r in runs}) == 1 for runs in by_fire(cluster.notes()).values())


def test_the_tree_has_elasticjobs_layout_and_encodings(hosted, zk):
    done = threading.Event()

    def handler(ctx):
        hosted.note(ctx)
        done.wait(60)

    app = hosted.app(handler, cron="* * * * * ?", shards=2, shard_parameters="0=北京", retries=2)
    hosted.app(name="other", cron=None, app=app)
    me = hosted.start(app, advertise="192.0.2.11").instance
    root = f"/{hosted.namespace}/job"
    hosted.wait_notes(2)
    wait_until(lambda: zk.exists(f"{root}/sharding/1/instance"), "the mirrors")
    wait_until(lambda: zk.exists(f"{root}/definition"), "the code's definition")
    wait_until(lambda: zk.exists(f"/{hosted.namespace}/other/leader/election/instance"))

    def walk(path):
        data, stat = zk.get(root + path)
        yield path, (data or b"").decode(), stat.ephemeralOwner
        for name in zk.get_children(root + path):
            yield from walk(f"{path}/{name}")

    nodes = list(walk(""))
    done.set()
    data = {path: text for path, text, _ in nodes}
    sessions = {path: owner for path, _, owner in nodes if owner}
    assert re.fullmatch(r"192\.0\.2\.11@-@\d+-[0-9a-f]+", me)
    assert sorted(zk.get_children(f"/{hosted.namespace}")) == ["job", "other"]
    candidate = f"/leader/election/latch/{me}-latch-0000000000"
    running = ["/sharding/0/running", "/sharding/1/running"]
    assert set(sessions) == {f"/instances/{me}", "/leader/election/instance", candidate, *running}
    other = zk.exists(f"/{hosted.namespace}/other/instances/{me}")
    assert set(sessions.values()) == {other.ephemeralOwner}, "one session serves all jobs"

    assert yaml.safe_load(data.pop("/config")) == {
        "cron": "* * * * * ?",
        "description": "",
        "disabled": False,
        "failover": False,
        "jobName": "job",
        "jobParameter": "",
        "jobShardingStrategyType": "STICKY",
        "maxTimeDiffSeconds": -1,
        "misfire": True,
        "monitorExecution": True,
        "overwrite": False,
        "props": {"elasticpy.retries": "2"},
        "reconcileIntervalMinutes": 10,
        "shardingItemParameters": "0=北京",
        "shardingTotalCount": 2,
        "staticSharding": False,
        "timeZone": "UTC",
    }
    instance = yaml.safe_load(data.pop(f"/instances/{me}"))
    assert isinstance(instance.pop("labels"), str)
    assert instance == {"jobInstanceId": me, "serverIp": "192.0.2.11"}
    plan = json.loads(data.pop("/leader/sharding/plan"))
    assert (plan["format"], plan["total"]) == (1, 2)
    for shard in (0, 1):
        cursor = json.loads(data.pop(f"/sharding/{shard}/cursor-{plan['generation']}"))
        assert cursor["open"]["instance"] == me
    del data[candidate]
    assert json.loads(data.pop("/changes"))["values"]["shardingTotalCount"] == "2"
    (deploy,) = [json.loads(data.pop(path)) for path in [*data] if path.startswith("/changes/")]
    assert (deploy["kind"], deploy["by"]) == ("deploy", f"the worker {me}")
    assert "* * * * * ?" in data.pop("/definition")
    folders = "instances leader leader/election leader/election/latch leader/sharding outcomes"
    folders += " requests servers sharding sharding/0 sharding/1"
    named = ["/leader/election/instance", "/sharding/0/instance", "/sharding/1/instance", *running]
    assert data == {
        "": "elasticpy",
        "/servers/192.0.2.11": "ENABLED",
        **{f"/{folder}": "" for folder in folders.split()},
        **dict.fromkeys(named, me),
    }


def test_workers_with_one_address_and_pid_are_two_instances(hosted):
    app = hosted.app(shards=2, catch_up="all")
    first, second = hosted.start(app), hosted.start(app)
    hosted.wait_shared("job", first, second)
    assert first.instance != second.instance
    assert first.instance.rpartition("-")[0] == second.instance.rpartition("-")[0]
    for worker in (first, second):
        hosted.wait_more(3, instance=worker.instance)
    assert_every_fire_ran_once(hosted.notes(), 100)


def test_unused_servers_go_while_disabled_ones_and_newcomers_stay(hosted):
    paths = hosted.tree("job")
    hosted.client.ensure(paths.servers)
    old = [Create(paths.server(f"old-{n}"), b"ENABLED") for n in range(400)]
    hosted.client.transact([*old, Create(paths.server("off"), b"DISABLED")])
    app, names = hosted.app(shards=5), ["old-399", "old-200", "old-0", "new-0", "new-1"]
    hosted.wait_shared("job", *[hosted.start(app, advertise=name) for name in names])
    wait_until(lambda: len(hosted.client.children(paths.servers)) <= 6, "the clean-up")
    whole_fire(hosted, 5)
    assert sorted(hosted.client.children(paths.servers)) == sorted([*names, "off"])


def test_five_workers_create_one_job_at_once(hosted):
    app, line = hosted.app(shards=5, catch_up="all"), threading.Barrier(5)

    def start(_):
        line.wait()
        return hosted.start(app)

    with ThreadPoolExecutor(5) as pool:
        workers = list(pool.map(start, range(5)))
    plan = hosted.wait_shared("job", *workers, total=5)
    whole_fire(hosted, 5), whole_fire(hosted, 5)
    assert sorted(plan.owners) == [0, 1, 2, 3, 4]
    assert hosted.client.get(hosted.tree("job").config).version == 0
    assert len(hosted.events("leader.elected")) == 1
    assert len(hosted.events("reshard.completed", reason="first plan")) == 1
    assert hosted.events(level="error") == []
    assert_every_fire_ran_once(hosted.notes(), 100)


def test_one_job_name_in_two_namespaces_is_two_jobs(hosted, tmp_path):
    with Hosted(tmp_path, hosted.hosts, f"{hosted.namespace}-b") as other:
        here, there = hosted.start(hosted.app(shards=2)), other.start(other.app(shards=2))
        hosted.wait_shared("job", here), other.wait_shared("job", there)
        hosted.edit({"shardingTotalCount": "3"})
        whole_fire(hosted, 3)
        here.stop()
        whole_fire(other, 2)
        assert {(run["total"], run["instance"]) for run in other.notes()} == {(2, there.instance)}


def test_shard_parameters_arrive_unchanged(hosted):
    values = ["a=b=c", "北京 🏮", "no", "010", "x: #y", "'\"$(z)", "two\nlines", ""]
    hosted.start(hosted.app(shards=9, shard_parameters=dict(enumerate(values))))
    assert [run["shard_parameter"] for run in whole_fire(hosted, 9)] == [*values, None]


@pytest.mark.parametrize("parameters", [{0: "Beijing,Tianjin"}, "0=Beijing,Tianjin"])
def test_a_comma_in_a_shard_parameter_fails_at_definition(parameters):
    with pytest.raises(ConfigError, match=r"Tianjin.*comma"):
        App().job("job", shard_parameters=parameters)


def test_a_job_runs_only_on_the_workers_that_have_it(hosted):
    old = hosted.start(hosted.app(shards=2))
    app = hosted.app(name="added", shards=2, app=hosted.app(shards=2))
    for _ in range(2):
        new = hosted.start(app)
        hosted.wait_shared("job", old, new), hosted.wait_shared("added", new)
        assert {run["instance"] for run in whole_fire(hosted, 2, job="added")} == {new.instance}
        new.stop()
    assert hosted.events(job="added", instance=old.instance) == []
    assert "no live instance" in hosted.cli("status", "added").stdout
    whole_fire(hosted, 2, job="job")


def test_a_cron_with_no_fire_left_is_reported_and_can_be_revived(hosted):
    app = hosted.app(name="over", cron="0 0 0 1 1 ? 2020", app=hosted.app())
    for _ in range(2):
        for worker in hosted.workers:
            worker.stop()
        worker = hosted.start(app)
        hosted.wait_for("schedule.exhausted", job="over", instance=worker.instance)
        hosted.wait_notes(job="job", instance=worker.instance)
    assert hosted.notes(job="over") == []
    hosted.edit({"cron": "* * * * * ?"}, "over")
    hosted.wait_notes(job="over")


def test_joins_and_flags_that_meet_a_fire_cost_no_run(hosted):
    flag = hosted.tree("job").reshard_flag

    def handler(ctx):
        hosted.note(ctx)
        hosted.client.transact([Create(flag)])

    app = hosted.app(handler, every="50ms", shards=6, catch_up="all", strategy="AVG_ALLOCATION")
    for _ in range(4):
        hosted.wait_notes(3, instance=hosted.start(app).instance)
    hosted.workers[0].stop()
    whole_fire(hosted, 6)
    assert hosted.events("reshard.completed", reason="the reshard flag was raised")
    assert_every_fire_ran_once(hosted.notes(), 50)


def test_no_fire_waits_for_the_leader(cluster, zk):
    cluster.define('app.job("job", every="100ms", shards=2)(note)')
    workers = [cluster.start(wait=False, session_timeout=30) for _ in range(2)]
    cluster.wait_shared("job", *workers)
    leader, flag = cluster.leader("job"), cluster.tree("job").reshard_flag
    (follower,) = set(workers) - {leader}
    cluster.wait_notes(pid=follower.pid)
    leader.freeze()
    zk.create(flag)
    cluster.wait_notes(len(cluster.notes(pid=follower.pid)) + 5, pid=follower.pid)
    assert zk.exists(flag) and cluster.leader("job") is leader
    leader.thaw()
    leader.wait_for("reshard.completed", reason="the reshard flag was raised")
    assert not zk.exists(flag)


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_slow_shard_delays_no_other(hosted, kind):
    def others_ran_ten_fires():
        return all(len(hosted.notes(shard=shard)) >= 10 for shard in range(1, 5))

    def plain(ctx):
        while ctx.shard == 0 and not others_ran_ten_fires():
            ctx.sleep(0.01)
        hosted.note(ctx)

    async def coroutine(ctx):
        while ctx.shard == 0 and not others_ran_ten_fires():
            await ctx.asleep(0.01)
        hosted.note(ctx)

    hosted.start(hosted.app(plain if kind == "plain" else coroutine, shards=5))
    slow, following = hosted.wait_notes(2, shard=0)[:2]
    assert following["fire"] >= slow["fire"] + 900, "a shard that fell behind runs its newest fire"
    hosted.wait_for("run.skipped", shard=0, reason="superseded by a later fire")
    assert_no_repeat(hosted.notes())


def test_a_handler_that_raises_fails_only_its_own_run(cluster):
    cluster.define("""
        import sys

        def work(ctx):
            if ctx.shard == 1:
                raise ValueError("no such order")
            if ctx.shard == 2:
                sys.exit(3)

        app.job("plain", every="200ms", shards=3)(work)

        @app.job("async", every="200ms", shards=3)
        async def coroutine(ctx):
            await asyncio.sleep(0)
            work(ctx)
    """)
    worker = cluster.start()
    for job in ("plain", "async"):
        wait_until(lambda job=job: len(worker.events("run.failed", job=job, shard=2)) > 1)
        wait_until(lambda job=job: len(worker.events("run.succeeded", job=job, shard=0)) > 1)
        failure = worker.wait_for("run.failed", job=job, shard=1)
        assert (failure["level"], failure["reason"]) == ("error", "ValueError: no such order")
        assert re.search(r'Traceback.*jobs1\.py", line \d+, in work', failure["exception"], re.S)
    assert worker.stop() == 0
    assert {event["shard"] for event in worker.events("run.succeeded")} == {0}
    assert {event["shard"] for event in worker.events("run.failed")} == {1, 2}


def _share_by(hosted, strategy):
    app = App(timezone="UTC")
    app.strategy("MINE")(strategy)
    hosted.app(shards=4, strategy="MINE", app=app)
    workers = [hosted.start(app), hosted.start(app)]
    return hosted.wait_shared("job", *workers), sorted(worker.instance for worker in workers)


def test_a_strategy_added_by_decorator_decides_the_owners(hosted):
    plan, (low, high) = _share_by(hosted, lambda job, total, who, _: {min(who): range(total)})
    assert plan.assignment() == {low: [0, 1, 2, 3], high: []}
    hosted.wait_notes(instance=low, shard=3)
    assert hosted.events("strategy.failed") == []


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (lambda *_: 1 / 0, "raised ZeroDivisionError"),
        (lambda job, total, who, _: {who[0]: [0, *range(total)]}, "gave out shard 0 twice"),
    ],
    ids=["raises", "doubles"],
)
def test_sticky_stands_in_for_a_broken_strategy(hosted, strategy, cause):
    plan, _ = _share_by(hosted, strategy)
    assert sorted(plan.owners) == [0, 0, 1, 1]
    assert cause in hosted.wait_for("strategy.failed", level="error")["cause"]
    whole_fire(hosted, 4)
    assert_no_repeat(hosted.notes())


def test_a_strategy_installed_as_an_entry_point_decides_the_owners(cluster):
    package = cluster.folder / "lopsided-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: lopsided\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[elasticpy.strategies]\nLOPSIDED = lopsided:share\n")
    (cluster.folder / "lopsided.py").write_text(
        "def share(job, total, instances, previous):\n    return {max(instances): range(total)}\n"
    )
    cluster.define('app.job("job", every="200ms", shards=3, strategy="LOPSIDED")(note)')
    workers = [cluster.start(wait=False, env={"PYTHONPATH": str(cluster.folder)}) for _ in range(2)]
    plan = cluster.wait_shared("job", *workers)
    assert plan.shards_of(max(plan.instances)) == [0, 1, 2]
    whole_fire(cluster, 3)
