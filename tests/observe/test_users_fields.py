"""What a handler logs is shown and kept as it was given, and never fails its run."""

import logging

import pytest

from elasticpy import App, HttpJob
from elasticpy.context import run_fields
from elasticpy.observe import logs
from elasticpy.observe.terminal import describe
from elasticpy.observe.transcripts import TRANSCRIPTS
from elasticpy.testing import run_shard


@pytest.fixture
def kept(monkeypatch):
    monkeypatch.setattr(TRANSCRIPTS, "readers", {"a history"})

    def kept(handler):
        app = App(timezone="UTC")
        app.job("job")(handler)
        return TRANSCRIPTS.take(run_fields(run_shard(app, "job").context))

    return kept


@pytest.mark.parametrize("console", [False, True])
def test_a_field_with_a_name_of_ours_stands_beside_it(monkeypatch, console):
    lines = []
    monkeypatch.setattr(logs, "_console", console)
    monkeypatch.setattr(logs._STDERR, "write", lines.append)
    logs._write("error", {"event": "paid", "timestamp": 17, "level": "gold"})
    shown = "timestamp_=17 level_=gold" if console else '"timestamp_":17,"level_":"gold"'
    assert shown in lines[0] and (console or '"level":"error"' in lines[0])


class Detached:
    """As an ORM's object is after its session has closed, if its repr reads a column."""

    def __repr__(self):
        raise RuntimeError("not bound to a session")


@pytest.mark.parametrize("console", [None, False, True], ids=["logging", "json", "console"])
@pytest.mark.parametrize(
    ("message", "order"),
    [(None, 7), (Detached(), 7), ("paid", Detached()), ("paid", [Detached()])],
    ids=["no message", "message", "field", "nested"],
)
def test_a_line_is_logged_though_a_part_of_it_has_no_text(
    monkeypatch, caplog, console, message, order
):
    lines = []
    monkeypatch.setattr(logs, "_console", console)
    monkeypatch.setattr(logs._STDERR, "write", lines.append)
    app = App(timezone="UTC")
    app.job("job")(lambda ctx: ctx.log.warning(message, order=order, buyer="bob"))
    assert run_shard(app, "job").outcome == "succeeded"
    (line,) = lines + caplog.messages
    assert "bob" in line


def test_only_shards_are_shown_as_ranges():
    line = describe({"event": "paid", "cents": [3, 1, 2], "started": "noon", "shards": [3, 1, 2]})
    assert line == "paid cents=3,1,2 started=noon shards=1-3"


def test_a_value_that_holds_itself_is_cut_short():
    loop = {}
    loop["self"] = loop
    assert "..." in describe({"event": "paid", "order": loop})


def test_the_history_keeps_every_field_and_traceback(kept):
    def handler(ctx):
        ctx.log.info("imported", filename="a.csv", name="bob")
        for log, error in ((ctx.log, KeyError), (logging.getLogger("shop"), ValueError)):
            try:
                raise error("row 7")
            except error:
                log.exception("failed")

    text = kept(handler)
    assert "imported filename='a.csv' name='bob'" in text
    assert "KeyError: 'row 7'" in text and "ValueError: row 7" in text


def test_the_history_does_not_keep_an_http_jobs_url(kept, service, caplog, no_proxy):
    caplog.set_level(logging.INFO)
    assert "hunter2" not in (kept(HttpJob(f"{service.url}/hook?token=hunter2")) or "")
