"""A real standby is promoted, or a dump is loaded."""

import signal
import socket
import subprocess
import time

import pytest
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from elasticpy.admin import Admin
from elasticpy.data import Locks
from elasticpy.errors import RegistryUnavailable
from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.client import Client
from elasticpy.registry.port import Beat, Connected, Create, Expired, Get, Set, Transact
from elasticpy.registry.postgres import hosts
from tests.registry.sessions import heard
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.replication import Pair, url_of
from tests.support.server_process import find_program
from tests.support.waiting import wait_until

pytestmark = pytest.mark.system

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def replication(url):
    with Admin(url) as admin:
        return next(each for each in admin.doctor() if each.check == "replication")


def test_a_synchronous_standby_keeps_sessions_and_a_cut_off_primary_vouches_for_none(session):
    with Pair(synchronous=True) as pair:
        strict = "?options=-c%20default_transaction_isolation%3Dserializable"
        standby = Client(open_registry(Address(url_of([pair.standby]) + strict)), 1)
        with standby, pytest.raises(RegistryUnavailable, match="it is a read-only standby"):
            standby.session()
        assert replication(pair.url).result == "ok"
        # The registry's own writes wait for the standby all the same.
        pair.primary.configure(synchronous_commit="off")
        one, beats = session(pair.url), []
        before = one.do(Create("/mine", ephemeral=True), Set("/mine", b""))
        node = one.ask(Get("/mine"))
        pair.hold_back_standby()
        one.connection.submit(Beat(), beats.append)
        wait_until(lambda: pair.primary.value(f"SELECT count(*) {WAITING}"))
        assert not beats
        # The server now reports the commit as a success, with a warning.
        pair.primary.value(f"SELECT count(pg_cancel_backend(pid)) {WAITING}")
        assert isinstance(wait_until(lambda: beats)[0], RegistryUnavailable)
        stalled = replication(pair.url)
        assert (stalled.result, "not connected" in stalled.message) == ("failed", True)
        pair.promote(kill=False)
        wait_until(lambda: len(heard(one, Connected)) == 2)
        assert one.ask(Get("/mine")) == node
        assert one.do(Set("/mine", b"")).zxid > before.zxid
        assert not heard(one, Expired)


def test_the_primary_is_found_among_the_hosts_of_pghost_and_the_addresses_of_a_name(monkeypatch):
    def enter(url):
        with Client(open_registry(Address(url)), 10) as client:
            assert client.session()

    with Pair(synchronous=False) as pair:
        with monkeypatch.context() as patch:
            patch.setenv("PGHOST", "127.0.0.1,127.0.0.1")
            patch.setenv("PGPORT", f"{pair.standby.port},{pair.primary.port}")
            enter("postgresql://postgres@/postgres")
        # Each address of a name has the same port, so the standby gets the primary's, elsewhere.
        port = pair.primary.port
        options = ["-c", "listen_addresses=127.0.0.2", "-c", f"port={port}"]
        command = pair.standby._command()
        pair.standby.stop()
        standby = pair.standby._spawn([*command, *options])
        try:
            where = f"postgresql://postgres@127.0.0.2:{port}/postgres"
            standby.wait_ready(lambda: pq.PGconn.ping(where.encode()) == pq.Ping.OK)
            found = [(0, 0, 0, "", (address, port)) for address in ("127.0.0.2", "127.0.0.1")]
            monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
            enter(f"postgresql://postgres@localhost:{port}/postgres")
        finally:
            standby.stop(signal.SIGQUIT)


def test_a_client_that_saw_a_lost_commit_tells_a_standby_that_was_thought_synchronous(session):
    with Pair(synchronous=True) as pair:
        one = session(pair.url)
        one.do(Create("/job"))
        node = one.ask(Get("/job"))
        pair.hold_back_standby()
        pair.primary.configure(synchronous_standby_names="")
        lost = wait_until(lambda: getattr(one.do(Set("/job", b"lost")), "zxid", None))
        pair.promote(kill=False)
        one.connection.reconnect()
        wait_until(lambda: heard(one, Expired))
        # The former primary still takes writes, and is first in the URL.
        with Client(one.registry, 60) as client:
            one.registry.hosts.pass_over()
            copy = client.get("/job")
            assert (copy.data, copy.ctime > node.ctime) == (b"", True)
            assert client.transact([Set("/job", b"")]).zxid > lost


def test_a_server_that_only_replayed_old_logs_is_not_taken_for_the_synchronous_standby(session):
    with Pair(synchronous=True) as pair:
        one = session(pair.url)
        one.do(Create("/job"))
        node = one.ask(Get("/job"))
        one.connection.close(10)
        pair.hold_back_standby()
        # It has now never streamed, like a server that recovers to a point in time.
        pair.standby.restart()
        pair.promote()
        assert session(pair.url).ask(Get("/job")).ctime > node.ctime


