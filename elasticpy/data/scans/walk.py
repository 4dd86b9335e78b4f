"""Where a scan stands, and how it reads its next batch."""

import json
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from itertools import groupby
from operator import eq, itemgetter
from typing import Any, Protocol, Self
from uuid import UUID
from weakref import WeakKeyDictionary

import msgspec

from elasticpy.context import Control, ShardContext, control_of
from elasticpy.data.scans.tally import Tally, add_up
from elasticpy.data.slices.shard import Shard
from elasticpy.errors import ConfigError, Fail

_FORMAT = 1
_TYPES = {kind.__name__: kind for kind in (int, str, bytes, UUID, date, datetime, Decimal)}


class Pages(Protocol):
    name: str
    """The key's, with its table."""

    def has_null_key(self, database: Any) -> bool: ...

    def after(self, database: Any, key: Any, count: int) -> list[Any]:
        """The first rows past `key`, or from the start when it is None."""

    def passes_over(self, database: Any, last: Any, following: Any) -> bool:
        """Whether a row has the key `following`, and the database does not put it past `last`."""

    def highest(self, database: Any) -> Any:
        """The last row's key. None if there is none, or if to read that row would lock it."""

    def keys_of(self, rows: list[Any]) -> list[Any]: ...


@dataclass
class _Scans:
    """Owns the positions of an attempt's scans, which share its one checkpoint."""

    begun: set[str] = field(default_factory=set)
    saved: dict[str, Any] = field(default_factory=dict)
    """The positions that were checkpointed outside any block."""
    block: object = None
    pending: dict[str, Any] = field(default_factory=dict)
    """Those checkpointed in `block`. It may roll back, so they never outlive it."""
    tallies: dict[str, Tally] = field(default_factory=dict)


_scans: WeakKeyDictionary[Control, _Scans] = WeakKeyDictionary()


class Walk:
    """Owns one scan's position: the last key that it read, and whether more rows follow."""

    def __init__(
        self,
        ctx: ShardContext | Shard,
        query: Any,
        key: Any,
        size: int,
        where: Any,
        name: str | None,
    ) -> None:
        if type(size) is not int or size < 1:
            raise ConfigError(f"size is {size!r}. Give a number of rows, such as 1000.")
        self._control = control_of(ctx) if isinstance(ctx, ShardContext) else None
        mine = ctx.where(key) if where is None else where
        self._pages: Pages = _pages(query, key, mine)
        self._size = size
        self._name = name or self._pages.name
        self._last: Any = None
        self._more = True
        self._scans = _scans.setdefault(self._control, _Scans()) if self._control else _Scans()
        if self._name in self._scans.begun:
            raise Fail(
                f"This run has already scanned by {self._name}, and a second scan would resume "
                "from the position of the first. Give each scan its own name=."
            )
        self._scans.begun.add(self._name)
        self._tally = self._scans.tallies[self._name] = Tally()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind:
            # The handler may catch the error and scan again, from what was committed.
            self._scans.begun.discard(self._name)

    def goes_on(self) -> bool:
        """Is asked when all the rows that were read have been dealt with."""
        if self._control and not self._control.reports_itself:
            self._control.link.report(add_up([*self._scans.tallies.values()]))
        if self._more and self._control:
            self._control.raise_if_cancelled()
        return self._more

    def in_block(self) -> bool:
        return self._control is not None and self._control.divert is not None

    def resume(self) -> None:
        self._last = None
        if self._control is None:
            return
        if (stored := _positions(self._control.resume)) is None:
            raise Fail(
                "This run has a checkpoint that no scan made, and a run has only one. "
                "Do not call ctx.checkpoint in a handler that scans."
            )
        if not self.in_block():
            # An earlier block has set `resume_from` from the fence, where this scan saves nothing.
            stored |= _positions(self._control.facts.checkpoint) or {}
        if self._name in stored:
            kind, value = stored[self._name]
            self._last = msgspec.convert(value, _TYPES[kind])

    def read(self, database: Any) -> list[Any]:
        pages = self._pages
        if self._last is None and pages.has_null_key(database):
            raise Fail(f"{pages.name} is NULL in some rows. Scan by the primary key.")
        # One row more shows whether this is the last batch, and whether the cut would lose a row.
        rows = pages.after(database, self._last, self._size + 1)
        keys = pages.keys_of(rows)
        self._refuse_repeats(rows, keys)
        self._more = len(rows) > self._size
        del rows[self._size :]
        if rows:
            self._last = keys[len(rows) - 1]
            if self._more and self._would_lose(database, keys[-1]):
                raise Fail(
                    f"{pages.name} is the same in several rows, as the database compares it. "
                    "Scan by a unique key."
                )
            if self._control and type(self._last).__name__ not in _TYPES:
                raise Fail(
                    f"A scan cannot save a key of type {type(self._last).__name__}. "
                    f"Scan by one of: {', '.join(_TYPES)}."
                )
        if self._control and not self._control.reports_itself:
            first = keys[0] if rows else None
            self._tally.add(len(rows), first, self._last, more=self._more)
            if self._tally.wants_highest():
                self._tally.highest = pages.highest(database)
        return rows

    def _refuse_repeats(self, rows: list[Any], keys: list[Any]) -> None:
        name = self._pages.name
        if self._last is not None and self._last in keys:
            raise Fail(
                f"The database does not take {name} back as it gave it, so a row would come "
                "twice. Scan by an exact key, such as an integer."
            )
        if not any(map(eq, keys, keys[1:])):
            return
        for _, group in groupby(zip(keys, rows, strict=True), itemgetter(0)):
            alike = [row for _, row in group]
            if any(row in alike[:at] for at, row in enumerate(alike)):
                raise Fail(
                    f"The query gives the same row of {name} more than once, as a join to many "
                    "rows does. Add distinct() or filter with EXISTS, and scan by a unique key."
                )

    def _would_lose(self, database: Any, following: Any) -> bool:
        if self._last == following:
            return True
        if type(following) is int:
            return False
        # Only the database knows its collation, under which "b" and "B" may be one key.
        return self._pages.passes_over(database, self._last, following)

    def state(self) -> dict[str, Any]:
        control, scans = self._control, self._scans
        assert control
        if scans.block is not control.divert:
            scans.block, scans.pending = control.divert, {}
        mine = scans.pending if self.in_block() else scans.saved
        mine[self._name] = [type(self._last).__name__, msgspec.to_builtins(self._last)]
        began, committed = (
            _positions(text) or {} for text in (control.facts.checkpoint, control.resume)
        )
        return {"elasticpy.scan": _FORMAT, "after": began | committed | scans.saved | scans.pending}


def _positions(checkpoint: str | None) -> dict[str, Any] | None:
    """By the scan's name. None for a checkpoint that no scan made."""
    if (state := json.loads(checkpoint or "null")) is None:
        return {}
    ours = isinstance(state, dict) and state.get("elasticpy.scan") == _FORMAT
    return state["after"] if ours else None


def _pages(query: Any, key: Any, mine: Any) -> Pages:
    if hasattr(query, "values_list"):
        from elasticpy.data.scans.django import DjangoPages

        return DjangoPages(query, key, mine)
    from elasticpy.data.scans.sqlalchemy import SqlAlchemyPages

    return SqlAlchemyPages(query, key, mine)
