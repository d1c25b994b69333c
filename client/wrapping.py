"""Wrapping any callable so that it is still what it was: as sync or async, and bound or not."""

import inspect
from collections.abc import Callable
from functools import (
    cached_property,
    partial,
    partialmethod,
    singledispatchmethod,
    update_wrapper,
    wraps,
)
from types import FrameType
from typing import Any, Self, TypeVar, cast

from habitus.client.serialization import Function
from habitus.client.sync_async import AWAITING, Deferring, Pace, finish, is_async
from habitus.client.variants import find_by_name

F = TypeVar("F", bound=Function)


def governed(function: F, call: Callable[[Pace, Any, Any], Any], with_methods: bool = False) -> F:
    """A callable of the same kind and signature, which awaits `call(pace, args, kwargs)`.

    `with_methods` keeps those of a callable object, such as `cache_clear`, within reach.
    """
    seen: dict[bool, bool] = {}

    @wraps(function)
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await call(AWAITING, args, kwargs)

    @wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return finish(call(Deferring(function, seen), args, kwargs))

    wrapper: Any = awaiting if is_async(function) else blocking
    # Prefect makes cache keys of a function's code, and all these wrappers have the same.
    wrapper.__prefect_task_source__ = function
    if not (hasattr(type(function), "__get__") or inspect.isroutine(function)):
        unbound = (_Proxy if with_methods else _Unbound)(wrapper)
        update_wrapper(unbound, wrapper, updated=() if with_methods else ("__dict__",))
        vars(unbound).update(__wrapped__=function, __prefect_task_source__=function)
        return cast(F, unbound)
    if with_methods:
        for name, _ in inspect.getmembers(type(function), inspect.isroutine):
            if not name.startswith("_") and not hasattr(wrapper, name):
                setattr(wrapper, name, getattr(function, name))
    return cast(F, wrapper)


class _Unbound(partial[Any]):
    """In a class, a function would be handed `self`, and the callable that this wraps is not."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    def __reduce__(self) -> Any:
        return vars(self)["__qualname__"] if find_by_name(self) else super().__reduce__()


class _Proxy(_Unbound):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        return getattr(vars(self)["__wrapped__"], name)


def within_descriptor(target: F, wrap: Callable[[Function], Function]) -> F:
    """`wrap` its function, and put the `staticmethod`, `property` or the like around that."""
    found: Any = target
    if isinstance(found, staticmethod | classmethod):
        found = type(found)(within_descriptor(found.__func__, wrap))
    elif isinstance(found, property) and found.fget is not None:
        found = found.getter(wrap(found.fget))
    elif isinstance(found, cached_property):
        found = cached_property(wrap(found.func))
    elif isinstance(found, partialmethod):
        inner = within_descriptor(cast(Function, found.func), wrap)
        found = partialmethod(inner, *found.args, **found.keywords)
    elif isinstance(found, singledispatchmethod):
        found = _dispatching(found, wrap)
    else:
        found = wrap(found)
    return cast(F, found)


def needs_staticmethod(target: object, declaring: FrameType) -> bool:
    """A bound method's wrapper is a function, which in a class would be handed a second `self`."""
    is_bound = inspect.ismethod(target) or inspect.isbuiltin(target)
    is_a_function = declaring.f_code.co_flags & inspect.CO_OPTIMIZED
    return is_bound and not is_a_function and "__qualname__" in declaring.f_locals


def _dispatching(method: Any, wrap: Callable[[Function], Function]) -> Any:
    """Each implementation is wrapped as it is chosen, so those registered later are too."""
    choose = method.dispatcher.dispatch
    wrapped: dict[Any, Function] = {method.func: within_descriptor(method.func, wrap)}

    def dispatch(kind: type) -> Function:
        chosen = choose(kind)
        if chosen not in wrapped:
            wrapped[chosen] = within_descriptor(chosen, wrap)
        return wrapped[chosen]

    vars(method.dispatcher)["dispatch"] = dispatch
    return method


def innermost(target: Any) -> Any:
    """The function inside partials and descriptors."""
    while True:
        if isinstance(target, staticmethod | classmethod):
            target = target.__func__
        elif isinstance(target, property):
            target = target.fget
        elif isinstance(target, partial | partialmethod | cached_property | singledispatchmethod):
            target = target.func
        else:
            return target


def name_of(target: Any) -> str:
    named = target if hasattr(target, "__name__") else innermost(target)
    return str(getattr(named, "__name__", type(named).__name__))


def refuse_generator(function: Function) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name_of(function)} is a generator, and a step must return its result")