@pytest.mark.parametrize("survivor", [True, False])
def test_nothing_repeats_after_a_standby_that_was_behind_is_promoted(survivor, tmp_path):
    with Pair(synchronous=False) as pair, Cluster(tmp_path, pair.url, "shop") as cluster:
        cluster.use("tests.registry.postgres.jobs")
        worker = cluster.start(session_timeout=4)
        cluster.wait_notes(1)
        assert "none is synchronous" in replication(pair.url).message
        pair.hold_back_standby()
        cluster.wait_notes(len(cluster.notes()) + 3)
        if not survivor:
            worker.stop()
        cluster.client.close()
        pair.promote()
        if not survivor:
            assert "elasticpy recover" in cluster.cli("doctor", code=1).stdout
            worker = cluster.start(session_timeout=4)
        worker.wait_for("registry.restored")
        runs = cluster.wait_notes(len(cluster.notes()) + 2)
        assert any("in doubt" in each["reason"] for each in worker.events("run.skipped"))
    assert len({run["run_id"] for run in runs}) == len(runs)
    assert [run["token"] for run in runs] == sorted({run["token"] for run in runs})


def test_a_loaded_dump_is_known_for_a_copy_and_gives_no_zxid_twice(url, session):
    one = session(url)
    one.do(Create("/job"))
    node = one.ask(Get("/job"))
    dump = subprocess.check_output([find_program("pg_dump", "postgresql"), "--clean", url])
    lost = one.ask(Transact([Set("/job", b"lost")]))
    one.connection.close(10)
    load = [find_program("psql", "postgresql"), "-qX", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(load, input=dump, check=True, capture_output=True)
    other = session(url)
    assert other.ask(Get("/job")).ctime > node.ctime
    assert other.do(Set("/job", b"")).zxid > lost.zxid


def split(pair):
    """Leaves a former primary up. Only the real one, which has the later timeline, has /real."""
    pair.await_standby()
    pair.promote()
    with Client(open_registry(Address(url_of([pair.primary]))), 30) as client:
        client.transact([Create("/real")])
    pair.standby.start()


def test_a_new_client_writes_nothing_to_a_former_primary_that_comes_first(session, monkeypatch):
    with Pair(synchronous=False) as pair:
        split(pair)
        assert session(pair.url).ask(Get("/real"))
        with Locks(pair.url) as one, Locks(url_of([pair.primary])) as other, one.acquire("order"):
            assert other.try_acquire("order") is None
        with monkeypatch.context() as patch:
            found = [
                {"host": "127.0.0.1", "port": each.port, "user": "postgres"}
                for each in pair.servers
            ]
            patch.setattr(hosts, "conninfo_attempts", lambda options: found)
            assert session("postgresql://postgres@localhost/postgres").ask(Get("/real"))
        assert pair.standby.value("SELECT to_regnamespace('elasticpy')") is None


def test_a_client_that_knows_only_the_old_timeline_reconnects_to_the_new_primary(session):
    with Pair(synchronous=False) as pair:
        one = session(pair.url)
        one.connection.close(10)
        split(pair)
        with Client(one.registry, 30) as client:
            assert client.get("/real")


def test_a_live_session_does_not_resume_on_a_former_primary(session):
    with Pair(synchronous=True) as pair:
        one = session(pair.url, 40)
        pair.await_standby()
        pair.promote(kill=False)
        pair.standby.configure(synchronous_standby_names="")
        session(url_of([pair.primary])).do(Create("/real"))
        one.registry.hosts.pass_over()  # With the session's own, the former one is first again.
        one.connection.reconnect()
        wait_until(lambda: len(heard(one, Connected)) == 2 or heard(one, Expired))
        with Client(one.registry, 30) as client:
            assert client.get("/real")


@pytest.mark.parametrize("fault", ["power_off", "black_hole"])
def test_hosts_that_are_off_cost_a_reconnection_less_than_its_lease(url, session, fault):
    port, timeout = conninfo_to_dict(url)["port"], 6
    with Proxy(int(port)) as second, Proxy(int(port)) as third:
        for proxy in (second, third):
            getattr(proxy, fault)()
        listed = url.replace(f":{port}", f":{port},{second.hosts},{third.hosts}")
        with Client(open_registry(Address(listed))) as command:
            assert command.session()
        one = session(listed, timeout)
        one.ask(Beat())
        began = time.monotonic()
        one.connection.reconnect()
        wait_until(lambda: len(heard(one, Connected)) == 2)
        assert time.monotonic() - began < timeout / 3


@pytest.mark.parametrize(("listed", "opened"), [(1, 1), (5, 6)])
def test_hosts_are_asked_one_at_a_time_and_an_only_host_not_at_all(
    url, session, monkeypatch, listed, opened
):
    links, held = [], []

    class Counted(hosts.PgConnection):
        def __init__(self, *args, **more):
            held.append(sum(not link._connection.closed for link in links))
            super().__init__(*args, **more)
            links.append(self)

    monkeypatch.setattr(hosts, "PgConnection", Counted)
    where = "{host}:{port}".format(**conninfo_to_dict(url))
    session(url.replace(where, ",".join([where] * listed)))
    assert held == [0] * opened
