"""Reads numbers as spreadsheets and people write them: 1,234.50, 1.234,50 €, (12)."""

import math
import re
import unicodedata
from collections.abc import Iterable

MARKS = ".,"

_UNIT = r"[$€£¥₹%]|R\$|US\$|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł"
_UNITS = re.compile(rf"^([-+(]?) ?(?:{_UNIT}) ?| ?(?:{_UNIT})(\)?)$")
_NEGATIVE = re.compile(r"\((.*)\)|(.*)-")
_PLAIN = str.maketrans("\u2212\u2013\u2019", "--'")
# A zero in front makes a code, such as 007. India groups by twos above the thousands.
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?P<by>[{other} '])(?:\d{{2,3}}(?P=by))*\d{{3}}"
        rf"|(?=[{mark}]\d))(?:[{mark}]\d+)?(?:[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in zip(MARKS, reversed(MARKS), strict=True)
}


def read_number(text: str, mark: str) -> float | None:
    """What the text is if `mark` stands before the decimals, or None if it is then no number."""
    text = _UNITS.sub(r"\1\2", unicodedata.normalize("NFKC", text).translate(_PLAIN))
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if not (form := _FORMS[mark].fullmatch(text)):
        return None
    number = float(text.replace(form["by"] or " ", "").replace(",", "."))
    return number if math.isfinite(number) else None


class Readings:
    """Some texts as numbers, by each decimal mark. `marks` are those that read them all."""

    def __init__(self, texts: Iterable[str]) -> None:
        distinct = dict.fromkeys(texts)
        self.by_mark = {
            mark: {text: n for text in distinct if (n := read_number(text, mark)) is not None}
            for mark in MARKS
        }
        self.numbers = {text for read in self.by_mark.values() for text in read}
        self.marks = [mark for mark in MARKS if len(self.by_mark[mark]) == len(self.numbers)]

    def depends_on_the_mark(self, text: str) -> bool:
        return len({read.get(text) for read in self.by_mark.values()}) > 1
