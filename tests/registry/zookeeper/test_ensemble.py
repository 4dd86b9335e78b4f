"""Three real servers, of which one is cut off, restarted or powered off."""

import time
from contextlib import ExitStack

import pytest

from elasticpy import Admin
from elasticpy.data import Locks
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.port import Connected, Create, Expired, Get, Set
from tests.registry.sessions import Session
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.support.zookeeper import Ensemble

pytestmark = [pytest.mark.system, pytest.mark.timeout(240)]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A leader that is cut off goes on serving for a minute."""
    folder = tmp_path_factory.mktemp("ensemble")
    with Ensemble(folder, proxied=True, config={"syncLimit": 120}) as ensemble:
        yield ensemble


@pytest.fixture
def ensemble(servers):
    servers.heal()
    servers.start()
    wait_until(lambda: [each.mode() for each in servers.servers].count("follower") == 2)
    return servers


@pytest.fixture
def cluster(ensemble, namespace, tmp_path):
    with Cluster(tmp_path, ensemble.hosts, namespace) as cluster:
        cluster.use("tests.registry.zookeeper.long_jobs")
        yield cluster


def followers(ensemble):
    leader = ensemble.leader()
    return [server for server in ensemble.servers if server is not leader]


def begin_a_run(cluster, worker):
    cluster.wait_shared("long", worker)
    with Admin(cluster.hosts, namespace=cluster.namespace) as admin:
        admin.trigger("long")
    cluster.wait_notes(1, "began")


def assert_that_it_ends_undisturbed(cluster, worker):
    cluster.open("go")
    worker.wait_for("run.succeeded")
    assert [note["cancelled"] for note in cluster.notes("ended")] == [False]
    assert not worker.events("lease.lost") + worker.events("session.expired")


def test_a_leader_that_is_cut_off_keeps_no_run_and_no_lock_alive(ensemble, cluster, namespace):
    leader, others = ensemble.leader(), ",".join(each.hosts for each in followers(ensemble))
    first = cluster.start(zk=leader.hosts, session_timeout=4)
    begin_a_run(cluster, first)
    cluster.wait_shared("long", first, cluster.start(zk=others))
    with (
        Locks(leader.hosts, namespace=namespace, ttl=4) as stranded,
        Locks(others, namespace=namespace) as rivals,
    ):
        lock = stranded.acquire("order")
        ensemble.isolate(leader, noticed=True)
        second = cluster.wait_notes(1, "began", attempt=2)[0]
        rivals.acquire("order", wait=60)
        assert lock.lost
        assert leader.mode() == "leader"
        ensemble.heal()
    assert cluster.wait_notes(1, "ended", attempt=1)[0]["valid"] < second["at"]


def test_restarting_the_servers_one_at_a_time_costs_no_session(ensemble, cluster):
    worker = cluster.start(session_timeout=30)
    begin_a_run(cluster, worker)
    # They write nothing, so that some see a new leader's first zxid and then move to a follower.
    registries = [open_registry(Address(ensemble.hosts, 60)) for _ in range(12)]
    sessions = [Session(registry, wait_until) for registry in registries]
    for _ in range(2):
        ensemble.leader().restart()
        for session in sessions:
            wait_until(lambda s=session: s.ask(Get("/none")) is None or Expired() in s.notices)
            session.connection.reconnect()
    for session in sessions:
        wait_until(lambda s=session: s.ask(Get("/none")) is None or Expired() in s.notices)
        assert Expired() not in session.notices
        session.connection.close()
    assert_that_it_ends_undisturbed(cluster, worker)


def test_a_server_that_is_powered_off_costs_no_command_run_or_lock(ensemble, cluster, namespace):
    with ExitStack() as stack:
        dead, *living = (stack.enter_context(Proxy(each.port)) for each in ensemble.servers)
        hosts = ",".join(proxy.hosts for proxy in (dead, *living))
        for proxy in living:
            proxy.cut()
        worker = cluster.start(zk=hosts)
        begin_a_run(cluster, worker)
        admin = stack.enter_context(Admin(hosts, namespace=namespace))
        assert admin.jobs() == ["long"]
        lock = stack.enter_context(Locks(hosts, namespace=namespace)).acquire("order")
        for proxy in living:
            proxy.heal()

        dead.power_off()
        a_lease_later = time.monotonic() + 7
        assert admin.jobs() == ["long"]
        worker.wait_for("registry.connected")
        commands = 0
        while commands < 12 or time.monotonic() < a_lease_later:
            commands += 1
            with Admin(hosts, namespace=namespace) as command:
                assert command.jobs() == ["long"]
            for proxy in living if commands % 3 == 0 else ():
                proxy.cut()
                proxy.heal()
            time.sleep(0.2)
        assert not lock.lost
        assert_that_it_ends_undisturbed(cluster, worker)


def test_a_restore_ends_a_session_that_the_backup_knows_though_zxids_go_on_rising(
    ensemble, namespace, tmp_path
):
    with Proxy(ensemble.leader().port) as proxy:
        one = Session(open_registry(Address(proxy.hosts, 60)), wait_until)
        one.do(Create(f"/{namespace}"))
        for server in ensemble.servers:
            server.back_up(tmp_path / str(server.port))
        lost = one.do(Set(f"/{namespace}", b"lost"))
        proxy.cut()
        ensemble.stop()
        for server in ensemble.servers:
            server.restore(tmp_path / str(server.port))
        ensemble.start()
        other = Session(open_registry(Address(ensemble.hosts)), wait_until)
        assert other.do(Create(f"/{namespace}-2"), Set(f"/{namespace}-2", b"")).zxid > lost.zxid
        other.connection.close()
        proxy.heal()
        wait_until(lambda: Expired() in one.notices, timeout=20)
    assert sum(isinstance(notice, Connected) for notice in one.notices) == 1


def test_a_leader_that_is_powered_off_costs_no_run_if_its_followers_notice_in_time(
    tmp_path, namespace
):
    with ExitStack() as stack:
        ensemble = stack.enter_context(Ensemble(tmp_path, proxied=True, config={"syncLimit": 4}))
        ways = {server: stack.enter_context(Proxy(server.port)) for server in ensemble.servers}
        hosts = ",".join(proxy.hosts for proxy in ways.values())
        cluster = stack.enter_context(Cluster(tmp_path, hosts, namespace))
        cluster.use("tests.registry.zookeeper.long_jobs")
        worker = cluster.start()
        begin_a_run(cluster, worker)
        leader = ensemble.leader()
        ensemble.isolate(leader)
        ways[leader].power_off()
        leader.kill()
        worker.wait_for("registry.connected")
        assert_that_it_ends_undisturbed(cluster, worker)
