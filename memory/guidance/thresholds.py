"""The rounded thresholds that a condition may name: those of one or two significant digits."""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any

from habitus.memory.guidance.bitsets import Bits, Slices
from habitus.memory.guidance.records import Operator, When
from habitus.memory.uows import Attributes

_COMPARE: dict[Operator, Callable[[Any, Any], Any]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
}
# In nats: a threshold of 10,000 is taken over one of 9,900 that fits only a little better.
_ROUNDNESS = {10: 1.5, 50: 1.25} | dict.fromkeys((20, 30, 40, 60, 70, 80, 90), 1.0)
_POSITIVE = [
    (float(f"{digits}e{power}"), _ROUNDNESS.get(digits, 0.5 * (digits % 5 == 0)))
    for power in range(-7, 14)
    for digits in range(10, 100)
]
_ALL = [(-value, bonus) for value, bonus in reversed(_POSITIVE)] + [(0.0, 2.0), *_POSITIVE]
VALUES = [value for value, _ in _ALL]
# Cut 2n is just below the nth value, and cut 2n + 1, which reads better, just above it.
_BONUSES = [bonus + 0.01 * above for _, bonus in _ALL for above in (0, 1)]
MOST_BONUS = max(_BONUSES)


def bin_of(number: float) -> int:
    """How many cuts are below it. Bin 2n + 1 has the nth value alone."""
    return bisect_left(VALUES, number) + bisect_right(VALUES, number)


def blurred(number: float) -> float:
    """Stands for every number above one threshold and up to the next, and is no round number."""
    place = min(max(1, bisect_left(VALUES, number)), len(VALUES) - 1)
    low, high = VALUES[place - 1 : place + 1]
    return low + (high - low) / 3


def bonus(low: int, high: int) -> float:
    """Of the roundest cut between two bins."""
    return max(_BONUSES[low:high])


def between(field: str, low: int, high: int, *, above: bool) -> When:
    """The roundest cut between two bins. Of equals it is the middle one."""
    best = bonus(low, high)
    cut = _BONUSES.index(best, low)
    for _ in range((_BONUSES[low:high].count(best) - 1) // 2):
        cut = _BONUSES.index(best, cut + 1)
    place, is_over = divmod(cut, 2)
    operators: tuple[Operator, Operator] = (">=", ">") if above else ("<", "<=")
    return When(field, operators[is_over], VALUES[place])


def passing(when: When, bins: Slices, among: Bits) -> Bits:
    """Those on its side of a threshold."""
    under = bins.less(bin_of(float(when.value)) + (when.operator in (">", "<=")), among)
    return under if when.operator in ("<", "<=") else (among & bins.places) ^ under


def holds(when: When, facts: Attributes) -> bool:
    value = facts.get(when.field)
    return type(value) is type(when.value) and bool(_COMPARE[when.operator](value, when.value))
