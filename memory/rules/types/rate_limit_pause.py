"""Pause before a step."""

from habitus.memory.rules.case import STARTED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import Milliseconds, RuleType


class RateLimitPause(RuleType):
    NAME = "rate_limit_pause"
    READS = (STARTED,)
    ACTIONS = ("delay",)
    TURNS_OFF = False

    delay_ms: Milliseconds

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        delay = round(self.delay_ms)
        return Effect(delay_ms=delay, why=f"pauses for {delay} ms")
