"""Lets the synchronous engine wait for an asynchronous read, by suspending it in a greenlet."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast

from greenlet import getcurrent, greenlet

from habitus.engine.interfaces import Scheduler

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


class AsyncScheduler(Scheduler):
    """For an engine that is run by `run_suspendable`: what it starts is a task of the loop."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Callable[[], T]) -> Callable[[], T]:
        task = asyncio.create_task(run_suspendable(work))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return partial(wait_for, task)

    def pause(self) -> None:
        wait_for(asyncio.sleep(0))

    def settle(self) -> None:
        while self._tasks:
            wait_for(asyncio.wait(self._tasks))

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # asyncio logs one that nobody has asked for
