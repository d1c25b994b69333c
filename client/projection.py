"""Cutting an event down to what the rules about its step read."""

from dataclasses import dataclass, field
from operator import or_
from typing import Any

from habitus.client.serialization import MARK, PARTIAL, opaque
from habitus.schemas.envelope import Json

_READ_NO_VALUE = ("empty", "not_empty", "exists")


@dataclass
class FieldProjection:
    values: set[str] = field(default_factory=set)
    presence: set[str] = field(default_factory=set)  # it matters only whether these are empty
    whole_input: bool = False
    whole_output: bool = False
    message: bool = False

    @classmethod
    def of(cls, rules: list[Json]) -> "FieldProjection":
        needs = cls()
        for rule in rules:
            if rule["status"] in ("active", "shadow"):
                needs._add(rule["rule_type"], rule["trigger_condition"], rule["action"]["params"])
        return needs

    def __or__(self, other: "FieldProjection") -> "FieldProjection":
        return FieldProjection(*map(or_, vars(self).values(), vars(other).values()))

    def _add(self, rule_type: str, trigger: Json, params: Json) -> None:
        is_guard = rule_type == "require_approval"  # its approval is of the values themselves
        for pattern in filter(
            None, [trigger.get("data_pattern"), *(params.get("conditions") or ())]
        ):
            reads_value = is_guard or pattern["operator"] not in _READ_NO_VALUE
            (self.values if reads_value else self.presence).add(pattern["field"])
        if is_guard:
            self.values.update(params.get("show") or ())
        self.message |= bool(trigger.get("error_pattern"))
        if rule_type == "cache_result":
            self.values.update(params.get("cache_key_fields") or ())
            self.whole_input |= params.get("cache_key_fields") is None
            self.whole_output = True

    def cut(self, event: Json) -> Json:
        event = dict(event)
        if isinstance(error := event.get("error"), dict) and not self.message:
            event["error"] = {name: value for name, value in error.items() if name != "message"}
        kind = str(event.get("type")).lower()
        whole = self.whole_output if kind.endswith("completed") else self.whole_input
        if "data" in event and not whole:
            wanted = dict.fromkeys([*self.presence, *(event.get("expects") or ())], False)
            named = [event["step"].get("bound_by"), *(event["step"].get("show") or ())]
            wanted |= dict.fromkeys(filter(None, [*self.values, *named]), True)
            kept = _keep(event["data"], wanted) if isinstance(event["data"], dict) else {}
            # A cache rule that is newer than our list must find no two cut inputs equal.
            event["data"] = kept | {MARK: [PARTIAL, opaque()]}
        return event


def step_name(step: Json) -> str:
    plugin, action = step.get("plugin"), step.get("action")
    return f"{plugin}_{action}" if plugin and action else str(step.get("id"))


def _keep(data: Any, wanted: dict[str, bool]) -> Any:
    """`wanted` tells for each dotted path whether its value is read. A list keeps its places."""
    if isinstance(data, list):
        kept = _keep({str(place): item for place, item in enumerate(data)}, wanted)
        return [kept.get(str(place)) for place in range(max(map(int, kept), default=-1) + 1)]
    kept = {}
    for name, value in data.items():
        start = f"{name}."
        below = {
            path.removeprefix(start): v for path, v in wanted.items() if path.startswith(start)
        }
        if wanted.get(name) or (name in wanted and value in (None, "", [], {})):
            kept[name] = value
        elif below and isinstance(value, dict | list) and (part := _keep(value, below)):
            kept[name] = part
        elif name in wanted:
            kept[name] = opaque(value)
    return kept
