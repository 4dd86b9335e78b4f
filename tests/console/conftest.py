import uuid
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from elasticpy import App, Worker
from elasticpy.admin import Admin
from tests.support.console import Console, chromium
from tests.support.waiting import wait_until

MARKUP = '"><img src=x onerror=document.title=1>{{7*7}}'


def shop_app(calls):
    """A job for each test that changes one, so that they can share the workers."""
    app = App(timezone="Asia/Shanghai")

    def note(ctx):
        calls.append((ctx.job, ctx.shard, ctx.parameter))

    def fail(ctx):
        raise KeyError(f"no warehouse {MARKUP}")

    app.job("ticking", every=0.5, shards=4, description="Closes unpaid orders")(note)
    for name in ("triggered", "edited", "contested", "broken", "guarded"):
        app.job(name, cron="0 0 10 1 1 ?", shards=3)(note)
    app.job("paused", every=0.5, shards=2)(note)
    app.job("large", shards=200)(note)
    app.job("hanging", shards=2)(lambda ctx: ctx.sleep(600))
    app.job("mended", every=0.5)(lambda ctx: ("mend",) in calls or 1 / 0)
    app.job("failing", every=0.5)(fail)
    options = {"description": MARKUP, "shard_parameters": {0: MARKUP}, "parameter": MARKUP}
    app.job(f"订单 ?#%41\\ {MARKUP}", **options)(fail)
    return app


def is_shared(job):
    owners = {shard.owner for shard in job.shards} - {None}
    return len(job.instances) == 2 and job.total > 0 and len(owners) == min(job.total, 2)


@pytest.fixture(scope="module")
def shop(zookeeper, tmp_path_factory):
    """Two workers that keep a history, and a console of them."""
    calls, namespace = [], f"test-{uuid.uuid4().hex[:12]}"
    history = f"sqlite:///{tmp_path_factory.mktemp('console') / 'history.db'}"
    place = {"zk": zookeeper.hosts, "namespace": namespace, "history": history, "grace": 1}
    with (
        Worker(shop_app(calls), advertise="127.0.0.2", **place),
        Worker(shop_app(calls), advertise="127.0.0.3", **place),
        Admin(zookeeper.hosts, namespace=namespace) as admin,
        Console(zookeeper.hosts, namespace, "--history", history) as console,
    ):
        wait_until(lambda: sum(map(is_shared, admin.statuses())) == 12, "the jobs to be shared")
        yield SimpleNamespace(
            calls=calls,
            admin=admin,
            console=console,
            url=console.url,
            place=(zookeeper.hosts, namespace),
            markup=MARKUP,
        )


# Not for the session: Playwright keeps an event loop running in the thread of later tests.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a breach of the page's policy, or a call elsewhere."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda asked: "127.0.0.1:" in asked.url or faults.append(asked.url))
        yield page
    assert faults == []
