"""A whole `trigger_condition`, compiled."""

from collections.abc import Callable
from typing import Any

from habitus.memory.rules.case import Case
from habitus.memory.rules.triggers.data import data_test
from habitus.memory.rules.triggers.errors import error_test
from habitus.memory.rules.triggers.globs import Glob, glob
from habitus.memory.rules.triggers.times import time_test
from habitus.schemas.envelope import Json, label_text

Test = Callable[[Case], bool]


def _context_test(labels: Json) -> Test:
    wanted = {name: label_text(value) for name, value in labels.items()}

    def holds(case: Case) -> bool:
        have = case.context or {}
        return all(name in have and label_text(have[name]) == text for name, text in wanted.items())

    return holds


_PARTS: dict[str, Callable[[Any], Test]] = {
    "context_condition": _context_test,
    "data_pattern": data_test,
    "error_pattern": error_test,
    "time_condition": time_test,
}


class Trigger:
    """The step pattern is apart from the other `tests`, since the rule book indexes it."""

    __slots__ = ("field", "step", "tests")

    def __init__(self, condition: Json) -> None:
        """Raises `ValueError`, naming the part at fault."""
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

    def fits_step(self, name: str, step_id: str) -> bool:
        return self.step is None or self.step.matches(name) or self.step.matches(step_id)
