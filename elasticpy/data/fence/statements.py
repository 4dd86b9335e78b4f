"""What a user's statements may do to the transaction of a fenced block."""

import re
from collections.abc import Iterator

from elasticpy.data.fence.sql import Dialect
from elasticpy.errors import Fail

_PLAIN = re.compile(
    r"(SELECT|INSERT|UPDATE|DELETE|REPLACE|WITH|SAVEPOINT|RELEASE|ROLLBACK)\b", re.I
)
_SEVERAL = re.compile(r";\s*\S")
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Statements:
    """Owns what one block's statements have shown. `check` sees each before it is sent."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.may_have_committed = False
        """One was of a kind that can commit out of our sight, as a stored procedure can."""
        self.may_have_moved = False
        """One may have changed where the connection looks for tables."""

    def check(self, sql: str) -> None:
        if self._dialect.nests_comments and "/*" in sql:
            sql = " ".join(_between_comments(sql, self._dialect.quoted))
        if not _SEVERAL.search(sql):
            self._check_one(sql)
            return
        self.may_have_committed = True
        for statement in self._split(sql):
            self._check_one(statement)

    def _split(self, sql: str) -> Iterator[str]:
        start = 0
        if self._dialect.quoted:
            for token in re.finditer(f"{self._dialect.quoted}|;", sql, re.I | re.S):
                if token[0] == ";":
                    yield sql[start : token.start()]
                    start = token.end()
        yield sql[start:]

    def _check_one(self, sql: str) -> None:
        comments = re.match(rf"(?:[\s;]|{self._dialect.comment})*", sql, re.S)
        assert comments
        sql = sql[comments.end() :]
        if ending := re.match(self._dialect.ends_transaction, sql, re.I):
            raise Fail(
                f"{ending[0].split()[0].upper()} would end the fenced transaction midway, so it "
                "was not sent. Move it out of the block, which commits at its end and rolls back "
                "if you raise."
            )
        self.may_have_committed |= not _PLAIN.match(sql)
        if self._dialect.moves:
            self.may_have_moved |= bool(re.match(self._dialect.moves, sql, re.I | re.S))


def _between_comments(sql: str, quoted: str) -> Iterator[str]:
    """The text around /* comments */ that may hold others."""
    outside = re.compile(rf"{quoted}|/\*", re.I | re.S)
    start = at = depth = 0
    while token := (_COMMENT_EDGE if depth else outside).search(sql, at):
        at = token.end()
        if token[0] == "/*":
            if not depth:
                yield sql[start : token.start()]
            depth += 1
        elif depth:
            start, depth = at, depth - 1
    if not depth:
        yield sql[start:]
