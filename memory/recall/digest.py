"""How much a word tells about one user, and so the most telling turns of a day."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import log, sqrt

from habitus.memory.recall.conversations import MACHINE_ROLES
from habitus.memory.recall.records import Memory
from habitus.memory.recall.words import listed, stem, terms

_SMALL_TALK = frozenset(
    stem(word)
    for word in listed(
        """hi hey hello bye goodbye thanks thank please welcome sorry congrats congratulations ok
        okay yes yeah yep sure right well oh ah wow whoa haha lol hmm cool nice great good awesome
        amazing glad really totally definitely absolutely actually super pretty sounds agree"""
    )
)
_MOST = 5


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


def highlights(memories: Sequence[Memory], start: int, end: int) -> list[Memory]:
    """Up to five turns from `start` until `end`, in order of time. Each adds to those before it."""
    day = [(m, substance(m.text)) for m in memories if start <= m.time < end and m.text.strip()]
    if not day:
        return []
    rarity, chosen = Rarity(memory.text for memory in memories), list[Memory]()
    while day and len(chosen) < _MOST:
        best, said = max(day, key=lambda turn: _worth(turn[0], turn[1], rarity))
        chosen.append(best)
        day = [(memory, new) for memory, words in day if (new := words - said)]
    return sorted(chosen, key=lambda memory: (memory.time, memory.place))


def _worth(memory: Memory, said: set[str], rarity: Rarity) -> float:
    """What a person said counts double, and so does what had an emotion or proved useful."""
    emotion = memory.labels.get("emotion", "neutral") != "neutral"
    doublings = (memory.role not in MACHINE_ROLES) + emotion + memory.marked
    return rarity.of(said) / sqrt(len(said) + 4) * (1 << doublings)
