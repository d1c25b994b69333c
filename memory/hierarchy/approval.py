"""An admin's verdict on a promotion that was held for approval."""

from habitus.memory.hierarchy import entries, promotion
from habitus.memory.hierarchy.records import Pattern, patterns_named
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.schemas.errors import Refusal
from habitus.schemas.hierarchy import PatternEvent, PromotionApproved, PromotionRejected


def _approve(turn: Turn, event: PromotionApproved) -> None:
    pattern = _held(turn, event)
    if pattern.is_toxic:
        raise Refusal("invalid_event", "key: this pattern is in quarantine; release it first")
    if not pattern.has_reached_threshold(turn.policy):
        raise Refusal("invalid_event", "key: too few actors hold this pattern now")
    promotion.promote(turn, pattern)


def _reject(turn: Turn, event: PromotionRejected) -> None:
    pattern = _held(turn, event)
    entries.editable(turn, pattern.key, pattern.digest).review = "rejected"
    promotion.consider_rivals(turn, pattern.key)


def _held(turn: Turn, event: PatternEvent) -> Pattern:
    """A pending value goes before a rejected one, about which an admin may think again."""
    reviewed = [p for p in patterns_named(turn, event.key, event.digest) if p.review is not None]
    held = [pattern for pattern in reviewed if pattern.review == "pending"] or reviewed
    if not held:
        raise Refusal("not_found", "key: no promotion of this key waits for approval")
    if len(held) > 1:
        digests = ", ".join(pattern.digest for pattern in held[:5])
        raise Refusal("invalid_event", f"digest: required, as several values wait: {digests}")
    return held[0]


WIRING = [on(PromotionApproved, _approve), on(PromotionRejected, _reject)]
