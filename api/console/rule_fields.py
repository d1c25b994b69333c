"""A rule as the fields of a form, and back. An action's fields come from its type's model."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, get_args

from habitus.api.console.formats import as_json, words
from habitus.memory.rules.approvals.wording import SECONDS_IN, duration
from habitus.memory.rules.types import RULE_TYPES, RequireApproval, RuleType
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json
from habitus.schemas.rules import DAYS, Operator

# A `value` is JSON if it reads as JSON, and text if not. A `fixed` field is always its example.
Kind = Literal[
    "text", "prose", "number", "flag", "choice", "days", "json", "value", "list", "time", "fixed"
]
_TIME_TYPED = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) ?([a-z]+)", re.ASCII)
_KINDS: dict[str, Kind] = {
    "string": "text",
    "integer": "number",
    "number": "number",
    "boolean": "flag",
    "array": "json",
}
_DEEPEST = 200  # the whole rule is held to the event's own limit afterwards
_ABSENT: Any = object()
_CARRIED = ("id", "created_from", "created_from_insight_id", "created_from_snapshot_id")
_EXAMPLES = {
    "conditions": '[{"field": "amount", "operator": ">", "value": 0}]',
    "cache_key_fields": '["document_id"]',
    "invalidate_on": '["document_edited"]',
    "fallback_steps": '[{"id": "search_archive"}]',
    "adaptive_threshold": '{"applications": 20, "success_rate": 0.9, "adjust": {}}',
}


@dataclass(frozen=True, slots=True)
class Field:
    path: str
    label: str
    kind: Kind = "text"
    example: str = ""
    hint: str = ""
    choices: tuple[str, ...] = ()
    required: bool = False
    labels: tuple[str, ...] = ()  # of the choices, which are then JSON

    def value_in(self, rule: Json) -> Any:
        found: Any = rule
        for name in self.path.split("."):
            found = found.get(name, _ABSENT) if isinstance(found, dict) else _ABSENT
        return _ABSENT if found is None and self.kind != "value" else found

    def text_in(self, rule: Json) -> str:
        value = self.value_in(rule)
        if value is _ABSENT:
            return ""
        if self.kind == "list":
            return "\n".join(map(str, value))
        if self.kind == "time":
            return duration(float(value))
        reads_back = self.kind != "value" or (value and _loosely(str(value).strip()) == value)
        return value if isinstance(value, str) and reads_back else as_json(value)

    def read(self, texts: list[str], before: Json) -> Any:
        text = texts[0] if texts else ""
        if self.kind == "fixed":
            return self.example
        if self.kind == "days":
            return texts or _ABSENT
        if self.kind == "list":
            return self._read_list(text, before)
        # An input drops line breaks, which must not change a field that nobody touched.
        if self.kind != "prose" and text == "".join(self.text_in(before).splitlines()):
            return self.value_in(before)
        if not (text := text.strip()):
            return _ABSENT
        if self.kind == "time":
            return self._read_time(text)
        if self.kind in ("text", "prose", "choice") and not self.labels:
            return text
        value = _loosely(text)
        if isinstance(value, str) and self.kind != "value":
            wanted = "a number" if self.kind == "number" else "JSON"
            raise Refusal("invalid_rule", f"{self.path}: not {wanted}")
        return value

    def _read_list(self, text: str, before: Json) -> Any:
        """One that nobody touched stays as it is, even if an erasure has left it empty."""
        known, lines = self.value_in(before), text.strip().splitlines()
        if lines == self.text_in(before).strip().splitlines():
            return known
        whole = () if known is _ABSENT else known  # an id may have a comma in it
        parts = (p for line in lines for p in ([line] if line in whole else re.split("[,;]", line)))
        if typed := list(dict.fromkeys(filter(None, map(str.strip, parts)))):
            return typed
        return [] if lines else _ABSENT  # a stray comma does not ask for the default

    def _read_time(self, text: str) -> float:
        typed = _TIME_TYPED.fullmatch(text.lower())
        for unit, size in SECONDS_IN.items():
            if typed and typed[2] in (unit[0], unit[:3], f"{unit[:3]}s", unit, f"{unit}s"):
                seconds = Decimal(typed[1]) * size
                return float(seconds) if seconds % 1 else int(seconds)
        raise Refusal("invalid_rule", f"{self.path}: give a time such as 30 minutes, 4 h or 2 days")


_DATA, _TIME = "trigger_condition.data_pattern", "trigger_condition.time_condition"
ABOUT = (
    Field("name", "Name", example="Retry the CRM gateway"),
    Field("description", "Description", "prose"),
)
TRIGGER = (
    Field("trigger_condition.step_pattern", "Step", example="crm_*", hint="* and ? are wildcards."),
    Field(
        "trigger_condition.error_pattern",
        "Error",
        example="502|504|timed out",
        hint="A code, or words of the message.",
    ),
    Field(f"{_DATA}.field", "Data field", example="amount"),
    Field(f"{_DATA}.operator", "Test", "choice", choices=("", *get_args(Operator))),
    Field(f"{_DATA}.value", "Value", "value", example="50"),
)
NARROWING = (
    Field("agent_id", "Agent", hint="Empty means every agent."),
    Field("trigger_condition.context_condition", "Labels", "json", '{"stage": "production"}'),
    Field(f"{_TIME}.days", "Days", "days", choices=DAYS),
    Field(f"{_TIME}.hours.start", "From hour", "number", "8"),
    Field(f"{_TIME}.hours.end", "Until hour", "number", "18"),
    Field(f"{_TIME}.timezone", "Time zone", example="UTC"),
)
STANDING = (
    Field("priority", "Priority", "number", "100", "Higher is tried first."),
    Field("status", "Status", "choice", choices=("active", "shadow", "inactive", "expired")),
    Field("expires_at", "Expires", example="2030-01-31T00:00:00Z"),
)
OWN = Field("auto_disable", "Turns itself off on a low score", "choice", choices=("true", "false"))
SHARED = Field("enforced", "Enforced: tried first, and no user's rule gets past it", "flag")


def _action_fields(kind: type[RuleType]) -> tuple[Field, ...]:
    schema = kind.model_json_schema()
    fields = [Field("action.type", "What it does", "choice", choices=tuple(kind.ACTIONS))]
    for name in sorted(schema["properties"], key=RuleType.model_fields.__contains__):
        about = schema["properties"][name]
        first = about.get("anyOf", [about])[0]
        shape: Kind = "json" if "$ref" in first else _KINDS.get(first.get("type"), "value")
        label = words(name.replace("_ms", " (ms)").replace("ttl", "time to live")).capitalize()
        example = _EXAMPLES.get(name) or str(about.get("default") or "")
        required = name in schema.get("required", ())
        fields.append(Field(f"action.params.{name}", label, shape, example, required=required))
    return tuple(fields)


_GUARD = (
    Field(
        "action.params.approvers",
        "Approvers",
        "list",
        "bo@example.com, cy@example.com",
        "User ids, with commas or one a line. With none, the run's own user is asked.",
    ),
    Field("action.params.quorum", "How many must approve", "number", "1", "One rejection ends it."),
    Field(
        "action.params.allow_self",
        "May approve their own step",
        "choice",
        choices=("", "true", "false"),
        labels=("Default", "Yes", "No"),
        hint="By default not, if approvers are named.",
    ),
    Field(
        "action.params.show",
        "Fields to show them",
        "list",
        "amount, payee",
        "Of the step's data. They are kept only while the question is open.",
    ),
    Field("action.params.escalate_to", "Escalate to", "list", hint="They may then answer too."),
    Field("action.params.escalate_after_seconds", "Escalate after", "time", "4 hours"),
    Field("action.params.timeout_seconds", "Stop the run after", "time", "7 days"),
)
ACTIONS = {name: _action_fields(kind) for name, kind in RULE_TYPES.items()}
ACTIONS[RequireApproval.NAME] = (Field("action.type", "", "fixed", "ask"), *_GUARD)
SUMMARIES = {
    "skip_on_empty": "Goes on, skips or stops when a field is empty",
    "conditional_skip": "Skips the step or the rest of the run, or stops it",
    "data_fallback": "Gives a default value, or other steps, in the step's place",
    "alert_on_condition": "Sends an alert, and changes no answer",
    "auto_retry": "Tries a failed step again, with backoff",
    "use_fallback_plugin": "Hands a failed step to another plugin",
    "escalate_on_failure": "Notifies after several failures in a row",
    "cache_result": "Answers with the output of an earlier run of the step",
    "rate_limit_pause": "Delays each start by a fixed time",
    "rate_limit": "Spaces the starts to so many calls in so many seconds, across the rule's scope",
    "parallel_limit": "Lets only so many of the steps run at once, across the rule's scope",
    "protect_dependency": "Retries a plugin's errors, holds starts while it is down, and learns "
    "its pace. It needs no settings, and takes no error or data field",
    "require_approval": "A guard: holds the step until people approve. It also asks when the data "
    "field is absent, or cannot be compared",
    "auto_approval": "Approves a step without asking a person",
    "notify_on_completion": "Notifies when the step or the run has completed",
}


def rule_from(form: dict[str, list[str]], before: Json) -> Json:
    """Not yet validated. `before` is the rule that is being edited, or empty."""
    rule_type = form.get("rule_type", [""])[0]
    rule: Json = {name: before[name] for name in _CARRIED if name in before}
    rule |= {"rule_type": rule_type, "trigger_condition": {}}
    for field in (
        *ABOUT,
        *TRIGGER,
        *NARROWING,
        *STANDING,
        OWN,
        SHARED,
        *ACTIONS.get(rule_type, ()),
    ):
        if (value := field.read(form.get(field.path, []), before)) is not _ABSENT:
            *parents, name = field.path.split(".")
            place = rule
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = value
    params = rule.get("action", {}).get("params", {})
    if params.get("escalate_to") == [] and "escalate_after_seconds" not in params:
        del params["escalate_to"]  # it was blank already, so this is how a person removes it
    return rule


def _loosely(text: str) -> Any:
    try:
        return parse_json(text.encode(), _DEEPEST)
    except Refusal:
        return text
