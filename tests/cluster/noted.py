"""What the notes of a job's runs must show."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.support.waiting import wait_until


def by_fire(notes):
    fires = defaultdict(list)
    for note in notes:
        fires[note["fire"]].append(note)
    return dict(sorted(fires.items()))


def whole_fire(cluster, total, **fields):
    """Waits for a fire that no shard has begun yet, and returns its runs by shard."""
    __tracebackhide__ = True
    latest = max(by_fire(cluster.notes(**fields)), default=0)

    def whole():
        fires = by_fire(cluster.notes(total=total, **fields))
        return [runs for fire, runs in fires.items() if fire > latest and len(runs) == total]

    return sorted(wait_until(whole, f"a fire on {total} shards")[0], key=lambda run: run["shard"])


def assert_no_repeat(notes):
    assert notes
    runs = Counter((note["job"], note["fire"], note["shard"]) for note in notes)
    assert [run for run, count in runs.items() if count > 1] == []


def assert_every_fire_ran_once(notes, period):
    """On every shard of one total, but for the last fires, which some may not have reached."""
    assert_no_repeat(notes)
    fires = by_fire(notes)
    assert {later - earlier for earlier, later in pairwise(fires)} == {period}, [*fires]
    shards = range(notes[-1]["total"])
    reached = min(max(note["fire"] for note in notes if note["shard"] == n) for n in shards)
    for fire, runs in fires.items():
        if fire <= reached:
            assert sorted(run["shard"] for run in runs) == [*range(runs[0]["total"])], fire
            assert len({run["total"] for run in runs}) == 1, fire
