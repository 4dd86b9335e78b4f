"""What a shard's owner does next, given the cursor and the time."""

from collections.abc import Iterator

from msgspec.structs import replace

from elasticpy.core.attempt import Cause, Raised, Stopped
from elasticpy.core.cursor import EXPIRED, IN_DOUBT, PROTOCOL, ClaimedRun, Cursor, Result
from elasticpy.core.plan import Pause
from elasticpy.core.serving import serve
from elasticpy.core.settling import Happening, Skipped, end_attempt, interrupt, skip_open_run
from elasticpy.core.terms import (
    DEFAULT_WINDOW,
    DISABLED,
    MISFIRED,
    ON_TIME,
    PAUSED,
    SUPERSEDED,
    TOO_LATE,
    Claim,
    Record,
    Step,
    Terms,
    Wait,
    follows,
)

_Span = tuple[int, int, str]


def next_step(
    shard: int,
    cursor: Cursor,
    disabled: bool,
    terms: Terms,
    now: int,
    held: int | None = None,
    witnessed: Pause | None = None,
) -> Step:
    """For a shard with no `running` node.

    `held` is a fire whose hook the shard has waited for. Later ones must not supersede it, or
    a hook that is slower than the schedule would keep every fire from running. `witnessed` is a
    pause of the shard that its owner has seen, and the plan may not know of.
    """
    if cursor.open:
        return _recover(shard, cursor, cursor.open, disabled, terms, now)
    closing = terms.closing
    fire = terms.timeline.after(cursor.fire)
    if closing and fire is not None and fire > closing.fire:
        fire = None
    request = terms.orders.pending(shard, cursor.request)
    if closing and request and request.position > closing.request:
        request = None
    if fire is None or fire > now:
        return serve(shard, cursor, request, disabled, terms, now) if request else Wait(fire)
    limit = min(now, closing.fire) if closing else now
    if held is not None and held >= fire:
        limit = min(limit, held)
    newest = terms.timeline.newest(fire, limit)
    pauses = [pause for pause in (*terms.pauses, witnessed) if pause and pause.covers(shard)]
    spans = [*_not_run(cursor, newest, disabled, pauses, terms, now)]
    step = _catch_up(cursor, fire, newest, spans, terms, now)
    if request and not cursor.after_request:
        # It is the request's turn. Its run would overwrite `busy`, so what that skips goes first.
        skips = step if isinstance(step, Record) else skips_of(step)
        if cursor.busy and skips:
            return skips
        return serve(shard, cursor, request, disabled, terms, now)
    return step


def skips_of(claim: Claim) -> Record | None:
    """The skips that were to be written along with a new run's claim, by themselves."""
    return Record(replace(claim.cursor, open=None), claim.happenings) if claim.happenings else None


def pause_holds_retry(run: ClaimedRun, *, shard_paused: bool, job_paused: bool) -> bool:
    """A shard's pause holds every retry. The job's spares those of an operator's request."""
    by_operator = bool(run.request) and not run.dependent
    return run.state == "retry" and (shard_paused or (job_paused and not by_operator))


def _recover(
    shard: int, cursor: Cursor, run: ClaimedRun, disabled: bool, terms: Terms, now: int
) -> Step:
    happening: Happening
    if terms.orders.cancelled_run(shard, run):
        cursor, happening = end_attempt(cursor, Stopped(Cause.OPERATOR), terms.config, now, 0)
        return Record(cursor, (happening,))
    if terms.restore and (
        run.position <= terms.restore.requests if run.request else run.fire <= terms.restore.fires
    ):
        cursor, happening = skip_open_run(cursor, run, IN_DOUBT, terms.config, now)
        return Record(cursor, (happening,))
    happenings: tuple[Happening, ...] = ()
    if run.state == "running":
        reason = f"its worker {run.instance} died or lost its session"
        cursor, happening = interrupt(cursor, run, reason, terms.config, now)
        happenings = (happening,)
        if cursor.open is None:
            return Record(cursor, happenings)
        run = cursor.open
    if pause_holds_retry(run, shard_paused=disabled, job_paused=terms.config.disabled):
        if terms.config.disabled or not terms.closing:
            return Wait(None)
        # To wait for one shard's resume would keep every other shard from firing.
        ending = Raised("the total changed while its retry was held by a pause", final=True)
        cursor, happening = end_attempt(cursor, ending, terms.config, now, 0)
        return Record(cursor, (happening,))
    if run.not_before > now:
        return Wait(run.not_before)
    run = replace(
        run,
        instance=terms.instance,
        protocol=PROTOCOL,
        opened=run.opened or run.started,
        started=now,
        attempt=run.attempt + 1,
        state="running",
        not_before=0,
        reason="",
    )
    return Claim(replace(cursor, open=run), run, happenings)


def _catch_up(
    cursor: Cursor, fire: int, newest: int, spans: list[_Span], terms: Terms, now: int
) -> Claim | Record:
    skips: tuple[Happening, ...] = ()
    while span := next((span for span in spans if span[0] < fire <= span[1]), None):
        last = terms.timeline.newest(fire, min(span[1], newest))
        result = Result(last, "skipped", terms.instance, now, span[2])
        cursor = replace(cursor, fire=last, last=result)
        skips += (Skipped(fire, result),)
        if last == newest:
            return Record(cursor, skips)
        fire = terms.timeline.after(last) or newest
    run = ClaimedRun(
        fire,
        terms.instance,
        now,
        reported=terms.hooked,
        follows=follows(cursor, fire, terms, now),
        protocol=PROTOCOL,
    )
    return Claim(replace(cursor, open=run), run, skips)


def _not_run(
    cursor: Cursor, newest: int, disabled: bool, pauses: list[Pause], terms: Terms, now: int
) -> Iterator[_Span]:
    """The spans of time whose fires are skipped, each with its reason."""
    config, ever = terms.config, cursor.fire
    # A disabled shard keeps its owner, so that its fires are settled as skipped and not owed.
    if disabled or config.disabled:
        yield ever, newest, DISABLED if disabled else PAUSED
    if terms.restore:
        yield ever, terms.restore.fires, IN_DOUBT
    for pause in pauses:
        yield pause.since, pause.until or newest, DISABLED if pause.shards else PAUSED
    expired = now - (config.catch_up_window or DEFAULT_WINDOW) - 1
    if newest <= expired and config.catch_up_window is None:
        # By default the newest fire is spared for one period of its schedule, however long.
        spared = now - newest <= terms.timeline.period(newest)
        expired = newest - 1 if spared else newest
    if config.catch_up_window or not config.delay:
        yield ever, expired, EXPIRED
    if config.catch_up == "none":
        yield ever, now - ON_TIME - 1, TOO_LATE
    elif config.catch_up == "latest":
        yield ever, newest - 1, SUPERSEDED
    if cursor.busy and not config.misfire:
        yield *cursor.busy, MISFIRED
