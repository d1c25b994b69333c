"""How the logic, which is written once as coroutines, waits for a sync or an async caller."""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Pace(Protocol):
    async def result(self, future: Future[T]) -> T: ...

    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the user's function, be it sync or async."""


class Awaiting:
    async def result(self, future: Future[T]) -> T:
        # Shielded, so that an event is still sent or buffered if its step is cancelled.
        return await asyncio.shield(asyncio.wrap_future(future))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await asyncio.to_thread(function, *args, **kwargs)
        return await result if inspect.iscoroutine(result) else result


class Blocking:
    """It never suspends, so `finish` can run a coroutine to its end without a loop."""

    async def result(self, future: Future[T]) -> T:
        return future.result()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            if not inspect.iscoroutinefunction(function):
                return function(*args, **kwargs)
        except StopIteration as error:
            raise _Carried(error) from None
        with ThreadPoolExecutor(1) as pool:  # this thread may have a loop running already
            return pool.submit(copy_context().run, asyncio.run, function(*args, **kwargs)).result()


class _Carried(BaseException):
    """A StopIteration on its way through coroutines, which would make a RuntimeError of it."""


def finish(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    except _Carried as carried:
        error = carried.args[0]
    else:
        work.close()
        error = RuntimeError("a sync step was suspended")
    raise error


AWAITING, BLOCKING = Awaiting(), Blocking()
