"""Harvest: what an actor did well enters that actor's playbook."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.wiring import on
from habitus.memory.roles import entries, lineage, promotion, quarantine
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
    # A rule that crossed its quarantine in the post exists, so a release must find its entry.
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
        # It would have gone with its parent had it been taught a moment earlier.
        quarantine.quarantine(ctx, pattern, toxic_parents)
    elif pattern.is_toxic:
        quarantine.mark(ctx, entry, toxic=True)
    elif entry is not before:
        entries.publish(ctx, "harvested", entry)
    promotion.consider(ctx, pattern)
    if left is not None:
        after_losing_a_teacher(ctx, left)


def after_losing_a_teacher(ctx: HandlerContext, pattern: Pattern) -> None:
    shared = blueprint_copy(ctx, pattern)
    if shared is not None and pattern.question is not None and not pattern.holders:
        entries.remove(ctx, shared)
        entries.publish(ctx, "withdrawn", shared)
    entries.tidy(ctx, pattern)
    if shared is not None:
        promotion.consider_rivals(ctx, pattern.key)


def _hold_rule(ctx: HandlerContext, letter: RuleHeld) -> None:
    value = {"action": letter.action}
    held = ctx.get(ENTRIES, letter.key, letter.actor_id)
    if held is not None and held.digest == digest(value):
        entries.access(ctx, held)
    else:
        lesson = Lesson(actor_id=letter.actor_id, key=letter.key, value=value)
        teach(ctx, lesson, Sources(), question=(letter.step_pattern, letter.field))


def _drop_rule(ctx: HandlerContext, letter: RuleDropped) -> None:
    value_digest = digest({"action": letter.action})
    held = ctx.get(ENTRIES, letter.key, letter.actor_id)
    if held is not None and held.digest == value_digest:
        entries.remove(ctx, held)
        entries.publish(ctx, "withdrawn", held)
    archived = ctx.get(ARCHIVE, letter.actor_id, letter.key)
    if archived is not None and archived.entry.digest == value_digest:
        ctx.delete(ARCHIVE, letter.actor_id, letter.key)
    if pattern := ctx.edit(PATTERNS, value_digest, letter.key):
        after_losing_a_teacher(ctx, pattern)


def _access_rule(ctx: HandlerContext, letter: RuleUsed) -> None:
    for group in (letter.actor_id, BLUEPRINT):
        entry = ctx.get(ENTRIES, letter.key, group)
        if entry is not None and entry.value == {"action": letter.action}:
            entries.access(ctx, entry)


WIRING = [on(RuleHeld, _hold_rule), on(RuleDropped, _drop_rule), on(RuleUsed, _access_rule)]
