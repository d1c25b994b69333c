"""Counting the failures in a row that `escalate_on_failure` rules wait for."""

from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.rules.book import own_book
from habitus.memory.rules.case import COMPLETED, FAILED
from habitus.memory.rules.lifecycle import RuleChanged
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.rules.types.escalate_on_failure import STREAKS, EscalateOnFailure, Streak


def _follow_step(turn: Turn, answered: StepAnswered) -> None:
    case = answered.case
    for rule_id in answered.decision.counted:
        streak = turn.edit(STREAKS, rule_id) or turn.put(STREAKS, Streak(failures=0), rule_id)
        streak.failures += 1
    if case.kind == COMPLETED and turn.count(STREAKS):
        for rule in own_book(turn).for_step(case.name, case.step_id, FAILED):
            escalates = rule.stored.rule_type == EscalateOnFailure.NAME
            if escalates and rule.in_force(case.agent_id, case.time):
                turn.delete(STREAKS, rule.id)


def _follow_rule(turn: Turn, changed: RuleChanged) -> None:
    before, after = changed.before, changed.after
    if before is None or before.rule_type != EscalateOnFailure.NAME:
        return
    if after is None or (after.trigger, after.params) != (before.trigger, before.params):
        turn.delete(STREAKS, before.id)


WIRING = [on(StepAnswered, _follow_step), on(RuleChanged, _follow_rule)]
