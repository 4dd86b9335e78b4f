"""A job's config: what its stored keys mean, and which values are valid."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, cast, get_args

from msgspec import Struct

from elasticpy.core.time.durations import parse_duration
from elasticpy.core.time.schedule import parse_schedule
from elasticpy.errors import ConfigError, did_you_mean

MAX_SHARDS = 10_000
MAX_UPSTREAMS = 16
SKEW_TOLERANCE = 5000
# A huge maxTimeDiffSeconds is a way to turn the check off, and must not have years put in doubt.
_MOST_SKEW_MARGIN = 3_600_000

CatchUp = Literal["latest", "all", "none"]

Keys = Mapping[str, str]
"""Config as text under ElasticJob's keys. What stands under `props` is `props.<name>`."""

KEY_OF_OPTION = {
    "cron": "cron",
    "every": "props.elasticpy.every",
    "delay": "props.elasticpy.delay",
    "after": "props.elasticpy.after",
    "timezone": "timeZone",
    "shards": "shardingTotalCount",
    "shard_parameters": "shardingItemParameters",
    "parameter": "jobParameter",
    "strategy": "jobShardingStrategyType",
    "failover": "failover",
    "misfire": "misfire",
    "disabled": "disabled",
    "overwrite": "overwrite",
    "description": "description",
    "catch_up": "props.elasticpy.catch_up",
    "catch_up_window": "props.elasticpy.catch_up_window",
    "timeout": "props.elasticpy.timeout",
    "retries": "props.elasticpy.retries",
    "retry_backoff": "props.elasticpy.retry_backoff",
    "max_parallel": "props.elasticpy.max_parallel",
    "streaming": "props.streaming.process",
}

_SCHEDULE_OPTIONS = ("cron", "every", "delay", "after")
SCHEDULE_KEYS = tuple(KEY_OF_OPTION[option] for option in _SCHEDULE_OPTIONS)
"""A job has at most one of these."""

# ElasticJob's tools read a missing key as false or 0, so every config that we create has these.
BASE_KEYS = {
    "description": "",
    "disabled": "false",
    "failover": "false",
    "jobParameter": "",
    "maxTimeDiffSeconds": "-1",
    "misfire": "true",
    "monitorExecution": "true",
    "overwrite": "false",
    "reconcileIntervalMinutes": "10",
    "shardingItemParameters": "",
    "shardingTotalCount": "1",
    "staticSharding": "false",
}
BOOLEAN_KEYS = frozenset(key for key, text in BASE_KEYS.items() if text in ("true", "false"))
INTEGER_KEYS = frozenset({"shardingTotalCount", "maxTimeDiffSeconds", "reconcileIntervalMinutes"})

_MOST_PARALLEL = 1000
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class JobConfig(Struct, frozen=True, kw_only=True):
    """Valid config. Durations are in milliseconds."""

    cron: str | None
    every: int | None
    timezone: str | None
    total: int
    shard_parameters: str
    parameter: str
    strategy: str
    failover: bool
    misfire: bool
    disabled: bool
    overwrite: bool
    description: str
    catch_up: CatchUp
    catch_up_window: int | None
    timeout: int | None
    retries: int
    retry_backoff: int
    streaming: bool
    skew_tolerance: int
    delay: int | None = None
    after: tuple[str, ...] = ()
    max_parallel: int | None = None

    @property
    def skew_margin(self) -> int:
        """How far ahead of the registry's clock a worker is taken to have been, at most."""
        return min(max(self.skew_tolerance, SKEW_TOLERANCE), _MOST_SKEW_MARGIN)


