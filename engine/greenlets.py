"""Lets the synchronous core wait for an asynchronous read, by suspending it in a greenlet."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from greenlet import getcurrent, greenlet

T = TypeVar("T")


class _Suspendable(greenlet):
    pass


async def run_suspendable(function: Callable[[], T]) -> T:
    """Call `function`, which may use `wait_for`."""
    child = _Suspendable(function)
    result = child.switch()
    while not child.dead:
        try:
            value = await result
        except BaseException as error:
            result = child.throw(error)
        else:
            result = child.switch(value)
    return cast(T, result)


def wait_for(awaitable: Awaitable[T]) -> T:
    current = getcurrent()
    if not isinstance(current, _Suspendable) or current.parent is None:
        raise RuntimeError("state was read outside run_suspendable, or from another thread")
    return cast(T, current.parent.switch(awaitable))
