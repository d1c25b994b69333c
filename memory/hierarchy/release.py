"""The two ends of a quarantine: release by an admin, or purge by time."""

from habitus.memory.hierarchy import entries, lineage, promotion
from habitus.memory.hierarchy.quarantine import (
    announce_standing,
    mark_entries,
    page_of_entries,
)
from habitus.memory.hierarchy.records import (
    ARCHIVE,
    HEIRS,
    PATTERNS,
    Pattern,
    has_toxic_value,
    parent_id,
    patterns_named,
)
from habitus.memory.kernel.letters import Letter
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.schemas.hierarchy import MemoryReleased


class ParentReleased(Letter):
    parent: str


class PurgeMore(Letter):
    key: str
    digest: str


def release(turn: Turn, event: MemoryReleased) -> None:
    if toxic := [pattern for pattern in patterns_named(turn, event.key) if pattern.is_toxic]:
        _restore(turn, toxic)
        _release_below(turn, parent_id(turn.owner, toxic[0].key))


def _release_below(turn: Turn, source: str) -> None:
    """Restore what is in quarantine only through `source`, even if it forms a cycle."""
    below = {
        child.id: child
        for _, child in lineage.descent(turn, source, lambda child: child.is_toxic)
        if child.is_toxic
    }
    free = {name: child for name, child in below.items() if not child.blamed}
    while True:
        keys = {child.key for child in free.values()}
        healed = {source} | {
            parent_id(turn.owner, key)
            for key in keys
            if all(p.id in free for p in turn.scan(PATTERNS, key) if p.is_toxic)
        }
        still_free = {name: c for name, c in free.items() if healed.issuperset(c.toxic_parents)}
        if len(still_free) == len(free):
            break
        free = still_free
    for child in below.values():
        left = [parent for parent in child.toxic_parents if parent not in healed]
        entries.editable(turn, child.key, child.digest).toxic_parents = left
    _restore(turn, list(free.values()))


def _restore(turn: Turn, patterns: list[Pattern]) -> None:
    for stored in patterns:
        pattern = entries.editable(turn, stored.key, stored.digest)
        pattern.quarantined_at = pattern.due = pattern.toxic_uow = None
        pattern.blamed, pattern.strikes, pattern.toxic_parents = False, 0, []
        announce_standing(turn, pattern, "released")
        mark_entries(turn, pattern)
        entries.tidy(turn, pattern)
    for key in dict.fromkeys(pattern.key for pattern in patterns):
        promotion.consider_rivals(turn, key)
        if not has_toxic_value(turn, key):
            for heir in turn.scan(HEIRS, key):
                turn.tell_role(heir.role_id, ParentReleased(parent=parent_id(turn.owner, key)))


def purge(turn: Turn, stored: Pattern) -> None:
    pattern = entries.editable(turn, stored.key, stored.digest)
    pattern.due = None
    page, more = page_of_entries(turn, pattern)
    for entry in page:
        entries.publish(turn, "purged", entry)
    for entry in page:
        entries.remove(turn, entry)
    if more is not None:
        turn.tell_role(turn.owner, PurgeMore(key=pattern.key, digest=pattern.digest))
        return
    for archived in turn.scan(ARCHIVE, pattern.key):
        if archived.entry.digest == pattern.digest:
            turn.delete(ARCHIVE, archived.entry.group, pattern.key)
    announce_standing(turn, pattern, "purged")
    pattern.quarantined_at = None
    entries.tidy(turn, pattern)
    promotion.consider_rivals(turn, pattern.key)


def _purge_more(turn: Turn, letter: PurgeMore) -> None:
    pattern = turn.get(PATTERNS, letter.digest, letter.key)
    if pattern is not None and pattern.is_toxic and pattern.due is None:
        purge(turn, pattern)


WIRING = [
    on(MemoryReleased, release),
    on(ParentReleased, lambda turn, letter: _release_below(turn, letter.parent)),
    when_due(PATTERNS, purge),
    on(PurgeMore, _purge_more),
]
