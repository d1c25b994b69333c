"""A procedure as people write it. Unknown keys are kept aside, so that saving can name them."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from habitus.schemas.envelope import Json, Model, Name

# What an export may carry, but only habitus may set.
KEPT_FIELDS = frozenset(
    {"times_used", "success_rate", "avg_duration_ms", "created_at", "updated_at", "last_used"}
)

Prose = Annotated[str, Field(max_length=4096)]
Reference = Annotated[str, Field(min_length=1, max_length=1024)]


class _Written(Model):
    model_config = ConfigDict(extra="allow")


class ProcedureStep(_Written):
    """A tool call, a branch, a loop, a call of another procedure, or a question."""

    step: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    action: Name | None = None
    description: Prose | None = None

    parameters: Json | None = None
    extract_from_user: list[Name] | None = None
    required: list[Name] | None = None
    use_captured: dict[Name, Reference] | None = None
    capture_result: Name | None = None

    wait_for_user: bool | None = None
    destructive: bool | None = None

    condition: Prose | None = None
    then: "ProcedureStep | Name | None" = None
    otherwise: "ProcedureStep | Name | None" = Field(None, alias="else")

    collection: Reference | list[Any] | None = None
    do: "ProcedureStep | Name | None" = None
    element: Name | None = Field(None, alias="as")

    workflow_name: Name | None = None


class Workflow(_Written):
    steps: Annotated[list[ProcedureStep], Field(min_length=1, max_length=200)]
    success_criteria: Prose | None = None


class Procedure(_Written):
    memory_type: Name | None = None
    rule_type: Name | None = None
    name: Annotated[Name, Field(pattern=r"\S")]
    description: Prose | None = None
    category: Name | None = None
    trigger_pattern: Annotated[Prose, Field(min_length=1)]
    priority: Annotated[float, Field(ge=-1e9, le=1e9)] | None = None
    workflow: Workflow
    success_criteria: Prose | None = None
    examples: Annotated[list[Prose], Field(max_length=100)] | None = None
