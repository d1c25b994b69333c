"""How the logic, which is written once as coroutines, waits for a sync or an async caller.

asyncio would be a third of importing the client. Making one loads it, before any of this runs.
"""

import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from types import coroutine
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")


class Pace(Protocol):
    async def result(self, future: Future[T]) -> T: ...

    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the user's function, be it sync or async."""


class Awaiting:
    async def result(self, future: Future[T]) -> T:
        import asyncio

        # Shielded, so that an event is still sent or buffered if its step is cancelled.
        return await asyncio.shield(asyncio.wrap_future(future))

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        import asyncio

        if is_async(function):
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
            if not is_async(function):
                return function(*args, **kwargs)
        except StopIteration as error:
            raise _Carried(error) from None
        import asyncio

        with ThreadPoolExecutor(1) as pool:  # this thread may have a loop running already
            return pool.submit(copy_context().run, asyncio.run, function(*args, **kwargs)).result()


class Deferring(Blocking):
    """For one call of a sync function, which may turn out to return a coroutine.

    It blocks until `defer`. The caller then gets a coroutine that does the rest of the work.
    `seen` is what this function has returned before, by whether a loop was running.
    """

    def __init__(self, function: Callable[..., Any], seen: dict[bool, bool]) -> None:
        import asyncio

        self.deferred, self._function, self._seen = False, function, seen
        self._in_loop = asyncio._get_running_loop() is not None

    @property
    def expects_a_coroutine(self) -> bool:
        return self._seen.get(self._in_loop, False)

    @property
    def looks_async(self) -> bool:
        """A guess, since a sync wrapper of an async function may also run that to its end."""
        guess = self._in_loop and is_async(inspect.unwrap(self._function))
        return self._seen.get(self._in_loop, guess)

    def note(self, result: object) -> None:
        self._seen[self._in_loop] = inspect.iscoroutine(result)

    async def defer(self) -> None:
        if not self.deferred:
            self.deferred = True
            await _suspend()

    async def result(self, future: Future[T]) -> T:
        return await self.plain.result(future)

    async def sleep(self, seconds: float) -> None:
        await self.plain.sleep(seconds)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        pace = BLOCKING if function is self._function else self.plain
        return await pace.call(function, *args, **kwargs)

    @property
    def plain(self) -> Pace:
        return AWAITING if self.deferred else BLOCKING


def plain(pace: Pace) -> Pace:
    """How it waits at the moment, for work that may not defer its caller."""
    return pace.plain if isinstance(pace, Deferring) else pace


def is_async(function: object) -> bool:
    """Also for an object with an async `__call__`."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or (
        callable(function) and inspect.iscoroutinefunction(type(function).__call__)
    )


async def awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


_DEFERRED = object()


@coroutine
def _suspend() -> Generator[object, None, None]:
    yield _DEFERRED


@coroutine
def _rest_of(work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    return (yield from work.__await__())  # `await` refuses a coroutine that has begun


class _Carried(BaseException):
    """A StopIteration on its way through coroutines, which would make a RuntimeError of it."""


def finish(work: Coroutine[Any, Any, T]) -> T:
    try:
        if work.send(None) is _DEFERRED:
            return cast(T, awaited(_rest_of(work)))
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
