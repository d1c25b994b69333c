"""How much a word tells, for one user: the rarer among their memories, the more."""

from collections import Counter
from collections.abc import Iterable
from math import log

from habitus.memory.recall.words import listed, stem, terms

_SMALL_TALK = frozenset(
    stem(word)
    for word in listed(
        """hi hey hello bye goodbye thanks thank please welcome sorry congrats congratulations ok
        okay yes yeah yep sure right well oh ah wow whoa haha lol hmm cool nice great good awesome
        amazing glad really totally definitely absolutely actually super pretty sounds agree"""
    )
)


def substance(text: str) -> set[str]:
    return set(terms(text)) - _SMALL_TALK


class Rarity:
    def __init__(self, texts: Iterable[str]) -> None:
        self.counts: Counter[str] = Counter()
        self.total = 0
        for text in texts:
            self.counts.update(substance(text))
            self.total += 1

    def of(self, said: Iterable[str]) -> float:
        return sum(log((self.total + 1) / (self.counts[term] + 0.5)) for term in sorted(said))
