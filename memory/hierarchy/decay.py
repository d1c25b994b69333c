"""Decay: an entry that nobody has used for long is moved to the archive."""

from habitus.memory.hierarchy import entries
from habitus.memory.hierarchy.records import ARCHIVE, ENTRIES, ArchivedEntry, Entry, pattern_of
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import when_due
from habitus.schemas.times import DAY


def review(turn: Turn, entry: Entry) -> None:
    stale_at = entry.last_accessed_at + round(turn.policy.decay_days * DAY) + 1
    if pattern_of(turn, entry).is_toxic:
        return  # its page of the quarantine is still to come
    if stale_at > turn.time:
        # `due` is not moved by each access, so that the row's index entry stays put.
        (turn.edit(ENTRIES, entry.key, entry.group) or entry).due = stale_at
        return
    pattern = entries.remove(turn, entry)
    archived = ArchivedEntry(
        entry=entry, archived_at=turn.time, parents=pattern.parents, question=pattern.question
    )
    turn.put(ARCHIVE, archived, entry.key, entry.group)
    entries.publish(turn, "archived", entry)
    entries.tidy(turn, pattern)


WIRING = [when_due(ENTRIES, review)]
