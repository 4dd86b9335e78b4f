"""Checks of the connection, the session timeout, the clocks, access rights and the tree."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from elasticpy.admin.site import Site
from elasticpy.admin.status.problems import find_problems
from elasticpy.admin.status.reading import job_names, read_jobs
from elasticpy.admin.status.snapshot import Snapshot
from elasticpy.core.job.config import SKEW_TOLERANCE
from elasticpy.errors import AccessDenied, RegistryUnavailable
from elasticpy.host import now
from elasticpy.registry import tree as nodes
from elasticpy.registry.address import Address
from elasticpy.registry.backends import examine_server, open_registry
from elasticpy.registry.client import DENIED, Client, permitted
from elasticpy.registry.namespaces import lineage
from elasticpy.registry.port import Conflict
from elasticpy.text.wording import count, name_shards, span

if TYPE_CHECKING:
    from elasticpy.observe.history.records import HistoryRecord

_LATEST_RECORDS = 50
_SHORTEST_SAFE_TIMEOUT = 4
_ACCESS_FIX = "Give the same ELASTICPY_DIGEST and ELASTICPY_SASL that the workers have."
_FAILURES = (
    "unreadable",
    "damaged",
    "config_rejected",
    "schedule_dropped",
    "key_misspelt",
    "restored",
)


class Diagnosis(Struct, frozen=True):
    check: Literal[
        "connection",
        "timeout",
        "clock",
        "access",
        "tree",
        "history",
        "durability",
        "replication",
        "vacuum",
    ]
    result: Literal["ok", "warning", "failed"]
    message: str
    fix: str = ""


def diagnose(site: Site, address: Address, history: str | None) -> Iterator[Diagnosis]:
    reached = True
    try:
        session = site.client.session()
        began = time.monotonic()
        site.client.sync()
        trip = span(time.monotonic() - began)
        yield Diagnosis("connection", "ok", f"Reached {site.client.registry.name} in {trip}.")
        yield _timeout(address.session_timeout, session.timeout)
        jobs = read_jobs(site.client, site.namespace, job_names(site.client, site.namespace))
        yield from _probe(site, jobs)
        yield from _privacy(site, address, jobs)
        yield from _tree(site, jobs)
        if history:
            yield from _against_history(site, history)
    except AccessDenied as error:
        yield Diagnosis("access", "failed", str(error), "" if address.postgres else _ACCESS_FIX)
    except RegistryUnavailable as error:
        reached = False
        cause, _, fix = str(error).rpartition(". ")
        yield Diagnosis("connection", "failed", f"{cause}.", fix)
    # Also after a failure, which the server's settings may explain.
    try:
        yield from (Diagnosis(*remark) for remark in examine_server(address))
    except RegistryUnavailable as error:
        if reached:
            message = f"The server's durability, replication and vacuum are unchecked: {error}."
            fix = "Run doctor as a role that may read pg_settings and the pg_stat views."
            yield Diagnosis("durability", "warning", message, fix)


def _timeout(asked: float, given: float) -> Diagnosis:
    if abs(asked - given) > 0.01:
        return Diagnosis(
            "timeout",
            "warning",
            f"Asked for a session timeout of {asked:g} s, and negotiated {given:g} s.",
            "Change --session-timeout, or minSessionTimeout and maxSessionTimeout in zoo.cfg.",
        )
    message = f"The negotiated session timeout is {given:g} s, as asked."
    if given < _SHORTEST_SAFE_TIMEOUT:
        fix = "A short outage of the registry would cancel open runs. Raise --session-timeout."
        return Diagnosis("timeout", "warning", message, fix)
    return Diagnosis("timeout", "ok", message)


def _probe(site: Site, jobs: list[Snapshot]) -> Iterator[Diagnosis]:
    """A node made and deleted in one transaction shows our rights and the registry's time."""
    parents = [*reversed(lineage(site.namespace)), ""]
    for parent in parents:
        path = f"{parent}/doctor-{secrets.token_hex(4)}"
        sent = now()
        result = site.client.transact(nodes.probe(path))
        if not isinstance(result, Conflict):
            break
    else:
        yield Diagnosis("access", "failed", "The chroot does not exist.", "Create its node.")
        return
    answered = now()
    yield Diagnosis("access", "ok", f"May read, create, write and delete under {parent or '/'}.")
    ahead = sent - result.time if result.time < sent else min(answered - result.time, 0)
    yield judge_clock(ahead)
    for job in jobs:
        if early := [n for n, c in job.cursors() if c.reached_fire > result.time + job.skew_margin]:
            yield Diagnosis(
                "clock",
                "failed",
                f"{job.job} has settled a fire that the registry's clock has not reached, on "
                f"{name_shards(early)}. Nothing fires there until it does.",
                "Run NTP on the workers and on the registry's servers.",
            )


