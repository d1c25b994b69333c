"""What reaches every user lane: a role's promoted rules, and the tenant's shadow mode."""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.roles.messages import RulePromoted, RuleStanding, RuleWithdrawn
from habitus.memory.roles.records import keys_after
from habitus.memory.rules.index import key_of, own_rules
from habitus.memory.rules.learn import empty_field_rule
from habitus.memory.rules.lifecycle import amend, delete, disable
from habitus.memory.rules.records import ROLE_RULES, RULES, SWITCHES, StoredRule, Switches
from habitus.memory.rules.teaching import (
    QUARANTINED_RULES,
    TEACHERS,
    Quarantined,
    held_use,
    is_quarantined,
    use_key,
)
from habitus.schemas.rules import ShadowModeSet

# Each has all of their rules loaded, one changed and versioned, and the rule cache refreshed.
_ROWS_PER_TEACHER = 20


def promote(ctx: HandlerContext, message: RulePromoted) -> None:
    use = message.use
    rule = empty_field_rule(message.step_pattern, message.field, use.action, use.key)
    rule.teaches, rule.created_at, rule.updated_at = use, ctx.time, ctx.time
    ctx.put(ROLE_RULES, rule, use.key, use.role_id)


def withdraw(ctx: HandlerContext, message: RuleWithdrawn) -> None:
    ctx.delete(ROLE_RULES, message.key, message.role_id)


def follow_standing(ctx: HandlerContext, message: RuleStanding) -> None:
    group, toxic = use_key(message.use), message.standing == "quarantined"
    if message.after is None:
        if toxic:
            ctx.put(QUARANTINED_RULES, Quarantined(), group)
        else:
            ctx.delete(QUARANTINED_RULES, group)
    elif is_quarantined(ctx, message.use) != toxic:
        return  # a later message has overtaken this one's pages
    size = max(1, ctx.policy.page_size // _ROWS_PER_TEACHER)
    keys = keys_after(ctx, TEACHERS, group, message.after or "", size + 1)
    page = keys[:size]
    teachers = ctx.get_many(TEACHERS, ((key, group) for key in page))
    ctx.state.prefetch_groups([(RULES.kind, ctx.tenant, one.user_id, "") for one in teachers])
    for teacher in teachers:
        _change_own_rules(ctx.child(teacher.user_id, owner=teacher.user_id), message)
    if len(keys) > len(page):
        ctx.resume(replace(message, after=page[-1]))


def _change_own_rules(ctx: HandlerContext, message: RuleStanding) -> None:
    for rule in own_rules(ctx).about(message.use.key):
        if held_use(rule) != message.use:
            continue
        if rule.status == "active":
            if message.standing == "quarantined":
                disable(ctx, rule, "quarantine")
        elif message.standing == "purged":
            delete(ctx, rule, "quarantine")
        elif message.standing == "released":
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


class SwitchesSet(Message):
    shadow: bool


def set_shadow_mode(ctx: HandlerContext, event: ShadowModeSet) -> None:
    """It goes by way of the tenant, so that every lane sees two changes in the same order."""
    ctx.broadcast(SwitchesSet(shadow=event.enabled))


def set_switches(ctx: HandlerContext, message: SwitchesSet) -> None:
    ctx.put(SWITCHES, Switches(shadow=message.shadow))
