"""Blocking calls, away from the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Calls = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class CallThread:
    """One call at a time, in order. An executor would refuse the events that a client still sends
    while Python exits."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: _Calls | None = self._start()  # Python 3.12 starts no thread while it exits

    async def call(self, work: Callable[[], T]) -> T:
        """If it is cancelled, work that has begun goes on to its end."""
        result: Future[T] = Future()
        self._calls = self._calls or self._start()
        self._calls.put((result, work))
        return await asyncio.wrap_future(result)

    def stop(self) -> None:
        """The thread ends after the calls so far. A later call starts another."""
        if self._calls is not None:
            self._calls.put(None)
            self._calls = None

    def _start(self) -> _Calls:
        calls = _Calls()
        threading.Thread(target=_run, args=[calls], name=self._name, daemon=True).start()
        return calls


def _run(calls: _Calls) -> None:
    for result, work in iter(calls.get, None):
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)
