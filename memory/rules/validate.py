"""From a rule as a person wrote it to one that can be stored."""

from pydantic import ValidationError

from habitus.memory.rules.privacy import refuse_private_data
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.triggers.trigger import Trigger
from habitus.memory.rules.types.base import RuleType
from habitus.memory.rules.types.table import RULE_TYPES
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, describe
from habitus.schemas.rules import KEPT_FIELDS, BehaviorRule, TriggerCondition

_NOT_PROSE = {*KEPT_FIELDS, "agent_id", "expires_at", "created_from_snapshot_id"}


def parse_rule(written: Json, default_id: str) -> StoredRule:
    """Raises `Refusal`, as `private_data` or `invalid_rule`."""
    check_privacy(written)
    return build_rule(written, default_id)


def check_privacy(written: Json) -> None:
    refuse_private_data({k: v for k, v in written.items() if k not in _NOT_PROSE}, "rule")


def build_rule(written: Json, default_id: str) -> StoredRule:
    """`parse_rule` for a rule that habitus wrote itself, from the names of steps and fields."""
    given = {k: v for k, v in written.items() if k not in KEPT_FIELDS and v is not None}
    try:
        rule = BehaviorRule.model_validate(given)
    except ValidationError as error:
        raise Refusal("invalid_rule", describe(error, "rule")) from None
    trigger, params = _plain(rule.trigger_condition), rule.action.params or {}
    try:
        Trigger(trigger)
        _check_params(_type_of(rule, trigger), params)
    except ValueError as error:
        raise Refusal("invalid_rule", f"rule.{error}") from None
    return StoredRule(
        id=rule.id or default_id,
        trigger=trigger,
        action=rule.action.type,
        params=params,
        expires_at=rule.expires_at,
        **rule.model_dump(exclude={"id", "trigger_condition", "action", "expires_at"}),
    )


def _plain(condition: TriggerCondition) -> Json:
    parts = condition.model_dump(exclude_unset=True)
    if times := parts.get("time_condition"):
        parts["time_condition"] = {key: value for key, value in times.items() if value is not None}
    return {part: value for part, value in parts.items() if value is not None}


def _type_of(rule: BehaviorRule, trigger: Json) -> type[RuleType]:
    kind = RULE_TYPES.get(rule.rule_type)
    if kind is None:
        raise ValueError(f"rule_type: not one of {', '.join(RULE_TYPES)}")
    if rule.action.type not in kind.ACTIONS:
        raise ValueError(f"action.type: {kind.NAME} takes {', '.join(kind.ACTIONS)}")
    if kind.NEEDS and kind.NEEDS not in trigger:
        raise ValueError(f"trigger_condition.{kind.NEEDS}: required for {kind.NAME}")
    return kind


def _check_params(kind: type[RuleType], params: Json) -> None:
    place = "action.params"
    try:
        if adaptive := kind.model_validate(params).adaptive_threshold:
            place += ".adaptive_threshold.adjust"
            kind.model_validate(params | adaptive.adjust)
    except ValidationError as error:
        raise ValueError(describe(error, place)) from None
