"""Slices by hash, and calls a carrier under a lock on each order."""

from elasticpy.context import ShardContext
from elasticpy.data import Shard
from elasticpy.examples.bundle import app


@app.job(
    "syncLogistics",
    every="30s",
    shards=3,
    description="Asks the carrier where each undelivered parcel is",
)
def sync_logistics(ctx: ShardContext) -> None:
    from sqlalchemy import select, update

    from elasticpy.data import scan
    from elasticpy.examples import services
    from elasticpy.examples.database import open_shop
    from elasticpy.examples.shop import orders

    engine = open_shop(ctx, orders)
    under_way = select(orders.c.id, orders.c.tracking_number).where(
        orders.c.tracking_number.is_not(None), orders.c.delivery.is_distinct_from("delivered")
    )
    mine = Shard.of(ctx).hashed().where(orders.c.id)
    synced = busy = 0
    for batch in scan(ctx, engine, under_way, key=orders.c.id, where=mine, size=100):
        # Whatever else touches an order, such as the carrier's webhook, takes the same lock.
        by_key = {f"order:{order.id}": order.id for order in batch}
        with services.locks().acquire_free(by_key) as lock:
            # Read again under the lock: its last holder may have changed these orders.
            locked = under_way.where(orders.c.id.in_([by_key[key] for key in lock.keys]))
            with engine.connect() as connection:
                parcels = connection.execute(locked).all()
            for order_id, tracking_number in parcels:
                delivery = services.track(tracking_number, ctx.fire_time)
                lock.check()
                with engine.begin() as tx:
                    tx.execute(update(orders).filter_by(id=order_id).values(delivery=delivery))
        synced += len(parcels)
        busy += len(batch) - len(lock.keys)
    ctx.log.info("parcels.synced", count=synced, left_for_next_fire=busy)