def parse_config(keys: Keys) -> JobConfig:
    """Validates all but the strategy's name, which only the workers can judge."""
    _check_our_props(keys)
    read = _Reader(keys)
    total = _total(read)
    shard_parameters = keys.get("shardingItemParameters", "")
    parse_shard_parameters(shard_parameters)
    cron, every, zone = read.text("cron"), read.duration("every"), read.text("timezone")
    _check_one_schedule(read)
    after = _upstreams(read.text("after"), keys.get("jobName"))
    max_parallel = _max_parallel(read)
    # A cron with H is valid under every name or under none.
    parse_schedule(cron, every, zone or "UTC", "any job")
    catch_up = _catch_up(read, "all" if after else "latest")
    if (retries := read.integer("retries", 0)) < 0:
        raise ConfigError(f"{_title('retries')} is {retries}. Give 0 or more.")
    backoff = read.duration("retry_backoff", may_be_zero=True)
    # Those that change nothing here must be valid too, since ElasticJob's tools read them.
    for key in BOOLEAN_KEYS:
        read.boolean(key, False)
    read.integer("reconcileIntervalMinutes", 0)
    tolerance = read.integer("maxTimeDiffSeconds", -1) * 1000
    return JobConfig(
        cron=cron,
        every=every,
        timezone=zone,
        total=total,
        shard_parameters=shard_parameters,
        parameter=keys.get("jobParameter", ""),
        strategy=read.text("strategy") or "AVG_ALLOCATION",
        failover=read.boolean("failover", False),
        misfire=read.boolean("misfire", True),
        disabled=read.boolean("disabled", False),
        overwrite=read.boolean("overwrite", False),
        description=keys.get("description", ""),
        catch_up=catch_up,
        catch_up_window=read.duration("catch_up_window"),
        timeout=read.duration("timeout"),
        retries=retries,
        retry_backoff=1000 if backoff is None else backoff,
        streaming=read.boolean("streaming", False),
        skew_tolerance=tolerance if tolerance > 0 else SKEW_TOLERANCE,
        delay=read.duration("delay"),
        after=after,
        max_parallel=max_parallel,
    )


def _total(read: "_Reader") -> int:
    if not 1 <= (total := read.integer("shards", None)) <= MAX_SHARDS:
        raise ConfigError(f"{_title('shards')} is {total}. Give a total from 1 to {MAX_SHARDS:,}.")
    return total


def _check_one_schedule(read: "_Reader") -> None:
    given = [_title(option) for option in _SCHEDULE_OPTIONS if read.text(option)]
    if len(given) > 1:
        raise ConfigError(f"Both {given[0]} and {given[1]} are set. Keep one, and empty the other.")


def _max_parallel(read: "_Reader") -> int | None:
    if not read.text("max_parallel"):
        return None
    if not 1 <= (most := read.integer("max_parallel", None)) <= _MOST_PARALLEL:
        raise ConfigError(
            f"{_title('max_parallel')} is {most}. Give 1 to {_MOST_PARALLEL:,}, or leave it out."
        )
    return most


def _catch_up(read: "_Reader", default: CatchUp) -> CatchUp:
    if (text := (read.text("catch_up") or default).lower()) not in get_args(CatchUp):
        raise ConfigError(f"{_title('catch_up')} is {text!r}. Use latest, all or none.")
    return cast(CatchUp, text)


def _upstreams(text: str | None, job: str | None) -> tuple[str, ...]:
    names = (
        tuple(dict.fromkeys(check_name(name.strip()) for name in text.split(","))) if text else ()
    )
    if job in names:
        raise ConfigError(
            f"{_title('after')} names the job itself. For a pause between fires, use delay."
        )
    if len(names) > MAX_UPSTREAMS:
        raise ConfigError(
            f"{_title('after')} names {len(names)} jobs. Give at most {MAX_UPSTREAMS}."
        )
    return names


def as_boolean(text: str) -> bool | str:
    """Text that is no boolean stays text."""
    return _BOOLEANS.get(text.strip().lower(), text)


def restates_default(key: str, old: str | None, new: str | None) -> bool:
    """Whether one side leaves the key out, and the other spells out what that means."""
    if key not in BASE_KEYS or key == "shardingTotalCount" or (old and new):
        return False
    return typed_value(key, old or new or "") == typed_value(key, BASE_KEYS[key])


def typed_value(key: str, text: str) -> str | int | bool:
    """The value as ElasticJob types it. Text that does not fit its type stays text."""
    if key in BOOLEAN_KEYS:
        return as_boolean(text)
    return int(text) if key in INTEGER_KEYS and _INTEGER.fullmatch(text.strip()) else text


def plain_spelling(key: str, text: str) -> str:
    """One spelling for each value: `true` for `Yes`, and `10` for `010`."""
    value = typed_value(key, text)
    return value if isinstance(value, str) else str(value).lower()


