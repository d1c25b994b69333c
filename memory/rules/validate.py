"""From a rule as a person wrote it to one that can be stored, with no private data in it."""

import re
from collections.abc import Iterator
from typing import Any

import re2
from pydantic import ValidationError

from habitus.memory.rules.records import StoredRule, is_shared_key
from habitus.memory.rules.triggers import Trigger
from habitus.memory.rules.types import RULE_TYPES, RuleType
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, describe
from habitus.schemas.rules import KEPT_FIELDS, BehaviorRule, TriggerCondition

FieldPath = tuple[str | int, ...]  # keys, and places in lists

_EMAIL = re2.compile(r"[\pL\pN_%+-]@[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}")
# Digits, with the separators of a phone or card number, that are not part of a longer word.
_NUMBER = re.compile(r"(?<![\w.-])[+(]?\d(?:[ ().-]{0,2}\d){6,24}(?![\w-]|\.\d)", re.ASCII)
_WRITTEN_AS_PHONE = re.compile(
    r"\+.*|(1[ .-]?)?\(?[2-9]\d\d[ ).-]{1,2}\d{3}[ .-]\d{4}"
    r"|\(?0\d{1,4}[ ).-]{1,2}\d{2,}([ .-]\d{2,})*"
)
_DATE = re.compile(r"\d\d[.-]\d\d[.-]\d{4}( \d\d)?")
_PHONE_FIELD = re.compile(r"phone|mobile|msisdn|(?<![a-z])(tel|fax|cell)(?![a-z])", re.IGNORECASE)
_NOT_PROSE = {*KEPT_FIELDS, "agent_id", "role_id", "expires_at", "created_from_snapshot_id"}


def parse_rule(written: Json, default_id: str, before: StoredRule | None = None) -> StoredRule:
    """Raises `Refusal`, as `private_data` or `invalid_rule`."""
    check_privacy(written)
    return build_rule(written, default_id, before)


def check_privacy(written: Json) -> None:
    refuse_private_data(_prose(written), "rule")


def build_rule(written: Json, default_id: str, before: StoredRule | None = None) -> StoredRule:
    """`parse_rule` for a rule that habitus wrote itself, from the names of steps and fields.

    It may keep the people and the quorum of `before`, even if an erasure has left too few.
    """
    given = {k: v for k, v in written.items() if k not in KEPT_FIELDS and v is not None}
    try:
        rule = BehaviorRule.model_validate(given)
    except ValidationError as error:
        raise Refusal("invalid_rule", describe(error, "rule")) from None
    if rule.id is not None and is_shared_key(rule.id):
        raise Refusal("invalid_rule", "rule.id: must not begin with a control character")
    trigger, params = _plain(rule.trigger_condition), rule.action.params or {}
    try:
        Trigger(trigger)
        _check_params(_type_of(rule, trigger), params, before.params if before else {})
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
    if part := next((part for part in kind.TAKES_NO if part in trigger), None):
        raise ValueError(f"trigger_condition.{part}: {kind.NAME} takes none")
    return kind


def _check_params(kind: type[RuleType], params: Json, before: Json) -> None:
    place = "action.params"
    try:
        checked = kind.model_validate(params)
        checked.check_entries(before)
        if any(params.get(name) != before.get(name) for name in (*kind.PEOPLE, "quorum")):
            checked.check_people()
        if adaptive := checked.adaptive_threshold:
            place += ".adaptive_threshold.adjust"
            kind.model_validate(params | adaptive.adjust)
    except ValidationError as error:
        raise ValueError(describe(error, place)) from None
    except ValueError as error:
        raise ValueError(f"{place}.{error}") from None


def refuse_private_data(value: Any, place: str) -> None:
    for path, problem in _private(value):
        where = ".".join([place, *(part for part in path if isinstance(part, str))])
        raise Refusal("private_data", f"{where}: {problem}")


def private_parts(written: Json) -> Iterator[tuple[FieldPath, str]]:
    """Each that `check_privacy` would refuse."""
    return _private(_prose(written))


def _prose(written: Json) -> Json:
    prose = {k: v for k, v in written.items() if k not in _NOT_PROSE}
    kind, action = RULE_TYPES.get(str(written.get("rule_type"))), written.get("action")
    if kind and isinstance(action, dict) and isinstance(params := action.get("params"), dict):
        prose["action"] = action | {
            "params": {k: params[k] for k in params if k not in kind.PEOPLE}
        }
    return prose


def _private(value: Any) -> Iterator[tuple[FieldPath, str]]:
    for path, text, about_phones in _texts(value, (), False):
        if kind := _private_kind(text, about_phones):
            yield path, f"holds {kind}, which a rule must not store"


def _texts(
    value: Any, path: FieldPath, about_phones: bool
) -> Iterator[tuple[FieldPath, str, bool]]:
    if isinstance(value, dict):
        about_phones = about_phones or bool(_PHONE_FIELD.search(str(value.get("field", ""))))
        for key, item in value.items():
            yield path, key, False
            yield from _texts(item, (*path, key), about_phones or bool(_PHONE_FIELD.search(key)))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _texts(item, (*path, number), about_phones)
    elif isinstance(value, str | int):
        # Patterns escape their dots and plus signs.
        yield path, str(value).replace("\\", ""), about_phones


def _private_kind(text: str, about_phones: bool) -> str | None:
    if "@" in text and _EMAIL.search(text):
        return "an e-mail address"
    for number in _NUMBER.findall(text):
        digits = [int(character) for character in number if character.isdigit()]
        if _is_card(digits):
            return "a card number"
        looks_like_phone = _WRITTEN_AS_PHONE.fullmatch(number) and not _DATE.fullmatch(number)
        if len(digits) <= 15 and (about_phones or (len(digits) >= 9 and looks_like_phone)):
            return "a phone number"
    return None


def _is_card(digits: list[int]) -> bool:
    """Issuers' numbers start with 2 to 6, which keeps epoch milliseconds out; the rest is Luhn."""
    if not (13 <= len(digits) <= 19 and 2 <= digits[0] <= 6):
        return False
    doubled = (sum(divmod(digit * 2, 10)) for digit in digits[-2::-2])
    return (sum(digits[-1::-2]) + sum(doubled)) % 10 == 0
