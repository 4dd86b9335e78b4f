import asyncio
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from elasticpy import ConfigError, ElasticpyError
from elasticpy.admin import Tls
from elasticpy.data import LockBusy, LockLost, Locks, run_once
from elasticpy.data.locks import once
from tests.support.ports import reserve_port
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

over_a_network = pytest.mark.parametrize("store", ["zookeeper", "redis"], indirect=True)

HOLDER = """
import sys
from elasticpy.data import Locks
lock = Locks(sys.argv[1], namespace=sys.argv[2], ttl=1).acquire("k")
print("holding", flush=True)
input()
print(lock.lost, flush=True)
lock.release()
"""


@pytest.fixture(params=["zookeeper", "redis", "embedded"])
def store(request):
    if request.param == "zookeeper":
        return request.getfixturevalue("zookeeper").hosts
    return request.getfixturevalue("redis_url") if request.param == "redis" else "embedded"


@pytest.fixture
def node(store, namespace):
    """Makes the locks of one more machine."""
    with ExitStack() as stack:
        yield lambda at=store, **options: stack.enter_context(
            Locks(at, namespace=namespace, **options)
        )


@pytest.fixture
def proxied(store):
    port = urlsplit(store if "://" in store else f"//{store}").port
    with Proxy(port) as proxy:
        yield proxy, store.replace(f"127.0.0.1:{port}", proxy.hosts)


def test_one_holder_at_a_time(node):
    nodes, count = [node(), node()], 0

    def add(turn):
        nonlocal count
        with nodes[turn % 2].acquire("count", wait=60):
            read = count
            time.sleep(0.001)
            count = read + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(24)))
    assert count == 24


def test_several_keys_are_taken_together_or_not_at_all(node):
    ours, theirs = node(), node()
    with theirs.acquire(1500):
        assert ours.try_acquire(*range(2000)) is None
        with pytest.raises(LockBusy, match="1500"):
            ours.acquire(1, 1500, wait=0.05)
        with ours.acquire_free(range(2000)) as lock:
            assert lock.keys == [key for key in range(2000) if key != 1500]
            with theirs.acquire_free([0, 1999]) as nothing:
                assert nothing.keys == []
    assert theirs.try_acquire(*range(2000)).keys == [*range(2000)]


@over_a_network
def test_many_locks_last_on_a_slow_link_and_each_is_lost_alone(node, proxied):
    proxy, address = proxied
    ours = node(address, ttl=6)
    locks = [ours.acquire(key) for key in range(200)]
    gone = locks.pop(7)._hold
    ours._keeper().store.release(gone.names, gone.owner)
    proxy.latency = 0.05
    with pytest.raises(LockBusy):
        node().acquire(0, wait=7)
    assert gone.lost and not any(lock.lost for lock in locks)
    proxy.latency = 0


def test_any_text_is_a_key_of_its_own(node):
    keys = ["", ".", "..", "a/b", "a%2Fb", "@a", "😀\0", "\ud800", "x" * 5000, "x" * 5001]
    locks = node()
    assert all(locks.try_acquire(key) for key in keys)
    assert node().acquire_free(keys).keys == []


def test_a_lock_outlives_its_ttl_while_it_is_held(node):
    with node(ttl=2).acquire("k"), pytest.raises(LockBusy):
        node().acquire("k", wait=2.5)


def test_a_frozen_holder_loses_its_lock_learns_so_and_cannot_free_the_next(node, store, namespace):
    command = [sys.executable, "-c", HOLDER, store, namespace]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            holder.send_signal(signal.SIGSTOP)
            with node().acquire("k", wait=60):
                holder.send_signal(signal.SIGCONT)
                assert holder.communicate("\n")[0] == "True\n"
                assert node().try_acquire("k") is None
        finally:
            holder.kill()


@over_a_network
def test_a_holder_that_is_cut_off_knows_before_anyone_else_has_the_lock(node, proxied):
    proxy, through = proxied
    with pytest.raises(LockLost), node(through, ttl=1).acquire("k") as lock:
        proxy.black_hole()
        node().acquire("k", wait=60)
        assert lock.lost
        proxy.heal()


def test_a_lock_is_lost_when_its_machine_wakes_from_a_suspend(node, monkeypatch):
    def suspend():
        # The plain monotonic clock stands still meanwhile.
        monkeypatch.setattr(time, "clock_gettime", lambda it, was=time.clock_gettime: was(it) + 600)

    suspend()
    with pytest.raises(LockLost), node(ttl=60).acquire("k") as lock:
        assert not lock.lost
        suspend()
        assert lock.lost


