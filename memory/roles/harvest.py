"""Harvest: what an actor did well enters that actor's playbook."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import entries, lineage, quarantine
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
) -> None:
    value_digest = digest(lesson.value)
    known = ctx.get(PATTERNS, value_digest, lesson.key)
    # A rule taught before its user heard of the quarantine exists, so a release needs its entry.
    if known is not None and known.is_toxic and question is None:
        return
    pattern = entries.editable(ctx, lesson.key, value_digest)
    pattern.question = pattern.question or question
    toxic_parents = []
    if known is None:
        pattern.value = lesson.value
        toxic_parents = lineage.begin(ctx, pattern, sources)
    else:
        lineage.narrow(ctx, pattern, sources)

    before = ctx.edit(ENTRIES, lesson.key, lesson.actor_id)
    left = entries.remove(ctx, before) if before and before.digest != value_digest else None
    entry = before if before and not left else entries.add(ctx, pattern, lesson.actor_id)
    entries.count(ctx, pattern, entry, successes=1)
    entries.vote(pattern, entry, int(votes))
    entries.access(ctx, entry)
    entries.access(ctx, blueprint_copy(ctx, pattern))

    if toxic_parents:
        ctx.announce(LearnedFromToxic(pattern, toxic_parents))
    elif pattern.is_toxic:
        quarantine.mark(ctx, entry, toxic=True)
    elif entry is not before:
        entries.publish(ctx, "harvested", entry)
    ctx.announce(PatternSupported(pattern))
    if left is not None:
        after_losing_a_teacher(ctx, left)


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
    held = ctx.get(ENTRIES, message.key, message.actor_id)
    if held is not None and held.digest == digest(value):
        entries.access(ctx, held)
    else:
        lesson = Lesson(actor_id=message.actor_id, key=message.key, value=value)
        teach(ctx, lesson, Sources(), question=(message.step_pattern, message.field))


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
