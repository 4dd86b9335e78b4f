"""A SQLAlchemy query, a page at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sqlalchemy import (
    ColumnClause,
    Connection,
    Dialect,
    Engine,
    Grouping,
    Over,
    Row,
    ScalarSelect,
    Select,
    TextClause,
    select,
)
from sqlalchemy.exc import CompileError, InvalidRequestError
from sqlalchemy.orm import Session, scoped_session

from elasticpy.data.database.connect import is_async_database
from elasticpy.data.database.port import not_a_database
from elasticpy.data.scans.shapes import (
    UNORDERED,
    calls_window,
    has_window,
    merges_keys,
    refuse_unordered,
)
from elasticpy.data.slices.timestamps import may_be_timestamp
from elasticpy.errors import ConfigError


class SqlAlchemyPages:
    """Owns one scan's query, narrowed to its slice and ordered by its key."""

    def __init__(self, query: Any, key: Any, mine: Any) -> None:
        if not isinstance(query, Select):
            raise ConfigError(
                "A scan takes a SQLAlchemy select(...) or a Django queryset. "
                "For a union or text, select from its subquery()."
            )
        if not query.compare(query.limit(None).offset(None)):
            raise ConfigError("A scan pages by itself. Take LIMIT and OFFSET off its query.")
        self._key = key
        self._column = column = key.__clause_element__()
        self.name = str(column)
        # Unlike `selected_columns`, these include text().
        parts = _parts(query._all_selected_columns)
        if any(isinstance(part, Over) or calls_window(_text(part)) for part in parts):
            raise has_window()
        # SQLAlchemy has no public way to read these clauses back.
        distinct_on = _distinct_on(query)
        for clause, terms in (("GROUP BY", query._group_by_clauses), ("DISTINCT ON", distinct_on)):
            if terms and not any(_may_decide(part, column) for part in _parts(terms)):
                raise merges_keys(clause, self.name)
        # DISTINCT ON keeps the first of each key's rows, so there the ordering picks the row.
        ties = query._order_by_clauses if distinct_on else ()
        self._query = _narrowed(query, mine).order_by(None).order_by(key, *ties)
        self._backwards = self._query.order_by(None).order_by(key.desc(), *ties)
        self._selects_its_table = _tables([column]) <= _tables(query.selected_columns)
        selected = query.column_descriptions
        entities = [each["expr"] for each in selected if each["expr"] is each.get("entity")]
        self._of_objects = len(selected) == len(entities) == 1
        self._holders = [
            entity
            for entity in entities
            if _tables([column]) <= _tables(select(entity).selected_columns)
        ]

    def has_null_key(self, database: Any) -> bool:
        # Asked even of a primary key, which an outer join makes NULL. Its index answers at once.
        return bool(self._rows(database, self._query.where(self._key.is_(None)).limit(1)))

    def after(self, database: Any, key: Any, count: int) -> list[Any]:
        query = self._query if key is None else self._query.where(self._key > key)
        return self._rows(database, query.limit(count))

    def passes_over(self, database: Any, last: Any, following: Any) -> bool:
        behind = self._query.where(self._key == following, self._key <= last)
        return bool(self._rows(database, behind.limit(1)))

    def highest(self, database: Any) -> Any:
        if self._query._for_update_arg is not None:
            return None
        return next(iter(self.keys_of(self._rows(database, self._backwards.limit(1)))), None)

    def keys_of(self, rows: list[Any]) -> list[Any]:
        if not rows:
            return []
        with suppress(AttributeError, KeyError):
            for known in (self._key, self._column) if isinstance(rows[0], Row) else ():
                if known in rows[0]._mapping:
                    return [row._mapping[known] for row in rows]
            # Else an order's id would pass for that of the item or the alias that it is joined to.
            if self._selects_its_table:
                if not isinstance(rows[0], Row):
                    return [getattr(row, self._key.key) for row in rows]
                for entity in self._holders:
                    if entity in rows[0]._mapping:
                        return [getattr(row._mapping[entity], self._key.key) for row in rows]
                # Outside a session, select(Order) gives rows that know only the table's columns.
                column = self._key.property.columns[0]
                return [row._mapping[column] for row in rows]
        raise ConfigError(f"The rows of a scan must hold its key. Select {self.name}.")

    def _rows(self, database: Any, query: Any) -> list[Any]:
        if isinstance(database, Engine):
            with database.connect() as connection:
                return self._rows(connection, query)
        if is_async_database(database):
            raise ConfigError(f"An {type(database).__name__} needs ascan, with `async for`.")
        if isinstance(database, Connection):
            self._refuse_unordered(lambda: database.dialect)
            with database.execute(query) as result:
                state = getattr(result.context.compiled, "compile_state", None)
                if getattr(state, "multi_row_eager_loaders", False):
                    raise _joins_a_collection()
                return list(result.all())
        if not isinstance(database, Session | scoped_session):
            raise not_a_database(database)
        self._refuse_unordered(lambda: database.get_bind(clause=query).dialect)
        try:
            return list((database.scalars if self._of_objects else database.execute)(query).all())
        except InvalidRequestError as error:
            # To call unique() would hide from us whether LIMIT has cut the page short.
            if "unique() method must be invoked" in str(error):
                raise _joins_a_collection() from None
            raise

    def _refuse_unordered(self, find_dialect: Callable[[], Dialect]) -> None:
        kind = self._column.type
        if not (may_be_timestamp(kind) or kind.__visit_name__.upper() in UNORDERED):
            return
        if (dialect := find_dialect()).name not in ("mysql", "mariadb"):
            return
        with suppress(CompileError):  # A type that could make no column, such as a bare String.
            refuse_unordered(self.name, kind.compile(dialect), "Select cast(column, String)")


