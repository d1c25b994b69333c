"""Counting the failures in a row that `escalate_on_failure` rules wait for."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.case import COMPLETED, FAILED
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.rules.types import STREAKS, EscalateOnFailure, Streak


def follow_step(ctx: HandlerContext, answered: StepAnswered) -> None:
    case = answered.case
    for rule_id in answered.decision.counted:
        streak = ctx.edit(STREAKS, rule_id) or ctx.put(STREAKS, Streak(failures=0), rule_id)
        streak.failures += 1
    if case.kind == COMPLETED and ctx.count(STREAKS):
        for rule in own_rules(ctx).for_step(case.name, case.step_id, FAILED):
            escalates = rule.stored.rule_type == EscalateOnFailure.NAME
            if escalates and rule.in_force(case.agent_id, case.time):
                ctx.delete(STREAKS, rule.id)


def follow_rule(ctx: HandlerContext, changed: RuleRevised) -> None:
    before, after = changed.before, changed.after
    if before is None or before.rule_type != EscalateOnFailure.NAME:
        return
    if after is None or (after.trigger, after.params) != (before.trigger, before.params):
        ctx.delete(STREAKS, before.id)
