"""The shop's tables, and ways to fill and audit them. Times are in UTC, without a zone."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Date,
    DateTime,
    Engine,
    Integer,
    MetaData,
    String,
    Table,
    func,
    insert,
    select,
)

metadata = MetaData()

orders = Table(
    "orders",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("status", String(16), nullable=False, index=True),  # unpaid, closed or paid
    Column("cents", Integer, nullable=False, server_default="0"),
    Column("created_at", DateTime, nullable=False, server_default=func.now(), index=True),
    Column("pay_by", DateTime, nullable=False),
    Column("tracking_number", String(32)),
    Column("delivery", String(16)),
)

# Nothing here is unique, so that an order closed twice shows as two rows.
closings = Table(
    "closings",
    metadata,
    Column("order_id", BigInteger, nullable=False, index=True),
    Column("instance", String(255), nullable=False),
    Column("shard", Integer, nullable=False),
    Column("total", Integer, nullable=False),
)

stock = Table(
    "stock",
    metadata,
    Column("warehouse", String(64), primary_key=True),
    Column("sku", String(32), primary_key=True),
    Column("quantity", Integer, nullable=False),
)

ledger = Table(
    "ledger",
    metadata,
    Column("day", Date, nullable=False),
    Column("run_id", String(255), nullable=False),
    Column("orders", Integer, nullable=False),
    Column("cents", BigInteger, nullable=False),
)


def utc(moment: datetime | None = None) -> datetime:
    """The moment, or now, as the tables hold it."""
    return (moment or datetime.now(UTC)).astimezone(UTC).replace(tzinfo=None)


def add_orders(
    database: Engine | Connection, count: int, *, at: datetime | None = None, paid: bool = False
) -> range:
    """Adds orders that were made and fall due `at` (now), and returns their ids, which start at 0.

    It numbers them itself, so it is for one caller at a time.
    """
    if isinstance(database, Engine):
        with database.begin() as tx:
            return add_orders(tx, count, at=at, paid=paid)
    first = database.execute(select(func.coalesce(func.max(orders.c.id) + 1, 0))).scalar_one()
    ids, moment = range(first, first + count), utc(at).replace(microsecond=0)
    rows = [
        {
            "id": order_id,
            "status": "paid" if paid else "unpaid",
            "cents": 500 + order_id * 731 % 9500,
            "created_at": moment,
            "pay_by": moment,
            "tracking_number": f"SF{order_id:010}" if paid else None,
        }
        for order_id in ids
    ]
    if rows:
        database.execute(insert(orders), rows)
    return ids


@dataclass(frozen=True)
class Audit:
    due: int
    """Orders that were not paid by the time asked about."""
    closed: int
    """Those of them that are closed, with a row in `closings` to show for it."""
    closed_twice: int
    wrong_shard: int
    """Closings by a shard that does not own the order."""

    @property
    def passed(self) -> bool:
        return self.closed == self.due and not self.closed_twice and not self.wrong_shard


def audit(engine: Engine, *, at: datetime | None = None) -> Audit:
    """What `closeUnpaid` has done about the orders that were due `at` (now)."""

    def count(table: Any, *conditions: Any) -> Any:
        return select(func.count()).select_from(table).where(*conditions).scalar_subquery()

    due = (orders.c.status != "paid") & (orders.c.pay_by <= utc(at))
    recorded = orders.c.id.in_(select(closings.c.order_id))
    repeats = select(closings.c.order_id).group_by(closings.c.order_id).having(func.count() > 1)
    figures = select(
        count(orders, due),
        count(orders, due, orders.c.status == "closed", recorded),
        count(repeats.subquery()),
        count(closings, closings.c.order_id % closings.c.total != closings.c.shard),
    )
    with engine.connect() as connection:
        return Audit(*connection.execute(figures).one())
