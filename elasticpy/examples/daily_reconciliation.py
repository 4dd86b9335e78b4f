"""Slices yesterday by time, and books each part exactly once behind the fence."""

import re
from collections.abc import Iterable

from elasticpy.context import ShardContext
from elasticpy.data import Shard, yesterday
from elasticpy.errors import Fail
from elasticpy.examples.bundle import app


@app.job(
    "dailyReconciliation",
    cron="0 0 2 * * ?",
    shards=4,
    failover=True,
    catch_up="all",
    catch_up_window="7d",
    description="Books yesterday's takings in the ledger",
)
def daily_reconciliation(ctx: ShardContext) -> None:
    from sqlalchemy import func, insert, select

    from elasticpy.data import fenced
    from elasticpy.examples.database import open_shop
    from elasticpy.examples.shop import ledger, orders

    start, end = yesterday(ctx.fire_time)
    mine = Shard.of(ctx).between(start, end).where(orders.c.created_at)
    takings = select(func.count(), func.coalesce(func.sum(orders.c.cents), 0))
    with fenced(ctx, open_shop(ctx, orders, ledger), final=True) as tx:
        # The fence knows runs, and a trigger for a day that is booked is another run.
        run_ids = tx.scalars(select(ledger.c.run_id).where(ledger.c.day == start.date()))
        if _is_booked(ctx, run_ids):
            ctx.log.info("takings.booked_before", day=str(start.date()))
            return
        count, cents = tx.execute(takings.where(mine, orders.c.status == "paid")).one()
        entry = {"day": start.date(), "run_id": ctx.run_id, "orders": count, "cents": int(cents)}
        tx.execute(insert(ledger), entry)
    ctx.log.info("takings.booked", day=str(start.date()), orders=count, cents=int(cents))


def _is_booked(ctx: ShardContext, run_ids: Iterable[str]) -> bool:
    """Parts under two totals overlap, so a day is booked under the total that it began with."""
    found = re.findall(r"Z:(\d+)of(\d+)", " ".join(run_ids))
    parts = {(int(shard), int(total)) for shard, total in found}
    for total in {total for _, total in parts} - {ctx.total}:
        if any((shard, total) not in parts for shard in range(total)):
            raise Fail(
                f"The day is partly booked in {total} shards. Set the job's shards to {total} "
                "and trigger it for this time, or delete the day's rows from the ledger."
            )
        return True
    return (ctx.shard, ctx.total) in parts
