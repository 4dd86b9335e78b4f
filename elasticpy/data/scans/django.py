"""A Django queryset, a page at a time."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db import connections
from django.db.models import F, Model
from django.db.models.expressions import Col, RawSQL

from elasticpy.data.database.connect import is_django
from elasticpy.data.database.port import not_a_database
from elasticpy.data.scans.shapes import calls_window, has_window, merges_keys, refuse_unordered
from elasticpy.errors import ConfigError


class DjangoPages:
    """Owns one scan's queryset, narrowed to its slice and ordered by its key."""

    def __init__(self, queryset: Any, key: Any, mine: Any) -> None:
        queryset = queryset.all()
        query = queryset.query
        self._key = getattr(key, "name", key)
        self.name = f"{queryset.model._meta.label}.{self._key}"
        self._refuse_shape(query)
        # DISTINCT ON keeps the first of each key's rows, so there the ordering picks the row.
        ties = query.order_by if query.distinct_fields else ()
        # F, since a foreign key's name alone would order by the other model's Meta.ordering.
        column = F(self._key)
        # reverse() outlives order_by(), and turns whatever that is given around.
        ascending = column.asc() if query.standard_ordering else column.desc()
        self._queryset = queryset.filter(mine).order_by(ascending, *ties)
        self._type_checked = False

    def has_null_key(self, database: Any) -> bool:
        return bool(self._in(database).filter(**{f"{self._key}__isnull": True}).exists())

    def after(self, database: Any, key: Any, count: int) -> list[Any]:
        later = {} if key is None else {f"{self._key}__gt": key}
        return list(self._in(database).filter(**later)[:count])

    def passes_over(self, database: Any, last: Any, following: Any) -> bool:
        behind = {self._key: following, f"{self._key}__lte": last}
        return bool(self._in(database).filter(**behind).exists())

    def highest(self, database: Any) -> Any:
        if self._queryset.query.select_for_update:
            return None
        return next(map(self._key_of, self._in(database).reverse()[:1]), None)

    def keys_of(self, rows: list[Any]) -> list[Any]:
        return [*map(self._key_of, rows)]

    def _key_of(self, row: Any) -> Any:
        try:
            if isinstance(row, Model):
                key = row.serializable_value(self._key)
            else:
                key = row[self._key] if isinstance(row, dict) else getattr(row, self._key)
        except (AttributeError, KeyError):
            raise ConfigError(
                f"The rows of a scan must hold {self._key!r} by name. "
                "Select it, as models, values() or values_list(named=True)."
            ) from None
        return bytes(key) if isinstance(key, memoryview) else key

    def _refuse_shape(self, query: Any) -> None:
        if query.is_sliced:
            raise ConfigError("A scan pages by itself. Take the [slice] off its queryset.")
        if query.combinator:
            raise ConfigError(
                f"Django cannot filter a {query.combinator}(), so a scan cannot page it. "
                "Combine the conditions in one filter(), with Q objects."
            )
        if any(part.contains_over_clause for part in (query.where, *query.annotations.values())):
            raise has_window()
        parts = [part for term in query.annotations.values() for part in _parts(term)]
        texts = [part.sql for part in parts if isinstance(part, RawSQL)]
        if any(map(calls_window, texts + [sql for sql, _ in query.extra_select.values()])):
            raise has_window()
        if self._key.endswith("_"):
            # Django reads "id___gt" as "id" and "_gt", and an alias() can change the grouping.
            raise ConfigError(
                f"Django cannot filter by {self._key!r}, which ends in an underscore, so a scan "
                "cannot page by it. Give the annotation another name."
            )
        path = _fields(query.model, self._key)
        if any(field.one_to_many or field.many_to_many for field in path):
            # Each filter() on such a name would join the other table once more.
            raise ConfigError(
                f"{self.name} has many values for one row. Scan the model that has this field."
            )
        distinct = query.distinct_fields
        if distinct and not any(
            name == self._key or (path and _fields(query.model, name) == path) for name in distinct
        ):
            raise merges_keys("distinct()", self.name)

    def _in(self, database: Any) -> Any:
        if not is_django(database):
            raise not_a_database(database)
        queryset = self._queryset.using(getattr(database, "alias", database))
        if not self._type_checked:
            self._refuse_unordered(queryset)
            self._type_checked = True
        return queryset

    def _refuse_unordered(self, queryset: Any) -> None:
        """The table is asked, since inspectdb gives such a column a field of another type."""
        connection, column = connections[queryset.db], queryset.query.chain().resolve_ref(self._key)
        if connection.vendor != "mysql" or not isinstance(column, Col):
            return
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT data_type FROM information_schema.columns "
                "WHERE table_schema = DATABASE() AND table_name = %s AND column_name = %s",
                [column.target.model._meta.db_table, column.target.column],
            )
            for (kind,) in cursor.fetchall():
                refuse_unordered(self.name, kind, "Annotate it as Cast(name, CharField())")


def _parts(term: Any) -> list[Any]:
    # A subquery, which has no flatten(), sees all of its own rows on every page.
    return [*term.flatten()] if hasattr(term, "flatten") else []


def _fields(model: Any, name: str) -> list[Any]:
    """The fields that a name such as "order__code" passes through. An annotation has none."""
    fields = []
    with suppress(FieldDoesNotExist):
        for part in name.split("__"):
            fields.append(model._meta.pk if part == "pk" else model._meta.get_field(part))
            if (model := fields[-1].related_model) is None:
                break
    return fields
