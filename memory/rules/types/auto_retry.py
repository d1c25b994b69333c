"""Try a failed step again, with exponential backoff."""

import math
from typing import Annotated

from pydantic import Field, PositiveInt

from habitus.memory.rules.case import FAILED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import Milliseconds, RuleType
from habitus.schemas.ids import derive

LEARNED_JITTER = 0.5
_MOST_JITTER_MS = 15_000


class AutoRetry(RuleType):
    NAME = "auto_retry"
    READS = (FAILED,)
    ACTIONS = ("retry",)

    max_attempts: PositiveInt = 3
    backoff_ms: Milliseconds = 1000
    backoff_multiplier: Annotated[float, Field(gt=0, le=1e6)] = 2
    max_backoff_ms: Milliseconds = 60_000
    jitter: Annotated[float, Field(ge=0, le=1)] = 0
    repeat_writes: bool = False

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        # A library that retries by itself may make as many requests again in the next attempt.
        tries = (case.error and case.error.tries) or 1
        if case.attempt + tries - 1 > self.max_attempts:
            return Effect(exhausted=True, why=f"has used its {self.max_attempts} attempts")
        try:
            backoff = self.backoff_ms * math.pow(self.backoff_multiplier, case.attempt - 1)
        except OverflowError:
            backoff = math.inf if self.backoff_ms else 0
        asked_for = (case.error and case.error.retry_after_ms) or 0
        delay = max(round(min(backoff, self.max_backoff_ms)), math.ceil(asked_for))
        if self.jitter:
            share = int(derive("jitter", case.event_id)[:8], 16) / 2**32
            delay += math.floor(share * min(self.jitter * delay, _MOST_JITTER_MS))
        params = {"repeat_writes": True} if self.repeat_writes else None
        why = f"retries in {delay} ms ({case.attempt} of {self.max_attempts})"
        return Effect(verdict="retry", params=params, delay_ms=delay, why=why)
