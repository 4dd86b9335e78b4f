"""Sessions and watches, when a client or the server misbehaves."""

import errno
import os

import psycopg
import pytest

from elasticpy.errors import ElasticpyError, RegistryUnavailable
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.client import Client
from elasticpy.registry.port import (
    Beat,
    Changed,
    Committed,
    Connected,
    Create,
    Disconnected,
    Expired,
    Get,
    GetMany,
    Set,
    Transact,
)
from elasticpy.registry.postgres.expiry import Expiry
from elasticpy.registry.postgres.store import Overdue, ReadResult
from tests.registry.sessions import heard
from tests.support.databases import PostgreSQL
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
def proxy(postgres_server):
    with Proxy(postgres_server.port) as proxy:
        yield proxy


@pytest.fixture
def proxied(url, proxy, postgres_server):
    return url.replace(f":{postgres_server.port}/", f":{proxy.port}/")


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def test_a_client_that_is_cut_off_holds_up_nobody_and_loses_its_nodes(url, proxy, proxied, session):
    cut_off, other = session(proxied, 2), session(url)
    cut_off.do(Create("/big", b"x" * 400_000), Create("/mine", ephemeral=True))
    proxy.drop_replies()
    cut_off.connection.submit(Transact([Set("/big", b"y" * 400_000)]), lambda _: None)
    cut_off.connection.submit(GetMany(["/big"] * 50), lambda _: None)
    wait_until(lambda: other.ask(Get("/big")).version == 1)
    proxy.black_hole()
    assert isinstance(other.do(Set("/big", b"")), Committed)
    wait_until(lambda: other.ask(Get("/mine")) is None)
    proxy.heal()
    wait_until(lambda: heard(cut_off, Expired))


def test_a_write_that_arrives_after_its_client_has_reconnected_does_not_land(
    postgres_server, url, proxy, session
):
    direct = f"127.0.0.1:{postgres_server.port}"
    one, replies = session(url.replace(direct, f"{proxy.hosts},{direct}")), []
    proxy.black_hole()
    one.connection.submit(Transact([Create("/late")]), replies.append)
    wait_until(lambda: len(heard(one, Connected)) == 2)
    assert isinstance(replies[0], RegistryUnavailable)
    proxy.heal()
    ours = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    wait_until(lambda: execute(url, f"{ours} AND application_name = 'elasticpy'") == 1)
    assert one.ask(Get("/late")) is None


@pytest.mark.parametrize("table", ["nodes", "registry"])
def test_a_call_that_waits_for_a_locked_table_does_not_keep_its_connection(url, session, table):
    """As behind a VACUUM FULL. Each new try would leave one more, until the server had none."""
    one = session(url)
    one.ask(Get("/", watch=True))
    ours = "SELECT max(pid) FROM pg_stat_activity WHERE datname = current_database()"
    with psycopg.connect(url) as holder:
        holder.execute(f"LOCK TABLE elasticpy.{table}")
        waiting = wait_until(lambda: execute(url, f"{ours} AND wait_event_type = 'Lock'"))
        wait_until(lambda: not execute(url, f"{ours} AND pid = {waiting}"), timeout=20)
    wait_until(lambda: isinstance(one.do(Create("/after")), Committed))


def test_a_session_outlasts_a_moment_with_no_file_descriptor(url, session, monkeypatch):
    def exhausted(_):
        monkeypatch.undo()
        raise OSError(errno.EMFILE, "Too many open files")

    one = session(url)
    one.ask(Get("/", watch=True))
    monkeypatch.setattr(os, "dup", exhausted)
    one.connection.reconnect()
    wait_until(lambda: len(heard(one, Connected)) == 2, timeout=20)
    assert "Too many open files" in heard(one, Disconnected)[-1].cause


def test_a_session_whose_owner_does_not_beat_ends_though_it_watches(url):
    notices = []
    connection = open_registry(Address(url, 1)).connect(notices.append, pings=False)
    wait_until(lambda: notices)
    connection.submit(Get("/", watch=True), lambda _: None)
    wait_until(lambda: Expired() in notices)


