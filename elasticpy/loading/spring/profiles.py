"""Which of Spring's profiles are active, and which documents apply under them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from glob import escape
from pathlib import Path

from elasticpy.errors import did_you_mean
from elasticpy.loading.spring.entries import Document, Entry, squeeze
from elasticpy.loading.spring.placeholders import Placeholders
from elasticpy.loading.spring.properties_file import IDLE_SEPARATOR

# In Spring's rising order of rank.
SUFFIXES = (".yaml", ".yml", ".properties")
# The second is how Spring Boot spelt it before 2.4.
_CONDITIONS = ("spring.config.activate.onprofile", "spring.profiles")
_PLATFORM = "spring.config.activate.oncloudplatform"
_INCLUDE = "spring.profiles.include"
_MAX_TOKENS = 200


def active_documents(
    path: Path,
    read: Callable[[Path], list[Document]],
    given: Sequence[str] | None,
    environment: Mapping[str, str],
) -> tuple[list[Document], list[str], list[str]]:
    """The documents that apply and the active profiles, in rising order of rank; and notices."""
    documents = read(path)
    beside = _files_beside(path)
    if not (given or beside or any(map(_conditions, documents))):
        return documents, [], []
    plain = [entry for each in documents if not _conditions(each) for entry in each]
    by_name = {entry.name: entry for entry in plain}

    def named(key: str) -> list[str]:
        entry = by_name.get(f"spring.profiles.{squeeze(key)}")
        return _names(Placeholders(plain, environment).fill(entry)) if entry else []

    chosen = _names(",".join(given or ()) or environment.get("SPRING_PROFILES_ACTIVE", ""))
    waiting = [*_included(plain, environment), *(chosen or named("active"))]
    waiting = waiting or named("default") or ["default"]
    active: list[str] = []
    while waiting:
        if (profile := waiting.pop(0)) in active:
            continue
        active.append(profile)
        for file in filter(None, (beside.get((profile, suffix)) for suffix in SUFFIXES)):
            documents += read(file)
        # What a profile includes comes right after it, and so outranks it, as in Spring Boot
        # before 2.4. A document for '!prod' must wait until it is known that prod is not to come.
        group = named(f"group.{profile}")
        known = [
            entry
            for each in documents
            if _applies(each, active, environment)
            and _applies(each, [*active, *waiting, *group], environment)
            for entry in each
        ]
        included = [name for name in _included(known, environment) if name not in waiting]
        waiting[:0] = [*included, *group]
    mentioned = _mentioned(documents) | {profile for profile, _ in beside}
    notices = [
        f"{path}: Nothing is set for the profile {profile!r}.{did_you_mean(profile, mentioned)}"
        for profile in active
        if profile not in {*mentioned, "default"} and not named(f"group.{profile}")
    ]
    applying = [each for each in documents if _applies(each, active, environment)]
    # A `#---` that separates nothing may be why keys have come under another profile.
    left_out = (entry for each in documents if each not in applying for entry in each)
    idle = [entry for entry in left_out if entry.path == IDLE_SEPARATOR]
    return [*applying, idle], active, [*notices, *_too_late(applying, plain)]


def _files_beside(path: Path) -> dict[tuple[str, str], Path]:
    """Those such as application-prod.yml, by their profile and suffix."""
    return {
        (file.stem.removeprefix(f"{path.stem}-"), file.suffix): file
        for file in path.parent.glob(f"{escape(path.stem)}-*")
        if file.suffix in SUFFIXES
    }


def _included(entries: Sequence[Entry], environment: Mapping[str, str]) -> list[str]:
    """Unlike other keys, each document's `include` counts, the last one's first."""
    placeholders = Placeholders(entries, environment)
    includes = [entry for entry in reversed(entries) if entry.name == _INCLUDE]
    return [name for entry in includes for name in _names(placeholders.fill(entry))]


def _too_late(documents: Sequence[Document], plain: Sequence[Entry]) -> Iterator[str]:
    for entry in (entry for each in documents for entry in each):
        chooses = re.match(r"spring\.profiles\.(active$|default$|group\.)", entry.name)
        if chooses and entry not in plain:
            yield (
                f"{entry.where}: {'.'.join(entry.path)} is ignored in a profile's own file or "
                "document. Move it to the main file's first document."
            )


def _applies(document: Document, active: Sequence[str], environment: Mapping[str, str]) -> bool:
    platform = "kubernetes" if "KUBERNETES_SERVICE_HOST" in environment else "none"
    return all(
        entry.text.lower() == platform if entry.name == _PLATFORM else _matches(entry, active)
        for entry in _conditions(document)
    )


def _mentioned(documents: Sequence[Document]) -> set[str]:
    texts = [entry.text for document in documents for entry in _conditions(document)]
    return set(re.findall(r"[^\s,!&|()]+", " ".join(texts)))


def _conditions(document: Document) -> list[Entry]:
    names = (*_CONDITIONS, _PLATFORM)
    return [entry for entry in document if (entry.text or entry.flaw) and entry.name in names]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _matches(entry: Entry, active: Sequence[str]) -> bool:
    if entry.flaw:
        raise entry.error(f"The profile {entry.flaw}")
    malformed = entry.error("This is no profile expression. Write it like 'prod & (eu | !us)'.")
    tokens = re.findall(r"[,!&|()]|[^\s,!&|()]+", entry.text)[::-1]

    def operand() -> bool:
        token = tokens.pop() if tokens else ")"
        if token == "!":
            return not operand()
        if token == "(":
            value = expression()
            if not tokens or tokens.pop() != ")":
                raise malformed
            return value
        if token in ",&|)":
            raise malformed
        return token in active

    def expression() -> bool:
        values, operators = [operand()], set()
        while tokens and tokens[-1] in ("&", "|"):
            operators.add(tokens.pop())
            values.append(operand())
        if len(operators) > 1:
            raise malformed
        return all(values) if "&" in operators else any(values)

    if len(tokens) > _MAX_TOKENS:
        raise malformed
    alternatives = [expression()]
    while tokens:
        if tokens.pop() != ",":
            raise malformed
        alternatives.append(expression())
    return any(alternatives)
