"""A job as one reading of the registry found it."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from elasticpy.admin.status.lineage import Lineage
from elasticpy.core.changes import Change
from elasticpy.core.cursor import Cursor
from elasticpy.core.job.config import SKEW_TOLERANCE, JobConfig, Keys, typed_value
from elasticpy.core.plan import Plan
from elasticpy.core.progress import Bulletin
from elasticpy.core.requests import FireRecord, Orders
from elasticpy.core.timers import Census
from elasticpy.registry import tree as nodes


class ShardView(Struct, frozen=True, gc=False):
    owner: str | None = None
    """As the plan or the mirror names it, alive or not."""
    cursor: Cursor | None = None
    running: str | None = None
    """The instance that holds the `running` node."""
    disabled: bool = False
    from_elsewhere: bool = False
    written: int = 0
    """The zxid of the cursor's latest write."""


class Snapshot(Struct, frozen=True, kw_only=True):
    job: str
    namespace: str
    java_class: str | None = None
    keys: Keys = {}
    """Those in force, which are the plan's while the stored ones are not valid."""
    config: JobConfig | None = None
    rejected: str | None = None
    plan: Plan | None = None
    unreadable: str | None = None
    unfinished: bool = False
    """A move has not finished copying it, as `unreadable` then says."""
    denied: str | None = None
    """Why some node of it may not be read. Nothing else is known of it then."""
    damage: tuple[str, ...] = ()
    """A clause for each node that is not as workers leave it."""
    copied: bool = False
    """Its nodes show that they come from another registry, and nobody has mended that yet."""
    unconcluded: int = 0
    """How many scheduled fires wait for their `after_fire`."""
    timers: bool = False
    census: Census | None = None
    counted: int = 0
    leader: str | None = None
    instances: tuple[str, ...] = ()
    versions: Mapping[str, str] = {}
    """Of elasticpy, by instance, for those that say."""
    servers: Mapping[str, bool] = {}
    orders: Orders = Orders()
    setbacks: Mapping[str, FireRecord] = {}
    """The unsuccessful fires that it keeps a record of, by identity."""
    concluding: frozenset[str] = frozenset()
    """A follower's failed fires, by identity, whose setbacks the leader has yet to write."""
    lineage: Lineage = Lineage()
    shards: tuple[ShardView, ...] = ()
    bulletins: Mapping[str, Bulletin] = {}
    """By instance."""
    pause: Change | None = None
    code: Keys | None = None
    """The definition that was last deployed, if a leader has published it."""

    @property
    def paused(self) -> bool:
        return typed_value("disabled", self.keys.get("disabled", "")) is True

    @property
    def all_servers_disabled(self) -> bool:
        addresses = {nodes.server_of(each) for each in self.instances} or set(self.servers)
        return bool(addresses) and not any(self.servers.get(ip, True) for ip in addresses)

    @property
    def zone(self) -> str:
        if self.plan and self.plan.segments:
            return self.plan.zone
        return (self.config and self.config.timezone) or "UTC"

    @property
    def after(self) -> tuple[str, ...]:
        """The jobs that it runs after."""
        return self.config.after if self.config else ()

    @property
    def generation(self) -> str:
        return self.plan.generation if self.plan else ""

    @property
    def skew_margin(self) -> int:
        return self.config.skew_margin if self.config else SKEW_TOLERANCE

    @property
    def offset(self) -> int:
        return self.plan.offset if self.plan else 0

    @property
    def resizing(self) -> bool:
        """Its config has a total that is not yet in force."""
        return bool(self.plan and self.config and self.config.total != self.plan.total)

    @property
    def needs_recovery(self) -> bool:
        return self.copied or any(view.from_elsewhere for view in self.shards)

    def is_made_up(self, fire: int) -> bool:
        """Whether a trigger has repaired this scheduled fire, which no cursor shows."""
        record = self.setbacks.get(str(fire))
        return bool(record and record.made_up)

    def cursors(self) -> Iterator[tuple[int, Cursor]]:
        return ((shard, view.cursor) for shard, view in enumerate(self.shards) if view.cursor)
