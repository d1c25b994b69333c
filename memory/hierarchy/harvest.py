"""Harvest: what an actor did well enters that actor's playbook."""

from habitus.memory.hierarchy import entries, promotion, quarantine
from habitus.memory.hierarchy.letters import Lesson, RuleDropped, RuleHeld, RuleUsed
from habitus.memory.hierarchy.records import BLUEPRINT, ENTRIES, PATTERNS, Pattern, blueprint_copy
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.values import digest


def teach(
    turn: Turn,
    lesson: Lesson,
    *,
    votes: bool = True,
    parents: list[str] | None = None,
    toxic_parents: list[str] | None = None,
    question: tuple[str, str] | None = None,
) -> None:
    """`parents` are the keys that the UOW used. With `votes` false it named this very key."""
    value_digest = digest(lesson.value)
    known = turn.get(PATTERNS, value_digest, lesson.key)
    if known is not None and known.is_toxic:
        return
    pattern = entries.editable(turn, lesson.key, value_digest)
    if known is None:
        pattern.value, pattern.question = lesson.value, question
        entries.set_parents(turn, pattern, parents or [])
    elif pattern.parents:
        entries.set_parents(turn, pattern, [p for p in pattern.parents if p in (parents or ())])

    before = turn.edit(ENTRIES, lesson.key, lesson.actor_id)
    left = entries.remove(turn, before) if before and before.digest != value_digest else None
    entry = before if before and not left else entries.add(turn, pattern, lesson.actor_id)
    entries.count(turn, pattern, entry, successes=1)
    entries.vote(pattern, entry, int(votes))
    entries.access(turn, entry)
    entries.access(turn, blueprint_copy(turn, pattern))

    if known is None and toxic_parents:
        # It would have gone with its parent had it been taught a moment earlier.
        quarantine.quarantine(turn, pattern, toxic_parents)
    elif entry is not before:
        entries.publish(turn, "harvested", entry)
    promotion.consider(turn, pattern)
    if left is not None:
        _after_losing_a_teacher(turn, left)


def _after_losing_a_teacher(turn: Turn, pattern: Pattern) -> None:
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
        teach(turn, lesson, question=(letter.step_pattern, letter.field))


def _drop_rule(turn: Turn, letter: RuleDropped) -> None:
    value_digest = digest({"action": letter.action})
    held = turn.get(ENTRIES, letter.key, letter.actor_id)
    if held is not None and held.digest == value_digest:
        entries.remove(turn, held)
        entries.publish(turn, "withdrawn", held)
    if pattern := turn.edit(PATTERNS, value_digest, letter.key):
        _after_losing_a_teacher(turn, pattern)


def _access_rule(turn: Turn, letter: RuleUsed) -> None:
    for group in (letter.actor_id, BLUEPRINT):
        entry = turn.get(ENTRIES, letter.key, group)
        if entry is not None and entry.value == {"action": letter.action}:
            entries.access(turn, entry)


WIRING = [on(RuleHeld, _hold_rule), on(RuleDropped, _drop_rule), on(RuleUsed, _access_rule)]
