"""A default value, or other steps, in place of missing data."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from habitus.memory.rules.case import COMPLETED, STARTED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import RuleType
from habitus.schemas.envelope import Json


class DataFallback(RuleType):
    NAME = "data_fallback"
    READS = (STARTED, COMPLETED)
    ACTIONS = ("fallback",)

    default: Any = None
    fallback_steps: Annotated[list[Json], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_a_fallback(self) -> Self:
        if "default" not in self.model_fields_set and self.fallback_steps is None:
            raise ValueError("needs default or fallback_steps")
        return self

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        params = self.model_dump(include={"default", "fallback_steps"}, exclude_unset=True)
        to = "other steps" if self.fallback_steps else "a default"
        return Effect(verdict="fallback", params=params, why=f"falls back to {to}")
