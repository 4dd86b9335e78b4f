"""A job with `after` fires once for each upstream fire that succeeded whole, and never in
silence."""

import shlex
from datetime import UTC, datetime
from itertools import cycle

import pytest

from elasticpy import App, ConfigError, ElasticpyError, Listener
from elasticpy.cluster.leading import aftermath
from elasticpy.core.attempt import Declined, Raised, Returned
from elasticpy.core.results import Upstreams
from elasticpy.registry import tree
from elasticpy.registry.port import Delete, Set, Transact
from tests.cluster.test_restoring import WAYS_BACK


def failing(lab, job, *shards, times=1, ending=None):
    left = dict.fromkeys(shards, times)

    def play(facts):
        if facts.job == job and left.get(facts.shard):
            left[facts.shard] -= 1
            return 0.01, ending or Raised("boom")
        return 0.01, Returned()

    lab.play = play


def follow_advice(lab, finding):
    """Runs the rerun that a finding names."""
    _, verb, job, flag, value, *rest = shlex.split(finding.fix.split("`")[1])
    assert verb == "rerun"
    return lab.admin.wait(lab.admin.rerun(job, **{flag[2:]: value}, hook=rest == ["--hook"]))


def night(lab, **options):
    lab.define("export", **{"every": 60, "shards": 4} | options)
    lab.define("reconcile", after="export", shards=2)
    lab.define("report", after="reconcile")
    lab.start()
    lab.start()
    lab.run(2)


def test_each_fire_flows_down_with_its_time_its_results_and_a_stable_id(lab):
    night(lab)
    lab.run(125)
    first, second = sorted({facts.fire for facts in lab.started("export")})
    runs = lab.started("reconcile", shard=1)
    assert [(facts.fire, facts.last_success) for facts in runs] == [(first, None), (second, first)]
    assert runs[0].run_id == "reconcile:20270115T080100Z:1of2"
    assert dict(Upstreams(runs[1].inputs)["export"]) == {n: [second, n] for n in range(4)}
    assert [facts.fire for facts in lab.started("report")] == [first, second]
    status = lab.admin.status("reconcile")
    assert (status.after, status.followers, status.problems, status.notes) == (
        ("export",),
        ("report",),
        (),
        (),
    )


def test_a_job_that_nobody_follows_stores_no_result_and_no_record(lab):
    lab.define(every=1, shards=2)
    lab.start()
    lab.run(5)
    assert {facts.result_room for facts in lab.started()} == {0}
    written = {path for entry in lab.world.history for path, _ in entry.get("changes", ())}
    assert [path for path in written if "/outcomes/" in path or "setbacks" in path] == []


def test_a_failure_blocks_all_below_it_until_every_shard_is_mended(lab):
    night(lab)
    failing(lab, "export", 1, 3)
    lab.run(60)
    assert lab.problems("reconcile")["blocked"].fix == lab.problems("report")["blocked"].fix
    assert "export failed on shards 1, 3" in lab.problems("report")["blocked"].message
    assert lab.admin.wait(lab.admin.rerun("export", shards=[3])).succeeded
    lab.run(1)
    assert lab.started("reconcile") == []
    assert follow_advice(lab, lab.problems("report")["blocked"]).succeeded
    lab.run(1)
    assert [len(Upstreams(facts.inputs)["export"]) for facts in lab.started("reconcile")] == [4, 4]
    assert len(lab.started("report")) == 1
    assert [lab.problems(job) for job in ("export", "reconcile", "report")] == [{}] * 3
    with pytest.raises(ElasticpyError, match="Nothing was rerun"):
        lab.admin.rerun("export")


def test_an_old_failure_stays_a_note_and_flows_down_late(lab):
    night(lab)
    failing(lab, "export", 1, times=2)
    lab.run(185)
    for _ in range(2):
        status = lab.admin.status("report")
        assert status.problems == ()
        assert follow_advice(lab, status.notes[0]).succeeded
        lab.run(1)
    assert lab.admin.status("report").notes == ()
    fires = [facts.fire for facts in lab.started("report")]
    assert fires == sorted(set(fires), reverse=True)
    assert lab.admin.status("report").shards[0].last_success.timestamp() * 1000 == fires[0]


