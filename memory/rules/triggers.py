"""A rule's `trigger_condition`, compiled: its step, data, error and time patterns."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any
from zoneinfo import ZoneInfo

import re2

from habitus.memory.rules.case import Case
from habitus.schemas.envelope import Json, label_text
from habitus.schemas.rules import DAYS
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import SECOND, to_datetime

_ANY_TEXT, _ANY_ONE = "**", "??"  # two characters, so that no literal character equals them
ABSENT: Any = object()
ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SIZED = (str, list, dict)
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)", re.ASCII)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3}){1,5}(\.\d{1,9})?", re.ASCII)
_PLACEHOLDER = re.compile(r"<[^<>]+ [0-9a-f]{32}>")  # the client's, for a value that it cannot send
_BOUNDARY = r"[^\pL\pN_]"
# Each search is linear, so bounding their number keeps the whole linear.
_NUMBERS_PASSED_OVER = 100
_USUAL_CODE = 32
_MINUTES_A_DAY = 24 * 60
Test = Callable[[Case], bool]


class Trigger:
    """The step pattern is apart from the other `tests`, since rules are indexed by it."""

    __slots__ = ("__weakref__", "condition", "field", "holds", "step", "tests")

    def __init__(self, condition: Json, *, fails_closed: bool = False) -> None:
        """Raises `ValueError`, naming the part at fault.

        With `fails_closed`, a `data_pattern` that cannot be decided holds.
        """
        self.condition = condition
        self.field: str | None = condition.get("data_pattern", {}).get("field")
        self.step: Glob | None = None
        self.tests: dict[str, Test] = {}
        for part, value in condition.items():
            try:
                if part == "step_pattern":
                    self.step = glob(value)
                elif part == "data_pattern" and fails_closed:
                    self.tests[part] = _closed_data_test(value)
                else:
                    self.tests[part] = _PARTS[part](value)
            except ValueError as error:
                raise ValueError(f"trigger_condition.{part}: {error}") from None
        self.holds = _all_of(list(self.tests.values()))

    def fits_step(self, name: str, step_id: str) -> bool:
        return self.step is None or self.step.matches(name) or self.step.matches(step_id)


def _all_of(tests: list[Test]) -> Test:
    if len(tests) < 2:
        return tests[0] if tests else _always
    first, rest = tests[0], _all_of(tests[1:])
    return lambda case: first(case) and rest(case)


def _always(_: Case) -> bool:
    return True


def escape(name: str) -> str:
    return name.replace("\\", "\\\\").replace("*", "\\*").replace("?", "\\?")


def unescape(pattern: str) -> str:
    """The name that `escape` made this of."""
    return "\\".join(part.replace("\\", "") for part in pattern.split("\\\\"))


class Glob:
    """`prefix` and `suffix` are the literal text at either end, by which rules are indexed."""

    def __init__(self, pattern: str) -> None:
        self._tokens = _tokenize(pattern)
        wild = [place for place, token in enumerate(self._tokens) if len(token) == 2]
        self.is_literal = not wild
        self.prefix = "".join(self._tokens[: wild[0]] if wild else self._tokens)
        self.suffix = "".join(self._tokens[wild[-1] + 1 :] if wild else self._tokens)
        self.matches: Callable[[str], bool]
        if not wild:
            self.matches = self.prefix.__eq__
        elif len(wild) == 1 and self._tokens[wild[0]] == _ANY_TEXT:
            self.matches = self._matches_ends
        else:
            pieces = {_ANY_TEXT: ".*", _ANY_ONE: "."}
            regex = re2.compile(
                "(?s)" + "".join(pieces.get(t) or re2.escape(t) for t in self._tokens)
            )
            self.matches = lambda text: regex.fullmatch(text) is not None

    def _matches_ends(self, text: str) -> bool:
        long_enough = len(text) >= len(self.prefix) + len(self.suffix)
        return long_enough and text.startswith(self.prefix) and text.endswith(self.suffix)

    def overlaps(self, other: "Glob") -> bool:
        """Whether some name matches both."""
        if self.is_literal or other.is_literal:
            return other.matches(self.prefix) if self.is_literal else self.matches(other.prefix)
        if _ANY_TEXT not in other._tokens:
            return self._can_match(other._tokens)
        if _ANY_TEXT not in self._tokens:
            return other._can_match(self._tokens)
        # With a star in each, whatever lies between the ends can be absorbed by the other's.
        ours, theirs = self._tokens, other._tokens
        return _agree_up_to_star(ours, theirs) and _agree_up_to_star(ours[::-1], theirs[::-1])

    def _can_match(self, starless: list[str]) -> bool:
        """Bit n of `reached`: the tokens so far can stand for the first n of `starless`."""
        places: dict[str, int] = {}
        for place, token in enumerate(starless):
            places[token] = places.get(token, 0) | 1 << place
        reached, whole = 1, (2 << len(starless)) - 1
        for token in self._tokens:
            if token == _ANY_TEXT:
                reached = whole & -(reached & -reached)
            else:
                fits = (
                    whole if token == _ANY_ONE else places.get(token, 0) | places.get(_ANY_ONE, 0)
                )
                reached = (reached & fits) << 1 & whole
        return bool(reached >> len(starless))


@lru_cache(maxsize=20_000)
def glob(pattern: str) -> Glob:
    """Raises `ValueError` for a bad pattern."""
    return Glob(pattern)


def _tokenize(pattern: str) -> list[str]:
    tokens: list[str] = []
    characters = iter(pattern)
    for character in characters:
        if character == "\\":
            escaped = next(characters, None)
            if escaped is None:
                raise ValueError("ends in a backslash that escapes nothing")
            tokens.append(escaped)
        else:
            tokens.append({"*": _ANY_TEXT, "?": _ANY_ONE}.get(character, character))
    return tokens


def _agree_up_to_star(ours: list[str], theirs: list[str]) -> bool:
    for pair in zip(ours, theirs, strict=False):
        if _ANY_TEXT in pair:
            break
        if pair[0] != pair[1] and _ANY_ONE not in pair:
            return False
    return True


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


def is_ambiguous(data: Any, field: str) -> bool:
    """Whether a dotted path is a key as it stands, and could also lead into another key."""
    root = field.partition(".")[0]
    return root != field and isinstance(data, dict) and field in data and root in data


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


def _equal(left: Any, right: Any) -> bool:
    """As JSON values: 1 equals 1.0, but neither true nor "1"."""
    if left != right:
        return False
    if isinstance(left, list):
        return all(map(_equal, left, right))
    if isinstance(left, dict):
        return all(_equal(value, right[key]) for key, value in left.items())
    return isinstance(left, bool) == isinstance(right, bool)


def value_test(name: str, wanted: Any) -> Callable[[Any], bool]:
    """An operator as a test of a value that is present. Raises `ValueError` for a bad one."""
    if name in ORDERS:
        compare, bound = ORDERS[name], as_number(wanted)
        if bound is None:
            raise ValueError(f"the operator {name} needs a number{_without_commas(wanted)}")
        return partial(_in_order, compare, bound)
    if name in ("==", "!=") and type(wanted) is str:  # Python and JSON agree about strings
        return partial(operator.eq if name == "==" else operator.ne, wanted)
    if name == "in" and type(wanted) is list and all(type(option) is str for option in wanted):
        return partial(operator.contains, wanted)
    tests: dict[str, Callable[[Any], bool]] = {
        "empty": is_blank,
        "not_empty": lambda value: not is_blank(value),
        "exists": lambda _: True,
        "==": lambda value: _equal(value, wanted),
        "!=": lambda value: not _equal(value, wanted),
        "in": lambda value: any(_equal(value, option) for option in wanted),
        "contains": lambda value: _contains(value, wanted),
    }
    return tests[name]


def _without_commas(wanted: Any) -> str:
    if not (isinstance(wanted, str) and _GROUPED.fullmatch(wanted)):
        return ""
    return f": did you mean {Decimal(wanted.replace(',', '')).normalize():f}?"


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


def _closed_data_test(pattern: Json) -> Test:
    name, wanted, holds = pattern["operator"], pattern.get("value"), data_test(pattern)
    if name in ("exists", "not_empty"):  # an absent field decides these
        return holds
    options = wanted if name == "in" and isinstance(wanted, list) else [wanted]
    field = pattern["field"]

    def may_hold(case: Case) -> bool:
        if is_ambiguous(case.data, field):
            return True
        value = look_up(case.data, field)
        return value is ABSENT or not _can_decide(name, value, options) or holds(case)

    return may_hold


def _can_decide(name: str, value: Any, options: list[Any]) -> bool:
    """Not by a value of another kind, such as "5" for 5: whoever reads it may convert it."""
    if isinstance(value, str) and _PLACEHOLDER.fullmatch(value):
        return False
    if name in ORDERS:
        return as_number(value) is not None
    if name == "contains":
        return isinstance(value, _SIZED)
    return name == "empty" or _kind(value) in map(_kind, options)


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return part in whole and any(_equal(item, part) for item in whole)
    return isinstance(whole, str | dict) and isinstance(part, str) and part in whole


def compile_regex(pattern: str) -> Any:
    """Case is ignored. Raises `ValueError` for a bad pattern."""
    options = re2.Options()
    options.case_sensitive, options.log_errors = False, False
    options.longest_match = True  # `429|429 too many` must not stop at the digits
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        fault = error.args[0]
        text = fault.decode(errors="replace") if isinstance(fault, bytes) else str(fault)
        raise ValueError(f"not an RE2 regular expression: {text[:200]}") from None


class ErrorPattern:
    def __init__(self, pattern: str) -> None:
        whole = compile_regex(pattern)
        self._is_whole = lambda code: whole.fullmatch(code) is not None
        self._is_known = lru_cache(maxsize=32)(self._is_whole)  # a few codes make most failures
        self._words = compile_regex(f"(?:^|{_BOUNDARY})({pattern})(?:$|{_BOUNDARY})")

    def matches(self, code: str | None, message: str | None) -> bool:
        if code and (self._is_known if len(code) <= _USUAL_CODE else self._is_whole)(code):
            return True
        text, start = (message or "").encode(), 0
        for _ in range(_NUMBERS_PASSED_OVER if text else 0):
            found = self._words.search(text, start)
            if found is None:
                break
            # Beside a code, a number in the message is more likely an id or a count.
            if found[1] and not (code and found[1].isdigit()):
                return True
            start = max(found.end(1), start + 1)
        return False


@lru_cache(maxsize=2000)
def error_pattern(pattern: str) -> ErrorPattern:
    return ErrorPattern(pattern)


def _error_test(pattern: str) -> Callable[[Case], bool]:
    matches = error_pattern(pattern).matches
    return lambda case: case.error is not None and matches(case.error.code, case.error.message)


def minutes(condition: Json) -> list[range]:
    """The minutes of the local day in which the condition holds."""
    hours = condition.get("hours") or {"start": 0, "end": 24}
    start, end = round(hours["start"] * 60), round(hours["end"] * 60)
    return [range(start, end)] if start <= end else [range(start, _MINUTES_A_DAY), range(end)]


def _time_test(condition: Json) -> Callable[[Case], bool]:
    zone, spans = ZoneInfo(condition.get("timezone", "UTC")), tuple(minutes(condition))
    days = frozenset(DAYS.index(day) for day in condition.get("days") or DAYS)
    return _shared_time_test(zone, days, spans)


@lru_cache(maxsize=1024)
def _shared_time_test(zone: ZoneInfo, days: frozenset[int], spans: tuple[range, ...]) -> Test:
    @lru_cache(maxsize=32)  # events that come together mostly share their second
    def holds_at(second: int) -> bool:
        local = to_datetime(second * SECOND).astimezone(zone)
        minute = local.hour * 60 + local.minute
        return local.weekday() in days and any(minute in span for span in spans)

    return lambda case: holds_at(case.time // SECOND)


def _context_test(labels: Json) -> Test:
    wanted = tuple((name, label_text(value)) for name, value in labels.items())

    def holds(case: Case) -> bool:
        have = case.context or {}
        for name, text in wanted:
            label = have.get(name, ABSENT)
            if label is ABSENT or (label if type(label) is str else label_text(label)) != text:
                return False
        return True

    return holds


_PARTS: dict[str, Callable[[Any], Test]] = {
    "context_condition": _context_test,
    "data_pattern": data_test,
    "error_pattern": _error_test,
    "time_condition": _time_test,
}
