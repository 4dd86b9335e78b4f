"""A real ZooKeeper is put back from a backup, by the steps in the docs."""

import shutil
from contextlib import closing

import pytest
from kazoo.security import make_digest_acl
from msgspec.structs import replace

from elasticpy import ConfigError
from elasticpy.observe.history.store import Filter, History
from elasticpy.registry.port import Set
from tests.admin.jobs import Probe
from tests.support.cluster import Cluster
from tests.support.waiting import wait_until


@pytest.mark.parametrize("witness", ["worker", "fence", "doctor"])
def test_nothing_repeats_after_a_restore(
    witness, own_zookeeper, postgres_url, sqlite_url, tmp_path
):
    data, backup = own_zookeeper.config["dataDir"], tmp_path / "backup"
    with Cluster(tmp_path, own_zookeeper.hosts, "shop") as cluster:
        cluster.use("tests.cli.fenced_jobs")

        def start():
            return cluster.start(
                "--history", sqlite_url, env={"DATABASE": postgres_url}, session_timeout=4
            )

        worker = start()
        cluster.wait_notes(1)
        shutil.copytree(data, backup)
        for _ in range(300):
            cluster.client.transact([Set("/shop", b"")])
        cluster.wait_notes(len(cluster.notes()) + 2)
        if witness != "worker":
            worker.stop()
            cluster.cli("doctor", "--history", sqlite_url)
        own_zookeeper.kill()
        shutil.rmtree(data)
        shutil.copytree(backup, data)
        own_zookeeper.start()
        if witness == "doctor":
            assert (
                "`elasticpy recover`"
                in cluster.cli("doctor", "--history", sqlite_url, code=1).stdout
            )
            assert "Recovered fenced" in cluster.cli("recover").stdout
            cluster.cli("doctor", "--history", sqlite_url)
        if witness != "worker":
            worker = start()
        if witness != "doctor":
            worker.wait_for("registry.restored")
        cluster.wait_notes(len(cluster.notes()) + 2)
        wait_until(
            lambda: any("in doubt" in each["reason"] for each in worker.events("run.skipped"))
        )
        cluster.cli("trigger", "fenced", "--wait")
        runs = cluster.notes()
        assert cluster.events("run.failed") == []
    assert len({run["run_id"] for run in runs}) == len(runs)
    assert [run["token"] for run in runs] == sorted({run["token"] for run in runs})


def test_doctor_finds_that_one_shard_has_forgotten_a_request(hosted, admin, sqlite_url):
    worker = hosted.start(hosted.app(every=None, shards=2), history=sqlite_url)
    hosted.wait_shared("job", worker)
    paths = hosted.tree("job")
    root = hosted.client.get(paths.root)
    assert admin.wait(admin.trigger("job")).succeeded
    worker.stop()

    def verdict():
        return [each.result for each in admin.doctor(history=sqlite_url) if each.check == "history"]

    assert verdict() == ["ok"]
    with closing(History(sqlite_url, paths.namespace)) as history:
        (record,) = history.records(Filter("job", shards=[0]), 1)
        later = hosted.client.transact([Set(paths.root, root.data)])
        history.add([replace(record, token=later.zxid, ended=record.ended + 1)])
    assert verdict() == ["failed"]


def test_an_empty_job_name_is_refused_and_not_taken_for_all_jobs(start, admin, cli):
    probe = Probe(shards=1)
    start(probe.app).close()
    request = admin.trigger("orders")
    cli("recover", "", code=2)
    start(probe.app)
    assert admin.wait(request).succeeded


@pytest.mark.parametrize("why", ["format", "acl"])
def test_a_job_that_cannot_be_read_is_named_and_holds_up_no_other(start, zk, namespace, cli, why):
    app = Probe(shards=1).app
    app.job("refunds")(lambda ctx: None)
    start(app).close()
    plan = f"/{namespace}/refunds/leader/sharding/plan"
    if why == "format":
        zk.set(plan, b'{"format": 99}')
    else:
        zk.set_acls(plan, [make_digest_acl("someone", "else", all=True)])
    done = cli("recover", code=1)
    assert "Recovered orders." in done.stdout
    assert "Not recovered, because unreadable: refunds." in done.stderr


def test_a_url_in_place_of_a_job_is_refused_without_its_password(admin):
    with pytest.raises(ConfigError, match="is a URL") as refusal:
        admin.status("postgresql://jobs:hunter2@db/shop")
    assert "hunter2" not in str(refusal.value)
