"""Whether one event could meet two triggers. When that cannot be ruled out, it could."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from habitus.memory.rules.triggers.data import ORDERS, as_number, value_test
from habitus.memory.rules.triggers.errors import error_pattern
from habitus.memory.rules.triggers.times import minutes
from habitus.schemas.envelope import Json, label_text
from habitus.schemas.rules import DAYS

_PLAIN_CODES = re.compile(r"[\w -]+(\|[\w -]+)*")
_STATUS_CODES = [str(code) for code in range(100, 1000)]


def could_both_hold(ours: Json, theirs: Json) -> bool:
    """For every part but the step pattern."""
    tests = {
        "data_pattern": data_overlaps,
        "error_pattern": _errors_overlap,
        "time_condition": _times_overlap,
        "context_condition": _contexts_overlap,
    }
    return all(
        overlaps(ours[part], theirs[part])
        for part, overlaps in tests.items()
        if part in ours and part in theirs
    )


def data_overlaps(ours: Any, theirs: Any) -> bool:
    """Tries the values at and around the edges of both patterns."""
    if ours["field"] != theirs["field"]:
        return True
    tests = [value_test(p["operator"], p.get("value")) for p in (ours, theirs)]
    values: list[Any] = [None, "", [], "any text", [ours.get("value"), theirs.get("value")]]
    bounds = []
    for pattern in (ours, theirs):
        value = pattern.get("value")
        values += value if pattern["operator"] == "in" else [value, f"{value}0"]
        if pattern["operator"] in ORDERS:
            bounds.append(Decimal(as_number(value) or 0))
    values += [f"{bound + step:f}" for bound in bounds for step in (-1, 1)]
    if len(bounds) == 2:
        values.append(f"{(bounds[0] + bounds[1]) / 2:f}")
    return any(all(test(value) for test in tests) for value in values)


def _errors_overlap(ours: Any, theirs: Any) -> bool:
    for plain, other in ((ours, theirs), (theirs, ours)):
        if _PLAIN_CODES.fullmatch(plain):
            return any(error_pattern(other).matches(code, code) for code in plain.split("|"))
    our_codes, their_codes = _status_codes(ours), _status_codes(theirs)
    return bool(our_codes & their_codes) or not (our_codes and their_codes)


@lru_cache(maxsize=500)
def _status_codes(pattern: str) -> frozenset[str]:
    return frozenset(code for code in _STATUS_CODES if error_pattern(pattern).matches(code, None))


def _times_overlap(ours: Any, theirs: Any) -> bool:
    if ours.get("timezone", "UTC") != theirs.get("timezone", "UTC"):
        return True
    days = set(ours.get("days") or DAYS) & set(theirs.get("days") or DAYS)
    spans = ((a, b) for a in minutes(ours) for b in minutes(theirs))
    return bool(days) and any(max(a.start, b.start) < min(a.stop, b.stop) for a, b in spans)


def _contexts_overlap(ours: Any, theirs: Any) -> bool:
    return all(label_text(ours[name]) == label_text(theirs[name]) for name in ours.keys() & theirs)
