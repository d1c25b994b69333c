"""Decay: an entry that nobody has used for long moves to the archive, until it is restored."""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.sweeps import RoleRowsDue
from habitus.memory.roles import backlog, entries, lineage
from habitus.memory.roles.ancestry import Foresight
from habitus.memory.roles.records import (
    ARCHIVE,
    BLUEPRINT,
    ENTRIES,
    PATTERNS,
    ArchivedEntry,
    Entry,
    Pattern,
    is_only_toxic,
    pattern_of,
    split_parent,
)
from habitus.memory.roles.reliance import standing
from habitus.memory.roles.signals import PatternSupported
from habitus.memory.values import memory_key
from habitus.schemas.errors import Refusal
from habitus.schemas.roles import MemoryRestored
from habitus.schemas.times import DAY


def load_ahead(ctx: HandlerContext, due: RoleRowsDue) -> None:
    found = ((one, ctx.state.get(one)) for one in due.addresses if one[0] == ENTRIES.kind)
    entries.load_for_removal(ctx, found)


def review(ctx: HandlerContext, entry: Entry) -> None:
    stale_at = entry.last_accessed_at + round(ctx.policy.decay_days * DAY) + 1
    if stale_at > ctx.time:
        # `due` is not moved by each access, so that the row's index entry stays put.
        (ctx.edit(ENTRIES, entry.key, entry.group) or entry).due = stale_at
        return
    pattern = pattern_of(ctx, entry)
    if pattern.is_toxic or (pattern.parents and backlog.is_spreading(ctx)):
        return  # its page of a quarantine may be still to come
    pattern = entries.remove(ctx, entry)
    archived = ArchivedEntry(
        entry=replace(entry),
        archived_at=ctx.time,
        parents=list(pattern.parents),
        question=pattern.question,
        shown={parent: list(values) for parent, values in pattern.shown.items() if values},
        due=ctx.after_days(ctx.policy.archive_days),
    )
    ctx.put(ARCHIVE, archived, entry.group, entry.key)
    entries.publish(ctx, "archived", entry)
    # Rivals are not considered here: they may be about to decay in the same tick.
    entries.tidy(ctx, pattern)


def restore(ctx: HandlerContext, event: MemoryRestored) -> None:
    key, group = memory_key(event.key), event.actor_id or BLUEPRINT
    archived = ctx.get(ARCHIVE, group, key)
    if archived is None:
        whose = "this actor's playbook" if event.actor_id else "the blueprint"
        raise Refusal("not_found", f"key: the archive has no such entry of {whose}")
    if ctx.get(ENTRIES, key, group) is not None:
        raise Refusal("invalid_event", "key: it has been learned again since it was archived")
    pattern, old = _revive_pattern(ctx, archived, event.actor_id), archived.entry
    ctx.delete(ARCHIVE, group, key)
    entry = entries.add(
        ctx, pattern, event.actor_id, successes=old.successes, failures=old.failures
    )
    entry.created_at = old.created_at
    if event.actor_id is None:
        pattern.review = None
        entries.share_rule(ctx, pattern)
    else:
        entries.vote(pattern, entry, old.votes)
    entries.publish(ctx, "restored", entry)
    ctx.announce(PatternSupported(pattern))


def _revive_pattern(ctx: HandlerContext, archived: ArchivedEntry, actor_id: str | None) -> Pattern:
    old, sources = archived.entry, _sources(ctx, archived, actor_id)
    known = ctx.edit(PATTERNS, old.digest, old.key)
    if known is not None:
        if Foresight(ctx).hides(known):
            raise Refusal("invalid_event", "key: this pattern is in quarantine; release it first")
        lineage.narrow(ctx, known, sources)
        known.value = old.value  # an erasure may have taken it with its last holder
        return known
    for parent in archived.parents:
        (role_id, key), values = split_parent(parent), sources.shown.get(parent)
        if role_id == ctx.owner and (
            lineage.all_toxic(values) if values else is_only_toxic(ctx, actor_id, key)
        ):
            raise Refusal("invalid_event", f'key: it came from "{key}", which is in quarantine')
    pattern = entries.editable(ctx, old.key, old.digest)
    pattern.value, pattern.question = old.value, archived.question
    lineage.begin(ctx, pattern, sources)
    if Foresight(ctx).hides(pattern):
        raise Refusal("invalid_event", "key: a quarantine that is under way may take it")
    return pattern


def _sources(ctx: HandlerContext, archived: ArchivedEntry, actor_id: str | None) -> lineage.Sources:
    """Another role's values count as healthy until that role says otherwise."""
    shown = {}
    for parent, digests in archived.shown.items():
        role_id, key = split_parent(parent)
        own = role_id == ctx.owner
        shown[parent] = standing(ctx, key, digests) if own else dict.fromkeys(digests, False)
    return lineage.Sources(archived.parents, shown, actor_id)


def forget_archived(ctx: HandlerContext, archived: ArchivedEntry) -> None:
    ctx.delete(ARCHIVE, archived.entry.group, archived.entry.key)
