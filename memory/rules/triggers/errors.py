"""`error_pattern`: a regular expression, run in linear time by RE2."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import re2

from habitus.memory.rules.case import Case

_BOUNDARY = r"[^\pL\pN_]"
# Each search is linear, so bounding their number keeps the whole linear.
_NUMBERS_PASSED_OVER = 100
_USUAL_CODE = 32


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


def error_test(pattern: str) -> Callable[[Case], bool]:
    matches = error_pattern(pattern).matches
    return lambda case: case.error is not None and matches(case.error.code, case.error.message)
