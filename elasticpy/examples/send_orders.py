"""Sends yesterday's orders to another service, with an idempotency key for each."""

from elasticpy.context import ShardContext
from elasticpy.data import yesterday
from elasticpy.examples.bundle import app


@app.job(
    "sendOrders",
    cron="0 0 10 * * ?",
    shards=3,
    failover=True,
    retries=5,
    catch_up="all",
    catch_up_window="7d",
    description="Sends yesterday's paid orders to accounting",
)
def send_orders(ctx: ShardContext) -> None:
    from sqlalchemy import select

    from elasticpy.data import scan
    from elasticpy.examples import services
    from elasticpy.examples.database import open_shop
    from elasticpy.examples.shop import orders, utc

    start, end = map(utc, yesterday(ctx.fire_time))
    paid = select(orders.c.id, orders.c.cents).where(
        orders.c.status == "paid", orders.c.created_at >= start, orders.c.created_at < end
    )
    sent = 0
    for batch in scan(ctx, open_shop(ctx, orders), paid, key=orders.c.id, size=100):
        for order in batch:
            # No fence reaches another service, so an interrupted batch is sent again. The key
            # names the order and not the run, so it also holds for a trigger or another total.
            services.send(order._asdict(), idempotency_key=f"{ctx.job}:{order.id}")
        sent += len(batch)
    ctx.log.info("orders.sent", count=sent)
