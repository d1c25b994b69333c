"""Carrying out what compress decided, unless the memories have changed since it read them."""

from collections.abc import Iterable

from habitus.memory.kernel.turn import Turn
from habitus.memory.playbooks.records import MEMORIES, PLACES, PROFILES, Memory, Place, ordinal
from habitus.schemas.conversations import CompressionApplied, MemoriesCompressed, Merge
from habitus.schemas.ids import derive


def fingerprint(memories: Iterable[Memory]) -> str:
    return derive(*(part for m in memories for part in (m.id, m.text, str(len(m.sources)))))


def compress(turn: Turn, event: MemoriesCompressed) -> None:
    turn.get_many(MEMORIES, ((ordinal(p), "") for merge in event.merges for p in merge.places))
    compressed = sum(_merge(turn, merge) for merge in event.merges)
    if compressed and (profile := turn.edit(PROFILES)):
        profile.rewrites += 1
    turn.emit(CompressionApplied, user_id=turn.owner, compressed=compressed)


def _merge(turn: Turn, merge: Merge) -> int:
    memories = turn.get_many(MEMORIES, ((ordinal(p), "") for p in dict.fromkeys(merge.places)))
    if fingerprint(memories) != merge.digest or any(memory.marked for memory in memories):
        return 0
    kept = turn.edit(MEMORIES, ordinal(merge.places[0]))
    if kept is None:
        return 0
    in_order = sorted(memories, key=lambda memory: memory.place)
    kept.sources = [source for memory in in_order for source in memory.sources or [memory.id]]
    kept.text = merge.text
    for absorbed in memories[1:]:
        turn.delete(MEMORIES, ordinal(absorbed.place))
        for source in absorbed.sources or [absorbed.id]:
            turn.put(PLACES, Place(place=kept.place), source)
    return len(memories)