def test_a_failed_dependent_is_rerun_with_its_inputs(lab):
    night(lab)
    failing(lab, "reconcile", 0)
    lab.run(60)
    assert follow_advice(lab, lab.problems("reconcile")["failed"]).succeeded
    lab.run(1)
    first, again = lab.started("reconcile", shard=0)
    assert (again.run_id, again.inputs, again.attempt) == (first.run_id, first.inputs, 2)
    assert len(lab.started("report")) == 1


def test_what_an_operator_asks_of_all_shards_flows_down_with_its_parameter(lab):
    night(lab, every="1d")
    whole = lab.admin.trigger("export", parameter="eu")
    lab.admin.trigger("export", shards=[0, 1])
    lab.admin.trigger("export", downstream=False)
    lab.admin.backfill("export", "2027-01-01", "2027-01-02", downstream=False)
    days = lab.admin.backfill("export", "2027-01-03", "2027-01-04")
    lab.run(3)
    assert [(facts.request, facts.parameter) for facts in lab.started("report")] == [
        (whole.id, "eu"),
        (days[0].id, ""),
        (days[1].id, ""),
    ]
    assert lab.admin.status("report").shards[0].last_success is None


@pytest.mark.parametrize("how", ["handler", "paused shard", "downtime"])
def test_a_skip_is_recorded_all_the_way_down(lab, how):
    night(lab, catch_up="none")
    if how == "handler":
        failing(lab, "export", *range(4), ending=Declined("holiday"))
    elif how == "paused shard":
        lab.admin.pause("export", shards=[2])
    else:
        lab.kill_all()
        lab.run(70)
        lab.start()
    lab.run(5 if how == "downtime" else 60)
    (skip,) = lab.events("run.skipped", job="report")
    reason = {
        "handler": ": holiday",
        "paused shard": "the shard is disabled",
        "downtime": "is none",
    }
    assert skip["reason"].endswith(reason[how])
    assert skip["run_id"] == "report:20270115T080100Z:0of1"
    assert (lab.started("reconcile"), lab.problems("report")) == ([], {})
    lab.admin.resume("export", shards=[2])
    lab.admin.rerun("export")
    lab.run(2)
    assert len(lab.started("report")) == 1


def test_several_upstreams_are_joined_by_fire_time(lab):
    lab.define("export", every=20, shards=2)
    lab.define("rates", every=10)
    lab.define("report", after=["export", "rates"])
    lab.play = lambda facts: (3 * (facts.job == "export"), Returned())
    lab.start()
    lab.run(21)
    assert any("waits for export" in note.message for note in lab.admin.status("report").notes)
    lab.run(25)
    assert [sorted(facts.inputs) for facts in lab.started("report")] == [["export", "rates"]] * 2
    assert [each["reason"] for each in lab.events("run.skipped")] == [
        "export has no fire at that time"
    ] * 2


@pytest.mark.parametrize(("catch_up", "runs"), [(None, 5), ("latest", 1), ("none", 0)])
def test_a_follower_from_another_app_catches_up_after_being_down(lab, catch_up, runs):
    other = App(timezone="UTC")
    lab.define("report", other, after="export", catch_up=catch_up)
    follower = lab.start(other)
    lab.run(1)
    assert "no such job" in lab.problems("report")["upstream_missing"].message
    lab.define("export", every=10)
    lab.start()
    lab.run(1)
    assert lab.problems("report") == {}
    follower.kill(sentinel=True)
    lab.run(55)
    lab.start(other)
    lab.run(2)
    # With "latest", the first may start before the others have been taken from the inbox.
    assert len(lab.started("report")) in {runs, 2 if runs == 1 else runs}
    assert len(lab.started("report")) + len(lab.events("run.skipped")) == 5


