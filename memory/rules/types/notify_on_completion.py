"""Tell the user when a step completes or, with no step pattern, a whole run."""

from habitus.memory.rules.case import COMPLETED, Case, Effect, Notice
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import Message, RuleType
from habitus.schemas.steps import UowCompleted


class NotifyOnCompletion(RuleType):
    NAME = "notify_on_completion"
    READS = (COMPLETED, UowCompleted.TYPE)
    ACTIONS = ("notify",)
    SETTLES = False

    message: Message | None = None
    severity: Message | None = None

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        if ("step_pattern" in rule.trigger) != (case.kind == COMPLETED):
            return None
        message = self.message or f"{case.name} completed."
        return Effect(notice=Notice(kind="completion", message=message, severity=self.severity))
