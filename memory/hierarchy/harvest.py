"""Harvest: what an actor did well enters that actor's playbook."""

from habitus.memory.hierarchy import entries, lineage, promotion, quarantine
from habitus.memory.hierarchy.letters import Lesson, RuleDropped, RuleHeld, RuleUsed
from habitus.memory.hierarchy.lineage import Sources
from habitus.memory.hierarchy.records import (
    ARCHIVE,
    BLUEPRINT,
    ENTRIES,
    PATTERNS,
    Pattern,
    blueprint_copy,
)
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.values import digest


def teach(
    turn: Turn,
    lesson: Lesson,
    sources: Sources,
    *,
    votes: bool = True,
    question: tuple[str, str] | None = None,
) -> None:
    value_digest = digest(lesson.value)
    known = turn.get(PATTERNS, value_digest, lesson.key)
    # A rule that crossed its quarantine in the post exists, so a release must find its entry.
    if known is not None and known.is_toxic and question is None:
        return
    pattern = entries.editable(turn, lesson.key, value_digest)
    pattern.question = pattern.question or question
    toxic_parents = []
    if known is None:
        pattern.value = lesson.value
        toxic_parents = lineage.begin(turn, pattern, sources)
    else:
        lineage.narrow(turn, pattern, sources)

    before = turn.edit(ENTRIES, lesson.key, lesson.actor_id)
    left = entries.remove(turn, before) if before and before.digest != value_digest else None
    entry = before if before and not left else entries.add(turn, pattern, lesson.actor_id)
    entries.count(turn, pattern, entry, successes=1)
    entries.vote(pattern, entry, int(votes))
    entries.access(turn, entry)
    entries.access(turn, blueprint_copy(turn, pattern))

    if toxic_parents:
        # It would have gone with its parent had it been taught a moment earlier.
        quarantine.quarantine(turn, pattern, toxic_parents)
    elif pattern.is_toxic:
        quarantine.mark(turn, entry, toxic=True)
    elif entry is not before:
        entries.publish(turn, "harvested", entry)
    promotion.consider(turn, pattern)
    if left is not None:
        after_losing_a_teacher(turn, left)


def after_losing_a_teacher(turn: Turn, pattern: Pattern) -> None:
    shared = blueprint_copy(turn, pattern)
    if shared is not None and pattern.question is not None and not pattern.holders:
        entries.remove(turn, shared)
        entries.publish(turn, "withdrawn", shared)
    entries.tidy(turn, pattern)
    if shared is not None:
        promotion.consider_rivals(turn, pattern.key)


def _hold_rule(turn: Turn, letter: RuleHeld) -> None:
    value = {"action": letter.action}
    held = turn.get(ENTRIES, letter.key, letter.actor_id)
    if held is not None and held.digest == digest(value):
        entries.access(turn, held)
    else:
        lesson = Lesson(actor_id=letter.actor_id, key=letter.key, value=value)
        teach(turn, lesson, Sources(), question=(letter.step_pattern, letter.field))


def _drop_rule(turn: Turn, letter: RuleDropped) -> None:
    value_digest = digest({"action": letter.action})
    held = turn.get(ENTRIES, letter.key, letter.actor_id)
    if held is not None and held.digest == value_digest:
        entries.remove(turn, held)
        entries.publish(turn, "withdrawn", held)
    archived = turn.get(ARCHIVE, letter.actor_id, letter.key)
    if archived is not None and archived.entry.digest == value_digest:
        turn.delete(ARCHIVE, letter.actor_id, letter.key)
    if pattern := turn.edit(PATTERNS, value_digest, letter.key):
        after_losing_a_teacher(turn, pattern)


def _access_rule(turn: Turn, letter: RuleUsed) -> None:
    for group in (letter.actor_id, BLUEPRINT):
        entry = turn.get(ENTRIES, letter.key, group)
        if entry is not None and entry.value == {"action": letter.action}:
            entries.access(turn, entry)


WIRING = [on(RuleHeld, _hold_rule), on(RuleDropped, _drop_rule), on(RuleUsed, _access_rule)]
