"""Keeping what may be a secret out of text that is shown or recorded."""

import re
from functools import lru_cache

from elasticpy.core.job.local_keys import is_local

MASK = "***"
_LONGEST_EXCERPT = 120
_LONGEST_SEARCHED = 2000
_WORDS = r"passw(?:or)?d|pwd|secret|token|credential|digest|signature|authorization|[a-z_-]key"
# Each runs to the end of the text if its quote never closes, as when `excerpt` has cut it off.
_QUOTES = (
    r'"(?:[^"\\]|\\.?)*+"?',
    r"'(?:[^'\\]|\\.?|'')*+'?",
    r'\\"(?:\\\\\\?.|[^"])*+"?',  # In JSON that is itself a JSON string.
)
_QUOTED = "|".join(_QUOTES)
# A shell's word goes on after its closing quote, as in 'it'"'"'s'.
_JOINED = r"'[^'\n]*'|\"[^\"\n]*\""
_IN_TEXT = (
    re.compile(r"(://[^\s/:@]{0,200}:)[^\s]{1,500}(?=@)"),
    re.compile(r"(?i)(\b(?:bearer|basic) +)[^\s'\",]+"),
    # Before the next, which could take the closing quote of a flag's value.
    re.compile(
        rf"(?is)(--[\w-]{{0,40}}(?:{_WORDS}) +)(?=\S)(?:'[^']*+'?|{_QUOTED})?(?:{_JOINED}|\S)*+"
    ),
    re.compile(
        rf"(?is)((?:{_WORDS})[\w-]{{0,40}}\\?[\"']? ?[=:] *)"
        rf"(?:(?:{_QUOTED})(?:{_JOINED}|[^\s,;&)\]}}])*+|[^\s,;&]+)"
    ),
)


def mask_text(text: str) -> str:
    for pattern in _IN_TEXT:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


# Most of a job's values are the defaults, which a worker with many jobs meets in each.
_mask_start = lru_cache(256)(mask_text)


def excerpt(key: str, value: str) -> str:
    """The start of a config value. It is masked before it is cut, lest half a secret pass."""
    text = MASK if is_local(key) else _mask_start(value[:_LONGEST_SEARCHED])
    whole = len(text) <= _LONGEST_EXCERPT and (text == MASK or len(value) <= _LONGEST_SEARCHED)
    return text if whole else f"{text[: _LONGEST_EXCERPT - 3]}..."
