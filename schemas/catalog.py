"""Every input and output type, by name."""

import re
from typing import TypeVar

from habitus.schemas import (
    dependencies,
    envelope,
    erasure,
    outputs,
    procedures,
    recall,
    roles,
    rules,
    steps,
    traces,
)
from habitus.schemas.envelope import Event
from habitus.schemas.outputs import Output

_MODULES = (
    *(envelope, steps, rules, dependencies, roles, procedures, recall, erasure, traces),
    outputs,
)
_T = TypeVar("_T", Event, Output)


def _named(base: type[_T]) -> dict[str, type[_T]]:
    return {
        model.TYPE: model
        for module in _MODULES
        for model in vars(module).values()
        if isinstance(model, type) and issubclass(model, base) and "TYPE" in vars(model)
    }


EVENT_TYPES = _named(Event)
OUTPUT_TYPES = _named(Output)

_PUNCTUATION = re.compile(r"[-_ ]")
_BY_LETTERS = {_PUNCTUATION.sub("", name): model for name, model in EVENT_TYPES.items()}


def find_type(name: str) -> type[Event] | None:
    """`step-started`, `step_started` and `StepStarted` are the same type."""
    return EVENT_TYPES.get(name) or _BY_LETTERS.get(_PUNCTUATION.sub("", name).lower())
