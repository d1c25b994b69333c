"""Text to the terms that are searched and compared. Stems and stop words are English."""

import re
import unicodedata
from functools import lru_cache

import Stemmer

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, kana, Han, Hangul
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"  # of Indic scripts, which \w leaves out
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+)")
_ACCENT = re.compile("[\u0300-\u036f]")
_NOT = re.compile(r"(?:\bca|\bwo)?n['\u2019]t\b|\bcannot\b")


def listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEGATIONS = listed("no not never nor neither none nobody nothing without")
STOP_WORDS = listed(
    """a about after again all also am an and any are as at be because been before being both but
    by can could d did do does doing down during each for from had has have having he her here hers
    herself him himself his how i if in into is it its itself just ll m me more most my myself no
    nor not of off on once only or other our ours out over own re s same she should so some such t
    than that the their theirs them themselves then there these they this those through to too
    under until up us ve very was we were what when where which while who whom whose why will with
    would you your yours yourself"""
)


def words(text: str) -> list[str]:
    """In lower case and without accents. Scripts that have no spaces give pairs of characters."""
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    found: list[str] = []
    for run, word in _WORD.findall(_NOT.sub(" not", text)):
        found += [word] if word else [run[at : at + 2] for at in range(max(1, len(run) - 1))]
    return found


@lru_cache(maxsize=65_536)
def stem(word: str) -> str:
    # A stemmer is cheap to make, and must not be shared between threads.
    return str(Stemmer.Stemmer("english", 0).stemWord(word))


def stems(text: str) -> list[str]:
    return [stem(word) for word in words(text)]


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning."""
    return [stem(word) for word in words(text) if word not in STOP_WORDS]


def spellings(text: str) -> dict[str, str]:
    """For each term, a word of the text that has it."""
    return {stem(word): word for word in words(text) if word not in STOP_WORDS}
