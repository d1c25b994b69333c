"""A behaviour rule as people write it, and the events that change rules.

An unknown key is refused anywhere in a rule, because a typo would silently widen it.
"""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from habitus.schemas.envelope import (
    Event,
    Id,
    Json,
    Label,
    Lower,
    Model,
    Name,
    Side,
    TenantEvent,
    Time,
    Unset,
    limits,
)

ADMIN = "admin"  # the user who is told what concerns the whole tenant
# These begin the id of an insight that proposes a rule for the tenant.
FOR_THE_TENANT = PROTECT, GUARD = "protect:", "guard:"
LONGEST_NAME = 2200
DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

Operator = Literal[
    "empty", "not_empty", "exists", "==", "!=", "<", "<=", ">", ">=", "in", "contains"
]
RuleStatus = Literal["active", "inactive", "expired", "shadow"]
Scope = Literal["user", "role", "tenant"]
Origin = Literal["user_decision", "insight", "shadow_agent", "manual"]
Hour = Annotated[float, Field(ge=0, le=24)]
Pattern = Annotated[str, Field(min_length=1, max_length=4096)]
InsightId = Annotated[str, *limits(min_length=1, max_length=4096)]


class Strict(Model):
    model_config = ConfigDict(extra="forbid")


def _day(value: object) -> str:
    for short, name in zip(DAYS, _DAY_NAMES, strict=True):
        if isinstance(value, str) and len(value) >= 3 and name.startswith(value.lower()):
            return short
    raise ValueError(f"not one of {', '.join(DAYS)}")


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("not an IANA time zone, such as Europe/Berlin") from None
    if name in ("localtime", "posixrules"):
        raise ValueError("depends on the machine: name an IANA time zone")
    return name


class DataPattern(Strict):
    field: Id
    operator: Annotated[Operator, Lower]
    value: Any = None

    @model_validator(mode="after")
    def _has_its_value(self) -> Self:
        compares = self.operator not in ("empty", "not_empty", "exists")
        if compares and "value" not in self.model_fields_set:
            raise ValueError(f"the operator {self.operator} needs a value")
        if self.operator == "in" and not isinstance(self.value, list):
            raise ValueError("the operator in needs a list")
        return self


class Hours(Strict):
    start: Hour
    end: Hour


class TimeCondition(Strict):
    days: Annotated[list[Annotated[str, BeforeValidator(_day)]], Field(min_length=1)] | None = None
    hours: Hours | None = None
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"


class TriggerCondition(Strict):
    step_pattern: Pattern | None = None
    data_pattern: DataPattern | None = None
    error_pattern: Pattern | None = None
    time_condition: TimeCondition | None = None
    context_condition: dict[str, Label] | None = None


class RuleAction(Strict):
    type: Annotated[str, Lower]
    params: Json | None = None


class BehaviorRule(Strict):
    id: Name | None = None
    scope: Annotated[Scope, Lower] = "user"
    role_id: Annotated[Name | None, Unset] = None
    enforced: bool = False
    agent_id: Annotated[Name | None, Unset] = None
    rule_type: Annotated[str, Lower]
    trigger_condition: TriggerCondition
    action: RuleAction
    name: Annotated[str, Field(max_length=LONGEST_NAME)] | None = None
    description: Annotated[str, Field(max_length=10_000)] | None = None
    priority: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 100
    status: Annotated[RuleStatus, Lower] = "active"
    expires_at: Annotated[Time | None, Unset] = None
    auto_disable: bool = True
    created_from: Annotated[Origin, Lower] = "manual"
    created_from_insight_id: InsightId | None = None
    created_from_snapshot_id: Id | None = None

    @model_validator(mode="after")
    def _fits_its_scope(self) -> Self:
        if self.scope == "role" and self.role_id is None:
            raise ValueError("the scope role needs a role_id")
        if self.scope != "role" and self.role_id is not None:
            raise ValueError("role_id goes with the scope role, and with no other")
        if self.enforced and self.scope == "user":
            raise ValueError("enforced needs the scope role or tenant")
        return self


def is_shared(written: object) -> bool:
    """Of a rule, or of an event that names one, before either is checked."""
    scope = written.get("scope") if isinstance(written, dict) else None
    return scope is not None and str(scope).strip().lower() not in ("", "user")


EXAMPLE_RULE: Json = {
    "rule_type": "auto_retry",
    "trigger_condition": {"step_pattern": "crm_*", "error_pattern": "502|504"},
    "action": {"type": "retry", "params": {"max_attempts": 4}},
}

# What habitus keeps itself. A rule that was read may be saved again with these still in it.
KEPT_FIELDS = frozenset(
    {
        "user_id",
        "version",
        "applied_count",
        "success_count",
        "failure_count",
        "effectiveness_score",
        "last_applied_at",
        "last_applied_execution_id",
        "deactivated_reason",
        "deactivated_at",
        "created_at",
        "updated_at",
    }
)


class RuleSaved(Event):
    """Creates or replaces the rule of that id in its scope. `rule` is a `BehaviorRule`."""

    TYPE, SIDE = "rule-saved", None

    rule: Json

    @property
    def home(self) -> tuple[Side, str]:
        return ("role", "") if is_shared(self.rule) else ("user", self.user_id)


class RuleEvent(Event):
    """It names a rule: the user's own, the tenant's, or with the scope `role` one of `role_id`."""

    SIDE = None

    rule_id: Name
    scope: Annotated[Scope | None, Lower, Unset] = None

    def __post_init__(self) -> None:
        if self.scope == "role" and self.role_id is None:
            raise ValueError("role_id: required for the scope role")

    @property
    def home(self) -> tuple[Side, str]:
        return ("user", self.user_id) if self.scope in (None, "user") else ("role", "")


class RuleDeleted(RuleEvent):
    """Removes a rule."""

    TYPE = "rule-deleted"


class RuleEdited(RuleEvent):
    """Changes part of a rule. `changes` is a JSON merge patch: null removes a key."""

    TYPE = "rule-edited"

    changes: Json


class RuleRestored(RuleEvent):
    """Saves an earlier version of a rule again, as its newest. The rule may have been deleted."""

    TYPE = "rule-restored"

    version: Annotated[int, *limits(ge=1, le=2**53)]


class InsightApplied(Event):
    """Creates the rule that an insight proposed."""

    TYPE, SIDE = "insight-applied", None

    insight_id: InsightId

    @property
    def is_shared(self) -> bool:
        return self.insight_id.startswith(FOR_THE_TENANT)

    @property
    def home(self) -> tuple[Side, str]:
        return ("role", "") if self.is_shared else ("user", self.user_id)


class InsightDismissed(Event):
    """Takes an insight off the list of open ones. It can still be applied."""

    TYPE = "insight-dismissed"

    insight_id: InsightId


class ShadowModeSet(TenantEvent):
    """While `enabled`, every rule of the tenant acts as a shadow rule."""

    TYPE = "shadow-mode-set"

    enabled: bool


class CacheInvalidated(Event):
    """Empties the caches of the rules whose `invalidate_on` lists this name."""

    TYPE = "cache-invalidated"

    name: Id
