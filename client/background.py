"""A thread with a loop of its own, on which the link runs.

Sync code, and async code on any loop, therefore share one buffer and one breaker, and a deadline
holds for a whole request, name look-up included.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from habitus.client.link import Link
from habitus.schemas.envelope import Json

T = TypeVar("T")


class Background:
    def __init__(self, link: Link) -> None:
        self.link, self._pid = link, os.getpid()
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="habitus-client", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        """False once closed, and in a forked child, which has the object but not the thread."""
        return self._pid == os.getpid() and self._thread.is_alive()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def publish(self, event: Json) -> None:
        """In order with whatever this thread submits next."""
        self._loop.call_soon_threadsafe(self.link.publish, event)

    def close(self) -> None:
        if self.is_alive:
            with suppress(RuntimeError):  # another thread has just closed it
                self._loop.call_soon_threadsafe(self._closing.set)
            if threading.current_thread() is not self._thread:  # a finalizer runs on any thread
                self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        await self._closing.wait()
        await self.link.close()
