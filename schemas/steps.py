"""What an engine reports about its work: steps, people's answers, and how a run ended."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, field_validator, model_validator

from habitus.schemas.envelope import Event, Id, Json, Label, Lower, Model, Name, Upper

RESERVED_KEY_PREFIXES = ("path:", "when:", "rule:")
Text = Annotated[str, Field(max_length=1024)]
Amount = Annotated[NonNegativeFloat, Field(le=1e15)]
Status = Literal["COMPLETED", "FAILED", "CANCELLED"]
Choice = Literal["continue", "stop", "skip", "once", "approve", "reject"]


class Step(Model):
    id: Id
    plugin: Text | None = None
    action: Text | None = None
    type: Text | None = None
    bound_by: Text | None = None

    @cached_property
    def name(self) -> str:
        return f"{self.plugin}_{self.action}" if self.plugin and self.action else self.id

    @cached_property
    def is_approval(self) -> bool:
        # Any spelling counts: an approval step that went unrecognised would simply proceed.
        kind = self.type
        return kind is not None and "".join(filter(str.isalpha, kind.lower())) == "humanapproval"


class Error(Model):
    code: str | None = None
    message: str | None = None
    retry_after_ms: Amount | None = None


class Metrics(Model):
    duration_ms: Amount | None = None
    tokens: Amount | None = None
    cost_usd: Amount | None = None


class StepEvent(Event):
    uow_id: Id
    step: Step
    attempt: Annotated[int, Field(ge=1, le=2**53)] | None = None
    data: Any = None
    expects: list[Id] | None = None


class StepStarted(StepEvent):
    """A step is about to run. `data` is its input."""

    TYPE = "step-started"


class StepCompleted(StepEvent):
    """A step ran. `data` is its output."""

    TYPE = "step-completed"

    metrics: Metrics | None = None


class StepFailed(StepEvent):
    """An attempt at a step failed."""

    TYPE = "step-failed"

    error: Error


class DecisionMade(Event):
    """A person answers a question, or volunteers the answer for an empty field."""

    TYPE = "decision-made"

    choice: Annotated[Choice, Lower]
    request_id: Annotated[str, Field(min_length=1, max_length=1100)] | None = None
    step: Step | None = None
    field: Id | None = None
    remember: bool | None = None
    when: Json | None = None
    step_pattern: Id | None = None

    @model_validator(mode="after")
    def _names_its_question(self) -> Self:
        if self.request_id is None and (self.step is None or self.field is None):
            raise ValueError("request_id: required, unless step and field are both given")
        return self


class Insight(Model):
    """Something that an actor asks to have remembered."""

    key: Annotated[str, Field(min_length=1)]
    value: Any
    role_id: Name | None = None
    actor_id: Name | None = None

    @field_validator("key")
    @classmethod
    def _is_not_reserved(cls, key: str) -> str:
        if key.startswith(RESERVED_KEY_PREFIXES):
            raise ValueError(f"the prefixes {', '.join(RESERVED_KEY_PREFIXES)} are reserved")
        return key


class UowCompleted(Event):
    """A unit of work ended."""

    TYPE = "uow-completed"

    uow_id: Id
    status: Annotated[Status, Upper]
    remediation: bool = False
    used_memory: list[str] | None = None
    attributes: dict[str, Label] | None = None
    insights: list[Insight] | None = None
