"""What habitus publishes. The core builds plain dicts, and its tests hold them to these models."""

from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from habitus.schemas.envelope import Json, Model
from habitus.schemas.errors import Reason

Verdict = Literal[
    "proceed",
    "ask",
    "wait",
    "retry",
    "fail",
    "skip",
    "skip_remaining",
    "stop",
    "fallback",
    "use_cached",
    "approve",
    "reject",
]
# Of a verdict that a client gave itself: the rules give it, gave it in its version, or never did.
Standing = Literal["current", "outdated", "refuted"]
RuleChange = Literal["created", "updated", "adapted", "disabled", "expired", "deleted"]
MemoryChange = Literal[
    "harvested",
    "promoted",
    "quarantined",
    "released",
    "archived",
    "purged",
    "withdrawn",
    "restored",
]
ContextType = Literal["ACTOR", "GLOBAL"]


class Output(Model):
    """A subclass that sets `TYPE` and `TOPIC` is an output type. Fields may be added."""

    model_config = ConfigDict(extra="allow")

    TYPE: ClassVar[str]
    TOPIC: ClassVar[str]

    id: str
    type: str
    time: str
    tenant: str
    caused_by: str | None


class ShadowVerdict(Model):
    rule_id: str
    verdict: Verdict


class CheckedVerdict(Model):
    """What a client reported, where the rules as they are would not have given it."""

    standing: Standing
    verdict: Verdict
    rule_id: str | None
    version: int


class RuleCommand(Output):
    """The answer to a step event."""

    TYPE, TOPIC = "rule-command", "rule-commands"

    event_id: str
    user_id: str
    uow_id: str
    step_id: str
    verdict: Verdict
    rule_id: str | None
    delay_ms: int
    params: Json
    reason: str
    rule_scope: Literal["role", "tenant"] | None = None  # if `rule_id` names a shared rule
    shadow: list[ShadowVerdict] | None = None
    client_verdict: CheckedVerdict | None = None


class Option(Model):
    id: str
    label: str


class DecisionRequest(Output):
    """A question for a person. Answer it with `decision-made`."""

    TYPE, TOPIC = "decision-request", "decision-requests"

    request_id: str
    kind: Literal["empty_data", "approval"]
    user_id: str
    uow_id: str
    step_id: str
    field: str | None
    title: str
    options: list[Option]
    # Of an approval.
    approvers: list[str] | None = None  # who may answer
    quorum: int | None = None
    shown: Json | None = None  # the fields of the step's `data` that they are to see
    rule_id: str | None = None  # the guard that asks
    closes_at: str | None = None


class Conflict(Model):
    type: Literal["contradictory_action", "redundant"]
    rule_id: str
    resolution: str
    scope: Literal["role", "tenant"] | None = None  # and `role_id`: if that rule is a shared one
    role_id: str | None = None


class RuleChanged(Output):
    """A rule changed. Of a shared one, `user_id` is who changed it, or empty if nobody did."""

    TYPE, TOPIC = "rule-changed", "memory-changes"

    user_id: str
    change: RuleChange
    rule: Json
    conflicts: list[Conflict]


class MemoryChanged(Output):
    """An entry of a personal playbook or of a role's blueprint changed."""

    TYPE, TOPIC = "memory-changed", "memory-changes"

    change: MemoryChange
    role_id: str
    context_type: ContextType
    context_id: str
    key: str
    value: Any
    confidence_score: float


class Notification(Output):
    """Something that a person should know."""

    TYPE, TOPIC = "notification", "notifications"

    kind: str
    user_id: str
    message: str
    rule_id: str | None = None
    severity: str | None = None
    insight: Json | None = None
    request: Json | None = None  # the fields of the `decision-request` that was escalated


class Remembered(Model):
    value: Any
    context_type: ContextType
    confidence_score: float


class NextStep(Model):
    """Of the `among` UOWs that were most like this one, `support` went on to the step."""

    step: str
    probability: float
    support: int
    among: int
    success_rate: float


class When(Model):
    field: str
    operator: Literal[">", ">=", "<", "<=", "=="]
    value: bool | int | float | str


class Then(Model):
    """A step that occurs, a UOW that `failed`, or a step that is `rejected`."""

    step: str | None = None
    outcome: Literal["failed", "rejected"] | None = None


class Condition(Model):
    """`then` came about at `rate` in the `support` UOWs for which `when` holds."""

    when: When
    then: Then
    rate: float
    other_rate: float
    support: int
    other_support: int
    text: str


class MemoryView(Output):
    """What an actor is shown at checkout."""

    TYPE, TOPIC = "memory-view", "replies"

    user_id: str
    uow_id: str
    role_id: str
    actor_id: str
    memory: dict[str, Remembered]
    next: list[NextStep] = Field(default_factory=list)
    guidance: list[Condition] = Field(default_factory=list)


class DeadLetter(Output):
    """An event that was refused. `original` is its text, or base64 if that was not UTF-8."""

    TYPE, TOPIC = "dead-letter", "dead-letters"

    reason: Reason
    detail: str
    source: Json
    original: str
    original_encoding: Literal["utf-8", "base64"]
    truncated: bool
