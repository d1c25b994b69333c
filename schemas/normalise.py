"""Loosely written fields to a struct: respell what can be respelt, and let the struct judge.

Nothing here accepts or refuses a value. What cannot be respelt is passed on as it came.
"""

import re
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
from pydantic import BeforeValidator, TypeAdapter, ValidationError

from habitus.schemas.envelope import Json, Model, Struct
from habitus.schemas.errors import describe

_S = TypeVar("_S", bound=Struct)
_Normaliser = Callable[[Any], Any]

_AT = " - at `$"
_TOO_LONG = re.compile(r"Expected `str` of length <= (\d+)")
_OF_A_PART = re.compile(r"([\w.]+): (.*)")


def convert(fields: Json, struct: type[_S]) -> _S:
    """Raises a `ValueError` that names the field and the fault, and quotes no value."""
    try:
        return msgspec.convert(_normaliser(struct)(fields), struct, dec_hook=read_model)
    except msgspec.ValidationError as error:
        raise ValueError(_describe(error, struct, fields)) from None


def read_model(model: type[Model], value: Any) -> Model:
    """For the parts of events that are also stored or served, and so are pydantic's."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise ValueError(describe(error)) from None


@cache
def _normaliser(kind: Any) -> _Normaliser:
    if kind in (str, int, float, bool):
        return _scalar(kind)
    if isinstance(kind, type) and issubclass(kind, Struct):
        return _object(kind)
    if get_origin(kind) is Annotated:
        return _marked(kind)
    if get_origin(kind) is Literal:  # 1.0 is 1
        return lambda value: next((choice for choice in get_args(kind) if choice == value), value)
    if get_origin(kind) is list:
        each = _normaliser(get_args(kind)[0])
        return lambda value: list(map(each, value)) if isinstance(value, list) else value
    if (inner := _without_null(kind)) is not kind:
        return _normaliser(inner)
    return lambda value: value


def _scalar(kind: type) -> _Normaliser:
    """7 for "7", "7" for 7, and true for "yes", just as a `Model` reads them."""
    read = TypeAdapter[Any](kind, config=Model.model_config).validate_python

    def normalise(value: Any) -> Any:
        try:
            return value if type(value) is kind or value is None else read(value)
        except ValidationError:
            return value

    return normalise


def _object(struct: type[Struct]) -> _Normaliser:
    """Unknown keys are dropped."""
    known = {field.name: _normaliser(field.type) for field in msgspec.structs.fields(struct)}

    def normalise(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {name: known[name](item) for name, item in value.items() if name in known}

    return normalise


def _marked(kind: Any) -> _Normaliser:
    """Applies `Lower`, `Upper` and `Unset`: the last first, as a `Model` does."""
    inner, *marks = get_args(kind)
    changes: list[Any] = [mark.func for mark in marks[::-1] if isinstance(mark, BeforeValidator)]
    rest = _normaliser(inner)

    def normalise(value: Any) -> Any:
        for change in changes:
            value = change(value)
        return rest(value)

    return normalise if changes else rest


def _without_null(kind: Any) -> Any:
    if get_origin(kind) not in (Union, UnionType):
        return kind
    first, *others = get_args(kind)
    return first if others == [NoneType] else kind


def _describe(error: msgspec.ValidationError, struct: type[Struct], fields: Json) -> str:
    """msgspec gives a fault and its place only as text, and stops at the first."""
    text = str(error)
    fault, _, place = text.rpartition(_AT) if _AT in text else (text, "", "")
    path = re.findall(r"\w+", place)
    if fault.startswith("Object missing required field"):
        kind, given = _follow(path, struct, fields)
        missing = [".".join([*path, name]) for name in _required(kind) if name not in given]
        return "; ".join(f"{name}: Field required" for name in missing)
    if too_long := _TOO_LONG.fullmatch(fault):
        fault = f"String should have at most {too_long[1]} characters"
    elif fault.startswith("Invalid enum value"):  # it quotes the value, and not the choices
        kind, _ = _follow(path, struct, fields)
        fault = f"Input should be one of {', '.join(map(repr, get_args(kind)))}"
    elif of_a_part := _OF_A_PART.fullmatch(fault):  # from `read_model` or a `__post_init__`
        path, fault = [*path, of_a_part[1]], of_a_part[2]
    return f"{'.'.join(path)}: {fault}" if path else fault


@cache  # each call would leave cycles behind, which a worker seldom collects
def _required(struct: type[Struct]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(struct) if field.required]


def _follow(path: list[str], kind: Any, value: Any) -> tuple[Any, Any]:
    """The type and the value at the end of a path."""
    for name in path:
        if name.isdigit():
            kind, value = get_args(kind)[0], value[int(name)]
        else:
            kind, value = _without_null(get_type_hints(kind)[name]), value[name]
    return kind, value