def test_nothing_that_fell_due_in_a_followers_pause_runs_until_it_is_rerun(lab):
    night(lab)
    lab.admin.pause("report")
    lab.run(60)
    lab.admin.resume("report")
    lab.run(1)
    assert lab.started("report") == []
    assert lab.admin.wait(lab.admin.rerun("report")).succeeded


def test_the_registry_stays_bounded_behind_an_upstream_that_fails_or_a_follower_that_is_down(
    lab, monkeypatch
):
    monkeypatch.setattr(aftermath, "_MOST_DELIVERED", 20)
    other = App(timezone="UTC")
    lab.define("export", every=1, shards=3)
    lab.define("report", other, after="export")
    failing(lab, "export", 1, times=250)
    lab.start()
    follower = lab.start(other)
    lab.run(250)
    assert 90 <= lab.client.count("/sim/export/setbacks") <= 100
    follower.kill(sentinel=True)
    lab.run(40)
    assert len(lab.server.nodes) < 175
    assert lab.client.count("/sim/report/inbox/export") == 20
    assert lab.events("downstream.dropped")
    lab.admin.remove("report")
    lab.run(3)
    assert tree.decode_plan(lab.client.get("/sim/export/leader/sharding/plan").data).format == 1


def test_a_cycle_is_refused_where_it_can_be_seen_and_otherwise_reported(lab):
    night(lab)
    with pytest.raises(ConfigError, match="export after report after reconcile after export"):
        lab.admin.set_config("export", {"after": "report"})
    with pytest.raises(ConfigError, match="Did you mean 'export'"):
        lab.admin.set_config("report", {"after": "exprot"})
    apps = [App(timezone="UTC"), App(timezone="UTC")]
    lab.define("a", apps[0], after="b")
    lab.define("b", apps[1], after="a")
    for app in apps:
        lab.start(app)
    lab.run(2)
    assert "a after b after a" in lab.problems("a")["cycle"].message
    lab.admin.trigger("a")
    lab.run(5)
    assert (len(lab.started("a")), len(lab.started("b"))) == (1, 1)
    apps[0].include(apps[1])
    with pytest.raises(ConfigError, match="wait for each other"):
        lab.start(apps[0])


@pytest.mark.parametrize("option", [{"after": "export"}, {"delay": "5s"}, {"max_parallel": 1}])
def test_a_novelty_waits_until_every_worker_knows_it(lab, monkeypatch, option):
    lab.define("export", every=1)
    paths = lab.define(every=1)
    lab.start()
    lab.run(1)
    with monkeypatch.context() as patch:
        labels = tree.Labels
        patch.setattr(tree, "Labels", lambda *said: labels(*said[:2], 1))
        old = lab.start()
        lab.run(1)
    assert "once every worker" in lab.admin.set_config("job", option).notes[-1]
    assert tree.decode_plan(lab.client.get(paths.plan).data).format == 1
    old.kill(sentinel=True)
    lab.run(1)
    assert tree.decode_plan(lab.client.get(paths.plan).data).format == 2
    assert lab.problems() == {}


@pytest.mark.parametrize(("moment", "back"), [*zip(range(20, 160, 5), cycle(WAYS_BACK))])
def test_a_restore_repeats_no_dependent_at_whatever_step_the_backup_was_made(lab, back, moment):
    night(lab, every=5)
    lab.world.run(5 + moment / 1000)
    backup = lab.server.backup()
    lab.run(6)
    lab.outage(lambda: WAYS_BACK[back](lab.server, backup))
    lab.run(20)
    assert [lab.repeated(job) for job in ("export", "reconcile", "report")] == [[]] * 3
    assert len(lab.started("report")) >= 4


class Told(Listener):
    def __init__(self, failures=0):
        self.calls, self.failures = [], failures

    def after_fire(self, fire, outcomes):
        self.calls.append((fire.id, fire.parameter, dict(outcomes), sorted(fire.results)))
        if len(self.calls) <= self.failures:
            raise OSError("disk full")


