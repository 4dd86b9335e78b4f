"""What only ZooKeeper, or only the embedded file, can get wrong."""

import logging
import shutil
import sqlite3
import subprocess
import sys

import pytest
from kazoo.client import KazooClient
from kazoo.security import make_acl

from elasticpy.errors import ConfigError, RegistryUnavailable
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.client import Client
from elasticpy.registry.port import (
    Beat,
    Connected,
    Create,
    Delete,
    Disconnected,
    Expired,
    Get,
    Set,
    Sync,
    Transact,
)
from tests.registry.sessions import heard
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


def test_the_timeout_is_the_servers_and_not_the_one_asked_for(zookeeper, session):
    assert session(zookeeper.hosts, timeout=600).connected.timeout == 60


def test_a_request_made_while_disconnected_fails_and_is_never_sent(zookeeper, session, namespace):
    with Proxy(zookeeper.port) as proxy:
        one = session(proxy.hosts)
        proxy.cut()
        wait_until(lambda: heard(one, Disconnected))
        assert isinstance(one.do(Create(f"/{namespace}")), RegistryUnavailable)
        proxy.heal()
        wait_until(lambda: len(heard(one, Connected)) == 2)
        assert heard(one, Connected)[1].session == one.connected.session
        assert one.ask(Get(f"/{namespace}")) is None


def test_a_dead_link_blocks_no_caller_and_reconnect_fails_its_requests(zookeeper, session):
    with Proxy(zookeeper.port) as proxy:
        one, replies = session(proxy.hosts), []
        proxy.black_hole()
        for _ in range(2000):
            one.connection.submit(Transact([Create("/no/where")]), replies.append)
        one.connection.reconnect()
        wait_until(lambda: len(replies) == 2000)
        assert all(isinstance(reply, RegistryUnavailable) for reply in replies)


def test_handshakes_that_the_only_server_never_answers_cost_no_session(zookeeper, session):
    with Proxy(zookeeper.port) as proxy:
        one = session(proxy.hosts)
        proxy.ignore_next(2)
        one.connection.reconnect()
        wait_until(lambda: len(heard(one, Connected)) == 2 or heard(one, Expired))
        assert not heard(one, Expired)
        assert "no answer" in repr(heard(one, Disconnected))


def test_an_only_server_that_is_slow_is_waited_for_by_a_new_session(zookeeper, session):
    with Proxy(zookeeper.port) as proxy:
        proxy.latency = 2.5
        assert not heard(session(proxy.hosts), Disconnected)


def test_a_server_that_comes_back_empty_ends_the_session(own_zookeeper, session):
    one = session(own_zookeeper.hosts)
    for number in range(20):
        one.do(Create(f"/n{number}"))
    own_zookeeper.wipe()
    wait_until(lambda: heard(one, Expired))
    assert len(heard(one, Connected)) == 1


def test_a_restored_server_ends_a_session_that_it_still_knows(own_zookeeper, session, tmp_path):
    one = session(own_zookeeper.hosts, timeout=60)
    one.do(Create("/kept"))
    own_zookeeper.back_up(tmp_path / "backup")
    for number in range(5):
        one.do(Create(f"/lost{number}"))
    own_zookeeper.restore(tmp_path / "backup")
    own_zookeeper.start()
    wait_until(lambda: heard(one, Expired))
    assert len(heard(one, Connected)) == 1
    assert int(own_zookeeper.metrics()["zk_global_sessions"]) == 1


def test_a_beat_needs_no_right_to_read_the_root(own_zookeeper, session):
    owner = KazooClient(own_zookeeper.hosts)
    owner.start(timeout=60)
    owner.set_acls("/", [make_acl("world", "anyone", create=True)])
    owner.stop()
    owner.close()
    one = session(f"{own_zookeeper.hosts}/ours")
    assert one.ask(Beat()) == 0
    one.connection.reconnect()
    wait_until(lambda: len(heard(one, Connected)) == 2)


def test_a_change_that_a_later_one_replaced_is_not_taken_for_a_restore(
    zookeeper, session, namespace
):
    one, other = (session(f"{zookeeper.hosts}/{namespace}") for _ in range(2))
    one.do(Create("/a"), Create("/a/b"), Set("/a/b", b"seen"))
    steps = [[Set("/a/b", b"")], [Delete("/a/b")], [Delete("/a")], [Create("/a")]]
    for links, ops in enumerate(steps, 2):
        other.do(*ops)
        one.connection.reconnect()
        wait_until(lambda n=links: len(heard(one, Connected)) == n or heard(one, Expired))
        assert not heard(one, Expired)


def test_the_sessions_password_reaches_no_log(zookeeper, session, caplog):
    with caplog.at_level(1):
        logging.getLogger("kazoo").setLevel(1)
        one = session(zookeeper.hosts)
        one.ask(Sync())
    assert len(one.connection.credentials().split(":")[1]) == 32
    assert not caplog.records


def test_an_embedded_session_expires_when_its_process_is_killed(tmp_path):
    zk = f"embedded:{tmp_path}/registry.db"
    script = f"""
import os
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.client import Client
from elasticpy.registry.port import Create
client = Client(open_registry(Address({zk!r}, 1)), 60)
client.transact([Create("/kept"), Create("/mine", ephemeral=True)])
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    with Client(open_registry(Address(zk)), 60) as client:
        wait_until(lambda: client.children("/") == ["kept"])


def test_deleting_the_embedded_file_ends_its_sessions(tmp_path, session):
    one = session(f"embedded:{tmp_path}/state/registry.db")
    shutil.rmtree(tmp_path / "state")
    wait_until(lambda: heard(one, Expired))


@pytest.mark.parametrize(
    ("prepare", "words"),
    [("CREATE TABLE orders (id)", "some other database"), ("PRAGMA user_version = 2", "format 2")],
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path, prepare, words):
    path = tmp_path / "registry.db"
    if "user_version" in prepare:
        open_registry(Address(f"embedded:{path}"))
    database = sqlite3.connect(path)
    database.execute(prepare)
    database.close()
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=words):
        open_registry(Address(f"embedded:{path}"))
    assert path.read_bytes() == before


@pytest.mark.parametrize("zk", ["", "a:b", "a:0", "a,,b", "zk://a:1", "a:1//b", "u:secret@a:1"])
def test_a_bad_address_is_refused_without_showing_credentials(zk):
    with pytest.raises(ConfigError, match="host:port") as refusal:
        Address(zk)
    assert "secret" not in str(refusal.value)
