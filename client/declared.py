"""The steps that a rule may fall back to."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from habitus.client.results import Function
from habitus.client.steps import Step
from habitus.client.variants import find_by_name, variant_of
from habitus.client.wrapping import innermost
from habitus.schemas.envelope import Json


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

    @cached_property
    def variant(self) -> str:
        """Not before the first call, by when its module has given the function its name."""
        return variant_of(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        """pickle finds a function by its name, which a decorated one has given to its wrapper."""
        named, wrappers = find_by_name(self.outer) or (self.outer, 0)
        return Declared, (self.step, named, self.wrappers + wrappers)


Siblings = dict[str, Declared]  # of one module, one class, or one call of a factory; by name


class Catalog:
    """Several functions may have one name, as when a factory makes steps for each customer."""

    def __init__(self) -> None:
        self.latest: dict[str, Declared] = {}
        self._ambiguous: set[str] = set()
        self._siblings: dict[tuple[int, str, str], Siblings] = {}

    def add(self, declared: Declared) -> Siblings:
        name, function = declared.step.name, declared.function
        before, self.latest[name] = self.latest.get(name), declared
        if before and name not in self._ambiguous and _differ(before.function, function):
            self._ambiguous.add(name)
        own = innermost(function)
        home = getattr(own, "__qualname__", "").rpartition(".")[0]
        place = threading.get_ident(), str(getattr(own, "__module__", "")), home
        siblings = self._siblings.get(place)
        if siblings is None or name in siblings:  # the factory has been called again
            siblings = self._siblings[place] = {}
        siblings[name] = declared
        return siblings

    def find(self, name: str, siblings: Siblings | None) -> Declared | None:
        """The sibling of that name, or else the only function that has it."""
        if siblings and name in siblings:
            return siblings[name]
        return None if name in self._ambiguous else self.latest.get(name)

    def __getstate__(self) -> Json:
        return vars(self) | {"_siblings": {}}


def _differ(one: Function, other: Function) -> bool:
    return one is not other and variant_of(one, False) != variant_of(other, False)
