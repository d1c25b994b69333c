"""A step's result as `data`, and back again from the cache, which must not change its type."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from habitus.client.snapshots import Snapshot
from habitus.schemas.envelope import Json

MARK = "$habitus"  # a list of the words below, in data that is not simply the result
WRAPPED = "wrapped"  # the result is not an object, and stands under "result"
TYPED = "typed"  # the function's return annotation rebuilds it
PARTIAL = "partial"  # nothing rebuilds it
AWAITED = "awaited"  # a sync function returned a coroutine, and this is what that gave
Function = Callable[..., Any]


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
def _adapter(function: Function | None) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(get_type_hints(function)["return"])
    except Exception:  # no annotation, a name that only a type checker sees, or a foreign class
        return None
