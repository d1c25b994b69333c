"""The little that habitus understands of what people say."""

import re
import string
import unicodedata
from itertools import takewhile
from typing import Any

import orjson

from habitus.memory.rules.triggers import compile_regex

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
_OPENING = re.compile(r"[\W_]*[^\W_]*[\W_]*")  # the first word, with what is around it
_QUESTION_MARK = re.compile("QUESTION|INTERROBANG")  # in a character's Unicode name
_GREEK = re.compile("[\u0386-\u03ff]")
_SEPARATOR = compile_regex(r"\s*,\s*(?:and\s+)?|\s+and\s+")
_LONGEST_LABEL = 120


def plain(text: str) -> str:
    """One spelling, whatever the case, the spacing and the end punctuation."""
    return _folded(text).rstrip(_END_PUNCTUATION)


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFC", text).casefold().replace("\u2019", "'")
    return " ".join(text.split())


def is_question(text: str) -> bool:
    """Whether a question mark, of any script, is among whatever follows the last word."""
    tail = _tail(text)
    # Keyboards and normalisation both make a semicolon of the Greek question mark.
    return _has_question_mark(tail) or (";" in tail and _GREEK.search(text) is not None)


def _tail(text: str) -> str:
    return "".join(takewhile(lambda character: not character.isalnum(), reversed(text)))[::-1]


def _has_question_mark(text: str) -> bool:
    return any(_QUESTION_MARK.search(unicodedata.name(character, "")) for character in set(text))


def _stated(text: str) -> str:
    """The plain words of a reply, even if it is put as a question."""
    return plain(text.removesuffix(_tail(text)) if is_question(text) else text)


def is_cancel(text: str) -> bool:
    """Even "cancel?" is, since to stop calls nothing, and else it might be taken for a value."""
    return _stated(text) == "cancel"


def yes_or_no(text: str) -> bool | None:
    """None unless the whole reply is a plain yes or no, as "yes, but..." and "ok?" are not."""
    reply = _stated(text).replace(",", "")
    return False if reply in _NO else True if reply in _YES and not is_question(text) else None


def says_auto(text: str) -> bool:
    """It is a yes given in advance, so neither the word nor its sentence may be a question."""
    words = [word for word in plain(text).split() if word.strip(_AROUND_WORDS)]
    if not words or is_question(text):
        return False
    opening = _OPENING.match(text)
    first = _is_auto(words[0]) and not (opening and _has_question_mark(opening[0]))
    return first or (_is_auto(words[-1]) and not _has_question_mark(words[-1]))


def _is_auto(word: str) -> bool:
    return word.strip(_AROUND_WORDS) in ("auto", "automatically")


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


def _names_of(item: Any) -> list[str]:
    names = [item.get("name"), item.get("title")] if isinstance(item, dict) else [item]
    return [name for name in names if isinstance(name, str) and name]


def label(item: Any) -> str:
    text = " ".join(next(iter(_names_of(item)), orjson.dumps(item).decode()).split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def chosen(choices: list[Any], text: str) -> int | None:
    """The index that the reply picks, by number from 1 or else by a name that only one has.

    A question picks nothing, unless its question mark is the name's own.
    """
    reply, asks = plain(text), is_question(text)
    number = "" if asks else reply.removeprefix("#")
    if number.isdecimal() and len(number) < 10 and 1 <= int(number) <= len(choices):
        return int(number) - 1
    named = [i for i, item in enumerate(choices) if reply in map(plain, _names_of(item))]
    if not reply or len(named) != 1:
        return None
    spellings = map(_folded, _names_of(choices[named[0]]))
    return named[0] if not asks or _folded(text) in spellings else None
