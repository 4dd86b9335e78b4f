"""How the leader gets from one plan to the next."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from elasticpy.core import pauses
from elasticpy.core.balancing import UsualDurations, busiest
from elasticpy.core.cursor import Cursor
from elasticpy.core.job.config import SKEW_TOLERANCE, JobConfig
from elasticpy.core.plan import UNOWNED, Closing, Frozen, Plan, Segment
from elasticpy.core.requests import Orders
from elasticpy.core.strategies import Strategy, assign
from elasticpy.core.time.cron.parse import without_hashes
from elasticpy.core.timeline import Timeline

_MEASURED = "a fire has been measured"
# A job that already waits to run after a new one needs a moment to tell it so.
_FOR_FOLLOWERS = 1000


def segment_of(job: str, config: JobConfig, zone: str, since: int) -> Segment:
    cron = config.cron and without_hashes(config.cron, job)
    return Segment(since, zone, cron, config.every, config.delay)


class Wanted(Struct, frozen=True, kw_only=True):
    """What the tree asks for."""

    job: str
    config: JobConfig
    zone: str
    strategy: Strategy
    instances: frozenset[str]
    """All that are alive."""
    eligible: tuple[str, ...]
    """Those on a server that is not disabled, sorted."""
    flag: bool
    durations: UsualDurations | None = None
    """For a strategy that takes them."""
    measured: bool = False
    """A fire has ended since that strategy was last asked."""
    resumed: int | None = None
    """When the pause ended that the plan is still in. Fires are owed from then."""

    def segment(self, since: int) -> Segment:
        if self.config.disabled or not self.eligible:
            return Segment(since, self.zone)
        # The plan holds the numbers that H stands for, so that all workers read the same ones.
        return segment_of(self.job, self.config, self.zone, since)


class Reshard(Struct, frozen=True):
    plan: Plan
    reason: str
    """Empty if the owners stay as they are, and there is only a complaint."""
    moved: list[int]
    """Shards that had an owner, and now have another or none."""
    complaint: str | None
    """What was wrong with the strategy's answer, if STICKY stood in."""


def follow_config(plan: Plan, wanted: Wanted, now: int) -> Plan:
    """Takes a running job's plan as far toward the config as it can go without the cursors."""
    total = wanted.config.total
    if total == plan.total:
        plan = replace(plan, shard_parameters=wanted.config.shard_parameters)
    if isinstance(plan.phase, Closing):
        # Nothing later than the phase's fire can be claimed, so a boundary needs no freeze.
        closing = replace(plan.phase, total=total)
        plan = _with_schedule(plan, wanted, max(min(wanted.resumed or now, now), closing.fire))
        return replace(plan, phase=None if total == plan.total else closing)
    if total != plan.total or _schedule_differs(plan, wanted):
        return replace(plan, phase=Frozen(wanted.resumed))
    return plan


def thaw(plan: Plan, wanted: Wanted, cursors: Sequence[Cursor], now: int) -> Plan:
    """`cursors` were read while `plan` was frozen.

    All shards must agree on which fires exist. So a new segment begins no earlier than the latest
    claim, and an old one is kept until every cursor has passed it.
    """
    fire = max(cursor.reached_fire for cursor in cursors)
    request = max(cursor.reached_request for cursor in cursors)
    resumed = plan.phase.resumed if isinstance(plan.phase, Frozen) else None
    begins = min(resumed or wanted.resumed or now, now)
    plan = _with_schedule(plan, wanted, max(begins, fire))
    plan = pauses.forget_before(plan, min(cursor.fire for cursor in cursors))
    segments = plan.segments
    owed = Timeline(segments).after(min(cursor.fire for cursor in cursors))
    while len(segments) > 1 and (owed is None or segments[1].since < owed):
        segments = segments[1:]
    total = wanted.config.total
    phase = None if total == plan.total else Closing(total, fire, request)
    return replace(plan, segments=segments, phase=phase)


def unsettled(plan: Plan, cursors: Sequence[Cursor], orders: Orders) -> list[int]:
    """The shards that a change of total waits for."""
    closing, timeline = plan.phase, Timeline(plan.segments)
    assert isinstance(closing, Closing)

    def owes(shard: int, cursor: Cursor) -> bool:
        fire, request = timeline.after(cursor.fire), orders.pending(shard, cursor.request)
        return bool(
            cursor.open
            or (fire is not None and fire <= closing.fire)
            or (request and request.position <= closing.request)
        )

    return [shard for shard, cursor in enumerate(cursors) if owes(shard, cursor)]


