"""Where a log line goes: to the application's own logging if it has any, and else to stderr.

We never set structlog up, nor give the root logger a handler, since either would stand in the
way of the application's own set-up. Our commands only fill in for what is not set up.
"""

import inspect
import json
import logging
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple, cast

import msgspec
import structlog
from structlog.typing import FilteringBoundLogger

from elasticpy.observe import runlog
from elasticpy.observe.backlog import Backlog
from elasticpy.observe.stderr import Stderr, fill_closed_streams, is_terminal
from elasticpy.observe.terminal import describe, render_line, text_of
from elasticpy.observe.transcripts import TRANSCRIPTS

_Fields = MutableMapping[str, Any]
_JSON = msgspec.json.Encoder(enc_hook=repr)
_OURS = ("timestamp", "level")
"""A user's field of such a name gets an underscore after it."""
_LEVELS = ("debug", "debug", "info", "warning", "error", "critical")


class Settings(NamedTuple):
    """What a runner process is told of its worker's logging."""

    console: bool
    levels: dict[str, int]


_console: bool | None = None
"""None in a process that is not ours."""
_background = False
_to_worker: Callable[[object], bool] | None = None


def configure(log_format: str | None = None, *, background: bool = False) -> None:
    """For our own commands, which own the process. None picks by whether stderr is a terminal.

    With `background`, a reader that stalls holds up nobody who logs, once a worker has started.
    """
    global _console, _background
    fill_closed_streams()
    _background = background
    _console = log_format == "console" or (log_format is None and is_terminal())
    logging.lastResort = _LastResort()
    runlog.install()
    defaults = structlog.get_config()["processors"]
    if not structlog.is_configured() and _unless_configured not in defaults:
        defaults.insert(1, _unless_configured)


def settings() -> Settings:
    loggers = {**logging.root.manager.loggerDict, "": logging.root}
    levels = {name: level for name, each in loggers.items() if (level := getattr(each, "level", 0))}
    return Settings(bool(_console), levels)


def forward(to_worker: Callable[[object], bool], like: Settings) -> None:
    """In a runner: the worker gets `ctx.log`'s lines, and those that nothing here is set up for."""
    global _to_worker
    if _to_worker is None:
        configure("console" if like.console else "json")
        for name, level in like.levels.items():
            logging.getLogger(name).setLevel(level)
    _to_worker = to_worker


def replay(level: str, fields: _Fields, record: dict[str, Any] | None) -> None:
    """In the worker: logs a line that a runner forwarded."""
    event = fields.pop("event", "")
    TRANSCRIPTS.note(fields, level, event, fields)
    if record:
        del fields["logger"]
        made = {**fields, **record, "msg": event, "exc_text": fields.get("exception")}
        logging.getLogger(record["name"]).handle(logging.makeLogRecord(made))
    else:
        getattr(logger().bind(**fields), level)(event)


def flush() -> bool:
    """Whether the application's logging, which may be stuck, has taken all of our lines."""
    taken = _FOR_THE_APP.flush()
    _STDERR.backlog.flush()
    return taken


def logger() -> FilteringBoundLogger:
    """It runs the application's code, so the worker's loop logs through `later` instead."""
    if _is_ours():
        return _own()
    if structlog.is_configured():
        return _configured()
    return _standard()


def later(level: str, event: str, fields: dict[str, Any]) -> None:
    """Logs without waiting for the application's handlers and processors, or running them here."""
    if _is_ours():
        _write(level, {"event": event, **fields})
    elif not _FOR_THE_APP.started:
        _hand_over([(level, event, fields)])
    else:
        _FOR_THE_APP.put((level, event, fields), 100 * len(fields) + len(_render_json(fields)))


def start() -> None:
    """Starts the threads that write for a worker."""
    runlog.install()
    # No sooner: gevent breaks the import that patches, if there is a second thread.
    _FOR_THE_APP.start()
    if _background:
        _STDERR.backlog.start()


def _is_ours() -> bool:
    if _to_worker:
        return True
    # Not getLogger: `dictConfig` disables the loggers that exist by then.
    handlers = getattr(logging.root.manager.loggerDict.get("elasticpy"), "handlers", None)
    return _console is not None and not (structlog.is_configured() or handlers)


