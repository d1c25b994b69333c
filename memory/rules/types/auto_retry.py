"""Try a failed step again, with exponential backoff."""

import math
from typing import Annotated

from pydantic import Field, PositiveInt

from habitus.memory.rules.case import FAILED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import Milliseconds, RuleType


class AutoRetry(RuleType):
    NAME = "auto_retry"
    READS = (FAILED,)
    ACTIONS = ("retry",)

    max_attempts: PositiveInt = 3
    backoff_ms: Milliseconds = 1000
    backoff_multiplier: Annotated[float, Field(gt=0, le=1e6)] = 2
    max_backoff_ms: Milliseconds = 60_000

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        if case.attempt > self.max_attempts:
            return Effect(exhausted=True, why=f"has used its {self.max_attempts} attempts")
        try:
            backoff = self.backoff_ms * math.pow(self.backoff_multiplier, case.attempt - 1)
        except OverflowError:
            backoff = math.inf if self.backoff_ms else 0
        asked_for = (case.error and case.error.retry_after_ms) or 0
        delay = max(round(min(backoff, self.max_backoff_ms)), math.ceil(asked_for))
        why = f"retries in {delay} ms ({case.attempt} of {self.max_attempts})"
        return Effect(verdict="retry", delay_ms=delay, why=why)
