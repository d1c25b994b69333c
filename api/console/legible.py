"""Text that someone relies on to approve, in which no character can hide or reorder another."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from markupsafe import Markup

# Python calls these printable, though they draw nothing: fillers, selectors and the like.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_OF_PROSE = "\t\r\n\u00a0\u200c\u200d\ufe0e\ufe0f"  # emoji and several scripts need the joiners
_MOST_BREAKS = 2  # in a row: more would push what follows out of sight
_LOOK_ALIKE = {"LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE"}
_WORD = re.compile(r"[^\W\d_]{3,}")


def legible(text: str, prose: bool = False) -> Markup:
    """HTML in which each character that would not be seen is marked, by its code point."""
    is_plain = text.isprintable() and not _BLANK.search(text)
    body = text if is_plain else Markup().join(_pieces(text, prose))
    return Markup('<bdi dir="{}">{}</bdi>').format("auto" if prose else "ltr", body)


def mixed_alphabets(text: str) -> list[str]:
    """Those of the first word that mixes alphabets whose letters pass for each other."""
    for word in () if text.isascii() else _WORD.findall(text):
        found = {unicodedata.name(letter, "").partition(" ")[0] for letter in word} & _LOOK_ALIKE
        if len(found) > 1:
            return sorted(name.title() for name in found)
    return []


def _pieces(text: str, prose: bool) -> Iterator[str]:
    for character, run in groupby(text.replace("\r\n", "\n")):
        count = len(list(run))
        is_kept = _is_seen(character, count) or (prose and character in _OF_PROSE)
        yield character * count if is_kept else _marked(character, count)


def _is_seen(character: str, count: int) -> bool:
    if character == "\n":
        return count <= _MOST_BREAKS
    return character.isprintable() and not _BLANK.match(character)


def _marked(character: str, count: int) -> Markup:
    name = unicodedata.name(character, "control or unassigned character").capitalize()
    times = f" \N{MULTIPLICATION SIGN}{count}" if count > 1 else ""
    return Markup('<mark title="{}">U+{:04X}{}</mark>').format(name, ord(character), times)
