"""Java's .properties format, with Spring's `#---` between documents and `key[0]` for lists."""

import re
from collections.abc import Iterator
from dataclasses import replace

from elasticpy.loading.spring.entries import Document, Entry, split_key

_PAIR = re.compile(r"((?:\\.|[^\\=:\s])*)\s*[=:]?\s*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)")
_LETTERS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_SEPARATORS = ("#---", "!---")
_INDEXED = re.compile(r"(.+)\[([0-9]{0,6})\]")

IDLE_SEPARATOR = ("#---",)
"""The path of an entry that stands for a `#---` at which Spring does not split."""
_WHY_IDLE = (
    "This #--- begins no new document, as it does not in Spring: it is indented, or next to a "
    "comment. If it should, unindent it and move the comment below the document's first key."
)


def read_properties(text: str, file: str) -> list[Document]:
    return [_entries(lines, file) for lines in _documents(text)]


def _entries(lines: list[tuple[int, str]], file: str) -> Document:
    document: Document = []
    lists: dict[str, tuple[int, dict[int, str]]] = {}
    for number, line in lines:
        if line in _SEPARATORS:
            document.append(Entry(IDLE_SEPARATOR, "", f"{file}, line {number}", remark=_WHY_IDLE))
            continue
        key, value = next(_PAIR.finditer(line)).groups()
        entry = Entry(split_key(_unescape(key)), _unescape(value), f"{file}, line {number}")
        if "u" in _ESCAPE.findall(value):
            entry = replace(entry, flaw=r"has \u without four hex digits. Double the backslash.")
        if re.fullmatch(r"\"[^\"]*\"|'[^']*'", value):
            entry = replace(entry, remark="The quotes are part of the value, as they are in Java.")
        elif " #" in value:
            entry = replace(entry, remark="The '#' starts no comment here, as it does not in Java.")
        elif line[-1].isspace():
            remark = "A backslash and a space are a space, as in Java: the next line is not joined."
            entry = replace(entry, remark=remark)
        if indexed := _INDEXED.fullmatch(_unescape(key)):
            entry = replace(entry, path=split_key(indexed[1]), listed=True)
            place, items = lists.setdefault(indexed[1], (len(document), {}))
            # An index given twice stays an entry of its own, and is reported as any key twice.
            if (position := int(indexed[2] or 0)) not in items:
                items[position] = entry.text
                joined = ",".join(items[index] for index in sorted(items))
                worst = max([entry, *document[place : place + 1]], key=_gravity)
                document[place : place + 1] = [replace(worst, text=joined)]
                continue
        document.append(entry)
    return document


def _gravity(entry: Entry) -> tuple[bool, bool]:
    return bool(entry.flaw), bool(entry.remark)


def _documents(text: str) -> list[list[tuple[int, str]]]:
    """Each document's pairs, and its separators that separate nothing.

    Spring takes `#---` for part of a banner if it is indented, if the line above is a comment
    with the same mark, or if any comment comes between it and the next key.
    """
    documents: list[list[tuple[int, str]]] = [[]]
    waiting: list[tuple[int, str]] = []
    comment_above = ""
    for number, line in _logical_lines(text):
        bare = line.strip()
        if line.rstrip() in _SEPARATORS and line[0] != comment_above:
            waiting.append((number, bare))
        elif bare.startswith(("#", "!")):
            documents[-1] += waiting or ([(number, bare)] if bare in _SEPARATORS else [])
            waiting, comment_above = [], bare[0]
        else:
            comment_above = ""
            if bare and waiting:
                documents.append([])
                waiting = []
            if bare:
                documents[-1].append((number, line))
    return documents


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Comments as they stand, and other lines joined where they end in a backslash.

    Java keeps spaces at the end of a line. Nobody can see them, so we keep only an escaped one.
    """
    parts: list[str] = []
    first = 0
    for number, typed in enumerate([*text.split("\n"), ""], 1):
        line = typed.strip()
        if not parts:
            first = number
            if line.startswith(("#", "!")):
                yield number, typed
                continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            if typed.endswith("\\"):
                parts.append(line[:-1])
                continue
            line = typed.lstrip()[: len(line) + 1]
        yield first, "".join([*parts, line])
        parts = []


def _unescape(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _LETTERS.get(code, code)

    # Java writes an emoji as two escapes, which UTF-16 joins again.
    halves = _ESCAPE.sub(character, text)
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
