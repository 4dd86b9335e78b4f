"""History: a record per attempt or skip, in SQLite, PostgreSQL or MySQL."""

from elasticpy.observe.history.writer import HistoryWriter

__all__ = ["HistoryWriter"]