@pytest.mark.parametrize("triggered", [False, True])
def test_after_fire_gets_every_shard_of_a_rerun_under_the_fires_own_id(lab, triggered):
    told = Told()
    lab.define(every="1d" if triggered else 60, shards=3, listeners=[told])
    failing(lab, "job", 0, 2)
    lab.start()
    lab.run(1)
    if triggered:
        lab.admin.trigger("job", parameter="eu")
    lab.run(60)
    for shard in (2, 0):
        lab.admin.wait(lab.admin.rerun("job", shards=[shard]))
    assert len({call[:2] for call in told.calls}) == 1
    assert [
        ([*outcomes.values()].count("failed"), len(outcomes), results)
        for *_, outcomes, results in told.calls
    ] == [(2, 3, [1]), (1, 3, [1, 2]), (0, 3, [0, 1, 2])]


def test_a_failed_trigger_stays_a_problem_and_is_rerun_as_it_was(lab):
    lab.define(shards=2)
    failing(lab, "job", 1)
    lab.start()
    lab.run(1)
    failed = lab.admin.trigger("job", parameter="eu", at="2026-03-01")
    assert lab.admin.wait(lab.admin.trigger("job")).succeeded
    assert f"--request {failed.id}" in lab.problems()["failed"].fix
    assert follow_advice(lab, lab.problems()["failed"]).succeeded
    first, again = lab.started(request=failed.id, shard=1)
    assert (again.run_id, again.parameter, again.attempt) == (first.run_id, "eu", 2)
    assert (len(lab.started(shard=0)), lab.problems()) == (2, {})


def test_a_scheduled_failure_can_be_rerun_after_later_fires_ran_or_were_skipped(lab):
    lab.define(every=10, shards=2)
    failing(lab, "job", 1, times=3)
    lab.start()
    lab.run(32)
    lab.admin.pause("job", shards=[1])
    lab.run(10)
    lab.admin.resume("job", shards=[1])
    *older, latest = (facts.fire for facts in lab.started(shard=1))
    assert lab.admin.rerun("job").fire_time.timestamp() * 1000 == latest
    lab.run(10)
    for fire in older:
        at = datetime.fromtimestamp(fire / 1000, UTC)
        assert lab.admin.wait(lab.admin.rerun("job", at=at)).request.shards == (1,)
        with pytest.raises(ElasticpyError, match="Nothing was rerun"):
            lab.admin.rerun("job", at=at, shards=[1])


def test_a_hook_that_raised_is_a_problem_until_it_has_been_called_again(lab):
    told = Told(failures=2)
    night(lab, listeners=[told])
    lab.run(60)
    assert "disk full" in lab.problems("export")["hook_failed"].message
    assert not follow_advice(lab, lab.problems("export")["hook_failed"]).succeeded
    assert follow_advice(lab, lab.problems("export")["hook_failed"]).succeeded
    lab.run(1)
    assert told.calls == [told.calls[0]] * 3
    assert (len(lab.started("export")), len(lab.started("report")), lab.problems("export")) == (
        4,
        1,
        {},
    )


def test_a_repeated_key_asks_for_nothing(lab, monkeypatch):
    monkeypatch.setattr("elasticpy.admin.request_keys.KEPT", 10)
    lab.define()
    lab.start()
    lab.run(1)
    first = lab.admin.trigger("job", key="order/7")
    lab.run(700)
    again = lab.admin.trigger("job", key="order/7", parameter="other")
    assert (again.id, again.repeated, first.repeated) == (first.id, True, False)
    assert "starts now" in lab.admin.trigger("job", at="2030-01-01").notes[0]
    lab.run(1)
    assert len(lab.started()) == 2
    for number in range(30):
        lab.admin.trigger("job", key=str(number))
    assert 10 <= lab.client.count("/sim/job/keys") <= 12
    assert lab.admin.trigger("job", key="21").repeated


