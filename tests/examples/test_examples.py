import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from elasticpy import Fail
from elasticpy.app import catalog_of
from elasticpy.examples import app, services, shop
from elasticpy.host import state_folder
from elasticpy.testing import run_fire, run_pipeline, run_shard

NOW = datetime(2030, 1, 31, 10, tzinfo=UTC)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def named(engine, database_url, monkeypatch):
    shop.metadata.create_all(engine)
    monkeypatch.setenv("ELASTICPY_EXAMPLE_DATABASE", database_url)
    return engine


def rows(engine, *columns):
    with engine.connect() as connection:
        return sorted(connection.execute(sa.select(*columns)).all())


def samples():
    return sa.create_engine(f"sqlite:///{state_folder() / 'sample-shop.db'}")


def test_close_unpaid_closes_its_overdue_orders_once(named):
    shop.add_orders(named, 10, at=NOW)
    shop.add_orders(named, 3, at=NOW, paid=True)
    shop.add_orders(named, 3, at=NOW + timedelta(minutes=1))
    run_shard(app, "closeUnpaid", 0, at=NOW)
    assert rows(named, shop.closings.c.order_id) == [(0,), (3,), (6,), (9,)]
    assert not shop.audit(named, at=NOW).passed
    for total in (3, 2):
        run_fire(app, "closeUnpaid", at=NOW, total=total)
    assert shop.audit(named, at=NOW) == shop.Audit(due=10, closed=10, closed_twice=0, wrong_shard=0)
    assert len(rows(named, shop.closings)) == 10


@on_sqlite
def test_the_audit_sees_an_order_that_is_closed_twice(named):
    shop.add_orders(named, 450, at=NOW)
    run_fire(app, "closeUnpaid", at=NOW, total=1)
    assert shop.audit(named, at=NOW).passed
    with named.begin() as tx:
        tx.execute(sa.update(shop.orders).filter_by(id=4).values(status="unpaid"))
    run_fire(app, "closeUnpaid", at=NOW)
    found = shop.audit(named, at=NOW)
    assert (found.closed_twice, found.passed) == (1, False)


@pytest.mark.slow
def test_workers_that_start_together_make_the_samples_once_and_later_fires_get_more():
    command = [sys.executable, "-m", "elasticpy", "run", "closeUnpaid", "--at", NOW.isoformat()]
    workers = [
        subprocess.Popen([*command, "--shard", f"{shard}/3"], stderr=-1, text=True)
        for shard in range(3)
    ]
    assert all("sample orders" in worker.communicate()[1] for worker in workers)
    assert shop.audit(samples(), at=NOW) == shop.Audit(12, 12, 0, 0)
    later = NOW + timedelta(seconds=5)
    run_fire(app, "closeUnpaid", at=later)
    assert shop.audit(samples(), at=later) == shop.Audit(24, 24, 0, 0)


def test_every_example_runs_with_nothing_set_up():
    for job in catalog_of(app).jobs:
        run_pipeline(app, job, at=NOW)
    assert sum(count for (count,) in rows(samples(), shop.ledger.c.orders)) == 23


def test_a_database_that_the_user_named_is_never_created_or_seeded(tmp_path, monkeypatch):
    file = tmp_path / "mine.db"
    monkeypatch.setenv("ELASTICPY_EXAMPLE_DATABASE", f"sqlite:///{file}")
    with pytest.raises(Fail, match="no file"):
        run_shard(app, "closeUnpaid")
    file.touch(exist_ok=False)
    with pytest.raises(Fail, match="no table 'orders'"):
        run_shard(app, "closeUnpaid")
    assert file.stat().st_size == 0


@on_sqlite
def test_sync_logistics_leaves_a_locked_order_alone(named):
    shop.add_orders(named, 6, at=NOW, paid=True)
    with services.locks().acquire("order:2"):
        run_fire(app, "syncLogistics", at=NOW)
    synced = rows(named, shop.orders.c.id, shop.orders.c.delivery)
    assert [order_id for order_id, delivery in synced if delivery is None] == [2]


@on_sqlite
def test_sync_inventory_retries_a_warehouse_that_does_not_answer(named):
    fires = [run_fire(app, "syncInventory", at=NOW + timedelta(minutes=n)) for n in range(10)]
    assert {run.context.attempt for fire in fires for run in fire} == {1, 2}
    assert len(rows(named, shop.stock)) == 9


def test_the_daily_jobs_take_each_of_yesterdays_paid_orders_once(named, monkeypatch):
    midnight = NOW.replace(hour=0)
    for seconds in (-86_401, -86_400, -64_800, -30_000, -1, 0):
        shop.add_orders(named, 1, at=midnight + timedelta(seconds=seconds), paid=True)
    shop.add_orders(named, 1, at=midnight - timedelta(hours=1))
    for run in run_fire(app, "dailyReconciliation", at=NOW):
        run.resume()
    assert rows(named, shop.ledger.c.orders) == [(1,)] * 4
    monkeypatch.setattr(services, "accounting", {})
    for total in (3, 2):
        run_fire(app, "sendOrders", at=NOW, total=total)
    assert sorted(order["id"] for order in services.accounting.values()) == [1, 2, 3, 4]


@on_sqlite
def test_the_daily_report_adds_up_every_part_of_yesterday(named):
    for hour in (1, 7, 13, 23, 25):
        shop.add_orders(named, 3, at=NOW.replace(day=30, hour=0) + timedelta(hours=hour))
    runs = run_pipeline(app, "countOrders", at=NOW)
    assert [run.result["orders"] for run in runs["countOrders"]] == [3, 3, 3, 3]
    assert runs["dailyReport"][0].result["orders"] == 12


def test_a_second_fire_on_one_day_books_nothing_more(named):
    shop.add_orders(named, 10, at=NOW - timedelta(days=1), paid=True)
    for hours in (0, 1):
        run_fire(app, "dailyReconciliation", at=NOW + timedelta(hours=hours))
    assert sum(count for (count,) in rows(named, shop.ledger.c.orders)) == 10


def test_a_day_is_booked_once_though_the_total_changes(named):
    shop.add_orders(named, 10, at=NOW - timedelta(days=1), paid=True)
    run_shard(app, "dailyReconciliation", 0, total=4, at=NOW)
    with pytest.raises(Fail, match="partly booked in 4 shards"):
        run_fire(app, "dailyReconciliation", total=2, at=NOW + timedelta(hours=1))
    for hours, total in ((2, 4), (3, 2)):
        run_fire(app, "dailyReconciliation", total=total, at=NOW + timedelta(hours=hours))
    assert sum(count for (count,) in rows(named, shop.ledger.c.orders)) == 10


def test_the_samples_forget_old_closed_orders():
    for hours in (0, 7):
        run_fire(app, "closeUnpaid", at=NOW + timedelta(hours=hours))
    assert len(rows(samples(), shop.orders.c.id)) == len(rows(samples(), shop.closings)) == 12
