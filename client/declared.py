"""The steps that a rule may fall back to."""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

from habitus.client.results import Function
from habitus.client.steps import Step


@dataclass(frozen=True)
class Declared:
    step: Step
    outer: Function
    wrappers: int = 0  # around the function itself

    @property
    def function(self) -> Function:
        found: Any = self.outer
        for _ in range(self.wrappers):
            found = found.__wrapped__
        function: Function = found
        return function

    def __reduce__(self) -> tuple[Any, ...]:
        """pickle finds a function by its name, which a decorated one has given to its wrapper."""
        named: Any = sys.modules.get(getattr(self.outer, "__module__", ""))
        for name in getattr(self.outer, "__qualname__", "").split("."):
            named = getattr(named, name, None)
        inner, wrappers = named, self.wrappers
        while inspect.isfunction(inner) and inner is not self.outer:
            inner, wrappers = getattr(inner, "__wrapped__", None), wrappers + 1
        if inner is self.outer:
            return Declared, (self.step, named, wrappers)
        return Declared, (self.step, self.outer, self.wrappers)
