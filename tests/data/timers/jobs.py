"""Timers jobs for worker processes, on the database that TIMERS_URL names."""

import os
import time
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from elasticpy import App
from elasticpy.data import Timers
from tests.data.timers.endless import ENDLESS

engine = sa.create_engine(os.environ["TIMERS_URL"])
app = App(timezone="UTC")


def take_effect(timer, tx):
    values = {"what": f"{timer.key}:{timer.payload}"}
    tx.execute(sa.text("INSERT INTO effects VALUES (:what)"), values)


@app.timers(Timers("isolated", engine), isolation="process", retry_backoff="10ms")
def isolated(ctx, timer, tx):
    take_effect(timer, tx)
    if timer.key == "deadly":
        os._exit(0)  # The status that looks like a success.


@app.timers(Timers("patient", engine))
def patient(ctx, timer, tx):
    ctx.log.info("patient.began")
    ctx.sleep(600)


app.timers(Timers("forgetful", engine), retry_backoff="1ms")(isolated)


@app.timers(Timers("storm", engine), shards=4, idle=2, retries=0, retry_backoff="100ms")
def storm(ctx, timer, tx):
    if timer.due.timestamp() > time.time():
        raise AssertionError("it ran early")
    take_effect(timer, tx)
    # Long enough that a fault usually meets an open transaction.
    time.sleep(0.03)


HANGS = {"isolation": "process", "timeout": "1s", "retries": 1, "retry_backoff": "10ms"}


@app.timers(Timers("hanging", engine), **HANGS)
def hanging(ctx, timer, tx):
    with engine.begin() as apart:
        take_effect(timer, apart)
    if timer.key == "slow":
        time.sleep(60)


if url := os.environ.get("ASYNC_TIMERS_URL"):

    @app.timers(Timers("awaiting", create_async_engine(url, poolclass=sa.NullPool)), **HANGS)
    async def awaiting(ctx, timer, tx):
        hanging(ctx, timer, tx)


@app.timers(Timers("querying", engine), isolation="process", timeout="2s", retries=0)
def queries(ctx, timer, tx):
    tx.execute(sa.text("UPDATE stock SET sold = sold + 1"))
    if timer.key == "slow":
        Timers(ctx.job, engine).set(timer.key, after="1h", tx=tx)
        tx.execute(sa.text(ENDLESS[engine.dialect.name]))


app.timers(Timers("queryingInThread", engine), timeout="2s", retries=0)(queries)


@app.timers(Timers("stalling", engine), isolation="process", retries=0, retry_backoff="10ms")
def stalls_once(ctx, timer, tx):
    tx.execute(sa.text("UPDATE stock SET sold = sold + 1"))
    if not (runner := Path("runner")).exists():
        runner.write_text(str(os.getpid()))
        tx.execute(sa.text(ENDLESS[engine.dialect.name]))


app.timers(Timers("stallingInThread", engine), retries=0, retry_backoff="10ms")(stalls_once)
app.timers(Timers("stallingTooLong", engine), timeout="2s", retry_backoff="10ms")(stalls_once)


@app.timers(Timers("crashing", engine), shards=2, retry_backoff="1ms")
def crashing(ctx, timer, tx):
    """The deadly ones wait for the healthy one to start, and that waits for them."""
    Path(f"{timer.payload}-{ctx.instance}").touch()
    other = Path(f"{'deadly' if timer.payload == 'fine' else 'fine'}-{ctx.instance}")
    patience = time.monotonic() + 2
    while not other.exists() and time.monotonic() < patience:
        time.sleep(0.01)
    if timer.payload == "deadly":
        os._exit(1)
    if other.exists():
        time.sleep(60)
    take_effect(timer, tx)


app.timers(Timers("bystanding", engine), isolation="process", retry_backoff="1ms")(crashing)


far = sa.create_engine(engine.url, poolclass=sa.NullPool)
sa.event.listen(far, "connect", lambda *_: time.sleep(3))


def unhurried(ctx, timer, tx):
    time.sleep(3.1)
    take_effect(timer, tx)


app.timers(Timers("far", far), timeout="6s", retries=0, isolation="process")(unhurried)
app.timers(Timers("farInThread", far), timeout="6s", retries=0)(unhurried)


crowded = sa.create_engine(engine.url)


@sa.event.listens_for(crowded, "before_cursor_execute")
def queue(connection, cursor, sql, values, *_):
    if "lock1" in values:  # The first statement of a handler's transaction, on PostgreSQL.
        Path("queued").touch()
        time.sleep(600)


app.timers(Timers("crowded", crowded), timeout="2s", isolation="process")(isolated)