def test_a_new_client_does_not_see_the_nodes_of_one_long_dead(url, proxy, proxied, session):
    session(proxied).do(Create("/mine", ephemeral=True))
    proxy.cut()
    execute(url, "UPDATE elasticpy.sessions SET deadline = deadline - 60000")
    assert session(url).ask(Get("/mine")) is None


@pytest.mark.system
def test_sessions_outlast_an_outage_longer_than_their_timeout(session):
    with PostgreSQL() as server, Proxy(server.port) as proxy:
        url = "postgresql://postgres@127.0.0.1:{}/postgres"
        one = session(url.format(proxy.port))
        before = one.do(Create("/mine", ephemeral=True), Set("/mine", b""))
        node = one.ask(Get("/mine"))
        proxy.cut()
        server.value("UPDATE elasticpy.sessions SET deadline = deadline - 60000")
        server.restart()
        assert session(url.format(server.port)).ask(Get("/mine")) == node
        proxy.heal()
        wait_until(lambda: len(heard(one, Connected)) == 2)
        assert one.do(Set("/mine", b"")).zxid > before.zxid
        assert not heard(one, Expired)


def test_nobody_is_ended_for_a_step_of_the_servers_clock_or_for_our_own_absence():
    silent, expiry = [Overdue(1, 0, 10_000)], Expiry()

    def judged(now, server):
        reading = ReadResult(0, server * 1000, silent, False, [], [], [], [])
        return expiry.judge(reading, now, now + 0.01)

    assert judged(0, 500) == judged(1, 501) == silent
    assert judged(2, 562) == judged(11, 571) == []
    assert judged(13, 573) == silent
    expiry.interrupted(20)
    assert judged(29, 589) == []
    assert judged(31, 591) == silent


def test_old_changes_are_deleted_and_a_watcher_that_missed_them_is_told(url, session):
    one = session(url)
    one.do(Create("/a"))
    one.ask(Get("/quiet", watch=True))
    # In one transaction, so that the watcher cannot look between the write and its deletion.
    execute(
        url,
        """SET search_path = elasticpy;
        INSERT INTO changes SELECT (take_turn(0, 5000)).free, '{}', '{/quiet}';
        UPDATE registry SET lead = lead + 64 * 100000, stamp = pg_current_xact_id()::xid;
        SELECT take_turn(0, 5000)""",
    )
    assert execute(url, "SELECT count(*) FROM elasticpy.changes") == 0
    wait_until(lambda: Changed(Get("/quiet", watch=True)) in one.notices)
    assert one.ask(Beat()) == 0


def test_writers_at_once_lose_no_update_under_a_strict_default_isolation(url, session):
    name = url.rpartition("/")[2]
    execute(url, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    writers, results = [session(url) for _ in range(4)], []
    writers[0].do(Create("/n"))
    for _ in range(100):
        for writer in writers:
            writer.connection.submit(Transact([Set("/n", b"x" * 20_000)]), results.append)
    wait_until(lambda: len(results) == 400)
    assert len({result.zxid for result in results}) == 400
    node = writers[0].ask(Get("/n"))
    assert (node.version, node.mzxid) == (400, max(result.zxid for result in results))


@pytest.mark.parametrize("name", ["a'b\\c\"d", "$$; DROP TABLE nodes; --", "%s {0}", "NULL", "😀,"])
def test_any_name_is_only_a_name(url, name):
    with Client(open_registry(Address(url)), 60) as client:
        client.get(f"/{name}", watch=True)
        mark = client.mark()
        client.transact([Create(f"/{name}", name.encode())])
        assert client.wait(mark, 60)
        assert client.children("/") == [name]
        assert client.get(f"/{name}").data == name.encode()


def test_a_path_that_cannot_be_stored_fails_alone(url, session):
    one = session(url)
    for path in ("/a\0b", "/" + "x" * 3000):
        assert type(one.do(Create(path))) is ElasticpyError
    assert isinstance(one.do(Create("/fine")), Committed)
    assert not heard(one, Disconnected)


def test_dropping_the_schema_ends_its_sessions_and_zxids_go_on(url, session):
    one = session(url)
    before = one.do(Create("/a"), Set("/a", b""))
    execute(url, "DROP SCHEMA elasticpy CASCADE")
    wait_until(lambda: heard(one, Expired))
    assert session(url).do(Create("/a"), Set("/a", b"")).zxid > before.zxid
