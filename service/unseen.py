"""Characters that draw nothing or reorder others, which a page and a terminal both mark."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import groupby

# Python calls these printable, though they draw nothing: fillers, selectors and the like.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_OF_PROSE = "\t\r\n\u200c\u200d\ufe0e\ufe0f"  # emoji and several scripts need the joiners
_MOST_BREAKS = 2  # in a row: more would push what follows out of sight


def pieces(text: str, mark: Callable[[str, int], str], prose: bool) -> Iterator[str]:
    """The text, with the `mark` of a character and its count for each run that is not seen."""
    if text.isprintable() and not _BLANK.search(text):
        yield text
        return
    for character, run in groupby(text.replace("\r\n", "\n")):
        count = len(list(run))
        is_kept = _is_seen(character, count) or (prose and _is_of_prose(character))
        yield character * count if is_kept else mark(character, count)


def spelled_out(text: str) -> str:
    """As plain text, with the code point of each such character in brackets."""
    return "".join(pieces(text, bracketed, prose=False))


def bracketed(character: str, count: int) -> str:
    return f"[{code_point(character, count)}]"


def code_point(character: str, count: int) -> str:
    return f"U+{ord(character):04X}" + (f" \N{MULTIPLICATION SIGN}{count}" if count > 1 else "")


def _is_of_prose(character: str) -> bool:
    return character in _OF_PROSE or unicodedata.category(character) == "Zs"


def _is_seen(character: str, count: int) -> bool:
    if character == "\n":
        return count <= _MOST_BREAKS
    return character.isprintable() and not _BLANK.match(character)
