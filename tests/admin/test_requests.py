"""`trigger`, `rerun` and `backfill`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from elasticpy import ElasticpyError, Listener
from tests.admin.jobs import YEARLY, Probe
from tests.support.waiting import wait_until


def test_a_trigger_carries_its_parameter_shards_and_fire_time(start, cli):
    probe = Probe(shards=3, timezone="Asia/Shanghai", parameter="usual")
    start(probe.app)
    words = ("--parameter", "'$(x)' 北", "--shard", "0", "--shard", "2", "--at", "2024-05-01T08:00")
    result = cli("trigger", "orders", *words, "--wait")
    assert "shard 2 succeeded" in result.stderr
    fire = datetime(2024, 5, 1, tzinfo=UTC)
    assert sorted((c.shard, c.parameter, c.fire_time) for c in probe.calls) == [
        (0, "'$(x)' 北", fire),
        (2, "'$(x)' 北", fire),
    ]
    outcome = cli("trigger", "orders", "--wait", "--json")
    assert outcome["succeeded"] and list(outcome["results"]) == ["0", "1", "2"]
    assert probe.calls[-1].parameter == "usual"


def test_the_exit_code_of_wait_gives_the_outcome(start, cli):
    probe = Probe()
    start(probe.app)
    probe.failing.add(1)
    result = cli("trigger", "orders", "--wait", code=1)
    assert "the carrier is down" in result.stderr and "1 failed" in result.stderr
    probe.held.add(0)
    assert not cli("trigger", "orders", "--wait", "--wait-timeout", "0.1", "--json", code=1)[
        "finished"
    ]


def test_a_bad_request_is_refused_and_nothing_runs(start, cli, monkeypatch):
    probe = Probe(cron=YEARLY)
    start(probe.app)
    for words, cause in {
        ("trigger", "--shard", "2"): "shards are 0 to 1",
        ("trigger", "--shard", "-1"): "shards are 0 to 1",
        ("trigger", "--at", "yesterday"): "ISO 8601",
        ("trigger", "--at", "0001-01-01"): "ISO 8601",
        ("trigger", "--parameter", "x" * 70_000): "64 KB",
        ("trigger", "--parameter", "\x01" * 43_500): "64 KB",
        ("trigger", "--parameter", "\udcff"): "Unicode",
        ("backfill", "--from", "2024-02-01", "--to", "2024-01-01"): "ends before",
        ("backfill", "--from", "2024-02-01", "--to", "2024-03-01"): "no past fire",
    }.items():
        assert cause in cli(words[0], "orders", *words[1:], code=2).stderr
    assert "Nothing to rerun" in cli("rerun", "orders", code=1).stderr
    monkeypatch.setenv("ELASTICPY_SHARD", "0/3")
    cli("trigger", "orders", "--wait")
    assert len(probe.calls) == 2


def test_a_trigger_with_no_worker_waits_for_one(start, cli):
    probe = Probe(shards=1)
    start(probe.app).close()
    assert "nothing was requested" in cli("trigger", "orders", "--wait", code=1).stderr
    assert "waits for a worker" in cli("trigger", "orders", "--parameter", "queued").stderr
    start(probe.app, ip="192.0.2.2")
    cli("trigger", "orders", "--wait", "--parameter", "live")
    assert [call.parameter for call in probe.calls] == ["queued", "live"]


def test_a_request_for_all_shards_names_the_paused_one_to_every_caller(start, admin, cli):
    start(Probe(cron=YEARLY).app)
    admin.pause("orders", shards=[1])
    (note,) = admin.trigger("orders").notes
    assert "skipped on the paused shard 1" in note
    assert admin.backfill("orders", "2021-01-01", "2022-01-01")[0].notes == (note,)
    assert cli("trigger", "orders").stderr.count(note) == 1
    assert cli("trigger", "orders", "--json")["notes"] == [note]


def test_triggers_behind_a_running_shard_run_in_turn_and_fires_go_on(start, admin):
    probe = Probe(shards=1, every=0.1)
    probe.held.add(0)
    start(probe.app)
    wait_until(lambda: probe.calls)
    requests = [admin.trigger("orders", parameter=word) for word in ("first", "second")]
    assert [each.id for each in admin.status("orders").requests] == [each.id for each in requests]
    probe.held.clear()
    assert all(admin.wait(request).succeeded for request in requests)
    assert [call.parameter for call in probe.await_more(runs=2)] == ["", ""]
    assert [call.parameter for call in probe.calls if call.parameter] == ["first", "second"]
    assert probe.overlaps == 0


def test_a_rerun_stands_for_the_failed_run_and_clears_its_problem(start, admin, cli, problem):
    probe = Probe(cron=YEARLY)
    probe.failing.add(1)
    start(probe.app)
    fire = admin.set_config("orders", {"every": 1}, preview=True).next_fires[2]
    admin.set_config("orders", {"cron": f"{fire:%S %M %H %d %m ? %Y}"})
    failed = problem("orders", "failed")
    assert "the carrier is down" in failed.message and fire.isoformat() in failed.fix
    cli("rerun", "orders", "--wait", code=1)
    assert problem("orders", "failed").fix == failed.fix
    probe.failing.clear()
    probe.held.add(1)
    request = admin.rerun("orders")
    assert "under way" in cli("rerun", "orders", code=1).stderr
    probe.held.clear()
    assert admin.wait(request).succeeded
    first, _, second = probe.of(1)
    assert (second.run_id, second.fire_time) == (first.run_id, fire)
    assert second.resume_from == {"page": 7} and len(probe.of(0)) == 1
    cli("status", "--check")
    assert "succeeded on shards 0-1" in cli("rerun", "orders", code=1).stderr


class Hooked(Listener):
    def after_fire(self, fire, outcomes):
        return None


@pytest.mark.parametrize("hooks", [[], [Hooked()]], ids=["plain", "hooked"])
@pytest.mark.parametrize("clears", ["a later fire", "cancel"])
def test_a_change_of_total_does_not_hide_a_failed_night(start, admin, cli, problem, hooks, clears):
    probe = Probe(cron=YEARLY, listeners=hooks)
    probe.failing.add(1)
    start(probe.app)
    fire = admin.set_config("orders", {"every": 1}, preview=True).next_fires[2]
    admin.set_config("orders", {"cron": f"{fire:%S %M %H %d %m ? %Y}"})
    assert problem("orders", "failed").rerun
    for total in (40, 2):
        admin.set_config("orders", {"shards": total})
        wait_until(lambda total=total: admin.status("orders").total == total, "the new total")
        failed = problem("orders", "failed")
        assert "shard 1" in failed.message and "the carrier is down" in failed.message
        assert f"trigger orders --at {fire.isoformat()}`" in failed.fix and not failed.rerun
    cli("status", "--check", code=1)
    assert f"trigger orders --at {fire.isoformat()}`" in cli("rerun", "orders", code=1).stderr
    probe.failing.clear()
    if clears == "cancel":
        assert f"cancel orders --request {failed.fire}`" in failed.fix
        cli("cancel", "orders", "--request", failed.fire)
    else:
        admin.set_config("orders", {"every": 0.2})
    wait_until(lambda: not admin.status("orders").problems, "the problem to go")


def test_a_backfill_runs_each_fire_of_the_range_in_order(start, cli):
    probe = Probe(cron=YEARLY)
    start(probe.app)
    words = ("backfill", "orders", "--from", "2021-01-01", "--to", "2023-01-01")
    assert len(cli(*words, "--dry-run", "--json")) == 3
    cli(*words, "--wait")
    assert [[call.fire_time.year for call in probe.of(n)] for n in (0, 1)] == [
        [2021, 2022, 2023]
    ] * 2
    cli("config", "set", "orders", "every=1h")
    assert "over 1,000 fires" in cli(*words, code=2).stderr


def test_h_stands_for_the_same_minutes_wherever_fires_are_computed(start, admin, cli):
    cron, fire = "H H H H *", datetime(2024, 2, 28, 7, 2, tzinfo=UTC)
    probe = Probe(cron=cron, shards=1)
    start(probe.app)
    listed = cli("cron", cron, "--job", "orders", "--timezone", "UTC", "--count", "1", "--json")
    status = admin.status("orders")
    assert status.cron == cron
    assert {
        datetime.fromisoformat(listed[0]),
        status.next_fires[0],
        status.shards[0].next_fire,
        admin.set_config("orders", {"retries": 1}, preview=True).next_fires[0],
    } == {fire.replace(year=status.next_fires[0].year)}
    cli("backfill", "orders", "--from", "2024-01-01", "--to", "2025-01-01", "--wait")
    assert [call.fire_time for call in probe.calls] == [fire]


def test_a_wait_ends_when_its_job_is_removed(start, admin):
    probe = Probe()
    start(probe.app).close()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(admin.wait, admin.trigger("orders"))
        admin.remove("orders")
        with pytest.raises(ElasticpyError, match="removed"):
            waiting.result(timeout=20)
