"""Counting the failures in a row that `escalate_on_failure` rules wait for."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.wiring import on
from habitus.memory.rules.case import COMPLETED, FAILED
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.lifecycle import RuleChanged
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.rules.types import STREAKS, EscalateOnFailure, Streak


def _follow_step(ctx: HandlerContext, answered: StepAnswered) -> None:
    case = answered.case
    for rule_id in answered.decision.counted:
        streak = ctx.edit(STREAKS, rule_id) or ctx.put(STREAKS, Streak(failures=0), rule_id)
        streak.failures += 1
    if case.kind == COMPLETED and ctx.count(STREAKS):
        for rule in own_rules(ctx).for_step(case.name, case.step_id, FAILED):
            escalates = rule.stored.rule_type == EscalateOnFailure.NAME
            if escalates and rule.in_force(case.agent_id, case.time):
                ctx.delete(STREAKS, rule.id)


def _follow_rule(ctx: HandlerContext, changed: RuleChanged) -> None:
    before, after = changed.before, changed.after
    if before is None or before.rule_type != EscalateOnFailure.NAME:
        return
    if after is None or (after.trigger, after.params) != (before.trigger, before.params):
        ctx.delete(STREAKS, before.id)


WIRING = [on(StepAnswered, _follow_step), on(RuleChanged, _follow_rule)]
