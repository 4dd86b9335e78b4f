"""The keys that a file may hold, found under any of Spring's relaxed spellings."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from elasticpy.core.job.config import BASE_KEYS, KEY_OF_OPTION
from elasticpy.errors import ConfigError, did_you_mean
from elasticpy.loading.spring.entries import SECTIONS, Document, Entry, squeeze
from elasticpy.loading.spring.properties_file import IDLE_SEPARATOR

KeyPath = tuple[str, ...]
"""("regCenter", KEY), ("jobs", JOB), ("jobs", JOB, KEY), ("history",), or an unused section."""

RETRY_KEYS = (
    "baseSleepTimeMilliseconds",
    "maxSleepTimeMilliseconds",
    "maxRetries",
    "connectionTimeoutMilliseconds",
    "ensembleTracker",
)
ETCD_KEYS = ("username", "password", "authority")
_REGISTRY = (
    "serverLists",
    "namespace",
    "sessionTimeoutMilliseconds",
    "digest",
    "type",
    *RETRY_KEYS,
    *ETCD_KEYS,
)
_JOB = (
    *BASE_KEYS,
    "cron",
    "timeZone",
    "jobName",
    "jobShardingStrategyType",
    "elasticJobClass",
    "elasticJobType",
    "jobBootstrapBeanName",
    "jobErrorHandlerType",
    "jobListenerTypes",
    "jobExecutorThreadPoolSizeProviderType",
    "label",
    "props",
)
_TIMEOUTS = "connectTimeoutMilliseconds readTimeoutMilliseconds interval"
_UNSTORED_PROPS = {
    "elasticpy": "isolation",
    "script": "command.line",
    "http": "uri method data content.type connect.timeout.milliseconds read.timeout.milliseconds",
    "email": "host port username password useSsl subject from to cc bcc debug ssl.trust interval",
    "dingtalk": f"webhook keyword secret {_TIMEOUTS}",
    "wechat": f"webhook {_TIMEOUTS}",
    "slack": f"webhook {_TIMEOUTS}",
    "webhook": f"url {_TIMEOUTS}",
}
_PROPS = [
    *(key.removeprefix("props.") for key in KEY_OF_OPTION.values() if key.startswith("props.")),
    *(f"{family}.{name}" for family, names in _UNSTORED_PROPS.items() for name in names.split()),
]
_FAMILIES = {prop.partition(".")[0] for prop in _PROPS}
_HEADERS = ("http.headers.", "webhook.headers.")
# Spellings from other releases of ElasticJob, and from its manual and its examples.
_OLD = {
    "jobExecutorServiceHandlerType": "jobExecutorThreadPoolSizeProviderType",
    "jobExecutorThreadPoolSizeProvider": "jobExecutorThreadPoolSizeProviderType",
    "http.url": "http.uri",
    **{
        prop.removesuffix(ending): prop
        for prop in _PROPS
        for ending in ("s", "Milliseconds")
        if prop.endswith("TimeoutMilliseconds")
    },
}
_RECIPIENTS = ("props.email.to", "props.email.cc", "props.email.bcc")
_LISTS = (
    "serverLists",
    "jobListenerTypes",
    "jobErrorHandlerType",
    "props.elasticpy.after",
    *_RECIPIENTS,
)


def _flat(key: str) -> str:
    return squeeze(key).replace(".", "")


def _index(keys: Iterable[str]) -> Mapping[str, str]:
    index = {_flat(key): key for key in keys}
    return index | {_flat(old): new for old, new in _OLD.items() if _flat(new) in index}


_TOP_INDEX = _index(("regCenter", "jobs", "tracing", "dump", "enabled"))
_REGISTRY_INDEX, _JOB_INDEX, _PROP_INDEX = _index(_REGISTRY), _index(_JOB), _index(_PROPS)


def our_entries(document: Document) -> dict[KeyPath, Entry]:
    found: dict[KeyPath, Entry] = {}
    for entry in document:
        if key := _key(entry):
            if key in found and key[0] not in ("tracing", "dump"):
                line = found[key].where.rpartition(", ")[2]
                idle = [each for each in document if each.path == IDLE_SEPARATOR]
                cause = f"\n{idle[0].where}: {idle[0].remark}" if idle else ""
                raise entry.error(f"{key[-1]} is given twice, here and at {line}. Keep one.{cause}")
            if entry.listed and key[0] in ("jobs", "regCenter") and key[-1] not in _LISTS:
                raise entry.error(f"{key[-1]} holds a list. Put its value in quotes.")
            found[key] = entry
    return found


def is_stray(entry: Entry) -> bool:
    """Whether a key of ElasticJob's stands in another section, as after a slip in the indent."""
    telling = ("elasticjobclass", "elasticjobtype", "shardingtotalcount", "serverlists")
    return not entry.ours and entry.name.rpartition(".")[2] in telling


