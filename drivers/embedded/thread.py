"""Blocking calls, away from the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class CallThread:
    """One call at a time, in order. An executor would refuse the events that a client still sends
    while Python exits."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    async def call(self, work: Callable[[], T]) -> T:
        """If it is cancelled, work that has begun goes on to its end."""
        result: Future[T] = Future()
        self._calls.put((result, work))
        return await asyncio.wrap_future(result)

    def stop(self) -> None:
        self._calls.put(None)

    def _run(self) -> None:
        for result, work in iter(self._calls.get, None):
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work())
                except BaseException as error:
                    result.set_exception(error)
