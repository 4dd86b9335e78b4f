"""One contract for ZooKeeper, PostgreSQL, PgBouncer, the embedded file and the simulator."""

from functools import partial

import pytest

from elasticpy.errors import ElasticpyError, RegistryUnavailable
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.port import (
    Beat,
    Changed,
    Check,
    Children,
    ChildrenMany,
    Committed,
    Conflict,
    Create,
    Delete,
    Exists,
    Expired,
    Get,
    GetMany,
    Set,
    Sync,
    Transact,
)
from tests.registry.sessions import Session
from tests.simulation.network import SimulatedRegistry
from tests.simulation.server import Server
from tests.simulation.world import World
from tests.support.waiting import wait_until


@pytest.fixture(params=["zookeeper", "postgres", "pgbouncer", "embedded", "simulated"])
def connect(request, tmp_path, namespace):
    sessions, wait = [], wait_until
    if request.param == "simulated":
        server = Server(World(0))
        registry = SimulatedRegistry(server, "test", 20)

        def wait(condition):
            server.world.run(server.world.now + 5, stop=condition)
            assert condition()
            return condition()

    elif request.param in ("postgres", "pgbouncer"):
        port, schema = request.getfixturevalue(f"{request.param}_server").port, namespace[5:]
        url = f"postgresql://postgres@127.0.0.1:{port}/postgres?schema=contract_{schema}"
        registry = open_registry(Address(url, 20))
    elif request.param == "embedded":
        registry = open_registry(Address(f"embedded:{tmp_path}/registry.db", 20))
    else:
        registry = open_registry(
            Address(f"{request.getfixturevalue('zookeeper').hosts}/{namespace}", 20)
        )

    def connect():
        sessions.append(Session(registry, wait))
        return sessions[-1]

    yield connect
    for session in sessions:
        session.connection.close(1)


@pytest.fixture
def one(connect):
    return connect()


@pytest.fixture
def other(connect):
    return connect()


def test_a_session_has_an_id_of_its_own_and_the_negotiated_timeout(one, other):
    assert 0 != one.connected.session != other.connected.session
    assert one.connected.timeout == 20


def test_a_node_has_data_a_version_and_the_zxids_of_its_writes(one):
    one.do(Create("/订单", b"first"))
    created = one.ask(Get("/订单"))
    done = one.do(Set("/订单", b"\0\xff", 0))
    node = one.ask(Get("/订单"))
    assert (created.data, created.version, created.mzxid) == (b"first", 0, created.czxid)
    assert (node.data, node.version, node.owner) == (b"\0\xff", 1, 0)
    assert (node.czxid, node.ctime) == (created.czxid, created.ctime)
    assert (node.mzxid, node.mtime) == (done.zxid, done.time)
    assert done.zxid > created.czxid


def test_what_is_missing_reads_as_none(one):
    one.do(Create("/a"), Create("/a/z"), Create("/a/b", b"x"))
    assert [one.ask(read("/no")) for read in (Get, Children, Exists)] == [None, None, False]
    assert one.ask(Exists("/a")) is True
    assert one.ask(Children("/a")) == ["b", "z"]
    assert one.ask(ChildrenMany(["/a", "/no", "/a/b"])) == [["b", "z"], None, []]
    nodes = one.ask(GetMany(["/a/b", "/no", "/a"]))
    assert nodes == [one.ask(Get("/a/b")), None, one.ask(Get("/a"))]


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        (Create("/a"), "exists"),
        (Create("/no/child"), "missing"),
        (Set("/no", b""), "missing"),
        (Set("/a", b"", 7), "version"),
        (Check("/no"), "missing"),
        (Check("/a", 7), "version"),
        (Delete("/no"), "missing"),
        (Delete("/a/b", 7), "version"),
        (Delete("/a"), "not_empty"),
    ],
)
def test_a_conflict_names_its_operation_and_undoes_the_rest(one, op, kind):
    one.do(Create("/a"), Create("/a/b", b"kept"))
    assert one.do(Create("/new"), Set("/a/b", b"lost"), op, Check("/a")) == Conflict(2, kind)
    assert one.ask(Get("/new")) is None
    assert one.ask(Get("/a/b")).data == b"kept"


def test_the_operations_of_a_transaction_share_a_zxid_and_see_each_other(one):
    done = one.do(Create("/a"), Create("/a/b"), Set("/a", b"x", 0), Check("/a", 1))
    assert {node.mzxid for node in one.ask(GetMany(["/a", "/a/b"]))} == {done.zxid}


