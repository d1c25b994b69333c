"""Quarantine: a pattern that led to failure is hidden, with all that was learned from it.

It ends when an admin releases it, or when it is purged by time.
"""

from collections import deque
from dataclasses import dataclass

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import entries, lineage
from habitus.memory.roles.messages import (
    MarkEntries,
    ParentQuarantined,
    ParentReleased,
    PurgeMore,
    RuleStanding,
    Standing,
)
from habitus.memory.roles.records import (
    ARCHIVE,
    ENTRIES,
    HEIRS,
    HOLDERS,
    PATTERNS,
    Entry,
    Pattern,
    blueprint_copy,
    has_toxic_value,
    parent_id,
    patterns_named,
)
from habitus.memory.roles.signals import KeyContested, LearnedFromToxic, ToxicUowTraced
from habitus.memory.uows import Trace
from habitus.schemas.roles import MemoryQuarantined, MemoryReleased


def follow_toxic_uow(ctx: HandlerContext, traced: ToxicUowTraced) -> None:
    strike(ctx, traced.trace, traced.uow_id, again=False)


def strike(ctx: HandlerContext, trace: Trace, uow_id: str, *, again: bool) -> None:
    """Count a toxic UOW against a pattern. `again` if this UOW has been counted before."""
    # A pattern that nobody holds yet is quarantined too: its lessons may be on their way.
    pattern = entries.editable(ctx, trace.key, trace.digest)
    if trace.action is not None:
        pattern.value = {"action": trace.action}
    pattern.strikes = max(pattern.strikes, 1) if again else pattern.strikes + 1
    pattern.toxic_uow = uow_id
    if pattern.is_toxic or not _survives(ctx, pattern):
        quarantine(ctx, pattern)


def _survives(ctx: HandlerContext, pattern: Pattern) -> bool:
    promoted = blueprint_copy(ctx, pattern) is not None
    return promoted and pattern.strikes <= ctx.policy.toxic_failures_survived


def follow_toxic_parents(ctx: HandlerContext, learned: LearnedFromToxic) -> None:
    """It would have gone with its parents had it been taught a moment earlier."""
    quarantine(ctx, learned.pattern, learned.toxic_parents)


def quarantine_by_hand(ctx: HandlerContext, event: MemoryQuarantined) -> None:
    for pattern in patterns_named(ctx, event.key, event.digest):
        quarantine(ctx, entries.editable(ctx, pattern.key, pattern.digest))


def quarantine(
    ctx: HandlerContext, pattern: Pattern, toxic_parents: list[str] | None = None
) -> None:
    """The pattern must be editable. With no `toxic_parents` it is itself to blame."""
    was_toxic = pattern.is_toxic
    _hide(ctx, pattern, toxic_parents)
    if not was_toxic:
        spread(ctx, lineage.digests_of(ctx.owner, [pattern]))


def spread(ctx: HandlerContext, start: lineage.Digests) -> None:
    """Hide what was learned from these values, which are in quarantine."""
    toxic: lineage.Digests = {}
    for parent, stored, falls in lineage.descent(ctx, start, toxic):
        child = entries.editable(ctx, stored.key, stored.digest)
        values = child.shown.get(parent, {})
        values |= {digest: True for digest in values if digest in toxic[parent]}
        if falls:
            _hide(ctx, child, [parent])


def _hide(ctx: HandlerContext, pattern: Pattern, toxic_parents: list[str] | None) -> None:
    pattern.blamed = pattern.blamed or not toxic_parents
    pattern.toxic_parents = sorted({*pattern.toxic_parents, *(toxic_parents or ())})
    if not pattern.is_toxic:
        pattern.quarantined_at, pattern.due = ctx.stamp, ctx.after_days(ctx.policy.purge_days)
        _broadcast_standing(ctx, pattern, "quarantined")
        _mark_entries(ctx, pattern)
        message = ParentQuarantined(parent=parent_id(ctx.owner, pattern.key), digest=pattern.digest)
        for heir in ctx.scan(HEIRS, pattern.key):
            ctx.send_to_role(heir.role_id, message)