@lru_cache(maxsize=256)
def parse_shard_parameters(text: str) -> Mapping[int, str]:
    parameters: dict[int, str] = {}
    for pair in filter(str.strip, text.split(",")):
        shard, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or not re.fullmatch("[0-9]{1,9}", shard):
            raise ConfigError(
                f"{_title('shard_parameters')} has {pair.strip()!r} where SHARD=VALUE belongs. "
                "Write '0=Beijing,1=Shanghai'; a value cannot hold a comma."
            )
        if int(shard) in parameters:
            raise ConfigError(f"{_title('shard_parameters')} names shard {shard} twice. Keep one.")
        parameters[int(shard)] = value
    return parameters


def spare_parameter(config: JobConfig) -> str | None:
    """Says so if a parameter is beyond the total, as ElasticJob's console leaves them."""
    highest = max(parse_shard_parameters(config.shard_parameters), default=0)
    if highest < config.total:
        return None
    return (
        f"{_title('shard_parameters')} names shard {highest}, but a total of {config.total} has "
        f"shards 0 to {config.total - 1}, so it is never used. Remove it, or raise the total."
    )


def check_name(name: object, what: str = "job name") -> str:
    """A job's or a namespace's name becomes one step of a ZooKeeper path."""
    if not isinstance(name, str) or name.strip() != name or name in ("", ".", ".."):
        raise ConfigError(f"{name!r} cannot be a {what}. Give text with no space at either end.")
    if "://" in name:  # It is not repeated, since it may hold a password.
        raise ConfigError(f"The {what} is a URL. Give a registry's address with --registry.")
    if len(name) > 200:
        raise ConfigError(f"The {what} {name[:40]!r}... is too long. Keep to 200 characters.")
    for char in name:
        # ZooKeeper refuses these in a path; it sees an emoji as a pair of surrogates.
        if char == "/" or char >= "\ufff0" or unicodedata.category(char) in ("Cc", "Cs", "Co"):
            raise ConfigError(
                f"The {what} {name!r} holds {char!r}, which cannot be part of a ZooKeeper "
                "node's name. Use '-', '_' or '.' instead."
            )
    return name


def check_strategy(name: str, known: Iterable[str]) -> None:
    names = sorted(known)
    if name not in names:
        raise ConfigError(
            f"The strategy {name!r} is unknown.{did_you_mean(name, names)} Use one of "
            f"{', '.join(names)}, or add yours with @app.strategy above the job."
        )


def _check_our_props(keys: Keys) -> None:
    """Nobody else writes `elasticpy.*`, but a newer release may: only a near miss is refused."""
    ours = [key.rpartition(".")[2] for key in KEY_OF_OPTION.values() if ".elasticpy." in key]
    for key in keys:
        name = key.removeprefix("props.elasticpy.")
        if name != key and name not in ours:
            squeezed = re.sub("[-_]", "", name).lower()
            for real in ours:
                if squeezed == real.replace("_", ""):
                    raise ConfigError(f"{key} is misspelt. Write props.elasticpy.{real}.")


def _title(option: str) -> str:
    key = KEY_OF_OPTION.get(option, option)
    return option if key.rpartition(".")[2] == option else f"{key} ({option})"


class _Reader:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def text(self, option: str) -> str | None:
        return self._keys.get(KEY_OF_OPTION.get(option, option), "").strip() or None

    def integer(self, option: str, default: int | None) -> int:
        text = self.text(option)
        if text is None and default is not None:
            return default
        if text is None or not _INTEGER.fullmatch(text):
            found = self._missing(option) if text is None else repr(text[:40])
            raise ConfigError(f"{_title(option)} is {found}. Give a whole number.")
        return int(text)

    def _missing(self, option: str) -> str:
        from difflib import get_close_matches

        others = [key for key in self._keys if key not in BASE_KEYS and len(key) < 60][:50]
        for name in (KEY_OF_OPTION[option], option):
            if near := get_close_matches(name, others, 1, cutoff=0.75):
                return f"missing, and {near[0]!r} does not stand for it"
        return "missing"

    def boolean(self, option: str, default: bool) -> bool:
        if (text := self.text(option)) is None:
            return default
        if text.lower() not in _BOOLEANS:
            raise ConfigError(f"{_title(option)} is {text[:40]!r}. Give true or false.")
        return _BOOLEANS[text.lower()]

    def duration(self, option: str, *, may_be_zero: bool = False) -> int | None:
        if (text := self.text(option)) is None:
            return None
        millis = parse_duration(text, _title(option))
        if not millis and not may_be_zero:
            raise ConfigError(f"{_title(option)} is {text!r}. Give 1ms or more, or leave it out.")
        return millis