def next_generation(
    plan: Plan, wanted: Wanted, cursors: Sequence[Cursor], generation: str, epoch: int, now: int
) -> tuple[Plan, Cursor]:
    """The plan to switch to, still to be resharded, and the cursor that every shard starts with."""
    if isinstance(plan.phase, Closing):
        successes = [cursor.last_success for cursor in cursors]
        oldest = None if None in successes else min(filter(None, successes), default=None)
        start = Cursor(plan.phase.fire, plan.phase.request, last_success=oldest)
        plan = replace(plan, ended=_ended(plan, cursors))
    else:
        start = Cursor(max(now, plan.began))
        plan = replace(plan, segments=(wanted.segment(start.fire),))
    switched = replace(
        plan,
        total=wanted.config.total,
        shard_parameters=wanted.config.shard_parameters,
        generation=generation,
        epoch=epoch,
        began=start.fire,
        phase=None,
    )
    return switched, start


def owing(plan: Plan, cursors: Sequence[Cursor]) -> int | None:
    """A shard that has yet to settle a scheduled fire, in a job with a `delay`."""
    timeline = Timeline(plan.segments)
    owes = (n for n, cursor in enumerate(cursors) if timeline.after(cursor.fire) is not None)
    return next(owes, None)


def with_next_delayed(plan: Plan, cursors: Sequence[Cursor], now: int) -> Plan:
    """Sets the next fire once no shard is `owing`. With none to claim, it needs no freeze."""
    segment = plan.segments[-1]
    assert segment.delay
    since = max(segment.since, *(cursor.fire for cursor in cursors))
    # Hooks and followers get only the fires after `reported`, which another clock may have set.
    heard = min(plan.reported + 1, now + SKEW_TOLERANCE)
    ended = _ended(plan, cursors)
    due = ended + segment.delay if ended else plan.began + _FOR_FOLLOWERS
    at = max(due, since + 1, now, heard)
    return replace(
        pauses.forget_before(plan, since), segments=(replace(segment, since=since, at=at),)
    )


def _ended(plan: Plan, cursors: Sequence[Cursor]) -> int:
    return max([plan.ended, *(cursor.last.ended for cursor in cursors if cursor.last)])


def reshard(old: Plan, plan: Plan, wanted: Wanted) -> Reshard | None:
    """`plan` with new owners, if anything calls for them since `old`."""
    if not (reasons := reasons_to_reshard(old, plan, wanted)):
        return None
    instances = wanted.eligible
    # Under another total the shards hold other work.
    durations = wanted.durations and (wanted.durations if plan.total == old.total else {})
    shards, fault = assign(
        wanted.strategy, wanted.job, plan.total, instances, old.assignment(), durations
    )
    owners = [UNOWNED] * plan.total
    for index, instance in enumerate(instances):
        for shard in shards.get(instance, ()):
            owners[shard] = index
    plan = replace(plan, instances=instances, owners=tuple(owners), strategy=wanted.config.strategy)
    kept = range(min(old.total, plan.total))
    moved = [shard for shard in kept if old.owner(shard) not in (None, plan.owner(shard))]
    if reasons == [_MEASURED]:
        if fault:
            return Reshard(old, "", [], f"The strategy {fault}, so no shard moves.")
        if not moved:
            return None
        was, will = (busiest(each.assignment(), durations or {}) for each in (old, plan))
        reasons = [
            f"by the usual durations, the busiest worker goes from {was:.2f} s to {will:.2f} s"
        ]
    complaint = fault and f"The strategy {fault}, so STICKY stands in."
    return Reshard(plan, "; ".join(reasons), moved, complaint)


def reasons_to_reshard(old: Plan, plan: Plan, wanted: Wanted) -> list[str]:
    if not old.total:
        return ["first plan"]
    before, after = set(old.instances), set(wanted.eligible)
    changes = {
        "joined": after - before,
        "left": before - wanted.instances,
        "disabled": (before & wanted.instances) - after,
    }
    reasons = [f"{_listed(who)} {what}" for what, who in changes.items() if who]
    if plan.total != old.total:
        reasons.append(f"total changed from {old.total} to {plan.total}")
    if wanted.config.strategy != old.strategy:
        reasons.append(f"strategy changed from {old.strategy} to {wanted.config.strategy}")
    if wanted.flag:
        reasons.append("the reshard flag was raised")
    return [_MEASURED] if wanted.measured and not reasons else reasons


def _listed(instances: set[str]) -> str:
    return ", ".join(sorted(instances)) if len(instances) <= 3 else f"{len(instances)} instances"


def _schedule_differs(plan: Plan, wanted: Wanted) -> bool:
    return wanted.segment(plan.segments[-1].since) != replace(plan.segments[-1], at=None)


def _with_schedule(plan: Plan, wanted: Wanted, boundary: int) -> Plan:
    if not _schedule_differs(plan, wanted):
        return plan
    segment = wanted.segment(max(boundary, plan.segments[-1].since))
    return replace(plan, segments=(*plan.segments, segment))
