"""The steps that a rule may fall back to."""

import inspect
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

from habitus.client.serialization import Function
from habitus.client.steps import Step
from habitus.client.variants import captured, find_by_name, variant_of
from habitus.schemas.plain import Json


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


class _Factory:
    """Tells the calls of a factory apart by a name's coming again."""

    def __init__(self) -> None:
        self.made: dict[str, Declared] = {}
        self._names: list[str] | None = None
        self._was_regular = True

    @property
    def is_regular(self) -> bool:
        """If not, nothing says where one call ended and the next began."""
        return self._was_regular and self._names in (None, list(self.made))

    def add(self, declared: Declared) -> None:
        if declared.step.name in self.made:
            self._was_regular = self.is_regular
            self._names, self.made = list(self.made), {}
        self.made[declared.step.name] = declared
        vars(declared)["siblings"] = self.made  # which keeps them alive as long as it is


class Catalog:
    """Several functions may have one name, as when a factory makes steps for each customer."""

    def __init__(self) -> None:
        self.latest: dict[str, Declared] = {}
        self._ambiguous: set[str] = set()
        self._factories: defaultdict[object, _Factory] = defaultdict(_Factory)
        # By the id of the function. Weak, since a program may make steps for each request.
        self._living: WeakValueDictionary[int, Declared] = WeakValueDictionary()

    def add(self, declared: Declared) -> Declared:
        name, function = declared.step.name, declared.function
        before, self.latest[name] = self.latest.get(name), declared
        if before and name not in self._ambiguous and _differ(before.function, function):
            self._ambiguous.add(name)
        self._living[id(function)] = declared
        self._factories[_home(function)].add(declared)
        return declared

    def find(self, name: str, failed: Function | None) -> Declared | None:
        """The only function of that name, or else the one that belongs with the one that failed."""
        if name not in self._ambiguous:
            return self.latest.get(name)
        living = (reference() for reference in self._living.valuerefs())
        namesakes, own = [one for one in living if one and one.step.name == name], _held_by(failed)
        if akin := [one for one in namesakes if _agree(own, _held_by(one.function))]:
            is_clear = not any(_differ(one.function, akin[-1].function) for one in akin)
            return akin[-1] if is_clear else None
        plain = [
            o for o in namesakes if _home(o.function) == _home(failed) and not _held_by(o.function)
        ]
        if plain and "<locals>" not in _home(failed)[1]:
            return plain[-1]  # it has been defined again, as in a notebook
        declared, factory = self._living.get(id(failed)), self._factories.get(_home(failed))
        if declared is None or factory is None or not factory.is_regular:
            return None
        sibling: Declared | None = vars(declared)["siblings"].get(name)
        return None if sibling and own.keys() & _held_by(sibling.function).keys() else sibling

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (), {"latest": self.latest, "_ambiguous": self._ambiguous}


def _differ(one: Function, other: Function) -> bool:
    return one is not other and variant_of(one, False) != variant_of(other, False)


def _held_by(function: Any) -> Json:
    """What it is bound to or has captured, by name."""
    held: Json = {}
    function = inspect.unwrap(function, stop=inspect.ismethod) if function else None
    if isinstance(function, partial):
        held |= {f"#{place}": value for place, value in enumerate(function.args)}
        held |= function.keywords | _held_by(function.func)
    elif inspect.ismethod(function):
        held["self"] = function.__self__
    elif inspect.isfunction(function):
        held |= zip(function.__code__.co_freevars, captured(function), strict=True)
        held.pop("__class__", None)
    return held


def _agree(one: Json, other: Json) -> bool:
    shared = [(one[name], other[name]) for name in one.keys() & other.keys()]
    return bool(shared) and all(
        a is b or (type(a) is type(b) and type(a) in (str, int) and a == b) for a, b in shared
    )


def _home(function: object) -> tuple[object, str]:
    """The module, class or function in which it is defined."""
    module = getattr(function, "__module__", None)
    return module, getattr(function, "__qualname__", "").rpartition(".")[0]
