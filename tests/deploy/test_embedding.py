"""The recipes are taken from the manual itself."""

import re
import sys

import psutil
from sqlalchemy import create_engine, make_url, text

from elasticpy import Admin
from tests.deploy.files import ROOT, check
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until


def write_recipes(folder, *names):
    manual = (ROOT / "docs/deployment.md").read_text()
    recipes = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", manual, re.DOTALL))
    for name in names:
        (folder / name).write_text(recipes[name])


def instances(admin, job):
    return admin.status(job).instances if job in admin.jobs() else ()


ASYNC_JOBS = """
import asyncio, pathlib, threading
from elasticpy import App

app = App()

@app.job("slow", every="200ms")
async def slow(ctx):
    pathlib.Path("thread").write_text(threading.current_thread().name)
    while not pathlib.Path("finish").exists():
        await asyncio.sleep(0.02)
    pathlib.Path("finished").touch()
"""


def test_fastapi_runs_jobs_off_its_own_loop_and_drains_them_when_it_stops(
    launch, zookeeper, zk, tmp_path, namespace
):
    write_recipes(tmp_path, "main.py")
    (tmp_path / "jobs.py").write_text(ASYNC_JOBS)
    command = [sys.executable, "-m", "uvicorn", "main:api", "--port", reserve_port()]
    server = launch("uvicorn", command, {"ELASTICPY_ZK": f"{zookeeper.hosts}/{namespace}"})
    wait_until(lambda: (tmp_path / "thread").exists() and (tmp_path / "thread").read_text())
    assert (tmp_path / "thread").read_text() != "MainThread"

    psutil.Process(server.pid).terminate()
    wait_until(lambda: not zk.get_children(f"/{namespace}/elasticpy/slow/instances"), "the drain")
    (tmp_path / "finish").touch()
    wait_until(lambda: not server.running, "uvicorn to stop")
    assert (tmp_path / "finished").exists()
    assert "Application shutdown complete" in (tmp_path / "uvicorn.log").read_text()


def test_django_under_a_preforking_server_runs_in_each_child_and_leaves_no_connection_open(
    launch, zookeeper, tmp_path, namespace, postgres_url
):
    write_recipes(tmp_path, "jobs.py", "gunicorn.conf.py")
    url = make_url(postgres_url)
    database = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
    database |= {"ENGINE": "django.db.backends.postgresql", "OPTIONS": {"application_name": "dj"}}
    (tmp_path / "settings.py").write_text(
        f"DATABASES = {{'default': {database}}}\n"
        "SECRET_KEY = 'test'\nINSTALLED_APPS = ['django.contrib.sessions']\n"
    )
    hosts = f"{zookeeper.hosts}/{namespace}"
    env = {"DJANGO_SETTINGS_MODULE": "settings", "ELASTICPY_ZK": hosts, "HOME": str(tmp_path)}
    check(sys.executable, "-m", "django", "migrate", cwd=tmp_path, env=env)
    engine = create_engine(postgres_url, isolation_level="AUTOCOMMIT")
    site = "django.core.wsgi:get_wsgi_application()"
    flags = ["--preload", "--workers=2", f"--bind=127.0.0.1:{reserve_port()}"]
    server = launch("gunicorn", [sys.executable, "-m", "gunicorn", *flags, site], env)

    with Admin(hosts) as admin, engine.connect() as sql:
        sql.execute(text("insert into django_session values ('old', '', '2000-01-01')"))
        members = wait_until(lambda: len(found := instances(admin, "dropSessions")) == 2 and found)
        pids = {int(re.search(r"@-@(\d+)", str(member))[1]) for member in members}
        assert pids == {child.pid for child in psutil.Process(server.pid).children()}
        wait_until(lambda: admin.status("dropSessions").shards, "the first plan")
        admin.trigger("dropSessions")
        wait_until(lambda: not sql.scalar(text("select count(*) from django_session")), "the run")
        held = text("select count(*) from pg_stat_activity where application_name = 'dj'")
        wait_until(lambda: not sql.scalar(held), "the handler's connection to close")
        server.stop()
        assert not instances(admin, "dropSessions")
    engine.dispose()
