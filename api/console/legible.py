"""Text that someone relies on to approve, in which no character can hide or reorder another."""

import re
import unicodedata

from markupsafe import Markup

from habitus.service import unseen

_LOOK_ALIKE = {"LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE"}
_WORD = re.compile(r"[^\W\d_]{3,}")


def legible(text: str, prose: bool = False) -> Markup:
    """HTML in which each character that would not be seen is marked, by its code point."""
    body = Markup().join(unseen.pieces(text, _marked, prose))
    return Markup('<bdi dir="{}">{}</bdi>').format("auto" if prose else "ltr", body)


def mixed_alphabets(text: str) -> list[str]:
    """Those of the first word that mixes alphabets whose letters pass for each other."""
    for word in () if text.isascii() else _WORD.findall(text):
        found = {unicodedata.name(letter, "").partition(" ")[0] for letter in word} & _LOOK_ALIKE
        if len(found) > 1:
            return sorted(name.title() for name in found)
    return []


def _marked(character: str, count: int) -> Markup:
    name = unicodedata.name(character, "control or unassigned character").capitalize()
    return Markup('<mark title="{}">{}</mark>').format(name, unseen.code_point(character, count))
