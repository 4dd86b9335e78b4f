"""Attempts with chosen tokens and generations, and a table for them to write to."""

from sqlalchemy import Column, Integer, MetaData, Table, insert, select

from elasticpy import App
from elasticpy.app import catalog_of
from elasticpy.core.attempt import Facts, Fence
from elasticpy.data import fenced
from elasticpy.execution.standalone import LocalAttempt

DAY = 86_400_000
FIRE = 20_000 * DAY

metadata = MetaData()
orders = Table("orders", metadata, Column("id", Integer, primary_key=True, autoincrement=False))
refunds = Table("refunds", metadata, Column("order_id", Integer))

_app = App()
_app.job("refund")(print)


def attempt(token, *, birth=1, epoch=1, namespace="shop", **changes):
    facts = {"job": "refund", "shard": 0, "total": 3, "fire": FIRE, "zone": "UTC"}
    facts |= {"instance": "here", "token": token, "fence": Fence(namespace, birth, epoch)}
    return LocalAttempt(catalog_of(_app).jobs["refund"], Facts(**facts | changes)).context


def stock(engine, count=0):
    metadata.create_all(engine)
    with engine.begin() as tx:
        if count:
            tx.execute(insert(orders), [{"id": number} for number in range(count)])


def refund(tx, order_id):
    return tx.execute(insert(refunds).values(order_id=order_id))


def write(ctx, database, order_id, **options):
    with fenced(ctx, database, **options) as tx:
        refund(tx, order_id)
        ctx.checkpoint(order_id)


def resumes_from(ctx, database):
    with fenced(ctx, database):
        return ctx.resume_from


def refunded(engine):
    with engine.connect() as connection:
        return sorted(connection.scalars(select(refunds.c.order_id)))
