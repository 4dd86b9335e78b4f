"""What was under way when a drain began has the whole grace, even if it had yet to start."""

from elasticpy import Listener
from elasticpy.core.attempt import Cause, Returned
from elasticpy.registry.port import Create, Transact

GRACE = 25


def drain_on_creating(lab, worker, suffix, grace=GRACE):
    """The signal comes between a transaction and its reply."""
    answer = lab.server.answer

    def drain_first(session, request):
        ops = request.ops if isinstance(request, Transact) else ()
        if any(isinstance(op, Create) and op.path.endswith(suffix) for op in ops):
            worker.loop.post(worker.engine.drain, grace)
        return answer(session, request)

    lab.server.answer = drain_first


def test_a_run_whose_claim_was_in_flight_has_the_whole_grace(lab):
    lab.define()
    lab.play = lambda facts: (GRACE - 5, Returned())
    worker = lab.start()
    lab.run(1)
    drain_on_creating(lab, worker, "/running")
    lab.admin.trigger("job")
    lab.run(GRACE - 3)
    assert len(lab.events("run.succeeded")) == 1
    assert worker.dead


def test_a_run_whose_claim_lands_after_the_grace_is_told_to_stop(lab):
    lab.define()
    lab.play = lambda facts: (GRACE, Returned())
    worker = lab.start()
    lab.run(1)
    started, start = [], worker.start
    worker.start = lambda job, attempt: (started.append(attempt), start(job, attempt))
    drain_on_creating(lab, worker, "/running", grace=0)
    lab.admin.trigger("job")
    lab.run(1)
    assert [attempt.peek() for attempt in started] == [Cause.GRACE]


def test_a_hook_whose_lock_was_in_flight_has_the_whole_grace(lab):
    class Slow(Listener):
        def before_fire(self, fire):
            pass

    lab.define(listeners=[Slow()])
    worker = lab.start()
    worker.run_hook = lambda hook, done: lab.world.after(GRACE - 5, done, Returned())
    lab.run(1)
    drain_on_creating(lab, worker, "/hook")
    lab.admin.trigger("job")
    lab.run(GRACE - 6)
    assert not worker.dead
    lab.run(3)
    assert worker.dead
