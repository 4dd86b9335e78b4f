"""One worker: a session at a time, a member for each job, and the way out."""

import traceback
from collections.abc import Callable
from functools import partial

from elasticpy.catalog import Job
from elasticpy.cluster.draining import Drain
from elasticpy.cluster.joining import Identity, Memory
from elasticpy.cluster.member import Fate, Member
from elasticpy.cluster.runtime.clock import Timekeeper
from elasticpy.cluster.runtime.lease import Heartbeat, Lease
from elasticpy.cluster.runtime.loop import Loop, Scope
from elasticpy.cluster.runtime.session import Session
from elasticpy.cluster.runtime.slots import Slots
from elasticpy.cluster.runtime.throttle import Throttle
from elasticpy.cluster.setup import Setup
from elasticpy.cluster.view import JobView, Presence
from elasticpy.core.attempt import Cause
from elasticpy.errors import AccessDenied, ConfigError, ElasticpyError
from elasticpy.execution.attempts import Attempt
from elasticpy.observe.events import Level
from elasticpy.registry import tree
from elasticpy.registry.backoff import Backoff
from elasticpy.registry.namespaces import lineage
from elasticpy.registry.port import Connected, Create, Disconnected, Expired, Get, Node, SessionFull

_REJOIN_AFTER = 3.0
_REJOIN_WITHIN = 15.0
_JOINED_AT_ONCE = 50
_COMPLAIN_EVERY = 10.0
# A job that stopped this shortly before its namespace went was not shut down, but wiped.
_WIPE_TAKES = 30.0


