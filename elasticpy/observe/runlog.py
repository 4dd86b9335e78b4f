"""Which run a log line belongs to, whichever logger it is written to."""

import inspect
import logging
import threading
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import cache, wraps
from types import FrameType
from typing import Any

from elasticpy.observe.transcripts import TRANSCRIPTS

OF_EVERY_RECORD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}

_run: ContextVar[Mapping[str, Any]] = ContextVar("elasticpy_run")
_lent: ContextVar[dict[str, Any]] = ContextVar("elasticpy_lent")
"""A copy of the run's fields for its threads. It is emptied at the end, as they may live on."""
discreet = ContextVar("elasticpy_discreet", default=False)
"""Set while we call a URL, which httpx would log whole, with any secret in it."""
_INHERITED = "_elasticpy_inherited"
_NOTHING: tuple[Mapping[str, Any], Mapping[str, Any]] = ({}, {})
_alone = False
_latest: Mapping[str, Any] = {}


def begin(fields: Mapping[str, Any]) -> None:
    """Lines from this context, and from the tasks that it starts, now carry `fields`."""
    global _latest
    install()
    _run.set(fields)
    _lent.set(dict(fields))
    # For a logger with processors of its own, which `install` cannot reach.
    for key, value in fields.items():
        _variable_of(key).set(value)
    if _alone:
        _latest = fields


@cache
def _variable_of(key: str) -> ContextVar[Any]:
    """structlog's own. To set it takes half the time that `bind_contextvars` does."""
    import structlog

    return Context().run(structlog.contextvars.bind_contextvars, **{key: None})[key].var


def end() -> None:
    """In the context that began: the threads that it started are no longer the run's."""
    _lent.get().clear()


def idle() -> None:
    """After an attempt that was `one_at_a_time`."""
    global _latest
    _latest = {}


def one_at_a_time() -> None:
    """This process makes one attempt at a time, so every thread's lines are that attempt's."""
    global _alone
    _alone = True


def fields_in(context: Context) -> Mapping[str, Any]:
    return context.get(_run) or {}


def install() -> None:
    """Puts `stamp` before the processors that structlog has now, and stamps `logging`'s records."""
    import structlog

    _stamp_records()
    _follow_threads()
    processors = structlog.get_config()["processors"]
    if stamp not in processors:
        if isinstance(processors, list):
            # In place, since loggers that structlog has cached hold this very list.
            processors.insert(0, stamp)
        else:
            structlog.configure(processors=[stamp, *processors])


def stamp(_: object, level: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """Every structlog event from inside a run passes here."""
    if run := _this_run():
        TRANSCRIPTS.note(run, level, line.get("event"), line)
    return _with_fields(line)


def _with_fields(line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    if run := _this_run() or _latest:
        for key, value in {**run, **_bound()}.items():
            if key not in line and key not in ("message", "asctime"):
                line[key] = value
    return line


def _inherited() -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """The fields of the run that this thread works for, and what that run had bound."""
    return getattr(threading.current_thread(), _INHERITED, _NOTHING)


def _this_run() -> Mapping[str, Any]:
    return _run.get(None) or dict(_inherited()[0])


def _bound() -> Mapping[str, Any]:
    import structlog

    inherited = {} if _run.get(None) else _inherited()[1]
    return {**inherited, **structlog.contextvars.get_contextvars()}


def _bequest() -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    lent = _lent.get(_inherited()[0])
    return (lent, _bound()) if lent else _NOTHING


@cache
def _follow_threads() -> None:
    """Only the log's fields pass on. A whole context would share the ORM's connections too."""
    from concurrent.futures import ThreadPoolExecutor

    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_thread(self: threading.Thread) -> None:
        # Our own threads serve every run, whichever of them came first.
        if not self.name.startswith("elasticpy-") and (bequest := _bequest())[0]:
            setattr(self, _INHERITED, bequest)
        start(self)

    @wraps(submit)
    def submit_call(self: Any, call: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        if type(self).__name__ == "InterpreterPoolExecutor":  # It pickles its calls.
            return submit(self, call, *args, **named)
        bequest = _bequest()

        def run() -> Any:
            # A pool's thread works for whoever submitted the call, not for whoever started it.
            setattr(threading.current_thread(), _INHERITED, bequest)
            return call(*args, **named)

        return submit(self, run)

    threading.Thread.start = start_thread  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_call  # type: ignore[method-assign]


def _is_structlog(frame: FrameType | None) -> bool:
    """Whether structlog is handing on to `logging` a line that has passed `stamp` already."""
    while frame and frame.f_globals.get("__name__") in (__name__, "logging"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("structlog.")


@cache
def _stamp_records() -> None:
    """A record factory will not do: `extra={"job": ...}` raises if the factory has set that key."""
    make = logging.Logger.makeRecord

    def make_record(self: logging.Logger, *args: Any, **named: Any) -> logging.LogRecord:
        record = make(self, *args, **named)
        if (
            TRANSCRIPTS.readers
            and (run := _this_run())
            and not discreet.get()
            and not _is_structlog(inspect.currentframe())
        ):
            # Arguments that do not fit the format are for the handlers to report.
            with suppress(Exception):
                own = {
                    key: value for key, value in vars(record).items() if key not in OF_EVERY_RECORD
                }
                own["exc_info"] = record.exc_info
                TRANSCRIPTS.note(run, record.levelname.lower(), record.getMessage(), own)
        # Outside a run too, so that a format may name it.
        _with_fields(vars(record)).setdefault("run_id", None)
        return record

    logging.Logger.makeRecord = make_record  # type: ignore[method-assign]
