"""Recording what was changed straight in the registry, and what the job's code defines."""

from collections.abc import Iterable
from contextlib import suppress

from elasticpy.cluster.recording import read_changelog, send_with
from elasticpy.cluster.runtime.loop import Scope, Signal
from elasticpy.cluster.view import JobView
from elasticpy.core.job import definitions
from elasticpy.core.plan import Plan
from elasticpy.errors import ElasticpyError
from elasticpy.registry import tree
from elasticpy.registry.changelog import RECORD_TRIES
from elasticpy.registry.port import Check, Committed, Node, put


class Chronicler:
    """Owns what the leader last saw of a job, for one term of office, on the loop's thread.

    It works beside the leader, which never waits for it.
    Both nodes only inform people, so a write that is refused is left until the next change.
    """

    def __init__(self, view: JobView, scope: Scope, latch: Check) -> None:
        self._view = view
        self._scope = scope
        self._latch = latch
        self._digests = definitions.digests(view.job.keys)
        self._config: Node | None = None
        self._servers_off: frozenset[str] = frozenset()
        self._applied = False
        self._earlier = ""
        self._wake = Signal(scope.loop)
        scope.spawn(self._work())

    def notice(self, plan: Plan, config: Node | None, servers_off: Iterable[str]) -> None:
        """Is told what the leader sees, before the plan takes that config in."""
        seen = config, frozenset(servers_off), plan.definition == self._digests
        if config and seen != (self._config, self._servers_off, self._applied):
            self._config, self._servers_off, self._applied = seen
            self._earlier = plan.config
            self._wake.set()

    async def _work(self) -> None:
        while True:
            await self._wake.wait()
            earlier = self._earlier
            with suppress(ElasticpyError):
                await self._publish_definition()
            with suppress(ElasticpyError):
                await self._witness(earlier)

    async def _publish_definition(self) -> None:
        view, path = self._view, self._view.tree.definition
        node = await view.session.get(path)
        data = tree.encode(definitions.Definition(dict(sorted(view.job.keys.items()))))
        if self._applied and not (node and node.data == data):
            write = put(path, data, node)
            await view.session.transact([self._latch, write])

    async def _witness(self, earlier: str) -> None:
        view, paths = self._view, self._view.tree
        for _ in range(RECORD_TRIES):
            log = await read_changelog(view)
            ips = sorted({*self._servers_off, *log.baseline.servers_off})
            config, *servers = await view.session.get_many([paths.config, *map(paths.server, ips)])
            log.witness_config(config, earlier)
            log.witness_servers(dict(zip(ips, servers, strict=True)), view.now())
            if not (config and log.writes("")):
                return
            result = await send_with(view, log, [self._latch], view.session.transact)
            if isinstance(result, Committed) or result.index == 0:
                return
