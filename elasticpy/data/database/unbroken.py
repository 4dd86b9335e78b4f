"""SQLite ends a whole transaction after some errors, and what follows would commit without it."""

import re

from elasticpy.data.database.port import Database
from elasticpy.errors import Fail

# They write nothing, and may themselves be what ends it.
_ENDINGS = re.compile(r"\s*(RELEASE|ROLLBACK|COMMIT|END)\b", re.I)


class Unbroken:
    """Owns whether one block's transaction has been seen open. Other databases always pass."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.was_open = False

    def check(self, sql: str = "") -> None:
        """Before each statement and before the commit. It fails for good, as it cannot tell why."""
        if self._database.dialect != "sqlite":
            return
        if not self._database.autocommits():
            self.was_open = not _ENDINGS.match(sql)
        elif self.was_open and not _ENDINGS.match(sql):
            raise Fail(
                "SQLite ended the transaction midway, so nothing more was sent. If the handler "
                "caught a database error, its work was rolled back: let that error through. If it "
                "committed, as executescript does, that much is stored: move it out."
            )
