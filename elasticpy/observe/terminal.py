"""A log record as one line that a person can follow."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from elasticpy.observe.stderr import is_terminal
from elasticpy.text.printable import printable
from elasticpy.text.stretches import format_stretch, stretches

_COLOURS = {"warning": "33", "error": "31", "critical": "31"}
_NOTABLE = ("leader.", "reshard.", "shards.", "config.", "worker.", "lease.")
# The start-up line names the instance; the rest is for machines.
_HIDDEN = frozenset(("timestamp", "level", "event", "job", "exception", "run_id", "token"))
_HIDDEN_OF_A_RUN = _HIDDEN | {"started", "lateness"}
_OF_SHARDS = ("shards", "gained", "released", "moved", "assignment")
_DEEPEST = 5


def render_line(level: str, fields: Mapping[str, Any]) -> str:
    event = text_of(fields["event"])
    stamp = fields["timestamp"].astimezone().strftime("%H:%M:%S")
    colour = _COLOURS.get(level) or ("1;36" if event.startswith(_NOTABLE) else "0")
    mark = "!" if level in _COLOURS else " "
    name = _paint(f"{mark}{_visible(event):<18}", colour)
    return f"{_paint(stamp, '2')} {name} {_details(event, fields)}".rstrip() + _traceback(fields)


def describe(fields: Mapping[str, Any]) -> str:
    """The line without time or colour, for a host's logging to dress."""
    event = text_of(fields.get("event"))  # structlog leaves out a message of None.
    return f"{_visible(event)} {_details(event, fields)}".rstrip() + _traceback(fields)


def text_of(value: object, show: Callable[[object], str] = str) -> str:
    """A value whose repr raises must not fail the run that logged it."""
    try:
        return show(value)
    except Exception:
        return object.__repr__(value)


def _shard_list(shards: Iterable[int]) -> str:
    """0-3,7 for 0, 1, 2, 3 and 7."""
    parts = [format_stretch(each) for each in stretches(shards)]
    return ",".join(parts[:12]) + (",..." if parts[12:] else "") or "none"


def _details(event: str, fields: Mapping[str, Any]) -> str:
    hidden = _HIDDEN_OF_A_RUN if event.startswith("run.") else _HIDDEN
    shown = {key: value for key, value in fields.items() if key not in hidden}
    if event != "worker.started":
        shown.pop("instance", None)
    if shown.get("attempt") in (0, 1):
        del shown["attempt"]
    words = [_visible(fields["job"])] if "job" in fields else []
    if "shard" in shown and "total" in shown:
        words.append(_visible(f"shard {shown.pop('shard')}/{shown.pop('total')}"))
    message = shown.pop("message", None)
    words += [
        f"{_visible(key)}={_value(key, value)}" for key, value in shown.items() if _says(value)
    ]
    return " ".join([*words, _visible(message)] if message else words)


def _says(value: object) -> bool:
    return not (value is None or (isinstance(value, str | list | dict) and not value))


def _value(key: str, value: Any, depth: int = 0) -> str:
    def inner(part: Any) -> str:
        return _value(key if key in _OF_SHARDS else "", part, depth + 1)

    if isinstance(value, list | dict) and depth > _DEEPEST:
        return "..."
    if isinstance(value, list) and key in _OF_SHARDS and all(type(item) is int for item in value):
        return _shard_list(value)
    if isinstance(value, list):
        return ",".join(map(inner, value[:12])) + (",..." if value[12:] else "")
    if isinstance(value, dict) and value.keys() == {"old", "new"}:
        return f"{inner(value['old'])} -> {inner(value['new'])}"
    if isinstance(value, dict):
        return "{" + "; ".join(f"{inner(k)}: {inner(v)}" for k, v in value.items()) + "}"
    if key in ("duration", "retry_in", "session_timeout", "grace") and isinstance(value, float):
        return f"{round(value, 3):g}s"
    text = "unset" if value is None else _visible(value)
    return f'"{text}"' if " " in text or not text else text


def _traceback(fields: Mapping[str, Any]) -> str:
    lines = text_of(fields.get("exception") or "").splitlines()
    return "".join(f"\n    {_visible(line)}" for line in lines)


def _visible(value: object) -> str:
    return printable(text_of(value), keep="\t")


def _paint(text: str, colour: str) -> str:
    plain = colour == "0" or os.environ.get("NO_COLOR") or not is_terminal()
    return text if plain else f"\x1b[{colour}m{text}\x1b[0m"
