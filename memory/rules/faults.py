"""All that is wrong with a rule that was refused, each fault with the path of its field."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from habitus.memory.rules.types import RULE_TYPES
from habitus.memory.rules.validate import FieldPath, build_rule, private_parts
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import KEPT_FIELDS, BehaviorRule

_PLACED = re.compile(r"rule\.([\w.]+): (.*)", re.DOTALL)


class Fault(NamedTuple):
    path: FieldPath
    problem: str


def faults_of(written: Any, refusal: Refusal) -> list[Fault]:
    """The `refusal` names only what the first check to fail found. This goes on to the others."""
    if not isinstance(written, dict) or refusal.reason not in ("invalid_rule", "private_data"):
        return [_placed(written, refusal)]
    given = {k: v for k, v in written.items() if k not in KEPT_FIELDS and v is not None}
    faults = [*_against(BehaviorRule, given, ()), *_of_params(given)]
    if not faults:
        try:
            build_rule(written, "")
        except Refusal as later:
            faults.append(_placed(written, later))
    faults += [Fault(*found) for found in private_parts(written)]
    return list(dict.fromkeys(faults)) or [_placed(written, refusal)]


def _of_params(rule: Json) -> Iterator[Fault]:
    kind = RULE_TYPES.get(str(rule.get("rule_type")).strip().lower())
    action = rule.get("action")
    if kind and isinstance(action, dict) and isinstance(params := action.get("params") or {}, dict):
        yield from _against(kind, params, ("action", "params"))


def _against(model: type[BaseModel], value: Json, within: FieldPath) -> Iterator[Fault]:
    try:
        model.model_validate(value)
    except ValidationError as error:
        seen: set[FieldPath] = set()
        for found in error.errors(include_url=False):
            path, problem = found["loc"], found["msg"].removeprefix("Value error, ")
            if found["type"] == "missing":
                problem = "required"
            elif found["type"] == "extra_forbidden":
                problem = "unknown key" + _suggestion(model, str(path[-1]))
            elif found["type"] == "model_type":
                problem = "not a mapping of fields"
            else:
                path = _narrowed(value, path, problem)
            if path not in seen:  # a union has an error for each of its members
                seen.add(path)
                yield Fault((*within, *path), problem)


@cache
def _known_keys(model: type[BaseModel]) -> list[str]:
    schema = model.model_json_schema()
    parts = (schema, *schema.get("$defs", {}).values())
    return [name for part in parts for name in part.get("properties", ())]


def _suggestion(model: type[BaseModel], key: str) -> str:
    if key in (known := _known_keys(model)):
        return ": it belongs at another level"
    close = get_close_matches(key[:80].lower(), [*known, "rules"], 1, 0.75)
    return f": did you mean {close[0]}?" if close and close[0] != key else ""


def _placed(written: Any, refusal: Refusal) -> Fault:
    if not (placed := _PLACED.fullmatch(refusal.detail)):
        return Fault((), refusal.detail.removeprefix("rule: "))
    path = tuple(placed[1].split("."))
    return Fault(max(path, _narrowed(written, path, placed[2]), key=len), placed[2])


def _narrowed(value: Any, path: FieldPath, problem: str) -> FieldPath:
    """As much of the path as was written. A fault of a mapping is that of the field it names."""
    for depth, part in enumerate(path):
        try:
            value = value[part]
        except (LookupError, TypeError):
            return path[:depth]
    named = (word for word in problem.split() if isinstance(value, dict) and word in value)
    return (*path, field) if (field := next(named, None)) else path
