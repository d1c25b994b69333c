"""The two ends of a quarantine: release by an admin, or purge by time."""

from collections import deque
from dataclasses import dataclass

import msgspec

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
    digests: list[str] = msgspec.field(default_factory=list)  # none means every value
    partly: bool = False  # another of the key's values stays in quarantine


class PurgeMore(Letter):
    key: str
    digest: str


def release(turn: Turn, event: MemoryReleased) -> None:
    if toxic := [p for p in patterns_named(turn, event.key, event.digest) if p.is_toxic]:
        lift(turn, toxic)


def lift(turn: Turn, patterns: list[Pattern]) -> None:
    """Release these values of one key, and forgive each the parents that hold it."""
    for stored in patterns:
        pattern = entries.editable(turn, stored.key, stored.digest)
        for parent in pattern.shown.keys() & pattern.toxic_parents:
            pattern.shown[parent] = dict.fromkeys(pattern.shown[parent], False)
    _restore(turn, patterns)
    _release_below(turn, _news_of(turn, patterns[0].key, [p.digest for p in patterns]))


def _news_of(turn: Turn, key: str, digests: list[str]) -> ParentReleased:
    parent = parent_id(turn.owner, key)
    return ParentReleased(parent=parent, digests=digests, partly=has_toxic_value(turn, key))


@dataclass(frozen=True, slots=True)
class _Healed:
    """The values that a release restores, and the keys that it leaves with no toxic one."""

    digests: lineage.Digests
    keys: set[str]

    def clears(self, child: Pattern, parent: str) -> bool:
        if lineage.all_toxic(values := child.shown.get(parent, {})):
            return not self.digests.get(parent, set()).isdisjoint(values)
        return parent in self.keys


def _release_below(turn: Turn, source: ParentReleased) -> None:
    """Restore what is in quarantine only through `source`, even if it forms a cycle."""
    below = _below(turn, source.parent)
    if not source.digests:
        source.digests = [d for child in below for d in child.shown.get(source.parent, ())]
    free = [child for child in below if child.is_toxic and not child.blamed]
    while True:
        healed = _healed(turn, source, free)
        still_free = [c for c in free if all(healed.clears(c, p) for p in c.toxic_parents)]
        if len(still_free) == len(free):
            break
        free = still_free
    for stored in below:
        child = entries.editable(turn, stored.key, stored.digest)
        child.toxic_parents = [p for p in child.toxic_parents if not healed.clears(child, p)]
        for parent, values in child.shown.items():
            values |= {d: False for d in values if d in healed.digests.get(parent, ())}
    _restore(turn, free)


def _below(turn: Turn, source: str) -> list[Pattern]:
    """The children of a key, and the children of those that are toxic, to any depth."""
    parents, visited, found = deque([source]), {source}, {}
    while parents:
        for child in lineage.children(turn, parents.popleft()):
            found[child.id] = child
            if child.is_toxic and (parent := parent_id(turn.owner, child.key)) not in visited:
                visited.add(parent)
                parents.append(parent)
    return list(found.values())


def _healed(turn: Turn, source: ParentReleased, free: list[Pattern]) -> _Healed:
    digests = lineage.digests_of(turn.owner, free)
    digests.setdefault(source.parent, set()).update(source.digests)
    keys = set() if source.partly else {source.parent}
    for key in {child.key for child in free}:
        parent = parent_id(turn.owner, key)
        if all(p.digest in digests[parent] for p in turn.scan(PATTERNS, key) if p.is_toxic):
            keys.add(parent)
    return _Healed(digests, keys)


def _restore(turn: Turn, patterns: list[Pattern]) -> None:
    by_key: dict[str, list[str]] = {}
    for stored in patterns:
        pattern = entries.editable(turn, stored.key, stored.digest)
        pattern.quarantined_at = pattern.due = pattern.toxic_uow = None
        pattern.blamed, pattern.strikes, pattern.toxic_parents = False, 0, []
        announce_standing(turn, pattern, "released")
        mark_entries(turn, pattern)
        entries.tidy(turn, pattern)
        by_key.setdefault(pattern.key, []).append(pattern.digest)
    for key, digests in by_key.items():
        promotion.consider_rivals(turn, key)
        for heir in turn.scan(HEIRS, key):
            turn.tell_role(heir.role_id, _news_of(turn, key, digests))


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
    on(ParentReleased, _release_below),
    when_due(PATTERNS, purge),
    on(PurgeMore, _purge_more),
]
