"""Skip or stop before a step runs."""

from habitus.memory.rules.case import STARTED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import ENDINGS, RuleType


class ConditionalSkip(RuleType):
    NAME = "conditional_skip"
    READS = (STARTED,)
    ACTIONS = tuple(ENDINGS)

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        verdict, does = ENDINGS[rule.action]
        return Effect(verdict=verdict, why=does)
