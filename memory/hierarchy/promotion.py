"""Promotion: a pattern that enough actors hold is copied to the role's blueprint."""

from habitus.memory.hierarchy import entries
from habitus.memory.hierarchy.records import BLUEPRINT, ENTRIES, PATTERNS, Pattern, pattern_of
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.view import View

ADMIN = "admin"  # the `user_id` of notifications that are for whoever governs the role


def deserves_promotion(view: View, pattern: Pattern) -> bool:
    if pattern.is_toxic or pattern.review == "rejected":
        return False
    if not pattern.has_reached_threshold(view.policy):
        return False
    present = view.get(ENTRIES, pattern.key, BLUEPRINT)
    return present is None or pattern.holders > pattern_of(view, present).holders


def consider(turn: Turn, pattern: Pattern) -> None:
    if not deserves_promotion(turn, pattern):
        return
    if not turn.policy.promotion_needs_approval:
        promote(turn, pattern)
    elif pattern.review is None:
        entries.editable(turn, pattern.key, pattern.digest).review = "pending"
        turn.notify(
            "promotion_pending",
            f'"{pattern.key}" waits for approval to enter the blueprint of {turn.owner}.',
            user_id=ADMIN,
            role_id=turn.owner,
            key=pattern.key,
            digest=pattern.digest,
        )


def consider_rivals(turn: Turn, key: str) -> None:
    """The blueprint's value has lost ground or gone, so another may now deserve its place."""
    rivals = [rival for rival in turn.scan(PATTERNS, key) if deserves_promotion(turn, rival)]
    if rivals:
        consider(turn, max(rivals, key=lambda rival: rival.holders))


def promote(turn: Turn, pattern: Pattern) -> None:
    present = turn.get(ENTRIES, pattern.key, BLUEPRINT)
    entries.editable(turn, pattern.key, pattern.digest).review = None
    entry = entries.add(turn, pattern, None)
    if present is not None:
        entries.tidy(turn, entries.editable(turn, present.key, present.digest))
    entries.publish(turn, "promoted", entry)
    entries.share_rule(turn, pattern)
