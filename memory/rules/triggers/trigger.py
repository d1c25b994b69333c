"""A whole `trigger_condition`, compiled."""

from collections.abc import Callable
from typing import Any

from habitus.memory.rules.case import Case
from habitus.memory.rules.triggers.data import ABSENT, data_test
from habitus.memory.rules.triggers.errors import error_test
from habitus.memory.rules.triggers.globs import Glob, glob
from habitus.memory.rules.triggers.times import time_test
from habitus.schemas.envelope import Json, label_text

Test = Callable[[Case], bool]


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
    "error_pattern": error_test,
    "time_condition": time_test,
}


def _all_of(tests: list[Test]) -> Test:
    if len(tests) < 2:
        return tests[0] if tests else _always
    first, rest = tests[0], _all_of(tests[1:])
    return lambda case: first(case) and rest(case)


def _always(_: Case) -> bool:
    return True


class Trigger:
    """The step pattern is apart from the other `tests`, since the rule book indexes it."""

    __slots__ = ("__weakref__", "condition", "field", "holds", "step", "tests")

    def __init__(self, condition: Json) -> None:
        """Raises `ValueError`, naming the part at fault."""
        self.condition = condition
        self.field: str | None = condition.get("data_pattern", {}).get("field")
        self.step: Glob | None = None
        self.tests: dict[str, Test] = {}
        for part, value in condition.items():
            try:
                if part == "step_pattern":
                    self.step = glob(value)
                else:
                    self.tests[part] = _PARTS[part](value)
            except ValueError as error:
                raise ValueError(f"trigger_condition.{part}: {error}") from None
        self.holds = _all_of(list(self.tests.values()))

    def fits_step(self, name: str, step_id: str) -> bool:
        return self.step is None or self.step.matches(name) or self.step.matches(step_id)