def judge_clock(ahead: int) -> Diagnosis:
    if abs(ahead) < 1000:
        return Diagnosis("clock", "ok", "This machine's clock is within 1 s of the registry's.")
    side = "ahead of" if ahead > 0 else "behind"
    return Diagnosis(
        "clock",
        "failed" if abs(ahead) > SKEW_TOLERANCE else "warning",
        f"This machine's clock is {span(abs(ahead) / 1000)} {side} the registry's.",
        "Run NTP here and on the registry's servers.",
    )


def _privacy(site: Site, address: Address, jobs: list[Snapshot]) -> Iterator[Diagnosis]:
    """A node keeps the rights that it was created with, so a digest added later guards little."""
    if address.digest is None or address.embedded or address.postgres or not jobs:
        return
    exposed = []
    with Client(open_registry(replace(address, digest=None))) as anonymous:
        for job in jobs:
            with suppress(AccessDenied):
                if anonymous.get(nodes.JobTree(site.namespace, job.job).config):
                    exposed.append(job.job)
    if exposed:
        root = "/".join(filter(None, (*address.where.split("/")[1:], site.namespace)))
        yield Diagnosis(
            "access",
            "warning",
            f"{count(len(exposed), 'job')} can be read with no password, such as {exposed[0]}.",
            f"In zkCli, after addauth: setAcl -R /{root} auth::cdrwa",
        )


def _tree(site: Site, jobs: list[Snapshot]) -> Iterator[Diagnosis]:
    if not jobs:
        message = f"The namespace {site.namespace!r} has no jobs."
        yield Diagnosis("tree", "warning", message, "Check --namespace, or start a worker.")
        return
    found = [
        Diagnosis(
            "tree",
            "failed" if problem.kind in _FAILURES else "warning",
            f"{job.job}: {problem.message}",
            problem.fix,
        )
        for job in jobs
        for problem in find_problems(job, now())
    ]
    found += _closed_shards(site, jobs)
    message = f"The namespace {site.namespace!r} has {count(len(jobs), 'job')}, and no problem."
    yield from found or [Diagnosis("tree", "ok", message)]


def _closed_shards(site: Site, jobs: list[Snapshot]) -> Iterator[Diagnosis]:
    """A status reads only what is under a shard's node, which that node's ACL does not cover."""
    folders = [
        (job.job, nodes.JobTree(site.namespace, job.job).shard(shard))
        for job in jobs
        for shard in range(len(job.shards))
    ]
    found = permitted(site.client.get_many, [path for _, path in folders], DENIED)
    closed = {job: path for (job, path), node in zip(folders, found, strict=True) if node is DENIED}
    for job, path in closed.items():
        message = f"{job}: {path} has an ACL that refuses you, so a worker cannot run the job."
        yield Diagnosis("tree", "failed", message, "Give it the ACL of the job's other nodes.")


def _against_history(site: Site, url: str) -> Iterator[Diagnosis]:
    """A restored registry looks like one whose workers were down. Only the history can tell."""
    from elasticpy.observe.history.database import HistoryUnavailable
    from elasticpy.observe.history.store import Filter, History

    try:
        with closing(History(url, site.namespace)) as history:
            names = job_names(site.client, site.namespace)
            latest = {name: history.records(Filter(name), _LATEST_RECORDS) for name in names}
    except HistoryUnavailable as error:
        yield Diagnosis("history", "warning", str(error))
        return
    # Read after the history, so that a run which has just ended is in both.
    jobs = read_jobs(site.client, site.namespace, names)
    position = site.probe().zxid if jobs else 0
    found = [
        Diagnosis(
            "history",
            "failed",
            f"{job.job}: the history has runs that the registry has forgotten, so it was restored.",
            "Run `elasticpy recover`, for all jobs, before you start the workers.",
        )
        for job in jobs
        if any(_is_forgotten(job, record, position) for record in latest[job.job])
    ]
    yield from found or [
        Diagnosis("history", "ok", "The registry knows the latest runs in the history.")
    ]


def _is_forgotten(job: Snapshot, record: "HistoryRecord", zxid: int) -> bool:
    if job.plan is None or record.token is None:
        return False
    if record.token > zxid + job.offset:
        return True
    doubted = job.plan.restore.fires if job.plan.restore else 0
    shard = job.shards[record.shard] if 0 <= record.shard < len(job.shards) else None
    if (
        shard
        and shard.cursor
        and record.ended > doubted
        and record.token > shard.written + job.offset
    ):
        return True
    reached = max((cursor.reached_fire for _, cursor in job.cursors()), default=record.fire_time)
    return not record.request and record.fire_time > max(reached, doubted)
