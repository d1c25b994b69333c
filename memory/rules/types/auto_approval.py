"""Approve without asking."""

from collections.abc import Callable
from functools import cached_property

from pydantic import field_validator

from habitus.memory.rules.case import STARTED, Case, Effect, Notice
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.triggers.data import as_number, data_test, look_up
from habitus.memory.rules.types.base import Message, RuleType, title
from habitus.schemas.rules import DataPattern


class AutoApproval(RuleType):
    NAME = "auto_approval"
    READS = (STARTED,)
    ACTIONS = ("auto_approve",)
    NEEDS = "step_pattern"

    conditions: list[DataPattern] | None = None
    reason: Message | None = None
    notify: bool = False

    @field_validator("conditions")
    @classmethod
    def _compile(cls, conditions: list[DataPattern] | None) -> list[DataPattern] | None:
        for condition in conditions or ():
            data_test(condition.model_dump())
        return conditions

    @cached_property
    def _tests(self) -> list[Callable[[Case], bool]]:
        return [data_test(condition.model_dump()) for condition in self.conditions or ()]

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        if not (case.needs_approval and all(holds(case) for holds in self._tests)):
            return None
        if _is_below_what_was_meant(rule, case):
            return None
        effect = Effect(verdict="approve", why="approves")
        if self.reason:
            effect.why, effect.params = f"approves: {self.reason}", {"reason": self.reason}
        if self.notify:
            message = f"Rule {title(rule)} approved {case.name}."
            effect.notice = Notice(kind="auto_approved", message=message)
        return effect


def _is_below_what_was_meant(rule: StoredRule, case: Case) -> bool:
    """Whoever answered "up to 50" did not mean a refund of minus 99,999."""
    bound = rule.trigger.get("data_pattern")
    if rule.created_from != "user_decision" or not bound or bound["operator"] not in ("<", "<="):
        return False
    amount = as_number(look_up(case.data, bound["field"]))
    return amount is not None and amount < 0
