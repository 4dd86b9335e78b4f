"""Gives each shard a warehouse, and retries one that does not answer."""

from elasticpy.context import ShardContext
from elasticpy.errors import Retry
from elasticpy.examples.bundle import app


@app.job(
    "syncInventory",
    every="1m",
    shards=3,
    shard_parameters={0: "Beijing", 1: "Shanghai", 2: "Guangzhou"},
    retries=3,
    timeout="30s",
    description="Copies each warehouse's stock levels",
)
def sync_inventory(ctx: ShardContext) -> None:
    from sqlalchemy import delete, insert

    from elasticpy.examples import services
    from elasticpy.examples.database import open_shop
    from elasticpy.examples.shop import stock

    if (warehouse := ctx.shard_parameter) is None:
        ctx.log.warning("stock.skipped", note="this shard has no warehouse as its parameter")
        return
    try:
        levels = services.stock_levels(warehouse, ctx.fire_time, ctx.attempt)
    except TimeoutError:
        raise Retry(f"{warehouse} did not answer") from None
    # Replacing the levels, where adding to them would not, is safe to do twice.
    with open_shop(ctx, stock).begin() as tx:
        tx.execute(delete(stock).filter_by(warehouse=warehouse))
        for sku, quantity in levels.items():
            tx.execute(insert(stock).values(warehouse=warehouse, sku=sku, quantity=quantity))
    ctx.log.info("stock.synced", warehouse=warehouse, skus=len(levels))
