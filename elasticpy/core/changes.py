"""Who changed what: one change, and the state of the job that the latest one left."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from elasticpy.core.job import definitions, document
from elasticpy.core.job.config import Keys, plain_spelling, restates_default
from elasticpy.core.job.masking import MASK, excerpt
from elasticpy.core.job.slips import KEYS
from elasticpy.errors import ConfigError

KEPT = 100
"""A job keeps at least this many of its latest requests and cancels, and as many other changes."""
ABOUT_RUNS = ("trigger", "backfill", "rerun", "cancel")
"""The kinds that a program may make by the thousand, and that must not push out the others."""
LONGEST_REASON = 500
LONGEST_NAME = 200

_MOST_LISTED = 12
_MOST_KEYS = 100
_LONGEST_KEY = 100
_OTHER_KEYS = "(other keys)"


class Change(Struct, frozen=True, omit_defaults=True):
    kind: str
    """Any text, since a later release may know more kinds."""
    at: int
    by: str = ""
    """Empty for a change that was made straight in the registry."""
    reason: str = ""
    detail: str = ""
    request: str = ""
    keys: dict[str, tuple[str | None, str | None]] = {}
    """An excerpt of each changed key's old and new value."""


class Baseline(Struct, frozen=True, omit_defaults=True):
    """The job as its record knows it. Whatever differs from this has yet to be recorded."""

    digests: dict[str, str] = {}
    """Of each key's value. Empty until the config has been seen."""
    values: dict[str, str] = {}
    """Excerpts."""
    broken_digest: str = ""
    """Of the config's text, while that is not YAML."""
    servers_off: tuple[str, ...] = ()
    pause: Change | None = None
    """What paused the job, for as long as it stays so."""

    @property
    def paused(self) -> bool:
        return self.values.get("disabled") == "true"


def after_config(old: Baseline, data: bytes, change: Change) -> tuple[Baseline, Change | None]:
    """Takes in the config's new text. Gives `change` with what it did, if it did anything."""
    try:
        keys = dict(_tracked(document.read_keys(document.decode(data))))
    except ConfigError:
        new = replace(old, broken_digest=definitions.fingerprint({"": data.hex()}))
        return new, None if new == old else replace(change, detail="the config is not valid YAML")
    values = {key: MASK if key == _OTHER_KEYS else excerpt(key, keys[key]) for key in keys}
    new = replace(old, digests=definitions.digests(keys), values=values, broken_digest="")
    changed = sorted(
        key
        for key in (old.digests.keys() | new.digests.keys() if old.digests else ())
        if old.digests.get(key) != new.digests.get(key)
        and not restates_default(key, old.values.get(key), values.get(key))
    )
    if changed == ["disabled"] and old.paused != new.paused and change.kind != "deploy":
        change = replace(change, kind="pause" if new.paused else "resume")
    elif changed:
        listed = {key: (old.values.get(key), values.get(key)) for key in changed[:_MOST_LISTED]}
        more = f"{len(changed)} keys in all" if len(changed) > _MOST_LISTED else ""
        change = replace(change, keys=listed, detail=change.detail or more)
    elif old.broken_digest:
        change = replace(change, detail="the config is valid YAML again")
    if new.paused != old.paused:
        new = replace(new, pause=replace(change, keys={}) if new.paused else None)
    return new, change if changed or old.broken_digest else None


def _tracked(keys: Keys) -> Iterator[tuple[str, str]]:
    """Each value in one spelling. The keys beyond the bounds count as one."""
    spelt = {key: plain_spelling(key, text) for key, text in keys.items() if text}
    ranked = sorted(spelt, key=lambda key: (key not in KEYS, key))
    for key in [key for key in ranked if len(key) <= _LONGEST_KEY][:_MOST_KEYS]:
        yield key, spelt.pop(key)
    if spelt:
        yield _OTHER_KEYS, definitions.fingerprint(spelt)


def with_servers(old: Baseline, off: Mapping[str, bool]) -> Baseline:
    now_off = {ip for ip in {*old.servers_off, *off} if off.get(ip, True)}
    return replace(old, servers_off=tuple(sorted(now_off)))


def check_words(text: object, what: str, longest: int) -> str:
    if not isinstance(text, str) or len(text) > longest:
        raise ConfigError(f"{what} is text of at most {longest} characters. Shorten it.")
    # A terminal in another encoding gives lone surrogates, which JSON cannot hold.
    return text.encode(errors="replace").decode().strip()
