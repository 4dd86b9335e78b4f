"""SQLite ends a whole transaction after some errors, and what follows would commit without it."""

import re

from elasticpy.data.database.port import Database
from elasticpy.errors import ElasticpyError, Fail

# They write nothing, and their own error says more than ours.
_ENDINGS = re.compile(r"\s*(RELEASE|ROLLBACK)\b", re.I)
_ROLLED_BACK = (
    "SQLite rolled the transaction back midway, after an error that was caught, so nothing more "
    "was sent. Let that error through."
)
_ENDED = (
    "SQLite's transaction was ended midway through the driver, as executescript does, so part of "
    "the work may be stored. Move that call out, and check the data."
)


class Unbroken:
    """Owns what has been seen of one block's transaction. Other databases always pass."""

    def __init__(self, database: Database, *, may_commit: bool = False) -> None:
        self._database, self._may_commit = database, may_commit
        self._was_open = False
        self._fault: ElasticpyError | None = None

    def check(self, sql: str = "") -> None:
        """Before each statement, and before the commit."""
        if self._database.dialect != "sqlite":
            return
        was_open, self._was_open = self._was_open, not self._database.autocommits()
        if was_open and not (self._was_open or self._fault):
            if self._database.last_failed:
                self._fault = ElasticpyError(_ROLLED_BACK)
            elif not self._may_commit:
                self._fault = Fail(_ENDED)
        if self._fault and not _ENDINGS.match(sql):
            raise self._fault
