"""What the client is told about a step, and about whose work it is."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypedDict, get_args
from weakref import WeakKeyDictionary

from habitus.schemas.plain import MOST_SHOWN, Json, Label, StepEffect

_signatures: WeakKeyDictionary[FunctionType, inspect.Signature] = WeakKeyDictionary()


class Scope(TypedDict, total=False):
    """The fields that all events of a run share, and the `attributes` that guidance goes by."""

    user_id: str
    agent_id: str
    role_id: str
    actor_id: str
    context: Mapping[str, Label]
    attributes: Mapping[str, Label]


class StepOptions(TypedDict, total=False):
    effect: StepEffect | None
    expects_input: Sequence[str]
    expects_output: Sequence[str]
    approval: bool
    bound_by: str | None
    show: Sequence[str]
    skipped: Any
    code: Callable[[Any], str | None] | None
    metrics: Callable[[Any], Mapping[str, float]] | None


@dataclass(frozen=True)
class Step:
    """Rules know it as `<plugin>_<action>`."""

    plugin: str
    action: str
    expects_input: Sequence[str] = ()  # fields that should not be empty
    expects_output: Sequence[str] = ()
    approval: bool = False  # it runs only once a person, or a person's rule, has approved
    bound_by: str | None = None  # the number in its input by which people approve
    skipped: Any = None  # its result when a rule skips it
    code: Callable[[Any], str | None] | None = None  # an exception's code, if not the usual one
    metrics: Callable[[Any], Mapping[str, float]] | None = None  # a result's tokens and cost_usd
    effect: StepEffect | None = None  # a write is not repeated if it may have happened
    show: Sequence[str] = ()  # fields of its input that whoever approves it is to see

    def __post_init__(self) -> None:
        for name in ("plugin", "action"):
            if not isinstance(text := getattr(self, name), str) or not 0 < len(text) <= 255:
                raise ValueError(f"{name}: must be a name of 1 to 255 characters, not {text!r}")
        for name in ("expects_input", "expects_output", "show"):
            if isinstance(getattr(self, name), str):
                raise ValueError(f"{name}: must be a list of fields, not one string")
        are_names = all(isinstance(field, str) and 0 < len(field) <= 1024 for field in self.show)
        if not are_names or len(self.show) > MOST_SHOWN:
            raise ValueError(f"show: must be at most {MOST_SHOWN} names of fields")
        if self.effect not in (None, *get_args(StepEffect)):
            raise ValueError(f"effect: must be read, idempotent or write, not {self.effect!r}")
        if self.bound_by and not self.approval:
            raise ValueError("bound_by: only a step with approval=True has one")

    @property
    def name(self) -> str:
        return f"{self.plugin}_{self.action}"

    @classmethod
    def named(cls, name: str) -> "Step":
        """`gmail_search` is the action `search` of the plugin `gmail`; `search` is `search_run`."""
        name = name[:255] or "unnamed"
        plugin, _, action = name.partition("_")
        return cls(plugin, action) if plugin and action else cls(name, "run")


def arguments_of(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Json:
    """A call's arguments by name, with defaults, and with `**kwargs` among the others."""
    try:
        signature = _signature(function)
        bound = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):  # the call itself will say what is wrong
        return {"args": list(args), **kwargs}
    bound.apply_defaults()
    named = dict(bound.arguments)
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            rest = named.pop(parameter.name)
            named |= {parameter.name: rest} if rest.keys() & named.keys() else rest
    return named


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """Working it out costs a tenth of a whole step."""
    if not isinstance(function, FunctionType):
        return inspect.signature(function)
    if (found := _signatures.get(function)) is None:
        found = _signatures[function] = inspect.signature(function)
    return found
