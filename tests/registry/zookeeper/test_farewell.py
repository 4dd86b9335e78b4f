"""A dead worker's session is closed with no client loaded."""

import pytest

from elasticpy.registry.address import Address, Tls
from elasticpy.registry.backends import open_registry
from elasticpy.registry.port import Committed, Create, Get, Transact
from elasticpy.registry.zookeeper.farewell import close_session
from tests.registry.sessions import Session
from tests.support.ports import release_port, reserve_port
from tests.support.waiting import wait_until


def test_a_session_is_closed_past_a_server_that_is_down(zookeeper, cluster):
    address, path = Address(zookeeper.hosts, session_timeout=30), f"/{cluster.namespace}-mine"
    session = Session(open_registry(address), wait_until)
    assert isinstance(session.ask(Transact([Create(path, ephemeral=True)])), Committed)
    port = reserve_port()
    credentials, down = session.connection.credentials(), [("127.0.0.1", port)]
    assert not close_session(down, credentials, 30)
    assert session.ask(Get(path))
    for _ in ("live", "gone already"):
        assert close_session(down + address.plain_servers, credentials, 30)
        assert cluster.client.get(path) is None
    session.connection.close(1)
    release_port(port)


@pytest.mark.parametrize(
    ("address", "servers"),
    [
        (Address("zk1, [::1]:2182/jobs"), [("zk1", 2181), ("::1", 2182)]),
        (Address("zk1", digest="a:b"), []),
        (Address("zk1", sasl="a:b"), []),
        (Address("zk1", tls=Tls()), []),
        (Address("embedded"), []),
        (Address("postgresql://db/shop"), []),
    ],
)
def test_only_a_zookeeper_that_asks_for_nothing_is_spoken_to_so(address, servers):
    assert address.plain_servers == servers
