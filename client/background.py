"""A thread with a loop of its own, on which the link runs.

Sync code, and async code on any loop, therefore share one buffer and one breaker, and a deadline
holds for a whole request, name look-up included.
"""

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from habitus.client.link import Link
from habitus.schemas.envelope import Json

T = TypeVar("T")
Work = Callable[[Link], Coroutine[Any, Any, T]]


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        """Not in asyncio's pool, which takes no work once the main thread has ended, and whose
        threads Python's exit waits for."""
        found: Future[Any] = Future()
        found.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                found.set_result(socket.getaddrinfo(*args, **kwargs))
            except Exception as error:
                found.set_exception(error)

        try:
            threading.Thread(target=look_up, name="habitus-look-up", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread while it exits
            look_up()
        return await asyncio.wrap_future(found)


class Background:
    def __init__(self, link: Link) -> None:
        self.link, self._pid = link, os.getpid()
        self._loop, self._closing = _Loop(), asyncio.Event()
        # Nothing is handed to the loop after its closing. A signal handler may enter this again.
        self._handing, self._open = threading.RLock(), True
        self._thread = threading.Thread(target=self._run, name="habitus-client", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        """False once closed, and in a forked child, which has the object but not the thread."""
        return self._pid == os.getpid() and self._open

    def submit(self, work: Work[T], if_cut_short: T) -> Future[T] | None:
        """None if it has just been closed."""
        with self._handing:
            if not self._open:
                return None
            running = asyncio.run_coroutine_threadsafe(work(self.link), self._loop)
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def pass_on(done: Future[T]) -> None:
            try:
                outcome.set_result(if_cut_short if done.cancelled() else done.result())
            except Exception as error:
                outcome.set_exception(error)

        running.add_done_callback(pass_on)
        return outcome

    def publish(self, event: Json) -> bool:
        """In order with whatever this thread submits next. False if it has just been closed."""
        with self._handing:
            if self._open:
                self._loop.call_soon_threadsafe(self.link.publish, event)
            return self._open

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        with self._handing:
            if self._open:
                self._open = False
                self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # a finalizer runs on any thread
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        await self._closing.wait()
        await self.link.close()