def test_a_version_starts_again_when_its_node_is_recreated(one):
    one.do(Create("/a"), Set("/a", b"x"))
    one.do(Delete("/a", 1), Create("/a"))
    assert isinstance(one.do(Check("/a", 0)), Committed)


def test_sequential_names_keep_growing(one):
    one.do(Create("/q"), Create("/q/z-", sequential=True))
    (first,) = one.ask(Children("/q"))
    one.do(Delete(f"/q/{first}"), Create("/q/a-", sequential=True))
    (second,) = one.ask(Children("/q"))
    assert len(second) == 12
    assert second[-10:] > first[-10:]


def test_an_ephemeral_node_goes_with_its_session(one, other):
    one.do(Create("/mine", ephemeral=True))
    other.ask(Sync())
    assert other.ask(Get("/mine", watch=True)).owner == one.connected.session
    one.connection.close(5)
    other.wait(lambda: Changed(Get("/mine", watch=True)) in other.notices)
    assert other.ask(Get("/mine")) is None
    assert isinstance(one.ask(Sync()), RegistryUnavailable)


def test_a_beat_vouches_only_for_a_live_session(one, other):
    assert 0 <= one.ask(Beat()) < one.connected.timeout
    assert other.registry.end_session(one.connection.credentials(), 20)
    assert isinstance(one.ask(Beat()), RegistryUnavailable)


def test_another_process_can_end_a_session_with_its_credentials(one, other):
    one.do(Create("/mine", ephemeral=True))
    credentials = one.connection.credentials()
    assert other.registry.end_session(credentials, 20)
    one.wait(lambda: Expired() in one.notices)
    assert other.ask(Get("/mine")) is None
    assert isinstance(one.do(Create("/late")), RegistryUnavailable)


@pytest.mark.parametrize("read", [Get, Exists])
def test_a_watch_fires_once_for_each_kind_of_change(one, other, read):
    watched = read("/a", watch=True)
    for op in (Create("/a"), Set("/a", b"x"), Delete("/a")):
        one.ask(watched)
        one.ask(watched)
        other.do(op)
        assert one.changes() == [watched]
    other.do(Create("/a"))
    assert one.changes() == []


def test_a_watch_on_children_fires_when_the_list_changes(one, other):
    watched = Children("/a", watch=True)
    for op in (Create("/a"), Create("/a/b"), Delete("/a/b"), Delete("/a")):
        one.ask(watched)
        other.do(op)
        assert one.changes() == [watched]


def test_a_watch_on_children_ignores_their_data_and_a_failed_transaction(one, other):
    one.do(Create("/a"), Create("/a/b"))
    one.ask(Children("/a", watch=True))
    other.do(Set("/a/b", b"x"))
    other.do(Create("/a/c"), Check("/no"))
    assert one.changes() == []


def test_a_crowd_of_watches_misses_no_change(one, other):
    one.do(*(Create(f"/n{number}") for number in range(0, 300, 2)))
    kinds = Get, Exists, Children
    watched = [kinds[number % 3](f"/n{number}", watch=True) for number in range(300)]
    answers = {}
    for request in watched:
        one.connection.submit(request, partial(answers.__setitem__, request))
    one.wait(lambda: len(answers) == 300)
    assert one.changes() == []
    assert answers == {request: one.ask(type(request)(request.path)) for request in watched}
    other.do(*(Create(f"/n{n}") if n % 2 else Delete(f"/n{n}") for n in range(300)))
    assert sorted(one.changes(), key=watched.index) == watched


def test_a_thousand_requests_at_once_keep_their_order(one):
    one.do(Create("/a"))
    written, read = [], []
    for version in range(500):
        one.connection.submit(Transact([Set("/a", b"", version)]), written.append)
        one.connection.submit(GetMany(["/no", "/a"]), read.append)
    one.wait(lambda: len(written) == len(read) == 500)
    assert all(isinstance(result, Committed) for result in written)
    versions = [node.version for _, node in read]
    assert versions == sorted(versions)
    assert all(version > index for index, version in enumerate(versions))


def test_a_request_over_512_kb_is_refused_and_the_session_goes_on(one):
    refusal = one.do(Create("/a", b"x" * 300_000), Create("/b", b"x" * 300_000))
    assert isinstance(refusal, ElasticpyError)
    assert "512 KB" in str(refusal)
    assert isinstance(one.do(Create("/a", b"x" * 500_000)), Committed)
