"""What a rule type is: the model of its action's `params`, and what it does with them."""

from abc import abstractmethod
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from habitus.memory.rules.case import Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import Verdict
from habitus.schemas.rules import Strict

Milliseconds = Annotated[float, Field(ge=0, le=1e12)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]
Message = Annotated[str, Field(max_length=2000)]

ENDINGS: dict[str, tuple[Verdict, str]] = {
    "skip": ("skip", "skips this step"),
    "skip_remaining": ("skip_remaining", "skips the remaining steps"),
    "stop": ("stop", "stops the run"),
}


class AdaptiveThreshold(Strict):
    applications: PositiveInt
    success_rate: Annotated[float, Field(ge=0, le=1)]
    adjust: Json


class RuleType(Strict):
    NAME: ClassVar[str]
    READS: ClassVar[tuple[str, ...]]
    ACTIONS: ClassVar[tuple[str, ...]]
    NEEDS: ClassVar[str | None] = None  # a part of the trigger that must be there
    SETTLES: ClassVar[bool] = True  # false for a type that only notifies
    TURNS_OFF: ClassVar[bool] = True  # false for one that cannot be why a run failed
    KEEPS_STATE: ClassVar[bool] = False  # true if only the stream can answer for it

    adaptive_threshold: AdaptiveThreshold | None = None

    @abstractmethod
    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        """Called once the trigger holds. It changes nothing; None passes the rule over."""

    def rehearse(self, rule: StoredRule, case: Case) -> Effect | None:
        """What it would do, for a rule in shadow."""
        return self.effect(rule, case)


def title(rule: StoredRule) -> str:
    return f'"{rule.name or rule.id}"'