class Engine:
    """Owns the worker's present session and its members, on the loop's thread.

    `on_stopped` is called once, with the reason if the worker failed.
    """

    def __init__(
        self, loop: Loop, setup: Setup, on_stopped: Callable[[ElasticpyError | None], None]
    ) -> None:
        self._loop = loop
        self._setup = setup
        self._on_stopped = on_stopped
        self.instance = ""
        self.members: dict[str, Member] = {}
        self._drain: Drain | None = None
        self.slots = Slots(loop, setup.concurrency, setup.events, self._vacated)
        self._memories = {job.name: Memory() for job in setup.jobs}
        self._refused: dict[str, ElasticpyError] = {}
        self._life = Scope(loop, self._crash)
        self._outage: Throttle | None = None
        """While the registry is unreachable: how often we say so."""
        self._timeout = 0.0
        self._backoff = Backoff()
        self._had_lease = False
        self._failure: ElasticpyError | None = None
        self._reported = False
        self._open_session()

    @property
    def leased(self) -> bool:
        return self._heartbeat.holds()

    @property
    def draining(self) -> bool:
        return self._drain is not None

    def drain(self, grace: float) -> None:
        if self._drain is None:
            self._drain = Drain(self._life, self.members, self.slots, self._finish, self._abandon)
            self._emit("worker.draining", grace=float(grace), running=len(self.slots.attempts()))
            self._drain.begin(grace)

    def collapse(self) -> None:
        """For a loop that has failed: cancels the attempts, and leaves the session to expire."""
        self._life.close()

    def _open_session(self) -> None:
        self._scope = self._life.child()
        self._presence: Presence | None = None
        self._namespace: Identity | None = None
        self._session = Session(
            self._loop, self._setup.registry, partial(self._scope.call, self._hear), self._full
        )
        self._heartbeat = Heartbeat(self._scope, self._session, self._extended, self._lapsed)

    def _hear(self, notice: Connected | Disconnected | Expired) -> None:
        if isinstance(notice, Connected):
            self._connected(notice)
        elif isinstance(notice, Disconnected):
            self._outage = self._outage or Throttle(_COMPLAIN_EVERY)
            if self._outage.lets_through(self._loop.clock.monotonic()):
                where = self._setup.registry.name
                remedy = "Still trying; check it, and --registry."
                remedy = f"Still trying. {notice.advice}" if notice.advice else remedy
                message = f"Cannot reach {where}: {notice.cause}. {remedy}"
                self._emit("registry.unreachable", "warning", message=message)
        elif notice.refusal and not self._had_lease:
            raise AccessDenied(notice.refusal)
        elif notice.refusal:
            pause = self._backoff.refused(self._loop.clock.monotonic())
            self._emit("registry.refused", "error", message=notice.refusal, retry_in=pause)
            self._session.close()
            self._next_session(after=pause)
        else:
            self._emit("session.expired", "warning")
            self._session.close()
            self._next_session()

    def _full(self, error: SessionFull) -> None:
        remedy = "Add workers, give each fewer jobs, or shorten the names of jobs and namespace."
        self._emit("session.full", "warning", message=f"{error} Runs and jobs wait. {remedy}")

    def _connected(self, notice: Connected) -> None:
        setup = self._setup
        if not self.instance:
            self.instance = setup.name_instance(notice.address)
            self._emit(
                "worker.started",
                registry=setup.registry.name,
                namespace=setup.namespace,
                session_timeout=float(notice.timeout),
                jobs=[job.name for job in setup.jobs],
            )
        elif self._outage:
            self._emit("registry.connected")
        self._outage = None
        self._timeout = notice.timeout
        self._heartbeat.connected(notice.timeout)
        if self._presence is None:
            setup.on_session(self._session.connection.credentials())
            probe = tree.probe_path(setup.namespace, self.instance)
            time = Timekeeper(self._scope, self._session, probe, setup.events, self._refresh)
            self._presence = Presence(
                self._session, self._heartbeat, time, setup.namespace, self.instance, setup.events
            )
            self._scope.spawn(self._enter(self._presence))

    async def _enter(self, presence: Presence) -> None:
        path = tree.namespace_path(presence.namespace)
        while (node := await presence.session.get(path)) is None:
            for each in lineage(presence.namespace):
                # We may have no right to create beside an ancestor that is already there.
                if await presence.session.get(each) is None:
                    await presence.session.transact([Create(each)])
        self._namespace = node.czxid, node.ctime
        presence.session.follow(self._scope, Get(path, True), self._namespace_changed)
        await presence.time.start()
        for count, job in enumerate(self._setup.jobs, 1):
            self._join(job)
            if count % _JOINED_AT_ONCE == 0:
                await self._catch_up(presence.session, path)

    async def _catch_up(self, session: Session, path: str) -> None:
        """Waits while so much is under way that a heartbeat would be slow behind it."""
        while True:
            asked = self._loop.clock.monotonic()
            await session.get(path)
            slow = self._loop.clock.monotonic() - asked > self._timeout / 100
            if not (slow and session.backlog > _JOINED_AT_ONCE):
                return

    def _namespace_changed(self, node: Node | None) -> None:
        if node is None or (node.czxid, node.ctime) != self._namespace:
            recently = self._loop.clock.monotonic() - _WIPE_TAKES
            for memory in self._memories.values():
                if memory.stopped is not None and memory.stopped > recently:
                    memory.stopped = None
            message = "The namespace's node has been deleted. Creating the jobs again."
            self._emit("registry.emptied", "warning", message=message)
            self._abandon_session()

    def _join(self, job: Job) -> None:
        stopped = self._memories[job.name].stopped is not None
        # Someone else's job stays so, while rights that are refused may yet be given.
        out = self.draining or stopped or isinstance(self._refused.get(job.name), ConfigError)
        if not out and self._presence and self._namespace:
            self.members[job.name] = Member(
                JobView(self._presence, job),
                self._scope,
                self._setup,
                self.slots,
                self._memories[job.name],
                self._namespace,
                on_progress=self._check,
                on_gone=partial(self._gone, job),
            )

    def _gone(self, job: Job, fate: Fate) -> None:
        del self.members[job.name]
        memory, now = self._memories[job.name], self._loop.clock.monotonic()
        if fate != "stopped":
            in_a_row = now < memory.left + 2 * _REJOIN_WITHIN
            memory.departures = memory.departures + 1 if in_a_row else 1
            memory.left = now
            wait = min(_REJOIN_AFTER * memory.departures, _REJOIN_WITHIN)
            self._scope.after(wait, lambda: self._join(job))
        if isinstance(fate, ElasticpyError) and not memory.joined:
            self._refused[job.name] = fate
            none_joined = not any(each.joined for each in self._memories.values())
            if none_joined and len(self._refused) == len(self._memories):
                self._failure = fate
                self.drain(0)
        self._check()

    def _refresh(self) -> None:
        for member in self.members.values():
            member.refresh()

    def _extended(self, lease: Lease, new: bool) -> None:
        self._setup.on_lease(lease.until)
        if new:
            if self._had_lease:
                self._emit("lease.regained")
            self._had_lease = True
            self._refresh()

    def _lapsed(self) -> None:
        if self._life.open:
            self._emit("lease.lost", "warning", cancelled=len(self.slots.attempts()))
        self.slots.cancel(Cause.LEASE)

    def _vacated(self, attempt: Attempt) -> None:
        if member := self.members.get(attempt.facts.job):
            member.vacated(attempt.facts.shard)
        if self.slots.empty:
            self._check()

    def _crash(self, error: Exception) -> None:
        if isinstance(error, ElasticpyError) and not any(m.joined for m in self._memories.values()):
            self._failure = error
            return self.drain(0)
        trace = "".join(traceback.format_exception(error))
        self._emit("worker.error", "error", message="Starting a new session.", exception=trace)
        self._abandon_session()

    def _abandon_session(self) -> None:
        """Closing it would let peers start at once, so while handlers live it is left to expire."""
        self._life.after(0 if self.slots.empty else self._timeout, self._session.close)
        self._next_session(after=self._backoff.refused(self._loop.clock.monotonic()))

    def _next_session(self, after: float = 0) -> None:
        self._scope.close()
        self.members.clear()
        self._check()
        self._life.after(after, lambda: None if self.draining else self._open_session())

    def _check(self) -> None:
        if self._drain:
            self._drain.check()

    def _abandon(self) -> None:
        # Nothing can stop a thread. The session stays, and keeps peers out, until it returns.
        self._report(abandoned=sorted(attempt.facts.run_id for attempt in self.slots.attempts()))

    def _finish(self) -> None:
        wait = 1 if self.leased and self._session.connected else 0
        self._life.close()
        self.members.clear()
        self._session.close(wait)
        self._setup.on_session(None)
        self._loop.stop()
        self._report()

    def _report(self, **fields: object) -> None:
        if not self._reported:
            self._reported = True
            if self._failure:
                # An app that holds a Worker may never call `wait`, which would raise this.
                self._emit("worker.failed", "error", reason=str(self._failure))
            self._emit("worker.stopped", "warning" if fields else "info", **fields)
            self._on_stopped(self._failure)

    def _emit(self, name: str, level: Level = "info", **fields: object) -> None:
        self._setup.events.emit(name, level, instance=self.instance or None, **fields)
