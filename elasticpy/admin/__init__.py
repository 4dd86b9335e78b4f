"""The operations, for the command line, the console and Python callers."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace as amended
from typing import TYPE_CHECKING, Self

from elasticpy.admin import (
    cancelling,
    configuring,
    edits,
    firing,
    pausing,
    recovering,
    rerunning,
    stopping,
)
from elasticpy.admin.cancelling import Cancellation
from elasticpy.admin.changes import read_changes
from elasticpy.admin.configuring import ConcurrentEdit, ConfigChange, StoredConfig
from elasticpy.admin.doctor import Diagnosis, diagnose
from elasticpy.admin.firing import Submitted
from elasticpy.admin.following import Progress, follow
from elasticpy.admin.pausing import Switched
from elasticpy.admin.recovering import Recovery
from elasticpy.admin.site import Site
from elasticpy.admin.status.dump import DumpedNode, dump_tree
from elasticpy.admin.status.problems import OVERDUE_AFTER
from elasticpy.admin.status.reading import UnknownJob, job_names, read_jobs, unknown_job
from elasticpy.admin.status.records import JobStatus, RecordedChange
from elasticpy.admin.status.summary import job_status
from elasticpy.core.changes import LONGEST_NAME, check_words
from elasticpy.core.job.config import Keys, check_name
from elasticpy.core.time.durations import Duration, parse_duration
from elasticpy.core.time.moments import Moment
from elasticpy.host import now
from elasticpy.registry.address import Address, Tls, one_address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.client import Client
from elasticpy.registry.namespaces import check_namespace
from elasticpy.registry.tree import JobTree, namespace_path

if TYPE_CHECKING:
    from elasticpy.app import App

__all__ = ["Admin", "ConcurrentEdit", "Tls", "UnknownJob"]


class Admin:
    """Looks at and steers the jobs of one namespace. Threads may share one.

    It connects on first use. A call raises RegistryUnavailable within seconds when the registry
    is down, and works again once it is back. Results are frozen msgspec records. With `preview`,
    a call checks its arguments and gives its result, but writes nothing. A change goes on the
    job's record, with its `reason`.
    """

    namespace: str

    def __init__(
        self,
        zk: str | None = None,
        *,
        registry: str | None = None,
        namespace: str = "elasticpy",
        session_timeout: Duration = 10,
        digest: str | None = None,
        tls: Tls | None = None,
        sasl: str | None = None,
    ) -> None:
        self.namespace = check_namespace(namespace)
        timeout = parse_duration(session_timeout, "The session timeout") / 1000
        self._address = Address(one_address(registry, zk), timeout, digest, tls, sasl)
        self._site = Site(Client(open_registry(self._address)), self.namespace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._site.client.close()

    @property
    def registry(self) -> str:
        """Where it is, for people. It holds no secret."""
        return self._site.client.registry.name

    def acting_as(self, who: str) -> Self:
        """One on the same connection, whose changes are recorded as made by `who`."""
        other = copy(self)
        other._site = amended(self._site, who=check_words(who, "A name", LONGEST_NAME))
        return other

    def jobs(self) -> list[str]:
        return job_names(self._site.client, self.namespace)

    def status(self, job: str, *, overdue_after: Duration = OVERDUE_AFTER / 1000) -> JobStatus:
        patience = parse_duration(overdue_after, "overdue_after")
        # Taken first, so that a slow read does not make a fire look late.
        moment = now()
        client = self._site.client
        for snapshot in read_jobs(client, self.namespace, [check_name(job)]):
            return job_status(snapshot, moment, patience)
        raise unknown_job(client, self.namespace, job)

    def statuses(self, *, overdue_after: Duration = OVERDUE_AFTER / 1000) -> list[JobStatus]:
        """Of every job, by name, in as few round trips as one job takes."""
        patience = parse_duration(overdue_after, "overdue_after")
        names = self._site.client.children(namespace_path(self.namespace)) or []
        moment = now()
        snapshots = read_jobs(self._site.client, self.namespace, names)
        return [job_status(snapshot, moment, patience) for snapshot in snapshots]

    def changes(self, job: str) -> list[RecordedChange]:
        """Who changed what, newest first."""
        return read_changes(self._site, job)

    def get_config(self, job: str) -> StoredConfig:
        return configuring.read_config(self._site, job)

    def set_config(
        self,
        job: str,
        changes: Mapping[str, edits.Value],
        *,
        version: int | None = None,
        preview: bool = False,
        app: "App | None" = None,
        reason: str | None = None,
    ) -> ConfigChange:
        """Sets stored keys or `@app.job` options; None puts one back to its default.

        With `version`, it raises ConcurrentEdit if the config has changed since. Without, it
        keeps what others have written. `app` vouches for a strategy that no live worker has.
        """

        def edit(base: str, _: Keys) -> str:
            return edits.with_changes(base, changes)

        return self._change(job, edit, version, preview, app, reason)

    def apply_config(
        self,
        job: str,
        text: str,
        *,
        replace: bool = False,
        version: int | None = None,
        preview: bool = False,
        app: "App | None" = None,
        reason: str | None = None,
    ) -> ConfigChange:
        """Sets the keys of a YAML document. With `replace`, the keys that it lacks go."""

        def edit(base: str, stored: Keys) -> str:
            return edits.with_document("" if replace else base, text, stored)

        return self._change(job, edit, version, preview, app, reason)

    def reset_config(
        self,
        job: str,
        *keys: str,
        version: int | None = None,
        preview: bool = False,
        reason: str | None = None,
    ) -> ConfigChange:
        """Puts these keys, or all that have drifted, back to the code's values. A pause stays."""
        return configuring.reset_config(self._site.because(reason), job, keys, version, preview)

    def trigger(
        self,
        job: str,
        *,
        parameter: str | None = None,
        shards: Iterable[int] | None = None,
        at: Moment | None = None,
        key: str | None = None,
        downstream: bool = True,
        reason: str | None = None,
    ) -> Submitted:
        """Asks for a run now. `at` is the fire time that the handler sees.

        A second request with the same `key` does nothing, and gives the first. A trigger of all
        shards also fires the jobs that run after this one, unless `downstream` is false.
        """
        return firing.trigger(
            self._site.because(reason), job, parameter, shards, at, key=key, downstream=downstream
        )

    def rerun(
        self,
        job: str,
        *,
        at: Moment | None = None,
        shards: Iterable[int] | None = None,
        request: str | None = None,
        hook: bool = False,
        preview: bool = False,
        reason: str | None = None,
    ) -> Submitted:
        """Runs a fire again where it did not succeed; by default the latest that `status` names.

        `request` is the id of a trigger or backfill. With `hook`, only the hooks that raised run.
        It gets the parameter that the fire was given, or else the job's present one.
        """
        return rerunning.rerun(self._site.because(reason), job, at, shards, request, hook, preview)

    def backfill(
        self,
        job: str,
        start: Moment,
        end: Moment,
        *,
        parameter: str | None = None,
        shards: Iterable[int] | None = None,
        preview: bool = False,
        downstream: bool = True,
        reason: str | None = None,
    ) -> list[Submitted]:
        """Asks for each past fire of the schedule from `start` to `end`, both included."""
        site = self._site.because(reason)
        return firing.backfill(site, job, start, end, parameter, shards, preview, downstream)

    def wait(
        self,
        request: Submitted,
        *,
        timeout: Duration | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Progress:
        """Returns when the request has finished or `timeout` has passed; 0 takes one look."""
        seconds = None if timeout is None else parse_duration(timeout, "timeout") / 1000
        return follow(self._site, request, seconds, on_progress)

    def pause(
        self,
        job: str,
        *,
        shards: Iterable[int] | None = None,
        server: str | None = None,
        reason: str | None = None,
    ) -> Switched:
        """Turns off the job, some shards or a server. Open runs go on."""
        return pausing.switch(self._site.because(reason), job, shards, server, off=True)

    def resume(
        self,
        job: str,
        *,
        shards: Iterable[int] | None = None,
        server: str | None = None,
        reason: str | None = None,
    ) -> Switched:
        return pausing.switch(self._site.because(reason), job, shards, server, off=False)

    def cancel(
        self,
        job: str,
        *,
        shards: Iterable[int] | None = None,
        request: str | None = None,
        preview: bool = False,
        reason: str | None = None,
    ) -> Cancellation:
        """Fails the open runs and drops the waiting requests, or just those of one `request`."""
        return cancelling.cancel(self._site.because(reason), job, shards, request, preview)

    def shutdown(
        self,
        job: str,
        *,
        server: str | None = None,
        instance: str | None = None,
        preview: bool = False,
        reason: str | None = None,
    ) -> tuple[str, ...]:
        """Stops the job on its workers until they restart, and returns their instance ids."""
        return stopping.shutdown(self._site.because(reason), job, server, instance, preview)

    def remove(self, job: str) -> None:
        """Shuts the job down, and deletes its config and its record of runs."""
        stopping.remove(self._site, job)

    def recover(self, job: str, *, until: Moment | None = None, preview: bool = False) -> Recovery:
        """After a restore: skips as in doubt what may have run, up to `until` or now."""
        return recovering.recover(self._site, job, until, preview=preview)

    def dump(self, job: str) -> list[DumpedNode]:
        """Every node of the job, with secrets masked."""
        client = self._site.client
        if job not in self.jobs():
            raise unknown_job(client, self.namespace, check_name(job))
        return dump_tree(client, JobTree(self.namespace, job).root)

    def doctor(self, *, history: str | None = None) -> list[Diagnosis]:
        """A registry that is down or refuses us is a finding here, not an exception.

        With the workers' `history` URL, it also finds a registry that has forgotten what ran.
        """
        return list(diagnose(self._site, self._address, history))

    def _change(
        self,
        job: str,
        edit: Callable[[str, Keys], str],
        version: int | None,
        preview: bool,
        app: "App | None",
        reason: str | None,
    ) -> ConfigChange:
        from elasticpy.app import catalog_of

        strategies = catalog_of(app).strategies if app else ()
        return configuring.change_config(
            self._site.because(reason),
            job,
            edit,
            version=version,
            preview=preview,
            strategies=strategies,
        )