def test_a_job_is_renamed_with_no_fire_twice_or_missing(lab):
    """The steps of "Renaming a job" in the docs."""
    both, new = App(timezone="UTC"), App(timezone="UTC")
    lab.define("pay", every=10)
    lab.define("pay", both, every=10)
    lab.define("payout", both, every=10, disabled=True)
    lab.define("payout", new, every=10)

    def deploy(old, app):
        worker = lab.start(app)
        lab.run(15)
        old.loop.post(old.engine.drain, 5)
        lab.run(1)
        return worker

    worker = deploy(lab.start(), both)
    lab.admin.pause("pay")
    lab.run(12)
    last = lab.admin.status("pay").shards[0].last_run.fire_time
    lab.admin.resume("payout")
    lab.admin.backfill(
        "payout", last.replace(microsecond=1000), datetime.fromtimestamp(lab.now / 1000, UTC)
    )
    deploy(worker, new)
    lab.admin.remove("pay")
    lab.run(20)
    fires = sorted(facts.fire for job in ("pay", "payout") for facts in lab.started(job))
    assert fires == [*range(fires[0], fires[0] + 60_000, 10_000)]


def test_a_job_in_the_middle_of_a_pipeline_is_renamed_in_the_same_way(lab):
    lab.define("export", every=10)
    lab.define("pay", after="export")
    lab.define("payout", after="export", disabled=True)
    lab.define("report", after="pay")
    lab.start()
    lab.run(25)
    lab.admin.pause("export")
    lab.run(1)
    lab.admin.pause("pay")
    last = lab.admin.status("pay").shards[0].last_run.fire_time
    lab.admin.set_config("report", {"after": "payout"})
    lab.run(10)
    lab.admin.resume("payout")
    lab.admin.resume("export")
    lab.admin.backfill(
        "export", last.replace(microsecond=1000), datetime.fromtimestamp(lab.now / 1000, UTC)
    )
    lab.run(20)
    fires = sorted(facts.fire for job in ("pay", "payout") for facts in lab.started(job))
    assert fires == [*range(fires[0], fires[0] + 50_000, 10_000)]
    assert [facts.fire for facts in lab.started("report")] == fires


@pytest.mark.parametrize("first", ["export", "rates"])
@pytest.mark.parametrize(
    ("given", "taken"),
    [({"export": "dry"}, "dry"), ({"rates": "dry"}, "dry"), ({"export": "a", "rates": "b"}, "a")],
)
def test_a_join_takes_the_same_parameter_whichever_upstream_ends_first(lab, first, given, taken):
    lab.define("export")
    lab.define("rates")
    lab.define("report", after=["export", "rates"])
    lab.start()
    lab.run(1)
    for job in sorted(("export", "rates"), key=lambda job: job != first):
        lab.admin.trigger(job, at="2027-01-01", parameter=given.get(job))
        lab.run(1)
    assert [facts.parameter for facts in lab.started("report")] == [taken]


def test_a_join_pairs_the_triggers_that_have_the_same_parameter(lab):
    lab.define("export")
    lab.define("rates")
    lab.define("report", after=["export", "rates"])
    lab.start()
    lab.run(1)
    lab.play = lambda facts: (0.01, Returned(f'"{facts.parameter}"'))
    for job, parameter in [("export", "eu"), ("export", "us"), ("rates", "us"), ("rates", "eu")]:
        lab.admin.trigger(job, at="2027-01-01", parameter=parameter)
        lab.run(1)
    inputs = [Upstreams(facts.inputs) for facts in lab.started("report")]
    assert [(each["export"][0], each["rates"][0]) for each in inputs] == [
        ("us", "us"),
        ("eu", "eu"),
    ]


def test_a_follower_says_that_a_job_above_it_is_paused_or_has_no_worker(lab):
    other = App(timezone="UTC")
    lab.define("export", every=60)
    lab.define("reconcile", other, after="export")
    lab.define("report", other, after="reconcile")
    worker = lab.start()
    lab.start(other)
    lab.run(2)
    lab.admin.pause("export")
    lab.run(1)
    (note,) = lab.admin.status("report").notes
    assert "export is paused" in note.message and "`elasticpy resume export`" in note.fix
    lab.admin.resume("export")
    lab.run(1)
    assert lab.admin.status("report").notes == ()
    worker.kill(sentinel=True)
    lab.run(1)
    (note,) = lab.admin.status("report").notes
    assert "export has no live instance" in note.message


