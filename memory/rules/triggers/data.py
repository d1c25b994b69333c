"""`data_pattern`: a test of one field of `data`."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from habitus.memory.rules.case import Case
from habitus.schemas.envelope import Json
from habitus.schemas.steps import StepEvent

ABSENT: Any = object()
ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SIZED = (str, list, dict)
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)", re.ASCII)


def look_up(data: Any, field: str) -> Any:
    """The value at a dotted path, or `ABSENT`. A part made of digits may index a list."""
    if isinstance(data, dict) and field in data:
        return data[field]
    for part in field.split("."):
        if isinstance(data, dict):
            data = data.get(part, ABSENT)
        elif isinstance(data, list) and part.isdecimal() and int(part) < len(data):
            data = data[int(part)]
        else:
            return ABSENT
    return data


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, _SIZED) and not value)


def empty_fields(case: Case | StepEvent) -> list[str]:
    """Those of the expected fields that are empty or absent."""
    if not case.expects:
        return []
    return [
        field
        for field in dict.fromkeys(case.expects)
        if (value := look_up(case.data, field)) is ABSENT or is_blank(value)
    ]


def as_number(value: Any) -> int | Decimal | None:
    """Exact, so that "0.1" and 0.1 compare as equal."""
    if type(value) is int:
        return value
    if type(value) is float:
        return Decimal(repr(value))
    return Decimal(value) if type(value) is str and _DECIMAL.fullmatch(value) else None


def equal(left: Any, right: Any) -> bool:
    """As JSON values: 1 equals 1.0, but neither true nor "1"."""
    if left != right:
        return False
    if isinstance(left, list):
        return all(map(equal, left, right))
    if isinstance(left, dict):
        return all(equal(value, right[key]) for key, value in left.items())
    return isinstance(left, bool) == isinstance(right, bool)


def value_test(name: str, wanted: Any) -> Callable[[Any], bool]:
    """An operator as a test of a value that is present. Raises `ValueError` for a bad one."""
    if name in ORDERS:
        compare, bound = ORDERS[name], as_number(wanted)
        if bound is None:
            raise ValueError(f"the operator {name} needs a number")
        return partial(_in_order, compare, bound)
    if name in ("==", "!=") and type(wanted) is str:  # Python and JSON agree about strings
        return partial(operator.eq if name == "==" else operator.ne, wanted)
    if name == "in" and type(wanted) is list and all(type(option) is str for option in wanted):
        return partial(operator.contains, wanted)
    tests: dict[str, Callable[[Any], bool]] = {
        "empty": is_blank,
        "not_empty": lambda value: not is_blank(value),
        "exists": lambda _: True,
        "==": lambda value: equal(value, wanted),
        "!=": lambda value: not equal(value, wanted),
        "in": lambda value: any(equal(value, option) for option in wanted),
        "contains": lambda value: _contains(value, wanted),
    }
    return tests[name]


def _in_order(compare: Callable[[Any, Any], bool], bound: int | Decimal, value: Any) -> bool:
    number = value if type(value) is int else as_number(value)
    return number is not None and compare(number, bound)


def data_test(pattern: Json) -> Callable[[Case], bool]:
    field, test = pattern["field"], value_test(pattern["operator"], pattern.get("value"))
    asks_if_empty, is_key = pattern["operator"] == "empty", "." not in field

    def holds(case: Case) -> bool:
        data = case.data
        value = data.get(field, ABSENT) if is_key and type(data) is dict else look_up(data, field)
        if value is ABSENT:
            return asks_if_empty and field in (case.expects or ())
        return test(value)

    return holds


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return part in whole and any(equal(item, part) for item in whole)
    return isinstance(whole, str | dict) and isinstance(part, str) and part in whole
