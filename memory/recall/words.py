"""Text to the terms that are searched and compared. Stems and stop words are English."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

import Stemmer

_HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3040-\u30ff\u31f0-\u31ff\U0001aff0-\U0001b16f"
_HANGUL = "\u1100-\u11ff\uac00-\ud7af"  # It has spaces, but particles are joined to their words.
_OTHERS = (
    "\u0e00-\u0eff"  # Thai, Lao
    "\u0f40-\u0fbc"  # Tibetan
    "\u1000-\u1049\u1050-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Myanmar
    "\u1780-\u17d3\u17d7\u17dc-\u17e9"  # Khmer
    "\u1950-\u19da\u1a20-\u1a99\uaa80-\uaadd"  # the Tai scripts
    "\u3100-\u312f\u31a0-\u31bf"  # Bopomofo
    "\ua000-\ua48f"  # Yi
)
_UNSPACED = _HAN + _KANA + _HANGUL + _OTHERS
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"  # of Indic scripts, which \w leaves out
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+)")
_PHRASE = re.compile(rf"(?:[^\W_]|[{_UNSPACED}{_VOWEL_SIGNS}])+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
# Stored filters were learned when only these were paired, and other letters made up words.
_FIRST_PAIRED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_OTHER_LETTER = rf"[^\W_{_FIRST_PAIRED}]"
_IS_HAN = re.compile(f"[{_HAN}]+")
# Hints for breaking lines and choosing glyphs, which nobody types into a query.
_UNSEEN = re.compile(f"(?<=[{_UNSPACED}])[\u200b-\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]+")
_KOREAN_NOUN = re.compile(
    "([\uac00-\ud7af])"
    "(?:에서|에게|한테|으로|부터|까지|처럼|보다|하고|이랑|[에로랑와과])?[이가은는을를의도만]?"
)
# In no word. It ends each phrase, so that no match runs on into the next.
PHRASE_END = "\u00b6"
_ACCENT = re.compile("[\u0300-\u036f]")
_NOT = re.compile(r"(?:\bca|\bwo)?n['\u2019]t\b|\bcannot\b")


def listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEGATIONS = listed("no not never nor neither none nobody nothing without")
_STOP_WORDS = listed(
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
    found: list[str] = []
    for run, word in _WORD.findall(_folded(text)):
        found += [word] if word else _pairs(run)
    return found


def is_unspaced(word: str) -> bool:
    return _IS_UNSPACED.search(word) is not None


def is_character(word: str) -> bool:
    """Whether it is one character of a script without spaces, which may stand inside any pair."""
    return len(word) == 1 and is_unspaced(word)


def is_lone_letter(word: str) -> bool:
    """Whether it is a character that a stored filter may name as a word, though it is in a pair."""
    return is_character(word) and re.match(_OTHER_LETTER, word) is not None


def has_lone_letter(text: str, letter: str) -> bool:
    """As a Khmer consonant is between two vowel signs."""
    return re.search(f"(?<!{_OTHER_LETTER}){letter}(?!{_OTHER_LETTER})", _folded(text)) is not None


def phrases(text: str) -> list[list[str]]:
    """Each unbroken stretch that has a script without spaces, as its characters.

    A number or a word of another script inside it stays whole.
    """
    if text.isascii():
        return []
    return [
        [part for run, word in _WORD.findall(phrase) for part in run or [word]]
        for phrase in _PHRASE.findall(_folded(text))
        if is_unspaced(phrase)
    ]


def korean_noun(phrase: list[str]) -> str | None:
    """Its first syllable, if the rest is particles: a noun that no pair finds in another case."""
    return found[1] if (found := _KOREAN_NOUN.fullmatch("".join(phrase))) else None


def spelled(text: str) -> list[str]:
    """The characters of its phrases. The end of each is marked, with its Korean noun if any."""
    ended = ([*phrase, PHRASE_END + (korean_noun(phrase) or "")] for phrase in phrases(text))
    return [part for phrase in ended for part in phrase]


def is_sought_character(part: str) -> bool:
    """Whether a query can ask for this part of what is `spelled`."""
    return is_character(part.removeprefix(PHRASE_END))


def lone_han(text: str, is_known: Callable[[str], bool]) -> list[str]:
    """The Han characters that form no known pair with a neighbour, and so may be words alone.

    Two that stand by themselves are taken for one word, known or not.
    """
    found = []
    for run, _ in _WORD.findall(_folded(text)):
        if len(run) > 2 or (len(run) == 2 and not _IS_HAN.fullmatch(run)):
            known = [False, *map(is_known, _pairs(run)), False]
            found += [c for at, c in enumerate(run) if not (known[at] or known[at + 1])]
    return list(filter(_IS_HAN.match, found))


def _folded(text: str) -> str:
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
        text = _UNSEEN.sub("", text)
    return _NOT.sub(" not", text)


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(max(1, len(run) - 1))]


@lru_cache(maxsize=65_536)
def stem(word: str) -> str:
    # A stemmer is cheap to make, and must not be shared between threads.
    return str(Stemmer.Stemmer("english", 0).stemWord(word))


def stems(text: str) -> list[str]:
    return [stem(word) for word in words(text)]


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning."""
    return [stem(word) for word in words(text) if word not in _STOP_WORDS]


def spellings(text: str) -> dict[str, str]:
    """For each term, a word of the text that has it."""
    return {stem(word): word for word in words(text) if word not in _STOP_WORDS}
