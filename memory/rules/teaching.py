"""What a user's learned rules tell their role."""

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.pieces import note_used
from habitus.memory.pieces import use_key as use_key
from habitus.memory.roles.messages import RuleDropped, RuleHeld, RuleUsed
from habitus.memory.rules import opt_outs
from habitus.memory.rules.index import key_of, own_rules
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.records import OPT_OUTS, StoredRule
from habitus.memory.uows import RuleUse, Uow
from habitus.schemas.errors import Refusal


class Teacher(Record):
    user_id: str


class Quarantined(Record):
    pass


# A quarantine finds its rules through the lane, not through the role's entries: an entry may
# have decayed, or its message may still be on the way, while the rule goes on answering.
TEACHERS = Table("teacher", Teacher, per_lane=True)  # grouped by `use_key`
QUARANTINED_RULES = Table("quarantined_rule", Quarantined, per_lane=True)  # by `use_key`


def is_quarantined(view: View, use: RuleUse) -> bool:
    return view.get(QUARANTINED_RULES, use_key(use)) is not None


def note_use(ctx: HandlerContext, uow: Uow, use: RuleUse) -> None:
    if note_used(ctx, uow, use):
        ctx.send_to_role(use.role_id, RuleUsed(actor_id=ctx.owner, key=use.key, action=use.action))


def held_use(rule: StoredRule | None) -> RuleUse | None:
    """A rule that a quarantine disabled still stands behind its entry."""
    if rule is not None and (rule.status == "active" or rule.deactivated_by == "quarantine"):
        return rule.teaches
    return None


def follow_rule(ctx: HandlerContext, changed: RuleRevised) -> None:
    was, now = held_use(changed.before), held_use(changed.after)
    if now is not None and changed.rule.status == "active" and is_quarantined(ctx, now):
        raise Refusal("invalid_rule", f"rule.status: {now.key} is in quarantine; release it first")
    if was is not None and was != now:
        _withdraw(ctx, was, inform_role=changed.by != "quarantine")
    if now is not None and was != now:
        ctx.put(TEACHERS, Teacher(user_id=ctx.owner), ctx.owner, use_key(now))
        _teach(ctx, changed.rule, now)
    _follow_opt_out(ctx, changed)


def _teach(ctx: HandlerContext, rule: StoredRule, use: RuleUse) -> None:
    message = RuleHeld(
        actor_id=ctx.owner,
        key=use.key,
        action=use.action,
        step_pattern=rule.trigger["step_pattern"],
        field=rule.trigger["data_pattern"]["field"],
    )
    ctx.send_to_role(use.role_id, message)


def _withdraw(ctx: HandlerContext, use: RuleUse, *, inform_role: bool) -> None:
    """The user may have given the same answer, or another, for another agent."""
    left = [
        (rule, held)
        for rule in own_rules(ctx).about(use.key)
        if (held := held_use(rule)) and held.role_id == use.role_id
    ]
    if all(held != use for _, held in left):
        ctx.delete(TEACHERS, ctx.owner, use_key(use))
        if inform_role:
            dropped = RuleDropped(actor_id=ctx.owner, key=use.key, action=use.action)
            ctx.send_to_role(use.role_id, dropped)
    if left and inform_role:
        _teach(ctx, *left[-1])


def _follow_opt_out(ctx: HandlerContext, changed: RuleRevised) -> None:
    key = key_of(changed.rule)
    if key is None:
        return
    if changed.after is not None and changed.after.status == "active":
        ctx.delete(OPT_OUTS, key)
    elif changed.change in ("disabled", "deleted") and changed.by in ("person", "low_score"):
        opt_outs.keep_for_good(ctx, key)
