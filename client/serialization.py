"""Python values as JSON that habitus accepts, and a cached result back again, both unchanged."""

import dataclasses
import json
import math
import re
import uuid
from collections.abc import Callable, Iterable
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache
from pathlib import PurePath
from types import ModuleType
from typing import TYPE_CHECKING, Any, get_type_hints

from habitus.schemas.parsing import clean_text
from habitus.schemas.plain import Json

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# Characters. JSON may need six bytes for one, and an event may have 1 MiB.
ROOM = 160_000
_DEEPEST = 32
_A_NUMBER = 5
_PLACEHOLDER = re.compile(r"<(\w+) [0-9a-f]{32}>")
MARK = "$habitus"  # a list of the words below, in data that is not simply the result
WRAPPED = "wrapped"  # the result is not an object, and stands under "result"
TYPED = "typed"  # the function's return annotation rebuilds it
PARTIAL = "partial"  # nothing rebuilds it
AWAITED = "awaited"  # a sync function returned a coroutine, and this is what that gave
Function = Callable[..., Any]


def opaque(value: object = None) -> str:
    """Stands for what is not sent. It is never empty, and equals nothing, so no cache is misled."""
    return f"<{type(value).__name__} {uuid.uuid4().hex}>"


def comparable(data: Any) -> str:
    """What is not sent, such as a client or `self`, has a new placeholder each time."""
    return _PLACEHOLDER.sub(r"<\1>", json.dumps(data, sort_keys=True))


class _Full(Exception):
    pass


class Snapshot:
    """`data` is the JSON. It is `exact` if it is the very value, types included."""

    def __init__(self, value: object) -> None:
        self.exact, self._room = True, ROOM
        self.data: Any = self._fitted(value, 0)

    def _fitted(self, value: object, depth: int) -> Any:
        """A field that is too large goes alone, and leaves the others readable."""
        room = self._room
        try:
            return self._copy(value, depth)
        except Exception:  # also a property that raises, or a dict that another thread changes
            self._room = room
            return self._inexact(self._text(opaque(value)) if depth else opaque(value))

    def _copy(self, value: Any, depth: int) -> Any:
        self._spend(_A_NUMBER)
        kind = type(value)
        if value is None or kind is bool:
            return value
        if isinstance(value, Enum):
            return self._inexact(self._copy(value.value, depth))
        if isinstance(value, str):
            self.exact &= kind is str
            return self._text(str.__str__(value))
        if isinstance(value, int | float):
            return self._number(value)
        if isinstance(value, date | time):
            return self._inexact(self._text(value.isoformat()))
        if isinstance(value, Decimal | uuid.UUID | PurePath):
            return self._inexact(self._text(str(value)))
        if depth < _DEEPEST and isinstance(value, list | tuple | set | frozenset):
            self.exact &= kind is list
            return [self._copy(item, depth + 1) for item in value]
        if depth < _DEEPEST and (fields := _fields(value)) is not None:
            self.exact &= kind is dict
            copy = self._copy if depth else self._fitted
            return {self._key(key): copy(item, depth + 1) for key, item in fields}
        return self._inexact(self._text(opaque(value)))

    def _number(self, value: int | float) -> Any:
        if isinstance(value, int) and abs(value) < 2**63:
            return value if type(value) is int else self._inexact(int(value))
        if isinstance(value, float) and math.isfinite(value):
            return value if type(value) is float else self._inexact(float(value))
        return self._inexact(self._text(str(value)))

    def _key(self, key: object) -> str:
        text = self._copy(key, _DEEPEST)
        return text if isinstance(text, str) else str(self._inexact(text))

    def _text(self, text: str) -> str:
        self._spend(len(text))
        return text if clean_text(text) == text else str(self._inexact(ascii(text)))

    def _inexact(self, data: Any) -> Any:
        self.exact = False
        return data

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _Full


def _fields(value: Any) -> Iterable[tuple[object, object]] | None:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, model := _pydantic().BaseModel):
        fields: Iterable[tuple[str, object]] = model.__iter__(value)
        return fields
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return None


def pack(result: object, function: Function | None, *, awaited: bool = False) -> Json:
    snapshot, marks = Snapshot(result), [AWAITED] * awaited
    data = snapshot.data
    if not snapshot.exact:
        marks.append(TYPED if _comes_back(result, data, function) else PARTIAL)
    if not isinstance(data, dict) or MARK in data:
        data = {"result": data}
        marks.append(WRAPPED)
    return data | {MARK: marks} if marks else data


def unpack(data: Any, function: Function | None) -> Any:
    """Raises `ValueError` if the result cannot be had from it."""
    if not isinstance(data, dict) or MARK not in data:
        return data
    marks = data[MARK]
    if not isinstance(marks, list) or PARTIAL in marks:
        raise ValueError("only a part of it was sent")
    value = data["result"] if WRAPPED in marks else {k: v for k, v in data.items() if k != MARK}
    return _rebuild(value, function) if TYPED in marks else value


def was_awaited(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get(MARK), list) and AWAITED in data[MARK]


def _comes_back(result: object, data: Any, function: Function | None) -> bool:
    try:
        rebuilt = _rebuild(data, function)
        return type(rebuilt) is type(result) and bool(rebuilt == result)
    except Exception:  # a validator's, or that of an array's `==`
        return False


def _rebuild(data: Any, function: Function | None) -> Any:
    if (adapter := _adapter(function)) is None:
        raise ValueError("the function has no return annotation to rebuild it by")
    return adapter.validate_python(data)


@lru_cache(maxsize=1024)
def _adapter(function: Function | None) -> "TypeAdapter[Any] | None":
    try:
        adapter: TypeAdapter[Any] = _pydantic().TypeAdapter(get_type_hints(function)["return"])
    except Exception:  # no annotation, a name that only a type checker sees, or a foreign class
        return None
    return adapter


@cache
def _pydantic() -> ModuleType:
    """Making a client has loaded it."""
    import pydantic

    return pydantic
