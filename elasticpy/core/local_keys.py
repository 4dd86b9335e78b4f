"""Keys that choose code or hold secrets: never stored by us, and never obeyed if stored."""

import re

_FAMILIES = ("script.", "http.", "email.", "webhook.", "slack.", "dingtalk.", "wechat.", "wecom.")
_SECRET = re.compile(
    r"passw(or)?d|pwd|secret|token|credential|digest|webhook|(api|access|private).?key"
)


def is_local(key: str) -> bool:
    """`key` is a stored key such as `props.http.uri`, or the bare name of a prop."""
    name = key.removeprefix("props.").lower()
    return name.startswith(_FAMILIES) or name == "elasticpy.isolation" or bool(_SECRET.search(name))
