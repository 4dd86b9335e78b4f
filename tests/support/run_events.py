"""The events of runs, as a worker emits them."""

from elasticpy.observe.events import Event


def run_event(outcome="succeeded", *, job="closeUnpaid", shard=0, **fields):
    known = {
        "job": job,
        "instance": "10.0.0.1@-@7-ab12",
        "shard": shard,
        "total": 3,
        "shard_parameter": None,
        "fire_time": "2026-03-01T08:00:00+08:00",
        "run_id": f"{job}:20260301T000000Z:{shard}of3",
        "attempt": 1,
        "reason": "",
    }
    if outcome not in ("skipped", "lost"):
        known |= {
            "started": "2026-03-01T00:00:00.004+00:00",
            "lateness": 0.004,
            "duration": 1.5,
            "token": 2**40,
        }
    return Event(f"run.{outcome}", "info", known | fields)
