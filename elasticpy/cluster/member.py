"""An instance: this worker's membership in one job, from joining to leaving."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from elasticpy.cluster import events
from elasticpy.cluster.joining import Identity, Memory, Removed, join
from elasticpy.cluster.leading import election
from elasticpy.cluster.leading.inbox import Inbox
from elasticpy.cluster.leading.leader import Leader
from elasticpy.cluster.leading.requests import Requests
from elasticpy.cluster.leading.triggers import Triggers
from elasticpy.cluster.removal import Gaps, keep
from elasticpy.cluster.restoring import Witness
from elasticpy.cluster.running.claims import Claims
from elasticpy.cluster.running.hooks import Hooks
from elasticpy.cluster.running.owned import State
from elasticpy.cluster.runtime.loop import Scope, Signal
from elasticpy.cluster.runtime.session import Watch
from elasticpy.cluster.runtime.slots import Slots
from elasticpy.cluster.setup import Setup
from elasticpy.cluster.view import BEFORE_REPAIR, Damaged, JobView, SeenPlan
from elasticpy.core.attempt import Cause
from elasticpy.core.job import document
from elasticpy.core.timers import Census
from elasticpy.errors import AccessDenied, ConfigError, ElasticpyError
from elasticpy.registry import tree
from elasticpy.registry.port import Check, Children, Get, Node, Sync

Fate = Literal["again", "stopped"] | ElasticpyError
"""Join again in a while; stay out until restart; or refused, for this reason."""


class Member:
    """Owns one job's view and its parts, for one session, on the loop's thread.

    It follows the plan and the orders, and passes each change to the claims and, while this
    worker leads the job, to the leader. `on_progress` is called when it may have become idle.
    """

    def __init__(
        self,
        view: JobView,
        parent: Scope,
        setup: Setup,
        slots: Slots,
        memory: Memory,
        namespace: Identity,
        *,
        on_progress: Callable[[], None],
        on_gone: Callable[[Fate], None],
    ) -> None:
        self._view = view
        self._parent = parent
        self._setup = setup
        self._slots = slots
        self._memory = memory
        self._on_progress = on_progress
        self._on_gone = on_gone
        self._scope = parent.child(self._fail)
        self._standing = self._scope.child()
        """What ends the moment that we leave, while runs go on."""
        self._hooks = Hooks(view, self._scope, setup.executor, self._progressed)
        self._claims = Claims(
            view, self._scope, slots, setup.executor, setup.random, self._hooks, self._progressed
        )
        self._term: tuple[Scope, list[Signal]] | None = None
        """While we lead: the term of office, and what wakes each of the leader's parts."""
        self._gaps = Gaps(view, self._standing, self._changed)
        self._orders_changed = Signal(parent.loop)
        self._progress = Signal(parent.loop)
        self._fate: Fate | None = None
        self._last_seen: SeenPlan | None = None
        self.joined = False
        self._scope.on_close(self._remember)
        self._standing.later(lambda: self._standing.spawn(self._join(namespace)))

    @property
    def leading(self) -> bool:
        return self._term is not None and self._term[0].open

    @property
    def idle(self) -> bool:
        return not self._scope.open or (self._claims.idle and not self._hooks.locks)

    @property
    def calling_hook(self) -> bool:
        return bool(self._hooks.calling)

    @property
    def shards_owned(self) -> int:
        return len(self._claims.owned)

    @property
    def census(self) -> Census | None:
        return self._claims.due.census

    def refresh(self) -> None:
        """For a new lease, or a change of the time."""
        self._scope.call(self._claims.refresh)

    def vacated(self, shard: int) -> None:
        """A handler has returned, perhaps one of an earlier session that its shard waited for."""
        if not self._scope.open or self._claims.owned.state(shard) is not State.OPEN:
            self._claims.wake([shard])
            self._progress.set()

    def leave(self, fate: Fate) -> None:
        """Gives up idle shards and leadership at once, and lets runs finish."""
        first = self._fate is None
        if self._fate in (None, "again"):
            self._fate = fate
        if first:
            self.joined = False
            self._standing.close()
            self._hooks.retire()
            self._claims.retire()
            self._parent.spawn(self._depart())

    async def _join(self, namespace: Identity) -> None:
        view, follow = self._view, self._view.session.follow
        try:
            await join(view, self._standing, self._setup, self._memory, namespace)
        except Removed:
            return self._stop("The job has been removed.")
        except (ConfigError, AccessDenied) as error:
            view.emit("job.refused", "error", message=str(error))
            return self.leave(error)
        self.joined = True
        self._gaps.follow()
        follow(self._scope, Get(view.tree.plan, True), self._adopt)
        orders = follow(self._scope, Children(view.tree.requests, True), self._orders_changed.set)
        self._scope.spawn(self._follow_orders(orders))
        instance = Get(view.tree.instance(view.instance), True)
        follow(self._scope, instance, self._instance_changed)
        await election.stand(view, self._standing, self._lead)

    def _lead(self, term: Scope, latch: Check) -> None:
        leader = Leader(self._view, term, self._setup, latch, self._adopt)
        requests = Requests(self._view, term, leader.roster, self._hooks, latch)
        Triggers(self._view, term, self._setup.random, latch)
        inbox = Inbox(self._view, term, self._setup.random, latch)
        self._term = term, [leader.wake, requests.wake, inbox.wake]
        paths = self._view.tree
        for folder in (paths.outcomes, paths.servers):
            keep(self._view, term, latch, folder, bytes)
        keep(self._view, term, latch, paths.config, self._last_valid_config)

    def _last_valid_config(self) -> bytes:
        return self._last_seen.plan.config.encode() if self._last_seen else b""

    def _adopt(self, node: Node | None) -> None:
        view, old = self._view, self._view.seen
        if node is None:
            view.seen = None
            self._standing.after(BEFORE_REPAIR, lambda: self._fail(Damaged("its plan is missing")))
        elif old and node.mzxid <= old.zxid:
            return
        else:
            plan = tree.read_plan(node)
            if old and (plan.epoch, plan.offset) < (old.plan.epoch, old.plan.offset):
                raise Damaged("its plan has been replaced by an older one")
            config = document.read_config(plan.config) if plan.config else None
            view.seen = SeenPlan(plan, node.version, node.mzxid, config)
            self._last_seen = view.seen
            if plan.offset != (old.plan.offset if old else 0):
                view.orders = None  # Their positions have changed.
                self._orders_changed.set()
            if config:
                view.tolerate(config)
            events.tell_plan(view, old.plan if old else None, view.seen)
        self._changed()

    async def _follow_orders(self, names: Watch) -> None:
        while True:
            await self._orders_changed.wait()
            if not names.loaded:
                continue
            if names.value is None:
                self._standing.after(
                    BEFORE_REPAIR, lambda: self._fail(Damaged("its requests node is missing"))
                )
            self._view.orders = await self._view.read_orders(names.value)
            self._changed()

    def _changed(self) -> None:
        self._gaps.check()
        self._claims.refresh()
        for part in self._term[1] if self._term else ():
            part.set()

    def _remember(self) -> None:
        if seen := self._last_seen:
            highest = max(seen.zxid, self._view.session.zxid) + seen.plan.offset
            self._memory.witness = Witness(
                seen.plan, self._view.birth, highest, self._claims.reached
            )

    def _progressed(self) -> None:
        self._progress.set()
        self._on_progress()

    def _instance_changed(self, node: Node | None) -> None:
        async def confirm() -> None:
            # The node also goes when the session expires, and then this is never answered.
            await self._view.session.ask(Sync())
            self._stop("Its instance node was deleted, which is an order to shut down.")

        if node is None:
            self._standing.spawn(confirm())
        elif self._standing.open and (node.version or not self._view.owns(node)):
            raise Damaged("its instance node was overwritten")

    def _stop(self, why: str) -> None:
        self._view.emit("job.stopped", "warning", message=f"{why} It stays stopped until restart.")
        self._memory.stopped = self._scope.loop.clock.monotonic()
        self.leave("stopped")

    def _fail(self, error: Exception) -> None:
        view = self._view
        if isinstance(error, Damaged):
            view.emit("job.damaged", "warning", message=f"Joining the job again: {error}.")
            return self.leave("again")
        view.report(error, "Leaving the job, to join it again")
        # What we know of the shards can no longer be trusted, so nothing more is written from it.
        self._scope.close()
        self._slots.cancel(Cause.LEASE, view.job.name)
        self._progress.set()
        self.leave("again")

    async def _depart(self) -> None:
        view = self._view
        # What the registry refuses of one job must not cost the session, which all jobs share.
        with suppress(ElasticpyError):
            await election.withdraw(view, view.tree.instance(view.instance))
        while not self.idle or self._slots.attempts(view.job.name):
            await self._progress.wait()
        if not self._scope.open:
            with suppress(ElasticpyError):
                await view.let_go([*self._claims.held_nodes(), *self._hooks.locks])
        self._scope.close()
        self._on_gone(self._fate or "stopped")
