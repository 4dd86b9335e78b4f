"""Slices by modulo, and guards each order with a conditional update."""

from elasticpy.context import ShardContext
from elasticpy.examples.bundle import app


@app.job(
    "closeUnpaid",
    cron="0/5 * * * * ?",
    shards=3,
    failover=True,
    description="Closes orders that were not paid in time",
)
def close_unpaid(ctx: ShardContext) -> None:
    from sqlalchemy import insert, select, update

    from elasticpy.examples.database import open_shop
    from elasticpy.examples.shop import closings, orders, utc

    engine = open_shop(ctx, orders, closings)
    overdue = (orders.c.status == "unpaid") & (orders.c.pay_by <= utc(ctx.fire_time))
    batch = select(orders.c.id).where(overdue, ctx.where(orders.c.id)).order_by(orders.c.id)
    signed = {"instance": ctx.instance, "shard": ctx.shard, "total": ctx.total}
    closed: list[int] = []
    while not ctx.cancelled:
        with engine.begin() as tx:
            ids = tx.scalars(batch.limit(200)).all()
            for order_id in ids:
                # The customer may have paid since the select, so the update checks again.
                close = update(orders).where(orders.c.id == order_id, overdue)
                if tx.execute(close.values(status="closed")).rowcount:
                    tx.execute(insert(closings), {"order_id": order_id, **signed})
                    closed.append(order_id)
        if len(ids) < 200:
            break
    ctx.log.info("orders.closed", count=len(closed), first_ids=closed[:10])
