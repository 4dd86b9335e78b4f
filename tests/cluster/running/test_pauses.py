"""Nothing that fell due in a pause runs, however busy or absent the workers were."""

import pytest

from elasticpy.admin import moving
from elasticpy.admin.site import Site
from elasticpy.core.attempt import Raised, Returned, Yielded
from elasticpy.core.job import document
from elasticpy.registry.port import Create, Delete, Set


def switch(lab, paths, what, by, off):
    if by == "admin":
        choice = {"job": {}, "shard": {"shards": [0]}, "server": {"server": "192.0.2.1"}}[what]
        (lab.admin.pause if off else lab.admin.resume)("job", **choice)
    elif what == "shard":
        lab.client.transact([(Create if off else Delete)(paths.disabled(0))])
    else:
        text = document.edit(
            lab.client.get(paths.config).data.decode(), {"disabled": str(off).lower()}
        )
        lab.client.transact([Set(paths.config, text.encode())])


@pytest.mark.parametrize("catch_up", ["all", "latest"])
@pytest.mark.parametrize(
    ("workers", "what", "pauser", "resumer"),
    [
        ("down", "job", "admin", "admin"),
        ("down", "job", "zkCli", "admin"),
        ("down", "job", "admin", "zkCli"),
        ("down", "shard", "admin", "admin"),
        ("down", "shard", "zkCli", "admin"),
        ("down", "server", "admin", "admin"),
        ("moved", "job", "zkCli", "admin"),
        ("moved", "shard", "admin", "admin"),
        ("moved", "server", "admin", "admin"),
        ("busy", "job", "zkCli", "zkCli"),
        ("busy", "shard", "admin", "admin"),
        ("busy", "shard", "zkCli", "zkCli"),
    ],
)
def test_no_fire_from_inside_a_pause_runs_after_it(lab, catch_up, workers, what, pauser, resumer):
    paths = lab.define(every=5, shards=2, catch_up=catch_up)
    long = iter([17.5] if workers == "busy" else [])
    lab.play = lambda facts: (next(long, 0.01) if facts.shard == 0 else 0.01, Returned())
    lab.start()
    lab.run(6)
    if workers != "busy":
        lab.kill_all()
    switch(lab, paths, what, pauser, off=True)
    lab.run(15)
    if workers == "moved":
        here, there = (Site(each, paths.namespace) for each in (lab.client, lab.elsewhere()))
        moving.move(here, there)
        lab.client.delete_tree(paths.root)
        moving.move(there, here)
    switch(lab, paths, what, resumer, off=False)
    if workers != "busy":
        lab.start()
    lab.run(10)
    first = lab.started()[0].fire
    assert [(facts.fire - first) / 1000 for facts in lab.started(shard=0)] == [0, 20, 25]
    assert (len(lab.started(shard=1)) > 3) == (what == "shard")


@pytest.mark.parametrize("edit", [{}, {"shards": 3}, {"retries": 1}])
@pytest.mark.parametrize(
    ("what", "resumer"), [("job", "admin"), ("job", "zkCli"), ("server", "admin")]
)
def test_fires_are_owed_from_a_resume_though_no_worker_is_up(lab, what, resumer, edit):
    paths = lab.define(every=5, shards=2, catch_up="all")
    lab.start()
    lab.run(6)
    switch(lab, paths, what, "admin", off=True)
    lab.run(5)
    lab.kill_all()
    lab.admin.set_config("job", edit or {"shards": 2})
    lab.run(10)
    switch(lab, paths, what, resumer, off=False)
    lab.run(15)
    lab.start()
    lab.run(3)
    first = lab.started()[0].fire
    assert [(facts.fire - first) / 1000 for facts in lab.started(shard=0)] == [0, 20, 25, 30]


def test_a_schedule_that_a_job_gets_after_a_resume_owes_nothing_from_before_it(lab):
    paths = lab.define(shards=2, catch_up="all")
    lab.start()
    lab.run(1)
    switch(lab, paths, "job", "admin", off=True)
    lab.run(1)
    lab.kill_all()
    switch(lab, paths, "job", "admin", off=False)
    lab.run(20)
    lab.admin.set_config("job", {"every": 5})
    since = lab.now
    lab.start()
    lab.run(10)
    assert min(facts.fire for facts in lab.started()) > since


def retrying(lab, **pause):
    lab.define(every=2, shards=2, retries=1)
    lab.play = lambda facts: (
        0.01,
        Raised("later", after=3000) if facts.attempt == 1 and not facts.shard else Returned(),
    )
    lab.start()
    lab.run(3)
    lab.admin.pause("job", **pause)
    lab.admin.set_config("job", {"shards": 3})
    lab.run(20)
    assert lab.started(attempt=2) == []


def test_a_change_of_total_waits_for_the_retry_that_a_jobs_pause_holds(lab):
    retrying(lab)
    assert lab.problems()["total_changing"].fix.startswith("Resume the job")
    lab.admin.resume("job")
    lab.run(5)
    assert len(lab.started(attempt=2, total=2)) == 1
    assert lab.started(total=3)


def test_a_change_of_total_fails_the_retry_that_one_shards_pause_holds(lab):
    retrying(lab, shards=[0])
    assert "held by a pause" in lab.events("run.failed", shard=0)[-1]["reason"]
    assert {facts.shard for facts in lab.started(total=3)} == {1, 2}


@pytest.mark.parametrize("catch_up", ["all", "latest"])
@pytest.mark.parametrize("triggers", [1, 3])
def test_a_queued_trigger_does_not_defeat_misfire(lab, catch_up, triggers):
    lab.define(every=5, misfire=False, catch_up=catch_up)
    lab.play = lambda facts: (0.1 if facts.request else 12, Returned())
    lab.start()
    lab.run(6)
    for _ in range(triggers):
        lab.admin.trigger("job")
    lab.run(20)
    fires = [facts.fire for facts in lab.started(request="")]
    assert [fire - fires[0] for fire in fires] == [0, 15_000]


def test_the_usual_duration_counts_a_whole_run_and_never_a_part(lab):
    lab.define(retries=1)
    attempts = iter(
        [(6, Yielded()), (3, Yielded()), (1, Returned()), (9, Raised("boom")), (1, Returned())]
    )
    lab.play = lambda facts: next(attempts)
    lab.start()
    lab.run(1)
    for _ in range(2):
        assert lab.admin.wait(lab.admin.trigger("job")).succeeded
        assert lab.admin.status("job").shards[0].usual_duration == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("order", ["pause", "cancel"])
def test_a_claim_that_waits_a_moment_for_its_slot_heeds_an_order(lab, order):
    lab.define(shards=2, every="1h" if order == "cancel" else "10s")
    lab.play = lambda facts: (0.15, Returned())
    lab.start(concurrency=1)
    lab.run(1)
    if order == "cancel":
        lab.admin.trigger("job")
    while not lab.started():
        lab.run(0.01)
    getattr(lab.admin, order)("job")
    lab.run(2)
    assert [facts.shard for facts in lab.started()] == [0]
