"""Telling apart functions that have one name, so that no cache serves one's result for another."""

import inspect
import sys
import uuid
import weakref
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from habitus.client.serialization import Function
from habitus.schemas.ids import derive

_VALUES = (str, bytes, int, float, Decimal, date, time, timedelta, uuid.UUID)
_COMPOSED = (tuple, frozenset, CodeType, MethodType, BuiltinFunctionType, partial, FunctionType)
_DEEPEST = 16
_tokens: dict[int, tuple[weakref.ref[Any], str]] = {}
_variants: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_first_of_name: dict[tuple[str, str], Function] = {}


def variant_of(function: Function, trust_its_name: bool = True) -> str:
    """A digest of its code, and of what it has captured or is bound to.

    An object that it holds, such as a customer's session, counts by its identity, which no other
    process shares. A function that can be imported by its name is the only one of that name, so
    there such objects are left out, and all processes agree.
    """
    is_the_only_one = trust_its_name and find_by_name(function) is not None
    if is_the_only_one:  # unless its `def` runs twice, as in a loop
        name = function.__module__, function.__qualname__
        is_the_only_one = _first_of_name.setdefault(name, function) is function
    described = _Description(by_identity=not is_the_only_one).of(function, 0)
    return derive(ascii(described))[:16]


def first_variant_of(function: Any) -> str:
    """For a tool, which is not declared and so has nowhere else to keep it."""
    try:
        return _variants.get(function) or _variants.setdefault(function, variant_of(function))
    except TypeError:  # it cannot be a key
        return variant_of(function)


def find_by_name(function: Function) -> tuple[Function, int] | None:
    """What its module holds under its name, if that wraps it, and in how many wrappers."""
    named: Any = sys.modules.get(getattr(function, "__module__", None) or "")
    for name in getattr(function, "__qualname__", "").split("."):
        named = getattr(named, name, None)
    inner = named
    for wrappers in range(_DEEPEST):
        if inner is function:
            return named, wrappers
        inner = getattr(inner, "__wrapped__", None)
    return None


class _Description:
    def __init__(self, *, by_identity: bool) -> None:
        self._by_identity = by_identity
        self._seen: dict[int, int] = {}

    def of(self, value: Any, depth: int) -> object:
        kind = type(value)  # `isinstance` would evaluate a lazy proxy
        if value is None or kind in _VALUES or issubclass(kind, bool | Enum | PurePath):
            return value
        if issubclass(kind, ModuleType):
            return value.__name__
        if issubclass(kind, type) and find_by_name(value):
            return value.__module__, value.__qualname__
        if depth < _DEEPEST and issubclass(kind, _COMPOSED):
            return [self.of(part, depth + 1) for part in self._parts(value)]
        token = _token(value) if self._by_identity else type(value).__qualname__
        wrapped = inspect.getattr_static(value, "__wrapped__", None) if depth < _DEEPEST else None
        return token, self.of(wrapped, depth + 1)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, frozenset):
            return sorted(ascii(self.of(member, _DEEPEST)) for member in value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, BuiltinFunctionType):
            return [value.__qualname__, value.__self__]
        if isinstance(value, partial):
            return [value.func, value.args, *value.keywords.items()]
        if id(value) in self._seen:
            return [self._seen[id(value)]]
        self._seen[id(value)] = len(self._seen)
        held = [value.__defaults__, *(value.__kwdefaults__ or {}).items(), *vars(value).items()]
        return [value.__module__, value.__qualname__, value.__code__, *held, *captured(value)]


def captured(function: FunctionType) -> list[Any]:
    """The values of its closure."""
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # a variable that is assigned later
            values.append(None)
    return values


def _token(value: object) -> str:
    """`id` alone would pass to the next object at that address."""
    key = id(value)
    if (known := _tokens.get(key)) is not None and known[0]() is value:
        return known[1]
    token = uuid.uuid4().hex
    if type(value).__weakrefoffset__:  # a list or a dict gets a new one each time
        _tokens[key] = weakref.ref(value, lambda _: _tokens.pop(key, None)), token
    return token
