"""The most telling turns of a day."""

from collections.abc import Sequence
from math import sqrt

from habitus.memory.recall.conversations import MACHINE_ROLES
from habitus.memory.recall.rarity import Rarity, substance
from habitus.memory.recall.records import Memory

_MOST = 5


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
