"""JSON Schemas of events and outputs as they are on the wire, generated from their classes.

They give each field's canonical spelling. A worker also reads others, such as `StepStarted`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.json import schema_components
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from habitus.schemas.catalog import EVENT_TYPES, OUTPUT_TYPES
from habitus.schemas.envelope import TIME_SCHEMA, Event, Json, Model
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import Output, RuleChanged
from habitus.schemas.procedures import Procedure, ProcedurePublished, ProcedureSaved
from habitus.schemas.rules import KEPT_FIELDS, BehaviorRule, DataPattern, RuleSaved
from habitus.schemas.steps import RESERVED_KEY_PREFIXES, DecisionMade, Error, Insight, Step

DIALECT = "https://json-schema.org/draft/2020-12/schema"
TYPES: dict[str, type[Event] | type[Output]] = {**EVENT_TYPES, **OUTPUT_TYPES}

# The events hold these as plain objects, so that the core can refuse them with its own reason.
_NESTED: dict[type, tuple[str, type[Model]]] = {
    RuleSaved: ("rule", BehaviorRule),
    RuleChanged: ("rule", BehaviorRule),
    ProcedureSaved: ("procedure", Procedure),
    ProcedurePublished: ("procedure", Procedure),
    DecisionMade: ("when", DataPattern),
}


class Plain(GenerateJsonSchema):
    """Leaves out what says nothing: titles made from field names, and defaults of null."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found = super().default_schema(schema)
        return {key: value for key, value in found.items() if (key, value) != ("default", None)}


def json_schema(name: str) -> Json:
    """The schema of one type, complete in itself."""
    if name not in TYPES:
        raise Refusal("not_found", f"{name[:80]!r} is not the type of an event or an output")
    found = definitions([name], "#/$defs/")
    own = found.pop(TYPES[name].__name__)
    return {"$schema": DIALECT, **own, **({"$defs": found} if found else {})}


def definitions(names: Iterable[str], place: str) -> dict[str, Json]:
    """These types and all that they refer to, by class name. Each `$ref` starts with `place`."""
    kinds = [TYPES[name] for name in names]
    models: list[type[Model]] = [kind for kind in kinds if issubclass(kind, Output)]

    def refer_to(model: type[Model]) -> Json:
        models.append(model)
        return {"$ref": place + model.__name__}

    events = [kind for kind in kinds if issubclass(kind, Event)]
    _, found = schema_components(events, schema_hook=refer_to, ref_template=place + "{name}")
    for struct in found.values():
        _as_on_the_wire(struct)
    nested = {kind: refer_to(_NESTED[kind][1]) for kind in kinds if kind in _NESTED}
    _, of_models = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=place + "{model}",
        schema_generator=Plain,
    )
    found = Plain().sort(found | of_models.get("$defs", {}))
    for kind, reference in nested.items():
        field = found[kind.__name__]["properties"][_NESTED[kind][0]]
        plain_object = field.get("anyOf", [field])[0]
        plain_object.clear()
        plain_object.update(reference)
    for kind in kinds:
        _add_envelope(found[kind.__name__], kind)
    for part, amend in _AMENDMENTS.items():
        if part.__name__ in found:
            amend(found[part.__name__])
    return found


def _as_on_the_wire(struct: Json) -> None:
    """Unknown keys are dropped before a struct sees them. Empty defaults say nothing."""
    del struct["additionalProperties"]
    if not struct["required"]:
        del struct["required"]
    for field in struct["properties"].values():
        if field.get("default") in (None, []):
            field.pop("default", None)
        for choice in field.get("anyOf", [field]):
            if "enum" in choice:  # generators of code want the type too
                choice["type"] = "string" if isinstance(choice["enum"][0], str) else "integer"


def _add_envelope(schema: Json, kind: type[Event] | type[Output]) -> None:
    fields = schema["properties"]
    fields["type"] = {"type": "string", "const": kind.TYPE}
    if issubclass(kind, Output):
        fields["time"]["format"] = "date-time"
        return
    fields["time"], fields["type"] = dict(TIME_SCHEMA), fields.pop("type")
    schema["required"] = ["type", *(name for name in schema["required"] if name != "type")]
    _allow_numbers(schema, *(name for name in fields if name == "id" or name.endswith("_id")))


def _allow_numbers(schema: Json, *names: str) -> None:
    """A number is read as its text."""
    for field in (schema["properties"][name] for name in names):
        for choice in field.get("anyOf", [field]):
            if choice.get("type") == "string":
                choice["type"] = ["string", "number"]


def _allow_kept_fields(rule: Json) -> None:
    kept = {"description": "Set by habitus, and ignored when a rule is saved."}
    rule["properties"] |= {name: dict(kept) for name in sorted(KEPT_FIELDS)}


def _require_question(decision: Json) -> None:
    decision["anyOf"] = [{"required": ["request_id"]}, {"required": ["step", "field"]}]


def _reserve_prefixes(insight: Json) -> None:
    insight["properties"]["key"]["not"] = {"pattern": f"^({'|'.join(RESERVED_KEY_PREFIXES)})"}
    _allow_numbers(insight, "role_id", "actor_id")


# What the classes' own checks allow or demand, which their field types do not show.
_AMENDMENTS: dict[type, Callable[[Json], None]] = {
    BehaviorRule: _allow_kept_fields,
    DecisionMade: _require_question,
    Insight: _reserve_prefixes,
    Step: lambda step: _allow_numbers(step, "id"),
    Error: lambda error: _allow_numbers(error, "code"),
}
