"""A procedure as people write it, and the events and outputs of procedures."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from habitus.schemas.envelope import Event, Id, Json, Model, Name, TenantEvent
from habitus.schemas.outputs import Output

# What an export may carry, but only habitus may set.
KEPT_FIELDS = frozenset(
    {"times_used", "success_rate", "avg_duration_ms", "created_at", "updated_at", "last_used"}
)

Prose = Annotated[str, Field(max_length=4096)]
Reference = Annotated[str, Field(min_length=1, max_length=1024)]
Ending = Literal["done", "failed", "cancelled"]
RunStatus = Literal["call", "confirm", "ask", "taught", "no_match", "busy", Ending]
Vote = Literal[-1, 0, 1]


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


class ProcedureSaved(Event):
    """Stores a `Procedure` under its name. With `replace` false, a name in use is refused."""

    TYPE = "procedure-saved"

    procedure: Json
    replace: bool = True


class ProcedureDeleted(Event):
    """Removes one of the user's procedures. Runs that have begun go on."""

    TYPE = "procedure-deleted"

    name: Name


class ShortcutDeleted(Event):
    """Forgets a shortcut that the user taught."""

    TYPE = "shortcut-deleted"

    phrase: Name


class Utterance(Event):
    """The user said something: a request, a reply or a shortcut to learn."""

    TYPE = "utterance"

    uow_id: Id
    text: str
    params: Json | None = None


class ProcedurePublished(TenantEvent):
    """Lists a `Procedure` in the tenant's catalogue, with `user_id` as its author."""

    TYPE = "procedure-published"

    procedure: Json


class ProcedureWithdrawn(TenantEvent):
    """Its author takes a procedure out of the catalogue."""

    TYPE = "procedure-withdrawn"

    name: Name


class ProcedureVoted(TenantEvent):
    """The user's one vote on a procedure in the catalogue. 0 takes it back."""

    TYPE = "procedure-voted"

    name: Name
    vote: Vote = 1


class RunMetrics(Model):
    times_used: int
    success_rate: float
    avg_duration_ms: int


class RunStep(Output):
    """What the host should do next. `status` says which further fields there are."""

    TYPE, TOPIC = "procedure-step", "replies"

    user_id: str
    uow_id: str
    procedure: str | None
    status: RunStatus
    prompt: str | None = None
    message: str | None = None

    step_id: str | None = None
    action: str | None = None
    arguments: Json | None = None
    extract: list[str] | None = None

    expects: Literal["yes_no", "choice"] | None = None
    choices: list[Any] | None = None
    missing: str | None = None
    metrics: RunMetrics | None = None


class ProcedureWarning(Model):
    kind: Literal[
        "example_missed",
        "too_broad",
        "takes_example",
        "loses_example",
        "unknown_key",
        "unknown_procedure",
        "not_captured",
        "criteria_not_checked",
    ]
    message: str


class ProcedureChanged(Output):
    """One of a user's procedures changed."""

    TYPE, TOPIC = "procedure-changed", "memory-changes"

    user_id: str
    change: Literal["created", "updated", "deleted"]
    name: str
    warnings: list[ProcedureWarning]


class Saved(Model):
    """What a route answers when it has saved a procedure."""

    name: str
    change: Literal["created", "updated"]
    warnings: list[ProcedureWarning]