def _broadcast_standing(ctx: HandlerContext, pattern: Pattern, standing: Standing) -> None:
    """A `rule:` pattern's standing decides whether users' own rules may answer."""
    if pattern.key.startswith("rule:"):
        if blueprint_copy(ctx, pattern):
            entries.share_rule(ctx, pattern)
        ctx.broadcast(RuleStanding(use=entries.rule_use(ctx, pattern), standing=standing))


def _page_of_entries(
    ctx: HandlerContext, pattern: Pattern, after: str = ""
) -> tuple[list[Entry], str | None]:
    """Some of the pattern's entries, and the `after` of the next page if there is one."""
    keys = [key for key in ctx.keys(HOLDERS, pattern.id) if key > after]
    page = keys[: ctx.policy.page_size]
    found = ctx.get_many(ENTRIES, ((pattern.key, holder) for holder in page))
    if not after and (shared := blueprint_copy(ctx, pattern)):
        found.append(shared)
    return found, page[-1] if len(keys) > len(page) else None


def _mark_entries(ctx: HandlerContext, pattern: Pattern, after: str = "") -> None:
    """Bring the entries into line with their pattern, whichever way it has changed."""
    page, more = _page_of_entries(ctx, pattern, after)
    for stored in page:
        if stored.is_toxic != pattern.is_toxic and (
            entry := ctx.edit(ENTRIES, stored.key, stored.group)
        ):
            mark(ctx, entry, toxic=pattern.is_toxic)
    if more is not None:
        ctx.send_to_role(ctx.owner, MarkEntries(key=pattern.key, digest=pattern.digest, after=more))


def mark_next_page(ctx: HandlerContext, message: MarkEntries) -> None:
    if pattern := ctx.get(PATTERNS, message.digest, message.key):
        _mark_entries(ctx, pattern, message.after)


def mark(ctx: HandlerContext, entry: Entry, *, toxic: bool) -> None:
    """The entry must be editable."""
    entry.is_toxic, entry.due = toxic, None if toxic else entries.decay_due(ctx)
    entries.publish(ctx, "quarantined" if toxic else "released", entry)
    if not toxic:
        entries.access(ctx, entry)
    elif entry.context_type == "ACTOR":
        text = f'"{entry.key}" is linked to a failure, and is in quarantine for {ctx.owner}.'
        ctx.notify(
            "memory_quarantined",
            text,
            user_id=entry.context_id,
            role_id=ctx.owner,
            key=entry.key,
        )


def release(ctx: HandlerContext, event: MemoryReleased) -> None:
    if toxic := [p for p in patterns_named(ctx, event.key, event.digest) if p.is_toxic]:
        lift(ctx, toxic)


def lift(ctx: HandlerContext, patterns: list[Pattern]) -> None:
    """Release these values of one key, and forgive each the parents that hold it."""
    for stored in patterns:
        pattern = entries.editable(ctx, stored.key, stored.digest)
        for parent in pattern.shown.keys() & pattern.toxic_parents:
            pattern.shown[parent] = dict.fromkeys(pattern.shown[parent], False)
    _restore(ctx, patterns)
    release_below(ctx, _release_message(ctx, patterns[0].key, [p.digest for p in patterns]))


def _release_message(ctx: HandlerContext, key: str, digests: list[str]) -> ParentReleased:
    parent = parent_id(ctx.owner, key)
    return ParentReleased(parent=parent, digests=digests, partly=has_toxic_value(ctx, key))


@dataclass(frozen=True, slots=True)
class _Cleared:
    """The values that a release restores, and the keys that it leaves with no toxic one."""

    digests: lineage.Digests
    keys: set[str]

    def clears(self, child: Pattern, parent: str) -> bool:
        if lineage.all_toxic(values := child.shown.get(parent, {})):
            return not self.digests.get(parent, set()).isdisjoint(values)
        return parent in self.keys


