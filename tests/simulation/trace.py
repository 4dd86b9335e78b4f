"""A history as lines to read."""

import re

from tests.simulation.world import EPOCH

_PLAN_NOISE = re.compile(r'"config":"(\\.|[^"\\])*",|"definition":\{[^}]*\},')


def lines(history):
    for entry in history:
        rest = {key: value for key, value in entry.items() if key not in ("at", "kind", "who")}
        if entry["kind"] == "commit":
            late = " LATE" if entry["late"] else ""
            changes = (f"\n{'':24}{_change(*change)}" for change in entry["changes"])
            text = f"zxid {entry['zxid']}{late}{''.join(changes)}"
        elif entry["kind"] == "event":
            fields = entry["fields"].items()
            shown = (
                f"{key}={value}"
                for key, value in fields
                if value is not None and key not in ("job", "instance", "run_id")
            )
            text = f"{entry['name']} {' '.join(shown)}"
        else:
            text = " ".join(f"{key}={value}" for key, value in rest.items() if key != "nodes")
        yield _relative(f"{entry['at']:8.3f} {entry.get('who') or '':8} {entry['kind']}: {text}")


def _change(path, data):
    path = path.removeprefix("/sim/job/")
    if data is None:
        return f"- {path}"
    return f"= {path} " + _PLAN_NOISE.sub("", data.decode()).replace("\n", "; ").replace('"', "")


def _relative(text):
    """Instants become seconds since the start."""
    return re.sub(r"\b1[78]\d{11}\b", lambda match: f"{int(match[0]) / 1000 - EPOCH:.3f}", text)
