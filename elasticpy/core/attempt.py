"""What a handler is told of its attempt, and the ways in which an attempt ends."""

from enum import Enum
from functools import lru_cache

from msgspec import Struct

from elasticpy.core.cursor import DOUBT
from elasticpy.core.job.config import JobConfig
from elasticpy.core.time.durations import to_datetime

# It is stored in the cursor, which every claim and settle writes whole.
MAX_CHECKPOINT_BYTES = 64 * 1024


class Fence(Struct, frozen=True, gc=False):
    """What orders attempts beyond the token: compare `birth`, then `epoch`, then tokens."""

    namespace: str
    birth: int
    """The job node's creation time. Tokens start again low in a rebuilt registry."""
    epoch: int
    """The position at which the generation was installed, or the plan restored."""


class Facts(Struct, frozen=True, kw_only=True, gc=False):
    job: str
    shard: int
    total: int
    instance: str
    fire: int
    zone: str
    request: str = ""
    """The id of the trigger or backfill; empty for a scheduled fire and for its rerun."""
    shard_parameter: str | None = None
    parameter: str = ""
    last_success: int | None = None
    attempt: int = 1
    retries_left: int = 0
    token: int = 0
    checkpoint: str | None = None
    streaming: bool = False
    result_room: int = 0
    """How many bytes of its return value can be stored; 0 if nobody wants it."""
    inputs: dict[str, dict[int, str]] = {}
    """What the shards of each upstream job returned for this fire."""
    fence: Fence | None = None
    """None for a static shard, which has no registry to order its attempts."""
    config: JobConfig | None = None
    """What is in force, which an operator may have changed."""
    of_timers: bool = False
    follows_trouble: bool | None = False
    """The shard's previous attempt did not succeed. None if no attempt is on record."""

    @property
    def run_id(self) -> str:
        return run_id(self.job, self.fire, self.request, self.shard, self.total)


def run_id(job: str, fire: int, request: str, shard: int, total: int) -> str:
    return f"{job}:{_stamp(fire)}:{shard}of{total}" + (f":{request}" if request else "")


@lru_cache(maxsize=256)
def _stamp(fire: int) -> str:
    millis = f".{fire % 1000:03}" if fire % 1000 else ""
    return f"{to_datetime(fire):%Y%m%dT%H%M%S}{millis}Z"


class Cause(Enum):
    """Why an attempt must stop."""

    LEASE = "the worker lost its lease"
    GRACE = "the worker was told to stop, and its grace ran out"
    UNLOCKED = "someone deleted the `running` node of its shard"
    TIMEOUT = "timed out"
    OPERATOR = "cancelled by an operator"
    RESTORED = f"{DOUBT}the fence refused it, since the registry went back in time"


class Returned(Struct, frozen=True):
    value: str | None = None
    """What the handler returned, as `core.results` stores it, if anyone wants it."""


class Declined(Struct, frozen=True):
    """The handler raised Skip."""

    reason: str


class Raised(Struct, frozen=True):
    reason: str
    traceback: str | None = None
    final: bool = False
    """The handler raised Fail."""
    after: int | None = None
    """The handler raised Retry with this delay."""
    outranked: int = 0
    """The fence refused the attempt, for this later token or epoch."""
    notes: dict[str, object] | None = None
    """What integrations noted where the handler ran, for their other half in the worker."""


class Stopped(Struct, frozen=True):
    cause: Cause


class Yielded(Struct, frozen=True):
    """The handler saved a checkpoint, and let go for the shard's next owner."""


Ending = Returned | Declined | Raised | Stopped | Yielded
