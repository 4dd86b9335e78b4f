"""Stands in for a shop: it makes the tables, then places sample orders that nobody pays."""

import os
import signal
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import create_engine

from elasticpy.examples.shop import add_orders, metadata

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
engine = create_engine(os.environ["ELASTICPY_EXAMPLE_DATABASE"], pool_pre_ping=True)
metadata.create_all(engine)
Path(tempfile.gettempdir(), "shop-is-open").touch()
while True:
    with engine.begin() as tx:
        add_orders(tx, 12, at=datetime.now(UTC))
    time.sleep(5)
