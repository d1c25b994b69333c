"""What a span says that it did, and the reading of its attributes."""

from typing import Any, NamedTuple

from habitus.schemas.steps import StepEffect
from habitus.schemas.traces import SpanKind
from habitus.service.traces.reported import as_name
from habitus.service.traces.spans import Attributes

_LONGEST_PLUGIN = 120


class Work(NamedTuple):
    """Calls with the same `arguments` are alike. Those of another `instance` never are."""

    kind: SpanKind
    name: str | None = None
    plugin: str | None = None
    effect: StepEffect | None = None
    arguments: Any = None
    instance: Any = None
    workflow: str | None = None
    role: str | None = None


def call(kind: SpanKind, plugin: str, action: str, **more: Any) -> Work:
    short = as_name(plugin, _LONGEST_PLUGIN)
    return Work(kind, as_name(f"{short}_{action}" if short else action), short, **more)


def first(attributes: Attributes, *names: str) -> Any:
    for name in names:
        if (value := attributes.get(name)) is not None:
            return value
    return None


def text(attributes: Attributes, *names: str) -> str | None:
    for name in names:
        if name in attributes and (found := as_name(attributes[name])):
            return found
    return None