def _narrowed(query: Any, mine: Any) -> Any:
    """SQLAlchemy puts no brackets around text, whose OR would undo each condition that we add."""
    given, narrowed = query.whereclause, query.where()
    narrowed._where_criteria = ()
    assert narrowed.whereclause is None, "This SQLAlchemy keeps a query's conditions elsewhere."
    for condition in ([] if given is None else [given]) + [select().where(mine).whereclause]:
        has_text = any(map(_text, _parts([condition])))
        narrowed = narrowed.where(Grouping(condition) if has_text else condition)
    return narrowed


def _text(part: Any) -> str:
    """The SQL of a part that was written by hand."""
    if isinstance(part, TextClause):
        return part.text
    return part.name if isinstance(part, ColumnClause) and part.is_literal else ""


def _joins_a_collection() -> ConfigError:
    return ConfigError(
        "The query loads a collection by a join (joinedload, contains_eager or lazy='joined'), "
        "which repeats its rows. Load it with selectinload(), and give the scan a Session."
    )


def _parts(terms: Iterable[Any]) -> Iterator[Any]:
    """The terms and all that they are made of, short of subqueries."""
    for term in terms:
        yield term
        if not isinstance(term, ScalarSelect):
            yield from _parts(term.get_children())


def _tables(terms: Iterable[Any]) -> set[Any]:
    return {part.table for part in _parts(terms) if isinstance(part, ColumnClause)} - {None}


def _distinct_on(query: Any) -> list[Any]:
    # From SQLAlchemy 2.1 it may also be an extension, postgresql.distinct_on().
    extension = getattr(query, "_pre_columns_clause", None)
    holders = [query, *_parts([] if extension is None else [extension])]
    return [term for holder in holders for term in getattr(holder, "_distinct_on", ())]


def _may_decide(part: Any, key: Any) -> bool:
    """Whether rows that agree on this may be sure to agree on the key."""
    if isinstance(part, ColumnClause) and part.table is not None:
        unique = part.primary_key or getattr(part, "unique", False)
        return bool(
            unique
            or any(part.shares_lineage(it) for it in _parts([key]) if isinstance(it, ColumnClause))
        )
    # We cannot read text, nor a label that is given by its name.
    return isinstance(part, ColumnClause | TextClause) or isinstance(
        getattr(part, "element", None), str
    )
