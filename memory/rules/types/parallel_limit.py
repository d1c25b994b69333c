"""Bound how many steps run at once. `limits.py` keeps the slots and the queue."""

from pydantic import PositiveInt

from habitus.memory.rules.case import STARTED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import RuleType, Seconds


class ParallelLimit(RuleType):
    NAME = "parallel_limit"
    READS = (STARTED,)
    ACTIONS = ("limit",)
    TURNS_OFF = False
    KEEPS_STATE = True

    max_parallel: PositiveInt
    lease_seconds: Seconds = 3600

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        return Effect(limits=True)
