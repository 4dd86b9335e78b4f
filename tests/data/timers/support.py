from concurrent.futures import ThreadPoolExecutor

import pytest

from elasticpy import App

everywhere = pytest.mark.parametrize(
    "database_url", ["sqlite", "postgres", "mariadb", "mysql"], indirect=True
)
on_servers = pytest.mark.parametrize(
    "database_url", ["postgres", "mariadb", "mysql"], indirect=True
)


def app_of(timers, handler, **options):
    app = App()
    app.timers(timers, **options)(handler)
    return app


def elsewhere(call, *args, **named):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *args, **named).result()
