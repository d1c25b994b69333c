"""Promotion: a pattern that enough actors hold is copied to the role's blueprint.

Where the policy asks for it, an admin approves or rejects it first.
"""

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.roles import entries
from habitus.memory.roles.ancestry import Foresight
from habitus.memory.roles.records import (
    BLUEPRINT,
    ENTRIES,
    PATTERNS,
    Pattern,
    pattern_of,
    patterns_named,
)
from habitus.memory.roles.signals import KeyContested, PatternSupported
from habitus.schemas.errors import Refusal
from habitus.schemas.roles import PatternEvent, PromotionApproved, PromotionRejected

ADMIN = "admin"  # the `user_id` of notifications that are for whoever governs the role


def consider(ctx: HandlerContext, supported: PatternSupported) -> None:
    _consider(ctx, supported.pattern)


def consider_rivals(ctx: HandlerContext, contested: KeyContested) -> None:
    _consider_rivals(ctx, contested.key)


def approve(ctx: HandlerContext, event: PromotionApproved) -> None:
    pattern = _held(ctx, event)
    if Foresight(ctx).hides(pattern):
        raise Refusal("invalid_event", "key: this pattern is in quarantine; release it first")
    if not pattern.has_reached_threshold(ctx.policy):
        raise Refusal("invalid_event", "key: too few actors hold this pattern now")
    _promote(ctx, pattern)


def reject(ctx: HandlerContext, event: PromotionRejected) -> None:
    pattern = _held(ctx, event)
    entries.editable(ctx, pattern.key, pattern.digest).review = "rejected"
    _consider_rivals(ctx, pattern.key)


def _deserves_promotion(view: View, pattern: Pattern) -> bool:
    if pattern.is_toxic or pattern.review == "rejected":
        return False
    if not pattern.has_reached_threshold(view.policy):
        return False
    present = view.get(ENTRIES, pattern.key, BLUEPRINT)
    if present is not None and pattern.holders <= pattern_of(view, present).holders:
        return False
    return not Foresight(view).hides(pattern)


def _consider(ctx: HandlerContext, pattern: Pattern) -> None:
    if not _deserves_promotion(ctx, pattern):
        return
    if not ctx.policy.promotion_needs_approval:
        _promote(ctx, pattern)
    elif pattern.review is None:
        entries.editable(ctx, pattern.key, pattern.digest).review = "pending"
        ctx.notify(
            "promotion_pending",
            f'"{pattern.key}" waits for approval to enter the blueprint of {ctx.owner}.',
            user_id=ADMIN,
            role_id=ctx.owner,
            key=pattern.key,
            digest=pattern.digest,
        )


def _consider_rivals(ctx: HandlerContext, key: str) -> None:
    """Of the key's values that deserve the blueprint, the most widely held takes it."""
    present = ctx.edit(ENTRIES, key, BLUEPRINT)
    most = None if present is None else present.rival_holders
    if present is not None and most is not None and most <= pattern_of(ctx, present).holders:
        return
    values = ctx.scan(PATTERNS, key)
    if present is not None:
        others = (value.holders for value in values if value.digest != present.digest)
        present.rival_holders = max(others, default=0)
    rivals = [value for value in values if _deserves_promotion(ctx, value)]
    if rivals:
        _consider(ctx, max(rivals, key=lambda rival: rival.holders))


def _promote(ctx: HandlerContext, pattern: Pattern) -> None:
    present = ctx.get(ENTRIES, pattern.key, BLUEPRINT)
    entries.editable(ctx, pattern.key, pattern.digest).review = None
    entry = entries.add(ctx, pattern, None)
    if present is not None:
        entries.tidy(ctx, entries.editable(ctx, present.key, present.digest))
    entries.publish(ctx, "promoted", entry)
    entries.share_rule(ctx, pattern)


def _held(ctx: HandlerContext, event: PatternEvent) -> Pattern:
    """A pending value goes before a rejected one, about which an admin may think again."""
    reviewed = [p for p in patterns_named(ctx, event.key, event.digest) if p.review is not None]
    held = [pattern for pattern in reviewed if pattern.review == "pending"] or reviewed
    if not held:
        raise Refusal("not_found", "key: no promotion of this key waits for approval")
    if len(held) > 1:
        digests = ", ".join(pattern.digest for pattern in held[:5])
        raise Refusal("invalid_event", f"digest: required, as several values wait: {digests}")
    return held[0]
