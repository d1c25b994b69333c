"""Decay: an entry that nobody has used for long moves to the archive, until it is restored."""

from habitus.memory.hierarchy import entries, lineage, promotion
from habitus.memory.hierarchy.records import (
    ARCHIVE,
    BLUEPRINT,
    ENTRIES,
    PATTERNS,
    ArchivedEntry,
    Entry,
    Pattern,
    is_spoiled,
    pattern_of,
    split_parent,
)
from habitus.memory.hierarchy.reliance import standing
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.memory.values import memory_key
from habitus.schemas.errors import Refusal
from habitus.schemas.hierarchy import MemoryRestored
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
        entry=entry,
        archived_at=turn.time,
        parents=pattern.parents,
        question=pattern.question,
        shown={parent: list(values) for parent, values in pattern.shown.items() if values},
        due=turn.after_days(turn.policy.archive_days),
    )
    turn.put(ARCHIVE, archived, entry.group, entry.key)
    entries.publish(turn, "archived", entry)
    # Rivals are not considered here: they may be about to decay in the same tick.
    entries.tidy(turn, pattern)


def restore(turn: Turn, event: MemoryRestored) -> None:
    key, group = memory_key(event.key), event.actor_id or BLUEPRINT
    archived = turn.get(ARCHIVE, group, key)
    if archived is None:
        whose = "this actor's playbook" if event.actor_id else "the blueprint"
        raise Refusal("not_found", f"key: the archive has no such entry of {whose}")
    if turn.get(ENTRIES, key, group) is not None:
        raise Refusal("invalid_event", "key: it has been learned again since it was archived")
    pattern, old = _revive_pattern(turn, archived, event.actor_id), archived.entry
    turn.delete(ARCHIVE, group, key)
    entry = entries.add(turn, pattern, event.actor_id)
    entry.created_at = old.created_at
    if event.actor_id is None:
        pattern.review = None
        entries.share_rule(turn, pattern)
    else:
        entries.count(turn, pattern, entry, successes=old.successes, failures=old.failures)
        entries.vote(pattern, entry, old.votes)
    entries.publish(turn, "restored", entry)
    promotion.consider(turn, pattern)


def _revive_pattern(turn: Turn, archived: ArchivedEntry, actor_id: str | None) -> Pattern:
    old, sources = archived.entry, _sources(turn, archived, actor_id)
    known = turn.edit(PATTERNS, old.digest, old.key)
    if known is not None:
        if known.is_toxic:
            raise Refusal("invalid_event", "key: this pattern is in quarantine; release it first")
        lineage.narrow(turn, known, sources)
        return known
    for parent in archived.parents:
        (role_id, key), values = split_parent(parent), sources.shown.get(parent)
        if role_id == turn.owner and (
            lineage.all_toxic(values) if values else is_spoiled(turn, actor_id, key)
        ):
            raise Refusal("invalid_event", f'key: it came from "{key}", which is in quarantine')
    pattern = entries.editable(turn, old.key, old.digest)
    pattern.value, pattern.question = old.value, archived.question
    lineage.begin(turn, pattern, sources)
    return pattern


def _sources(turn: Turn, archived: ArchivedEntry, actor_id: str | None) -> lineage.Sources:
    """Another role's values count as healthy until that role says otherwise."""
    shown = {}
    for parent, digests in archived.shown.items():
        role_id, key = split_parent(parent)
        own = role_id == turn.owner
        shown[parent] = standing(turn, key, digests) if own else dict.fromkeys(digests, False)
    return lineage.Sources(archived.parents, shown, actor_id)


WIRING = [
    when_due(ENTRIES, review),
    when_due(ARCHIVE, lambda turn, old: turn.delete(ARCHIVE, old.entry.group, old.entry.key)),
    on(MemoryRestored, restore),
]