def _configured() -> FilteringBoundLogger:
    wrapper = structlog.get_config()["wrapper_class"]
    if inspect.iscoroutinefunction(getattr(wrapper, "info", None)):
        # Nobody awaits our lines, so they go through the class that AsyncBoundLogger wraps.
        wrapper = structlog.stdlib.BoundLogger
    lazy = structlog.wrap_logger(None, wrapper_class=wrapper, logger_factory_args=["elasticpy"])
    return cast(FilteringBoundLogger, lazy.bind())


@cache
def _own() -> FilteringBoundLogger:
    return _wrap(None, runlog.stamp, _take)


@cache
def _standard() -> FilteringBoundLogger:
    return _wrap(
        logging.getLogger("elasticpy"),
        # First, so that the history keeps a run's lines whatever the level of `logging` is.
        runlog.stamp,
        structlog.stdlib.filter_by_level,
        structlog.processors.format_exc_info,
        _as_record,
    )


def _wrap(target: object, *processors: Any) -> FilteringBoundLogger:
    everything = structlog.make_filtering_bound_logger(logging.DEBUG)
    return everything(target, processors, {})  # type: ignore[call-arg]


def _as_record(_: object, __: str, fields: _Fields) -> dict[str, Any]:
    extra = {key: value for key, value in fields.items() if key not in runlog.OF_EVERY_RECORD}
    return {"msg": describe(fields), "extra": extra}


def _unless_configured(log: object, level: str, fields: _Fields) -> _Fields:
    """Stands in structlog's default processors, which the application may go on to build upon."""
    if structlog.is_configured():
        return fields
    return _take(log, level, structlog.contextvars.merge_contextvars(log, level, fields))


def _take(_: object, level: str, fields: _Fields) -> _Fields:
    if level != "debug" or _to_worker:
        _write(level, fields)
    raise structlog.DropEvent


def _write(level: str, fields: _Fields, record: dict[str, Any] | None = None) -> None:
    if "exc_info" in fields:
        fields = structlog.processors.format_exc_info(None, level, fields)
    if _to_worker and _to_worker((level, json.loads(_render_json(fields)), record)):
        return
    if level != "debug":
        line = {"timestamp": datetime.now(UTC), "level": level, "event": None}
        line |= {f"{key}_" if key in _OURS else key: value for key, value in fields.items()}
        _STDERR.write(render_line(level, line) if _console else _render_json(line))


def _render_json(fields: _Fields) -> str:
    try:
        return _JSON.encode(fields).decode()
    except Exception:
        # A handler may log anything: a lone surrogate, tuples for keys, or a repr that raises.
        return _JSON.encode({_plain(key): _plain(value) for key, value in fields.items()}).decode()


def _plain(value: object) -> object:
    try:
        _JSON.encode(value)
    except Exception:
        return text_of(value, ascii)
    return value


class _LastResort(logging.Handler):
    """Keeps the records that no handler takes in our format. It never logs, which could recur."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {"event": record.getMessage(), "logger": record.name}
            for key, value in vars(record).items():
                if not (key in runlog.OF_EVERY_RECORD or key.startswith("_") or value is None):
                    fields.setdefault(key, value)
            failure = {"exc_info": record.exc_info} if record.exc_info else {}
            origin = ("name", "levelno", "levelname", "pathname", "lineno", "funcName", "process")
            _write(
                _LEVELS[min(record.levelno // 10, 5)],
                fields | failure,
                {key: getattr(record, key) for key in origin},
            )
        except Exception:
            self.handleError(record)


def _hand_over(lines: list[tuple[str, str, dict[str, Any]]]) -> None:
    for level, event, fields in lines:
        try:
            getattr(logger(), level)(event, **fields)
        except BaseException as error:
            with suppress(Exception):
                _write(level, {"event": event, **fields, "logging_failed": repr(error)})


_STDERR = Stderr(lambda count: _write("warning", {"event": "log.dropped", "lines": count}))
_FOR_THE_APP = Backlog(_hand_over, lambda count: later("warning", "log.dropped", {"lines": count}))
