"""Our wrapper around a task's or a flow's function, which Prefect must take for that function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any

from prefect.utilities.callables import parameters_to_args_kwargs

from habitus.client.serialization import Function
from habitus.client.sync_async import Pace
from habitus.client.wrapping import governed, refuse_generator

Runner = Callable[[Pace, Any, Any], Any]


class TaskFunction(partial[Any]):
    """Not a function, whose `__code__` would be the same for all tasks.

    Prefect makes task keys of that code, and cache keys too, so tasks would swap results.
    """

    adapted_as: tuple[object, str]  # by which adapter, and as which step


def task_function(function: Function, run: Runner, adapted_as: tuple[object, str]) -> TaskFunction:
    refuse_generator(function)
    wrapper = TaskFunction(governed(function, run))
    update_wrapper(wrapper, function)
    wrapper.adapted_as = adapted_as
    vars(wrapper)["__prefect_task_source__"] = function
    if hasattr(function, "__code__"):
        vars(wrapper)["__code__"] = function.__code__
    return wrapper


def flow_function(function: Function, run: Runner) -> Function:
    refuse_generator(function)
    return governed(function, run)


def is_wrapper_of(wrapper: Function, function: Function) -> bool:
    return getattr(wrapper, "__wrapped__", None) is function


async def call_as_prefect_would(
    pace: Pace, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Prefect passes arguments by name to a user's decorator that takes none by position."""
    if hasattr(function, "__wrapped__"):
        parameters = inspect.signature(function).bind(*args, **kwargs).arguments
        args, kwargs = parameters_to_args_kwargs(function, parameters)
    return await pace.call(function, *args, **kwargs)