@over_a_network
def test_a_release_that_fails_is_repeated(node, proxied):
    proxy, through = proxied
    lock = node(through, ttl=30).acquire("k")
    proxy.cut()
    lock.release()
    proxy.heal()
    assert node().acquire("k", wait=15).keys == ["k"]


@pytest.mark.parametrize("store", ["zookeeper"], indirect=True)
def test_no_nodes_are_left_and_one_that_was_deleted_is_reported(node, zk, namespace):
    locks = node()
    for key in range(5):
        locks.acquire(key).release()
    with pytest.raises(LockLost), locks.acquire("a", "b"):
        zk.delete(f"/{namespace}.locks/a")
        theirs = node().acquire("a")
    with theirs:
        assert locks.try_acquire("a") is None
    assert zk.get_children(f"/{namespace}.locks") == []


def test_a_cancelled_task_leaves_no_lock_behind(node):
    locks = node()

    async def main():
        async with await locks.aacquire("k"):
            assert await locks.atry_acquire("k") is None
            assert (await locks.aacquire_free(["j", "k"])).keys == ["j"]
            waiter = asyncio.create_task(locks.aacquire("k", wait=60))
            await asyncio.sleep(0)
            waiter.cancel()
        assert waiter.cancelled()

    asyncio.run(main())
    assert wait_until(lambda: locks.try_acquire("k")).keys == ["k"]


@pytest.fixture
def clock(monkeypatch):
    def set_to(text):
        instant = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
        monkeypatch.setattr(once, "host", SimpleNamespace(now=lambda: round(instant * 1000)))

    return set_to


def test_a_tick_runs_once_though_the_winner_has_finished_and_clocks_differ(node, clock):
    first, second = (run_once(node(), "report", cron="*/5 * * * *")(lambda: "ran") for _ in "ab")
    results = []
    for now, report in [
        ("09:59:58", first),
        ("10:00:03", second),
        ("10:01:30", first),
        ("10:05:01", second),
        ("10:04:59", first),
        ("10:02:00", first),
    ]:
        clock(f"2020-01-01T{now}")
        results.append(report())
    assert results == ["ran", None, None, "ran", None, None]


@pytest.mark.parametrize("store", ["zookeeper"], indirect=True)
def test_a_damaged_tick_is_named_and_nothing_runs(node, zk, namespace):
    zk.create(f"/{namespace}.once-1/report", b"soon", makepath=True)
    with pytest.raises(ElasticpyError, match=r"once-1/report .* Delete that node"):
        run_once(node(), "report", cron="*/5 * * * *")(pytest.fail)()


def test_nodes_that_arrive_together_have_one_winner(node, clock):
    async def report():
        return 1

    async def main():
        reports = [run_once(node(), "report", every="1h")(report) for _ in range(4)]
        return await asyncio.gather(*(each() for each in reports))

    clock("2020-01-01T10:00")
    assert [result for result in asyncio.run(main()) if result] == [1]


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_a_winner_whose_reply_was_lost_still_runs_the_tick(node, clock, monkeypatch):
    import redis

    read, lost = redis.Redis.parse_response, []

    def lose_one_reply(client, connection, command, **options):
        reply = read(client, connection, command, **options)
        if command == "EVAL" and not lost:
            lost.append(reply)
            raise redis.ConnectionError
        return reply

    monkeypatch.setattr(redis.Redis, "parse_response", lose_one_reply)
    report = run_once(node(), "report", every="1h")(lambda: "ran")
    clock("2020-01-01T10:00")
    assert (report(), report(), lost) == ("ran", None, [1])


def test_a_clock_far_ahead_cannot_silence_the_others(node, clock):
    report = run_once(node(), "report", every="1h")(lambda: "ran")
    clock("2999-01-01T10:00")
    with pytest.raises(ElasticpyError, match="clock"):
        report()
    clock("2020-01-01T10:00")
    assert report() == "ran"


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: Locks("http://user:secret@host"), "redis://"),
        (lambda: Locks("redis://:secret@127.0.0.1:1?timeot=1"), "option"),
        (lambda: Locks("embedded", ttl=0), "0.1 to 3600"),
        (lambda: Locks("embedded").acquire([1, 2]), r"acquire\(\*keys\)"),
        (lambda: run_once(Locks("embedded"), "report"), "every="),
        (lambda: run_once(Locks("embedded"), "report", cron="0 3 * * *"), "timezone="),
    ],
)
def test_a_mistake_names_its_fix(mistake, fix):
    with pytest.raises(ConfigError, match=fix) as caught:
        mistake()
    assert "secret" not in str(caught.value)


def test_redis_does_not_pass_over_tls_in_silence():
    with pytest.warns(UserWarning, match="rediss://"):
        Locks(f"redis://127.0.0.1:{reserve_port()}", tls=Tls()).close()
