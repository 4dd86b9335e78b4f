"""A session stays small enough for ZooKeeper to close it, and bears a server that sheds load."""

import uuid

import pytest

from elasticpy import Admin
from elasticpy.data import Locks
from elasticpy.errors import ElasticpyError
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.client import Client
from elasticpy.registry.port import Beat, Committed, Create, Delete, Get, SessionFull, Set, Transact
from elasticpy.registry.zookeeper.ephemerals import MOST_BYTES
from tests.registry.sessions import Session
from tests.registry.zookeeper.wide_jobs import NAME
from tests.support.cluster import Cluster
from tests.support.waiting import wait_until
from tests.support.zookeeper import ZooKeeper


def ephemeral_bytes(server, containing=""):
    """What the transactions that close its sessions would list, by the server's own account."""
    paths = (line.strip() for line in server.command("dump").splitlines())
    return sum(len(path.encode()) + 4 for path in paths if path[:1] == "/" and containing in path)


@pytest.fixture
def deep(zookeeper, namespace):
    """An address whose chroot takes 600 bytes."""
    return f"{zookeeper.hosts}/{namespace}/{'é' * 300}"


def test_a_lock_past_the_bound_is_refused_whole_and_zookeeper_starts_again(own_zookeeper):
    locks = Locks(own_zookeeper.hosts, ttl=30)
    held = locks.acquire_free(uuid.uuid4() for _ in range(10_000))
    before = ephemeral_bytes(own_zookeeper)
    with pytest.raises(ElasticpyError, match=r"lock is refused.*fewer keys"):
        locks.acquire_free(uuid.uuid4() for _ in range(40_000))
    assert ephemeral_bytes(own_zookeeper) == before and not held.lost
    locks.acquire_free(uuid.uuid4() for _ in range(7000))
    assert 0.95 * MOST_BYTES < ephemeral_bytes(own_zookeeper) <= MOST_BYTES
    client = locks._keeper().store._client
    assert client.registry.end_session(client._connection.credentials(), 30)
    locks.close()
    assert own_zookeeper.restart().mode() == "standalone"


def test_claims_past_the_bound_wait_and_say_so(zookeeper, deep, namespace, tmp_path):
    with Cluster(tmp_path, deep, namespace) as cluster, Admin(deep, namespace=namespace) as admin:
        cluster.use("tests.registry.zookeeper.wide_jobs")
        worker = cluster.start("--concurrency", 2000)
        cluster.wait_shared(NAME, worker)
        admin.trigger(NAME)
        assert "Add workers" in worker.wait_for("session.full")["message"]
        wait_until(lambda: ephemeral_bytes(zookeeper, namespace) > 0.9 * MOST_BYTES)
        assert ephemeral_bytes(zookeeper, namespace) <= MOST_BYTES
        cluster.open("go")
        wait_until(lambda: len(worker.events("run.succeeded")) == 1300)
        assert len(worker.events("session.full")) == 1
        assert not worker.events("job.error") + worker.events("lease.lost")


def test_jobs_past_the_bound_wait_and_leave_room_for_runs(zookeeper, deep, namespace, tmp_path):
    with Cluster(tmp_path, deep, namespace) as cluster, Admin(deep, namespace=namespace) as admin:
        cluster.use("tests.registry.zookeeper.wide_jobs")
        worker = cluster.start(env={"MORE_JOBS": "550"})
        worker.wait_for("session.full")
        cluster.wait_shared("more-0", worker)
        admin.trigger("more-0")
        worker.wait_for("run.succeeded")
        assert ephemeral_bytes(zookeeper, namespace) <= MOST_BYTES


def test_nodes_that_others_deleted_stop_counting(deep):
    one, other = (Session(open_registry(Address(deep)), wait_until) for _ in range(2))
    made = 1500
    for start in range(0, made, 500):
        one.do(*(Create(f"/n{number}", ephemeral=True) for number in range(start, start + 500)))
    while isinstance(result := one.do(Create(f"/n{made}", ephemeral=True)), Committed):
        made += 1
    assert isinstance(result, SessionFull) and one.ask(Get(f"/n{made}")) is None
    assert isinstance(one.do(Create("/q-", ephemeral=True, sequential=True)), SessionFull)
    other.do(Delete("/n1000"))
    wait_until(lambda: isinstance(one.do(Create("/x", ephemeral=True)), Committed))
    assert isinstance(one.do(Create("/y", ephemeral=True)), SessionFull)
    for session in (one, other):
        session.connection.close(1)


@pytest.mark.system
def test_a_throttled_request_is_sent_again_and_lands_once(tmp_path):
    flags = ["throttled_op_wait_time=5", "request_throttle_max_requests=1"]
    flags = [f"-Dzookeeper.{flag}" for flag in [*flags, "request_throttle_stall_time=10"]]
    with ZooKeeper(tmp_path, jvm_flags=flags) as server:
        one = Session(open_registry(Address(server.hosts, 30)), wait_until)
        one.do(Create("/n"))
        writes, reads, beats = [], [], []
        for number in range(300):
            ops = [Create(f"/n/{number}", bytes(10_000)), Set("/n", b"")]
            one.connection.submit(Transact(ops), writes.append)
            one.connection.submit(Get(f"/n/{number}"), reads.append)
            one.connection.submit(Beat(), beats.append)
        wait_until(lambda: len(writes) + len(reads) + len(beats) == 900)
        assert int(server.metrics()["zk_throttled_ops"]) > 0
        assert all(isinstance(write, Committed) for write in writes)
        assert [read.data for read in reads] == [bytes(10_000)] * 300
        assert beats == [0] * 300
        assert one.ask(Get("/n")).version == 300
        assert one.notices == [one.connected]
        one.connection.close(1)


def test_a_request_that_the_chroot_makes_too_big_is_refused_and_the_link_stays(deep):
    with Client(open_registry(Address(deep)), patience=30) as client:
        with pytest.raises(ElasticpyError, match="shorter chroot"):
            client.transact([Create(f"/{number}") for number in range(2000)])
        assert isinstance(client.transact([Create(f"/{n}") for n in range(1200)]), Committed)
