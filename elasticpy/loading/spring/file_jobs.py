"""One job as a file defines it, split into what is stored and what stays on the worker."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from elasticpy.core.job import document
from elasticpy.core.job.config import (
    BASE_KEYS,
    BOOLEAN_KEYS,
    INTEGER_KEYS,
    Keys,
    check_name,
    parse_config,
    plain_spelling,
    spare_parameter,
)
from elasticpy.core.job.local_keys import is_local
from elasticpy.core.job.notices import notices
from elasticpy.core.strategies import BUILT_IN
from elasticpy.errors import ConfigError
from elasticpy.execution.jobs.script import command_notices
from elasticpy.loading.spring.entries import Entry

# The first is for Spring alone, and the second comes from the heading.
_UNSTORED = ("jobBootstrapBeanName", "jobName")
_OBEYED_ONLY_IN_A_FILE = ("jobErrorHandlerType", "jobListenerTypes")
_FREE_TEXT = ("jobParameter", "description", "props.http.data", "props.email.password")
CREDENTIALS = re.compile(r"://[^/\s]*:[^/\s]*@|(?i:password|pwd|secret|token)=")


@dataclass(frozen=True)
class FileJob:
    name: str
    keys: Keys
    """What the file gives for the registry, with no defaults."""
    local: Keys = field(repr=False)
    """What chooses code or holds secrets."""
    entries: Mapping[str, Entry] = field(repr=False)
    """Each key as it was typed."""
    where: str

    @property
    def stored(self) -> dict[str, str]:
        return {**BASE_KEYS, **self.keys, "jobName": self.name}

    def say(self, key: str, message: str) -> str:
        where = self.entries[key].where if key in self.entries else self.where
        return f"{where}: Job {self.name!r}: {message}"

    def error(self, key: str, message: object) -> ConfigError:
        return ConfigError(self.say(key, str(message)))


def read_job(
    name: str, where: str, entries: Mapping[str, Entry], values: Keys
) -> tuple[FileJob, list[str]]:
    """The checked job, and its notices."""
    values = {key: _tidy(key, text) for key, text in values.items() if text.strip()}
    local = {key: text for key, text in values.items() if _stays_local(key, text)}
    keys = {key: text for key, text in values.items() if key not in (*local, *_UNSTORED)}
    job = FileJob(name, keys, local, entries, where)
    if values.get("jobName", name) != name:
        raise job.error("jobName", "jobName differs from the job's heading. Remove jobName.")
    if "elasticJobClass" in local and "elasticJobType" in local:
        raise job.error("elasticJobType", "It has both elasticJobClass and a type. Keep one.")
    for key in INTEGER_KEYS:
        if re.fullmatch("0+[1-7][0-7]+", text := keys.get(key, "")):
            raise job.error(
                key, f"{key} is {text}, which Spring's YAML reads as octal. Drop the leading zero."
            )
    job = replace(job, keys={key: _plain(key, text) for key, text in keys.items()})
    _validate(job)
    idle = notices(values)
    said = [job.say(key, idle[key]) for key in idle if key not in _OBEYED_ONLY_IN_A_FILE]
    said += _about_command(job)
    if "shardingTotalCount" not in keys:
        said.append(job.say("", "shardingTotalCount is not given: it is 1, or as --app has it."))
    elif spare := spare_parameter(parse_config(job.stored)):
        said.append(job.say("shardingItemParameters", spare))
    return job, said


def _about_command(job: FileJob) -> list[str]:
    key = "props.script.command.line"
    return [job.say(key, remark) for remark in command_notices(job.local.get(key, ""))]


def _stays_local(key: str, text: str) -> bool:
    if key.startswith("props.") and CREDENTIALS.search(text):
        return True
    return is_local(key) or key in _OBEYED_ONLY_IN_A_FILE


def _tidy(key: str, text: str) -> str:
    if key in _FREE_TEXT:
        return text
    if key == "jobShardingStrategyType" and text.strip().upper() in BUILT_IN:
        return text.strip().upper()
    return " ".join(text.split()) if key == "cron" else text.strip()


def _plain(key: str, text: str) -> str:
    """One spelling per value, so that files that mean the same are the same definition."""
    if key in BOOLEAN_KEYS:
        text = {"1": "true", "0": "false"}.get(text, text)
    return plain_spelling(key, text)


def _validate(job: FileJob) -> None:
    try:
        check_name(job.name)
        parse_config(job.stored)
        document.check_storable(job.stored)
    except ConfigError as error:
        raise job.error(_culprit(job, str(error)), error) from None


def _culprit(job: FileJob, message: str) -> str:
    """The key at which that error first appears, when they are added one by one."""
    keys = dict(BASE_KEYS)
    for key in sorted(job.keys, key=lambda each: each != "shardingTotalCount"):
        keys[key] = job.keys[key]
        try:
            parse_config(keys)
        except ConfigError as error:
            if str(error) == message:
                return key
    return ""