def test_a_rerun_of_a_blocked_job_names_the_rerun_above_it(lab):
    night(lab)
    for _ in ("before any run", "after a success"):
        failing(lab, "export", 1)
        lab.run(60)
        with pytest.raises(ElasticpyError, match="`elasticpy rerun export --at"):
            lab.admin.rerun("report")
        lab.run(60)


def test_a_followers_own_trigger_can_be_given_up_since_no_rerun_brings_it_input(lab):
    night(lab)
    failing(lab, "reconcile", 0)
    request = lab.admin.trigger("reconcile")
    lab.run(1)
    assert f"cancel reconcile --request {request.id}" in lab.problems("reconcile")["failed"].fix
    with pytest.raises(ConfigError, match="only as a whole"):
        lab.admin.cancel("reconcile", request=request.id, shards=[0])
    assert "failed" in lab.problems("reconcile")
    lab.admin.cancel("reconcile", request=request.id)
    assert (lab.problems("reconcile"), lab.problems("report")) == ({}, {})


def test_a_rerun_that_will_not_flow_down_says_so(lab):
    night(lab)
    failing(lab, "export", 1, 2)
    lab.run(60)
    failed = lab.problems("export")["failed"]
    assert lab.admin.rerun("export", shards=[1]).notes == ()
    lab.run(1)
    lab.admin.cancel("export", request=failed.fire)
    (note,) = lab.admin.rerun("export").notes
    lab.run(1)
    assert "reconcile will not fire" in note and lab.started("reconcile") == []


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"parameter": "it's dry"}, """ --parameter='it'"'"'s dry'`"""),
        ({"parameter": "password=hunter2"}, " --parameter=...`, with its parameter in place"),
        ({"downstream": False}, " --no-downstream`"),
        ({"shards": [1]}, " --no-downstream`"),
    ],
)
def test_the_trigger_that_replaces_a_refused_rerun_does_no_other_work(lab, given, advice):
    night(lab)
    failing(lab, "export", 1)
    lab.admin.trigger("export", **given)
    lab.run(1)
    lab.admin.set_config("export", {"shards": 2})
    lab.run(1)
    with pytest.raises(ElasticpyError) as refusal:
        lab.admin.rerun("export")
    assert advice in str(refusal.value)
    assert advice in lab.problems("export")["failed"].fix


def test_the_repair_of_a_resized_follower_names_the_others_that_it_runs_again(lab):
    lab.define("mail", after="export")
    night(lab)
    failing(lab, "reconcile", 1)
    lab.admin.trigger("export")
    lab.run(1)
    lab.admin.set_config("reconcile", {"shards": 3})
    lab.run(1)
    for job, kind in [("reconcile", "failed"), ("report", "blocked")]:
        assert "(which runs mail again too" in lab.problems(job)[kind].fix


@pytest.mark.parametrize(("second", "mended"), [("eu", True), ("us", False)])
def test_a_trigger_repairs_a_failed_one_of_the_same_time_and_parameter(lab, second, mended):
    night(lab)
    failing(lab, "export", 1)
    for parameter in ("eu", second):
        lab.admin.trigger("export", at="2027-01-01", parameter=parameter)
        lab.run(1)
    assert [facts.parameter for facts in lab.started("report")] == [second]
    assert [not lab.problems(job) for job in ("export", "report")] == [mended, mended]


@pytest.mark.parametrize("roots", [["top"], ["rates", "top"]])
def test_a_join_never_mixes_two_fires_of_a_job_above_it(lab, roots):
    for root in roots:
        lab.define(root)
    lab.define("left", after=roots)
    lab.define("right", after="top")
    lab.define("bottom", after=["left", "right"])
    lab.start()
    lab.run(1)
    broken = True

    def play(facts):
        if facts.job == "left" and broken:
            return 0.01, Raised("boom")
        return 0.2 if facts.job == "right" else 0.01, Returned(f'"{facts.parameter}"')

    lab.play = play
    for parameter in ("eu", "us"):
        for root in roots:
            lab.admin.trigger(root, at="2027-01-01", parameter=parameter)
        lab.run(1)
        broken = False
    follow_advice(lab, lab.problems("left")["failed"])
    lab.run(1)
    inputs = [Upstreams(facts.inputs) for facts in lab.started("bottom")]
    assert [(each["left"][0], each["right"][0]) for each in inputs] == [("us", "us"), ("eu", "eu")]