def release_below(ctx: HandlerContext, source: ParentReleased) -> None:
    """Restore what is in quarantine only through `source`, even if it forms a cycle."""
    below = _descendants(ctx, source.parent)
    if not source.digests:
        source.digests = [d for child in below for d in child.shown.get(source.parent, ())]
    free = [child for child in below if child.is_toxic and not child.blamed]
    while True:
        cleared = _cleared(ctx, source, free)
        still_free = [c for c in free if all(cleared.clears(c, p) for p in c.toxic_parents)]
        if len(still_free) == len(free):
            break
        free = still_free
    for stored in below:
        child = entries.editable(ctx, stored.key, stored.digest)
        child.toxic_parents = [p for p in child.toxic_parents if not cleared.clears(child, p)]
        for parent, values in child.shown.items():
            values |= {d: False for d in values if d in cleared.digests.get(parent, ())}
    _restore(ctx, free)


def _descendants(ctx: HandlerContext, source: str) -> list[Pattern]:
    """The children of a key, and the children of those that are toxic, to any depth."""
    parents, visited, found = deque([source]), {source}, {}
    while parents:
        for child in lineage.children(ctx, parents.popleft()):
            found[child.id] = child
            if child.is_toxic and (parent := parent_id(ctx.owner, child.key)) not in visited:
                visited.add(parent)
                parents.append(parent)
    return list(found.values())


def _cleared(ctx: HandlerContext, source: ParentReleased, free: list[Pattern]) -> _Cleared:
    digests = lineage.digests_of(ctx.owner, free)
    digests.setdefault(source.parent, set()).update(source.digests)
    keys = set() if source.partly else {source.parent}
    for key in {child.key for child in free}:
        parent = parent_id(ctx.owner, key)
        if all(p.digest in digests[parent] for p in ctx.scan(PATTERNS, key) if p.is_toxic):
            keys.add(parent)
    return _Cleared(digests, keys)


def _restore(ctx: HandlerContext, patterns: list[Pattern]) -> None:
    by_key: dict[str, list[str]] = {}
    for stored in patterns:
        pattern = entries.editable(ctx, stored.key, stored.digest)
        pattern.quarantined_at = pattern.due = pattern.toxic_uow = None
        pattern.blamed, pattern.strikes, pattern.toxic_parents = False, 0, []
        _broadcast_standing(ctx, pattern, "released")
        _mark_entries(ctx, pattern)
        entries.tidy(ctx, pattern)
        by_key.setdefault(pattern.key, []).append(pattern.digest)
    for key, digests in by_key.items():
        ctx.announce(KeyContested(key))
        for heir in ctx.scan(HEIRS, key):
            ctx.send_to_role(heir.role_id, _release_message(ctx, key, digests))


def purge(ctx: HandlerContext, stored: Pattern) -> None:
    pattern = entries.editable(ctx, stored.key, stored.digest)
    pattern.due = None
    page, more = _page_of_entries(ctx, pattern)
    for entry in page:
        entries.publish(ctx, "purged", entry)
    for entry in page:
        entries.remove(ctx, entry)
    if more is not None:
        ctx.send_to_role(ctx.owner, PurgeMore(key=pattern.key, digest=pattern.digest))
        return
    for archived in ctx.scan(ARCHIVE, pattern.key):
        if archived.entry.digest == pattern.digest:
            ctx.delete(ARCHIVE, archived.entry.group, pattern.key)
    _broadcast_standing(ctx, pattern, "purged")
    pattern.quarantined_at = None
    entries.tidy(ctx, pattern)
    ctx.announce(KeyContested(pattern.key))


def purge_next_page(ctx: HandlerContext, message: PurgeMore) -> None:
    pattern = ctx.get(PATTERNS, message.digest, message.key)
    if pattern is not None and pattern.is_toxic and pattern.due is None:
        purge(ctx, pattern)
