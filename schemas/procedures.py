"""Events and outputs of procedures."""

from typing import Any, Literal

from habitus.schemas.envelope import Event, Id, Json, Model, Name, TenantEvent
from habitus.schemas.outputs import Output

Ending = Literal["done", "failed", "cancelled"]
RunStatus = Literal["call", "confirm", "ask", "taught", "no_match", "busy", Ending]
Vote = Literal[-1, 0, 1]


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
