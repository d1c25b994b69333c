"""The little that habitus understands of what people say."""

import re
import string
import unicodedata
from typing import Any

import orjson

from habitus.memory.rules.triggers.errors import compile_regex

_YES = frozenset(
    {"yes", "y", "yeah", "yep", "yes please", "ok", "okay", "sure", "confirm", "go ahead"}
)
_NO = frozenset({"no", "n", "nope", "no thanks", "no thank you"})
_END_PUNCTUATION = ".!?,;:…。！？ "  # noqa: RUF001
_QUOTES = "\"'`“”„‘’‚«»‹›「」"  # noqa: RUF001
_AROUND_WORDS = f"{string.punctuation}{_END_PUNCTUATION}{_QUOTES}\u2013\u2014¡¿"
_TEACHES = r"(?s)^\s*when(?:ever)?\s+i\s+say[\s:]+"
_TEACHINGS = [
    # The comma after the quote is tried first, so that X may hold an apostrophe.
    compile_regex(rf"{_TEACHES}[{_QUOTES}](.*?)(?:[{_QUOTES}]\s*,|,[{_QUOTES}])\s*(\S.*)"),
    compile_regex(rf"{_TEACHES}[{_QUOTES}](.*?)[{_QUOTES}]:?\s+(\S.*)"),
    compile_regex(rf"{_TEACHES}([^,{_QUOTES}][^,]*),\s*(\S.*)"),
]
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SEPARATOR = compile_regex(r"\s*,\s*(?:and\s+)?|\s+and\s+")
_LONGEST_LABEL = 120


def plain(text: str) -> str:
    """One spelling, whatever the case, the spacing and the end punctuation."""
    text = unicodedata.normalize("NFC", text).casefold().replace("\u2019", "'")
    return " ".join(text.split()).rstrip(_END_PUNCTUATION)


def is_cancel(text: str) -> bool:
    return plain(text) == "cancel"


def yes_or_no(text: str) -> bool | None:
    """None unless the whole reply is a plain yes or no: "yes, but not the first" is neither."""
    reply = plain(text).replace(",", "")
    return True if reply in _YES else False if reply in _NO else None


def says_auto(text: str) -> bool:
    words = [bare for word in plain(text).split() if (bare := word.strip(_AROUND_WORDS))]
    return not {"auto", "automatically"}.isdisjoint(words[:1] + words[-1:])


def teaching(text: str) -> tuple[str, str] | None:
    """X and Y of "When I say X, Y"."""
    for pattern in _TEACHINGS:
        if (found := pattern.search(text)) and plain(found[1]):
            return found[1].strip(), found[2].strip()
    return None


def words_of(name: str) -> list[str]:
    """`deleteTask`, `tasks.delete` and `DELETE_TASK` all hold the word delete."""
    return [word.lower() for word in _WORD.findall(name)]


def listed(text: str) -> list[str]:
    """The parts of "a, b and c"."""
    return [part for part in _SEPARATOR.split(text.strip().rstrip(".!")) if part]


def names_of(item: Any) -> list[str]:
    names = [item.get("name"), item.get("title")] if isinstance(item, dict) else [item]
    return [name for name in names if isinstance(name, str) and name]


def label(item: Any) -> str:
    text = " ".join(next(iter(names_of(item)), orjson.dumps(item).decode()).split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def chosen(choices: list[Any], text: str) -> int | None:
    """The index that the reply picks, by number from 1 or else by a name that only one has."""
    reply = plain(text)
    number = reply.removeprefix("#")
    if number.isdecimal() and len(number) < 10 and 1 <= int(number) <= len(choices):
        return int(number) - 1
    named = [i for i, item in enumerate(choices) if reply in map(plain, names_of(item))]
    return named[0] if reply and len(named) == 1 else None