def test_to_give_up_a_hook_leaves_its_fires_failed_shard_to_be_repaired(lab):
    night(lab, listeners=[Told(failures=1)])
    failing(lab, "export", 1)
    lab.run(60)
    fire = lab.problems("export")["hook_failed"].fire
    assert lab.admin.cancel("export", request=fire).given_up == "hook"
    assert [*lab.problems("export")] == ["failed"]
    assert follow_advice(lab, lab.problems("report")["blocked"]).succeeded
    lab.run(1)
    assert len(lab.started("report")) == 1


@pytest.mark.parametrize("followed", [True, False])
def test_the_first_fire_of_a_delay_waits_a_while_for_the_apps_followers(lab, followed):
    lab.define("poll", delay=3600, shards=2)
    lab.define("load", after="poll")
    lab.start(jobs=None if followed else ["poll"])
    lab.run(2 if followed else 6)
    assert (len(lab.started("poll")), len(lab.started("load"))) == (2, followed)


def test_a_follower_that_waits_for_a_new_job_with_a_delay_gets_its_first_fire(lab):
    lab.define("load", after="poll")
    lab.start()
    lab.run(3)
    other = App(timezone="UTC")
    other.job("poll", delay=3600)(lambda ctx: None)
    lab.start(other)
    lab.run(2)
    assert len(lab.started("load")) == 1


def test_a_follower_that_is_down_gets_the_fires_after_its_inbox_was_deleted(lab):
    lab.define("export", every=60)
    paths = lab.define("report", after="export")
    lab.start()
    lab.run(2)
    lab.kill_all()
    lab.client.delete_tree(paths.inboxes)
    lab.start(jobs=["export"])
    lab.run(125)
    lab.start(jobs=["report"])
    lab.run(2)
    fires = [facts.fire for facts in lab.started("export")]
    assert [facts.fire for facts in lab.started("report")] == fires != []


def test_a_fire_that_waits_for_a_join_can_be_given_up(lab):
    lab.define("export")
    lab.define("rates")
    lab.define("report", after=["export", "rates"])
    lab.start()
    lab.run(1)
    request = lab.admin.trigger("export", at="2027-01-01")
    lab.run(1)
    (note,) = lab.admin.status("report").notes
    assert f"cancel report --request {request.id}" in note.fix
    lab.admin.cancel("report", request=request.id)
    assert lab.admin.status("report").notes == ()
    lab.admin.trigger("rates", at="2027-01-01")
    lab.run(1)
    assert lab.started("report") == []


def test_a_rerun_says_that_it_no_longer_knows_whether_the_fire_succeeded(lab):
    lab.define(every=1, shards=2)
    lab.start()
    lab.run(5)
    at = datetime.fromtimestamp(lab.started()[0].fire / 1000, UTC)
    (note,) = lab.admin.rerun("job", at=at, shards=[1]).notes
    assert "runs on shard 1 even if it succeeded" in note


def test_a_fire_flows_down_though_its_plan_goes_missing_just_before_the_delivery(lab):
    paths = lab.define("export")
    lab.define("report", after="export")
    lab.start()
    lab.run(2)
    answer = lab.server.answer

    def lose_the_plan(session, request):
        ops = request.ops if isinstance(request, Transact) else ()
        if any(isinstance(op, Set) and b'"owed_to"' in op.data for op in ops):
            lab.server.answer = answer
            lab.client.transact([Delete(paths.plan)])
        return answer(session, request)

    lab.server.answer = lose_the_plan
    lab.admin.trigger("export")
    lab.run(20)
    assert lab.events("job.damaged")
    assert (len(lab.started("export")), len(lab.started("report"))) == (1, 1)
