"""Tell the user when a step's data looks a certain way."""

from habitus.memory.rules.case import COMPLETED, STARTED, Case, Effect, Notice
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import Message, RuleType, title


class AlertOnCondition(RuleType):
    NAME = "alert_on_condition"
    READS = (STARTED, COMPLETED)
    ACTIONS = ("alert",)
    SETTLES = False

    message: Message | None = None
    severity: Message = "medium"

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        message = self.message or f"Rule {title(rule)} matched at {case.name}."
        return Effect(notice=Notice(kind="alert", message=message, severity=self.severity))
