"""Where the pages get their facts: recent readings of the registry and of the history."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from elasticpy.admin import Admin
from elasticpy.admin.firing import Submitted
from elasticpy.admin.request_notes import find_parameter_note
from elasticpy.admin.status.records import JobStatus, RecordedChange
from elasticpy.console.chain import ChainLink, read_chain
from elasticpy.console.readings import Reading, Readings
from elasticpy.console.runs import FireKey

if TYPE_CHECKING:
    from elasticpy.observe.history.store import History

T = TypeVar("T")


class Sources:
    """Owns the readings. Every request's thread shares it."""

    def __init__(self, admin: Admin, history: "History | None") -> None:
        self._admin = admin
        self._history = history
        self._lists: Readings[list[JobStatus]] = Readings(first_wait=20)
        self._jobs: Readings[JobStatus] = Readings(first_wait=20)
        self._changes: Readings[list[RecordedChange]] = Readings(first_wait=20)
        self._chains: Readings[list[list[ChainLink]]] = Readings(first_wait=2)
        self._reruns: Readings[Submitted] = Readings(first_wait=20)
        self._pasts: Readings[Any] = Readings(first_wait=2, silent="The history database")

    def jobs(self) -> Reading[list[JobStatus]]:
        return self._lists.get(None, self._admin.statuses)

    def job(self, job: str) -> Reading[JobStatus]:
        return self._jobs.get(job, lambda: self._admin.status(job))

    def changes(self, job: str) -> Reading[list[RecordedChange]]:
        return self._changes.get(job, lambda: self._admin.changes(job))

    def chain(self, status: JobStatus) -> list[list[ChainLink]]:
        if not (status.after or status.followers):
            return []
        return self._chains.get(status.job, lambda: read_chain(self._admin, status)).value or []

    def rerun(self, job: str, key: FireKey, shards: Sequence[int]) -> Reading[Submitted]:
        """What a rerun would ask for, or why it would be refused."""
        preview = partial(self._admin.rerun, job, **key.for_rerun(), shards=shards, preview=True)
        return self._reruns.get((job, key, frozenset(shards)), preview)

    def rerun_parameter(self, job: str, key: FireKey, shards: Sequence[int]) -> str:
        """A sentence on the parameter that such a rerun would get; empty if that is not known."""
        preview = self.rerun(job, key, shards)
        return (
            find_parameter_note(preview.value.notes) if preview.value and not preview.error else ""
        )

    def past(self, read: Callable[..., T], *arguments: Hashable) -> Reading[T]:
        """What `read(history, *arguments)` gives. It has no value if there is no history."""
        if (history := self._history) is None:
            return Reading()
        return self._pasts.get((read, *arguments), lambda: read(history, *arguments))

    def forget(self) -> None:
        """After a change, so that the next page shows it."""
        for readings in (self._lists, self._jobs, self._changes, self._chains, self._reruns):
            readings.forget()
