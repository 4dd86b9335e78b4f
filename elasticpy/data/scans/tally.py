"""How many rows a scan has given, and how many it may give in all."""

import time
from collections.abc import Collection
from typing import Any

from elasticpy.core.progress import BEFORE_FIRST, LARGEST, Amounts


class Tally:
    """Owns one scan's count of rows.

    COUNT would read every row twice. So the total is estimated from how far an integer key has
    come on its way to the highest, and finding that costs no more than the scan's last page will.
    """

    def __init__(self) -> None:
        self.rows = 0
        self.highest: Any = None
        self._began = time.monotonic()
        self._first: Any = None
        self._last: Any = None
        self._more = True
        self._asked = False

    def add(self, rows: int, first: Any, last: Any, *, more: bool) -> None:
        if rows and not self.rows:
            self._first = first
        if rows:
            self._last = last
        self.rows += rows
        self._more = more

    def wants_highest(self) -> bool:
        """True at most once."""
        if self._asked or not self._more or type(self._last) is not int:
            return False
        self._asked = time.monotonic() - self._began >= BEFORE_FIRST
        return self._asked

    @property
    def total(self) -> int | None:
        if not self._more:
            return self.rows
        if {type(self._first), type(self._last), type(self.highest)} != {int}:
            return None
        passed = max(self._last - self._first + 1, 1)
        ahead: int = self.rows * (self.highest - self._last) // passed
        return min(self.rows + max(ahead, 1), LARGEST - 1)


def add_up(tallies: Collection[Tally]) -> Amounts:
    """The total is unknown while that of any scan is."""
    totals = [each.total for each in tallies]
    total = None if None in totals else sum(filter(None, totals))
    return sum(each.rows for each in tallies), total
