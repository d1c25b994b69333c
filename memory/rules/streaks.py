"""Counting the failures in a row that `escalate_on_failure` rules wait for."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import short
from habitus.memory.rules.case import FAILED
from habitus.memory.rules.index import shared_rules
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.signals import CompletionAnswered, FailureAnswered
from habitus.memory.rules.stats import edit_stats, end_streak, has_streaks
from habitus.memory.rules.types import EscalateOnFailure


def lengthen(ctx: HandlerContext, answered: FailureAnswered) -> None:
    for key in map(short, answered.decision.counted):
        streaks = edit_stats(ctx).streaks
        streaks[key] = streaks.get(key, 0) + 1


def end(ctx: HandlerContext, answered: CompletionAnswered) -> None:
    case, own = answered.case, answered.rules
    if ("escalate" in own.actions or "escalate" in case.shared_actions) and has_streaks(ctx):
        for rules in (own, shared_rules(ctx)):
            for rule in rules.for_step(case.name, case.step_id, FAILED):
                if rule.stored.rule_type == EscalateOnFailure.NAME and rule.is_for(case):
                    end_streak(ctx, rule.key)


def follow_rule(ctx: HandlerContext, changed: RuleRevised) -> None:
    before, after = changed.before, changed.after
    if before is None or before.rule_type != EscalateOnFailure.NAME:
        return
    if after is None or (after.trigger, after.params) != (before.trigger, before.params):
        end_streak(ctx, before.id)