def _key(entry: Entry) -> KeyPath | None:
    if not entry.ours:
        _check_section(entry)
        return None
    section, *steps = entry.path
    if not steps:
        return _only_heading(entry)
    if squeeze(section) == "elasticpy":
        return (_leaf(entry, steps, {"history": "history"}),)
    part = _find(entry, steps[0], _TOP_INDEX)
    if part not in ("regCenter", "jobs"):
        return (part,)
    if len(steps) == 1:
        return _only_heading(entry)
    if part == "regCenter":
        return part, _leaf(entry, steps[1:], _REGISTRY_INDEX)
    job, *steps = steps[1:]
    if not steps:
        return _only_heading(entry) or (part, job)
    if squeeze(steps[0]) != "props":
        return part, job, _leaf(entry, steps, _JOB_INDEX)
    if len(steps) == 1:
        return _only_heading(entry) or (part, job)
    return part, job, f"props.{_prop(entry, '.'.join(steps[1:]))}"


def _check_section(entry: Entry) -> None:
    steps = entry.name.split(".")
    if len(steps) > 2 and steps[1] in ("jobs", "regcenter"):
        for near in get_close_matches(steps[0], SECTIONS[:1], cutoff=0.8):
            raise entry.error(f"There is no section {entry.path[0]!r}. Did you mean {near!r}?")


def _only_heading(entry: Entry) -> KeyPath | None:
    if entry.text or entry.flaw:
        raise entry.error(
            f"{_shown(entry.path[-1])} has a value or a list, where keys belong. Indent each key "
            "under its own heading, with a space after the colon."
        )
    return None


def _leaf(entry: Entry, steps: list[str], index: Mapping[str, str]) -> str:
    if key := index.get(_flat("".join(steps))):
        return key
    if len(steps) > 1 and _flat(steps[0]) not in index and _flat(steps[-1]) in _JOB_INDEX:
        raise entry.error(
            f"{steps[-1]} stands under {_shown(steps[0])}, where it does not belong. Check the "
            'indents; a job with a dot in its name is written "[a.b]".'
        )
    raise _holds_mapping(entry, _find(entry, steps[0], index))


def _find(entry: Entry, word: str, index: Mapping[str, str]) -> str:
    if key := index.get(_flat(word)):
        return key
    by_option = {_flat(option): key for option, key in KEY_OF_OPTION.items()}
    homes = {"a job": _JOB_INDEX, "regCenter": _REGISTRY_INDEX, "elasticjob": _TOP_INDEX}
    if "\uff1a" in word:
        hint = " Its colon is full-width: type a plain one."
    elif index is _JOB_INDEX and _flat(word) in by_option:
        hint = f" Write {by_option[_flat(word)]}."
    elif home := next((name for name, keys in homes.items() if _flat(word) in keys), None):
        hint = f" It belongs under {home}: check the indents."
    elif near := get_close_matches(_flat(word), index, n=1):
        hint = f" Did you mean {index[near[0]]!r}?"
    else:
        hint = f" The keys are: {', '.join(dict.fromkeys(index.values()))}."
    raise entry.error(f"There is no key {_shown(word)!r} here.{hint}")


def _prop(entry: Entry, name: str) -> str:
    """A prop outside the families that we know is the user's own, unless it is nearly ours."""
    if prop := _PROP_INDEX.get(_flat(name)):
        return prop
    if name.startswith(_HEADERS):
        return name
    for prop in _PROPS:
        if name.startswith(f"{prop}."):
            raise _holds_mapping(entry, prop)
    family = squeeze(name.partition(".")[0])
    if family in _FAMILIES or get_close_matches(_flat(name), _PROP_INDEX, cutoff=0.88):
        raise entry.error(f"There is no prop {_shown(name)!r}.{did_you_mean(name, _PROPS)}")
    return name


def _holds_mapping(entry: Entry, key: str) -> ConfigError:
    return entry.error(f"{key} holds a mapping. Put its value in quotes, or check the indents.")


def _shown(word: str) -> str:
    """A key whose colon is mistyped runs on into its value, which may be a secret."""
    return re.split("[:=\uff1a\uff1d]", word)[0][:60]
