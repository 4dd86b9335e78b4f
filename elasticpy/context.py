"""What a handler is given."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from elasticpy.core.attempt import MAX_CHECKPOINT_BYTES, Cause, Facts
from elasticpy.core.progress import Amounts, amount
from elasticpy.core.results import Upstreams
from elasticpy.core.time.durations import Duration, parse_duration, to_datetime
from elasticpy.core.time.zones import iso, parse_zone
from elasticpy.data.slices.shard import Shard
from elasticpy.errors import Cancelled, Fail, HandedOver

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class Link(Protocol):
    """An attempt's line to whatever runs it: a worker, a runner process or a test."""

    def cause(self) -> Cause | None:
        """Why the attempt must stop, if it must. Asking counts as having seen it."""

    def seen(self) -> Cause | None:
        """The cause that the handler has seen, which is its outcome even if it then returns."""

    def wait(self, seconds: float) -> None:
        """Blocks for that long, or until the attempt must stop."""

    async def await_for(self, seconds: float) -> None:
        """The same as `wait`, without blocking."""

    def alarm(self, ring: Callable[[], None]) -> AbstractContextManager[object]:
        """Calls `ring`, on any thread and perhaps twice, when the attempt must stop."""

    def renew_timeout(self) -> None:
        """Has the attempt's timeout count from now, unless it has passed."""

    def save(self, checkpoint: str) -> None:
        """Returns once the checkpoint is stored, or once `cause` says why it cannot be."""

    async def asave(self, checkpoint: str) -> None:
        """The same as `save`, without blocking."""

    def report(self, amounts: Amounts) -> None:
        """Takes the attempt's progress. It is called in tight loops, and never waits."""

    def wants_hand_over(self) -> bool:
        """Whether the worker drains or the shard has moved."""

    def wants_stream_end(self) -> bool:
        """Whether a hand-over, a pause or a change of total waits for this run."""

    def sentinel(self) -> Any:
        """What ends this attempt's child processes if the worker dies, or None."""

    def logger(self) -> "FilteringBoundLogger":
        """A logger that is not yet bound to the run."""


class Control:
    """Owns an attempt's checkpoint and its line to the worker, on the handler's thread.

    It is our own side of a ShardContext: job types, scans and the fence get it from `control_of`.
    """

    def __init__(self, facts: Facts, link: Link) -> None:
        self.facts = facts
        self.link = link
        self.resume = facts.checkpoint
        self.divert: Callable[[str], None] | None = None
        """Set by a fenced block, which takes the checkpoints made inside it."""
        self.reports_itself = False
        """The handler has reported its progress, so its scans no longer do."""

    def encode(self, state: Any) -> str:
        self.raise_if_cancelled()
        try:
            text = json.dumps(state, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
            size = len(text.encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise Fail(f"A checkpoint must be JSON: {error}. Convert the value first.") from None
        if size > MAX_CHECKPOINT_BYTES:
            raise Fail(f"The checkpoint is {size:,} bytes, over 64 KB. Save a position, not data.")
        return text

    def after_checkpoint(self) -> None:
        self.raise_if_cancelled()
        if self.link.wants_hand_over():
            raise HandedOver("the run goes on from this checkpoint on the shard's next owner")

    def raise_if_cancelled(self) -> None:
        if cause := self.link.cause():
            raise Cancelled(cause.value)


class ShardContext:
    """One attempt at one shard of one fire."""

    def __init__(self, facts: Facts, link: Link, state: Any = None) -> None:
        self._facts = facts
        self._state = state
        self._link = link
        self._control = Control(facts, link)

    def __repr__(self) -> str:
        return f"<ShardContext {self.run_id} attempt {self.attempt}>"

    @property
    def job(self) -> str:
        return self._facts.job

    @property
    def shard(self) -> int:
        return self._facts.shard

    @property
    def total(self) -> int:
        return self._facts.total

    @property
    def instance(self) -> str:
        return self._facts.instance

    @property
    def shard_parameter(self) -> str | None:
        return self._facts.shard_parameter

    @property
    def parameter(self) -> str:
        """The job's parameter, or the trigger's."""
        return self._facts.parameter

    @property
    def fire_time(self) -> datetime:
        """The scheduled instant, in the job's zone: the same on every shard and attempt."""
        return to_datetime(self._facts.fire, parse_zone(self._facts.zone))

    @property
    def run_id(self) -> str:
        """Names this run, the same on every attempt: an idempotency key."""
        return self._facts.run_id

    @property
    def last_success(self) -> datetime | None:
        """The fire time of this shard's last success. It may step back when `total` changes."""
        instant = self._facts.last_success
        return None if instant is None else to_datetime(instant, parse_zone(self._facts.zone))

    @property
    def attempt(self) -> int:
        return self._facts.attempt

    @property
    def token(self) -> int:
        """Grows with every claim of this shard, for fencing."""
        return self._facts.token

    @property
    def resume_from(self) -> Any:
        """What the last attempt of this run saved with `checkpoint`, or None."""
        return None if self._control.resume is None else json.loads(self._control.resume)

    @property
    def cancelled(self) -> bool:
        """True once the lease ended, or the run was cancelled or timed out."""
        return self._link.cause() is not None

    @property
    def upstream(self) -> Mapping[str, Mapping[int, Any]]:
        """Each job that this one runs after, to what each of its shards returned for this fire."""
        return Upstreams(self._facts.inputs)

    @property
    def state(self) -> Any:
        """What the app's lifespan yielded in this process, or None."""
        return self._state

    @property
    def log(self) -> "FilteringBoundLogger":
        return self._link.logger().bind(**run_fields(self))

    def owns(self, key: Any) -> bool:
        """Whether the key is this shard's: `key % total` for integers, a stable hash for text."""
        return self._slice.owns(key)

    def where(self, column: Any) -> Any:
        """The same slice as `owns`, as a SQL condition."""
        return self._slice.where(column)

    def sleep(self, seconds: Duration) -> None:
        """Sleeps, and raises Cancelled as soon as the attempt must stop."""
        self._link.wait(parse_duration(seconds, "The time to sleep") / 1000)
        self._control.raise_if_cancelled()

    async def asleep(self, seconds: Duration) -> None:
        await self._link.await_for(parse_duration(seconds, "The time to sleep") / 1000)
        self._control.raise_if_cancelled()

    def checkpoint(self, state: Any) -> None:
        """Saves JSON for this run's next attempt. Raises, after saving, to hand the run over."""
        text = self._control.encode(state)
        if self._control.divert:
            self._control.divert(text)
        else:
            self._link.save(text)
            self._control.after_checkpoint()

    async def acheckpoint(self, state: Any) -> None:
        text = self._control.encode(state)
        if self._control.divert:
            self._control.divert(text)
        else:
            await self._link.asave(text)
            self._control.after_checkpoint()

    def progress(self, done: float, total: float | None = None) -> None:
        """Says how far this attempt has come. It never waits, so call it as often as you like."""
        amounts = amount(done, "done"), None if total is None else amount(total, "total")
        self._control.reports_itself = True
        self._link.report(amounts)

    @cached_property
    def _slice(self) -> Shard:
        return Shard(self.shard, self.total)


def control_of(ctx: ShardContext) -> Control:
    return ctx._control


def run_fields(ctx: ShardContext) -> dict[str, Any]:
    """What every log line from inside the run carries."""
    facts = ctx._facts
    return {
        "job": facts.job,
        "instance": facts.instance,
        "shard": facts.shard,
        "total": facts.total,
        "fire_time": iso(facts.fire, facts.zone),
        "attempt": facts.attempt,
        "run_id": facts.run_id,
    }
