"""Tell the user, once, when a step keeps failing. `streaks.py` does the counting."""

from pydantic import PositiveInt

from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.case import FAILED, Case, Effect, Notice
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import Message, RuleType


class Streak(Record):
    failures: int


STREAKS = Table("streak", Streak)  # by rule id


class EscalateOnFailure(RuleType):
    NAME = "escalate_on_failure"
    READS = (FAILED,)
    ACTIONS = ("escalate",)
    SETTLES = False
    KEEPS_STATE = True

    after: PositiveInt = 3
    message: Message | None = None
    severity: Message = "high"

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        streak = case.view.get(STREAKS, rule.id) if case.view else None
        if (streak.failures if streak else 0) + 1 != self.after:
            return Effect(counts=True)
        message = self.message or f"{case.name} failed, which makes {self.after} in a row."
        notice = Notice(kind="escalation", message=message, severity=self.severity)
        return Effect(counts=True, notice=notice)
