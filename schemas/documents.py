"""JSON Schemas of events and outputs as they are on the wire, generated from the models.

They give each field's canonical spelling. A worker also reads others, such as `StepStarted`.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import create_model
from pydantic.json_schema import models_json_schema

from habitus.schemas.catalog import EVENT_TYPES, OUTPUT_TYPES
from habitus.schemas.envelope import Event, Json, Model
from habitus.schemas.errors import Refusal
from habitus.schemas.json_schema import Plain
from habitus.schemas.outputs import Output, RuleChanged
from habitus.schemas.procedures import Procedure, ProcedurePublished, ProcedureSaved
from habitus.schemas.rules import KEPT_FIELDS, BehaviorRule, DataPattern, RuleSaved
from habitus.schemas.steps import RESERVED_KEY_PREFIXES, DecisionMade, Error, Insight, Step

DIALECT = "https://json-schema.org/draft/2020-12/schema"
TYPES: dict[str, type[Event] | type[Output]] = {**EVENT_TYPES, **OUTPUT_TYPES}

# The models hold these as plain objects, so that the core can refuse them with its own reason.
_NESTED: dict[type[Model], dict[str, Any]] = {
    RuleSaved: {"rule": (BehaviorRule, ...)},
    RuleChanged: {"rule": (BehaviorRule, ...)},
    ProcedureSaved: {"procedure": (Procedure, ...)},
    ProcedurePublished: {"procedure": (Procedure, ...)},
    DecisionMade: {"when": (DataPattern | None, None)},
}


def json_schema(name: str) -> Json:
    """The schema of one type, complete in itself."""
    if name not in TYPES:
        raise Refusal("not_found", f"{name[:80]!r} is not the type of an event or an output")
    found = definitions([name], "#/$defs/")
    own = found.pop(TYPES[name].__name__)
    return {"$schema": DIALECT, **own, **({"$defs": found} if found else {})}


def definitions(names: Iterable[str], place: str) -> dict[str, Json]:
    """These types and all that they refer to, by model name. Each `$ref` starts with `place`."""
    models = [TYPES[name] for name in names]
    _, schema = models_json_schema(
        [(_with_nested(model), "validation") for model in models],
        ref_template=place + "{model}",
        schema_generator=Plain,
    )
    found: dict[str, Json] = schema["$defs"]
    for model in models:
        _add_envelope(found[model.__name__], model)
    for part, amend in _AMENDMENTS.items():
        if part.__name__ in found:
            amend(found[part.__name__])
    return found


def _with_nested(model: type[Model]) -> type[Model]:
    if model not in _NESTED:
        return model
    doc = inspect.getdoc(model)
    return create_model(model.__name__, __base__=model, __doc__=doc, **_NESTED[model])


def _add_envelope(schema: Json, model: type[Event] | type[Output]) -> None:
    fields = schema["properties"]
    fields["type"] = {"type": "string", "const": model.TYPE}
    if issubclass(model, Output):
        fields["time"]["format"] = "date-time"
        return
    schema["required"] = ["type", *(name for name in schema["required"] if name != "time")]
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


# What the models' validators allow or demand, which their field types do not show.
_AMENDMENTS: dict[type[Model], Callable[[Json], None]] = {
    BehaviorRule: _allow_kept_fields,
    DecisionMade: _require_question,
    Insight: _reserve_prefixes,
    Step: lambda step: _allow_numbers(step, "id"),
    Error: lambda error: _allow_numbers(error, "code"),
}
