"""Harvest: what an actor did well enters that actor's playbook."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import entries, lineage, standing
from habitus.memory.roles.lineage import Sources
from habitus.memory.roles.messages import Lesson, RuleDropped, RuleHeld, RuleUsed
from habitus.memory.roles.records import (
    ARCHIVE,
    BLUEPRINT,
    ENTRIES,
    PATTERNS,
    Pattern,
    blueprint_copy,
)
from habitus.memory.roles.signals import KeyContested, LearnedFromToxic, PatternSupported
from habitus.memory.values import digest


def teach(
    ctx: HandlerContext,
    lesson: Lesson,
    sources: Sources,
    *,
    votes: bool = True,
    question: tuple[str, str] | None = None,
) -> Pattern:
    """The lesson must have its digest. Returns its pattern, editable.

    If that is in quarantine, so is the entry, and the caller announces `LearnedFromToxic`.
    """
    pattern = ctx.edit(PATTERNS, lesson.digest, lesson.key)
    if pattern is None:
        pattern = Pattern(key=lesson.key, digest=lesson.digest, value=lesson.value)
        ctx.put(PATTERNS, pattern, lesson.digest, lesson.key)
        if toxic_parents := lineage.begin(ctx, pattern, sources):
            # It would have gone with its parents had it been taught a moment earlier.
            standing.hide(ctx, pattern, toxic_parents)
    else:
        if pattern.value is None:  # an erasure took it with its last holder
            pattern.value = lesson.value
        if pattern.parents:
            lineage.narrow(ctx, pattern, sources)
    pattern.question = pattern.question or question

    before, left = ctx.edit(ENTRIES, lesson.key, lesson.actor_id), None
    if before is not None and before.digest == lesson.digest:
        entry, shared = before, entries.count(ctx, pattern, before, successes=1)
        entry.last_accessed_at = max(entry.last_accessed_at, ctx.stamp)
    else:
        left = entries.remove(ctx, before) if before else None
        entry = entries.add(ctx, pattern, lesson.actor_id, successes=1)
        shared = blueprint_copy(ctx, pattern)
    entries.vote(pattern, entry, int(votes))
    entries.access(ctx, shared)

    if pattern.is_toxic:
        standing.mark(ctx, entry, ctx.cause.root, toxic=True)
    elif entry is not before:
        entries.publish(ctx, "harvested", entry)
    if shared is None:
        ctx.announce(PatternSupported(pattern))
    if left is not None:
        after_losing_a_teacher(ctx, left)
    return pattern


def after_losing_a_teacher(ctx: HandlerContext, pattern: Pattern) -> None:
    shared = blueprint_copy(ctx, pattern)
    if shared is not None and pattern.question is not None and not pattern.holders:
        entries.remove(ctx, shared)
        entries.publish(ctx, "withdrawn", shared)
    entries.tidy(ctx, pattern)
    if shared is not None:
        ctx.announce(KeyContested(pattern.key))


def hold_rule(ctx: HandlerContext, message: RuleHeld) -> None:
    value = {"action": message.action}
    lesson = Lesson(actor_id=message.actor_id, key=message.key, value=value, digest=digest(value))
    held = ctx.get(ENTRIES, message.key, message.actor_id)
    if held is not None and held.digest == lesson.digest:
        entries.access(ctx, held)
    # A rule taught before its user heard of the quarantine exists, so a release needs its entry.
    elif teach(ctx, lesson, Sources(), question=(message.step_pattern, message.field)).is_toxic:
        ctx.announce(LearnedFromToxic([]))


def drop_rule(ctx: HandlerContext, message: RuleDropped) -> None:
    value_digest = digest({"action": message.action})
    held = ctx.get(ENTRIES, message.key, message.actor_id)
    if held is not None and held.digest == value_digest:
        entries.remove(ctx, held)
        entries.publish(ctx, "withdrawn", held)
    archived = ctx.get(ARCHIVE, message.actor_id, message.key)
    if archived is not None and archived.entry.digest == value_digest:
        ctx.delete(ARCHIVE, message.actor_id, message.key)
    if pattern := ctx.edit(PATTERNS, value_digest, message.key):
        after_losing_a_teacher(ctx, pattern)


def access_rule(ctx: HandlerContext, message: RuleUsed) -> None:
    for group in (message.actor_id, BLUEPRINT):
        entry = ctx.get(ENTRIES, message.key, group)
        if entry is not None and entry.value == {"action": message.action}:
            entries.access(ctx, entry)
