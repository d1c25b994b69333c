"""What a role tells every user lane: its promoted rules, and which are in quarantine."""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.wiring import on
from habitus.memory.roles.messages import RulePromoted, RuleStanding, RuleWithdrawn
from habitus.memory.rules.index import key_of, own_rules
from habitus.memory.rules.learn import empty_field_rule
from habitus.memory.rules.lifecycle import amend, delete, disable
from habitus.memory.rules.records import ROLE_RULES, StoredRule
from habitus.memory.rules.teaching import (
    QUARANTINED_RULES,
    TEACHERS,
    Quarantined,
    held_use,
    is_quarantined,
    use_key,
)


def _promote(ctx: HandlerContext, letter: RulePromoted) -> None:
    use = letter.use
    rule = empty_field_rule(letter.step_pattern, letter.field, use.action, use.key)
    rule.teaches, rule.created_at, rule.updated_at = use, ctx.time, ctx.time
    ctx.put(ROLE_RULES, rule, use.key, use.role_id)


def _follow_standing(ctx: HandlerContext, letter: RuleStanding) -> None:
    group, toxic = use_key(letter.use), letter.standing == "quarantined"
    if letter.after is None:
        if toxic:
            ctx.put(QUARANTINED_RULES, Quarantined(), group)
        else:
            ctx.delete(QUARANTINED_RULES, group)
    elif is_quarantined(ctx, letter.use) != toxic:
        return  # a later letter has overtaken this one's pages
    keys = [key for key in ctx.keys(TEACHERS, group) if key > (letter.after or "")]
    page = keys[: ctx.policy.page_size]
    for teacher in ctx.get_many(TEACHERS, ((key, group) for key in page)):
        _change_own_rules(ctx.about(teacher.user_id, owner=teacher.user_id), letter)
    if len(keys) > len(page):
        ctx.resume(replace(letter, after=page[-1]))


def _change_own_rules(ctx: HandlerContext, letter: RuleStanding) -> None:
    for rule in own_rules(ctx).about(letter.use.key):
        if held_use(rule) != letter.use:
            continue
        if rule.status == "active":
            if letter.standing == "quarantined":
                disable(ctx, rule, "quarantine")
        elif letter.standing == "purged":
            delete(ctx, rule, "quarantine")
        elif letter.standing == "released":
            restored = replace(rule, status="active", deactivated_by=None, deactivated_at=None)
            if _was_answered_anew(ctx, rule):
                disable(ctx, rule, "changed_answer")
            else:
                amend(ctx, restored, "updated", "quarantine")


def _was_answered_anew(ctx: HandlerContext, rule: StoredRule) -> bool:
    return any(
        other.status == "active"
        and other.created_from == "user_decision"
        and (other.agent_id, other.trigger) == (rule.agent_id, rule.trigger)
        for other in own_rules(ctx).about(key_of(rule) or "")
    )


WIRING = [
    on(RulePromoted, _promote),
    on(RuleWithdrawn, lambda ctx, letter: ctx.delete(ROLE_RULES, letter.key, letter.role_id)),
    on(RuleStanding, _follow_standing),
]
