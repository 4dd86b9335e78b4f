"""The registry and namespace that an operation works on, and the checks and writes all share."""

import getpass
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from elasticpy.admin.status.reading import only_jobs, read_job, unknown_job
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core.changes import LONGEST_NAME, LONGEST_REASON, Change, check_words
from elasticpy.core.job.config import check_name
from elasticpy.core.plan import Plan
from elasticpy.core.restoring import is_copy
from elasticpy.errors import ConfigError, ElasticpyError, RegistryUnavailable, did_you_mean
from elasticpy.host import now
from elasticpy.registry import tree as nodes
from elasticpy.registry.changelog import RECORD_TRIES, Changelog
from elasticpy.registry.client import Client
from elasticpy.registry.port import Committed, Conflict, Delete, Node, Op, Set, chunks
from elasticpy.registry.tree import JobTree
from elasticpy.text.wording import command

Recording = Callable[[Changelog], None]


@dataclass(frozen=True)
class Site:
    client: Client
    namespace: str
    who: str = ""
    """Empty for this process's user."""
    reason: str = ""

    def because(self, reason: str | None) -> "Site":
        words = "" if reason is None else check_words(reason, "A reason", LONGEST_REASON)
        return replace(self, reason=words)

    def change(self, kind: str, detail: str = "", request: str = "") -> Change:
        return Change(kind, now(), self.who or _user(), self.reason, detail, request)

    def commit(self, job: str, ops: Sequence[Op], record: Recording) -> Committed | Conflict:
        """Sends `ops` along with their record, or alone if damage to the record is in the way."""
        tree, client = JobTree(self.namespace, job), self.client
        try:
            for _ in range(RECORD_TRIES):
                log = Changelog(tree, client.get(tree.changes), client.children(tree.changes))
                record(log)
                result = client.transact([*ops, *log.writes(secrets.token_hex(4))])
                if isinstance(result, Committed):
                    self._prune(log)
                if isinstance(result, Committed) or result.index < len(ops):
                    return result
        except RegistryUnavailable:
            raise
        except ElasticpyError:
            pass  # It was refused whole. If `ops` were the cause, they are refused again.
        return client.transact(ops)

    def _prune(self, log: Changelog) -> None:
        expired = [*log.expired()]
        with suppress(ElasticpyError):
            while expired and isinstance(result := self.client.transact(expired), Conflict):
                failed = expired.pop(result.index)
                if result.kind == "not_empty":
                    self.client.delete_tree(failed.path)

    def tree(self, job: str) -> JobTree:
        """Of a job that exists."""
        tree = JobTree(self.namespace, check_name(job))
        if not only_jobs(self.client, self.namespace, [job]):
            raise unknown_job(self.client, self.namespace, job)
        return tree

    def read(self, job: str, *, shards: bool = True) -> Snapshot:
        return read_job(self.client, self.namespace, job, shards=shards)

    def read_whole(self, job: str, *, shards: bool = True) -> Snapshot:
        """What is done to an unfinished copy would be lost when the move is run again."""
        snapshot = self.read(job, shards=shards)
        if snapshot.unfinished:
            raise ElasticpyError(snapshot.unreadable)
        return snapshot

    def read_ours(self, job: str, *, shards: bool = True) -> Snapshot:
        snapshot = self.read_whole(job, shards=shards)
        if snapshot.java_class:
            raise ElasticpyError(
                f"The job {job!r} belongs to Java workers ({snapshot.java_class[:200]}). "
                "Use ElasticJob's tools for this."
            )
        return snapshot

    def probe(self) -> Committed:
        """The registry's time and zxid."""
        path = nodes.probe_path(self.namespace, secrets.token_hex(4))
        if isinstance(result := self.client.transact(nodes.probe(path)), Committed):
            return result
        raise ElasticpyError(f"The namespace {self.namespace!r} has just been deleted.")

    def amend_plan(self, job: str, amend: Callable[[Plan], Plan]) -> list[Op]:
        """A write of the plan to go with another, or none if there is nothing to amend."""
        path = JobTree(self.namespace, job).plan
        with suppress(nodes.Unreadable):
            if node := self.client.get(path):
                plan = nodes.read_plan(node)
                # To write a copy's plan would hide, in format 1, that it is one.
                if (plan.born or not is_copy(plan, 0, node.czxid, node.mzxid)) and (
                    amended := amend(plan)
                ) != plan:
                    return [Set(path, nodes.encode(amended), node.version)]
        return []

    def await_plan(self, job: str, ready: Callable[[Node], bool], seconds: float) -> None:
        """Gives a leader this long to write a plan that is `ready`."""
        path, deadline = JobTree(self.namespace, job).plan, time.monotonic() + seconds
        while True:
            mark = self.client.mark()
            node = self.client.get(path, watch=True)
            try:
                if node and ready(node):
                    return
            except nodes.Unreadable:
                return
            if (left := deadline - time.monotonic()) <= 0:
                return
            self.client.wait(mark, left)


def _user() -> str:
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = f"uid {os.getuid()}"
    return check_words(f"{name}@{socket.gethostname()}"[:LONGEST_NAME], "A name", LONGEST_NAME)


def check_shards(job: Snapshot, shards: Iterable[int] | None) -> frozenset[int] | None:
    """None stands for all. An empty choice is refused, lest it be taken for all."""
    if shards is None:
        return None
    chosen, total = frozenset(shards), job.plan.total if job.plan else len(job.shards)
    if not chosen:
        raise ConfigError("No shard is chosen. Name at least one, or leave the choice out.")
    for shard in chosen:
        if type(shard) is not int or not 0 <= shard < total:
            have = f"Its shards are 0 to {total - 1}." if total else "Start a worker first."
            raise ConfigError(f"The job {job.job!r} has no shard {shard!r}. {have}")
    return chosen


def check_choice(job: str, what: str, name: str, known: Iterable[str]) -> None:
    if name not in (names := sorted(known)):
        raise ConfigError(
            f"The job {job!r} has no {what} {name!r}.{did_you_mean(name, names)} "
            f"It has: {', '.join(names[:20]) or 'none'}."
        )


def adding(job: Snapshot, change: Change) -> Recording | None:
    """The tree of a Java job gets no node of ours."""
    return None if job.java_class else lambda log: log.add(change)


def force(site: Site, ops: Sequence[Op], job: str, record: Recording | None) -> None:
    """Applies the operations, but for those whose effect someone else has just brought about.

    The record goes with the first of them that land.
    """
    for part in map(list, chunks(ops, 200)):
        while part:
            result = site.commit(job, part, record) if record else site.client.transact(part)
            if not isinstance(result, Conflict):
                record = None
                break
            op = part.pop(result.index)
            if result.kind != ("missing" if isinstance(op, Delete) else "exists"):
                raise ElasticpyError(
                    f"{op.path} changed meanwhile. See {command('status', job)}, and retry."
                )
