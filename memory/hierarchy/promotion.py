"""Promotion: a pattern that enough actors hold is copied to the role's blueprint."""

from habitus.memory.hierarchy import entries
from habitus.memory.hierarchy.records import BLUEPRINT, ENTRIES, PATTERNS, Pattern, pattern_of
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.view import View
from habitus.schemas.policy import Policy


def has_reached_threshold(policy: Policy, pattern: Pattern) -> bool:
    return pattern.voters >= policy.promotion_actors or (
        pattern.votes >= policy.promotion_executions
        and pattern.voters >= policy.promotion_min_actors
    )


def deserves_promotion(view: View, pattern: Pattern) -> bool:
    if pattern.is_toxic or not has_reached_threshold(view.policy, pattern):
        return False
    present = view.get(ENTRIES, pattern.key, BLUEPRINT)
    return present is None or pattern.holders > pattern_of(view, present).holders


def consider(turn: Turn, pattern: Pattern) -> None:
    if deserves_promotion(turn, pattern):
        promote(turn, pattern)


def consider_rivals(turn: Turn, key: str) -> None:
    """The blueprint's value has lost ground or gone, so another may now deserve its place."""
    rivals = [rival for rival in turn.scan(PATTERNS, key) if deserves_promotion(turn, rival)]
    if rivals:
        consider(turn, max(rivals, key=lambda rival: rival.holders))


def promote(turn: Turn, pattern: Pattern) -> None:
    present = turn.get(ENTRIES, pattern.key, BLUEPRINT)
    entry = entries.add(turn, pattern, None)
    entry.successes, entry.failures = pattern.successes, pattern.failures
    if present is not None:
        entries.tidy(turn, entries.editable(turn, present.key, present.digest))
    entries.publish(turn, "promoted", entry)
    entries.share_rule(turn, pattern)
