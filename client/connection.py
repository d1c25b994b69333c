"""What steps, runs and adapters use of a client: its settings, its clock, and its link's thread.

Sync code, and async code on any loop, therefore share one buffer and one breaker, and a deadline
holds for a whole request, name look-up included.
"""

import asyncio
import os
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from habitus.client.link import Link, Silence
from habitus.client.settings import ClientSettings
from habitus.client.transport import Transport
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.times import format_time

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


class Clock:
    def now(self) -> float:
        return time.time()

    def delay(self, seconds: float) -> float:
        """How long to really sleep for a delay that a rule asked for."""
        return seconds


class Connection:
    """It starts on first use, again after `close` or a fork, and is closed when Python exits."""

    def __init__(
        self, settings: ClientSettings, transport: Callable[[], Transport], clock: Clock
    ) -> None:
        self.settings, self.clock, self._transport = settings, clock, transport
        self._background: Background | None = None
        self._starting = threading.Lock()

    @property
    def link(self) -> Link:
        return self._started().link

    def stamped(self, event: Json) -> Json:
        """With the id and the time that it keeps, however late it is sent."""
        now = format_time(round(self.clock.now() * 1000))
        given = {name: value for name, value in event.items() if value is not None}
        return {"id": uuid.uuid4().hex, "time": now, **given}

    def publish(self, event: Json) -> None:
        while not self._started().publish(event):
            pass

    def decide(self, event: Json, seconds: float) -> Future[RuleCommand | Silence]:
        return self._submit(lambda link: link.decide(event, seconds), Silence.AWAY)

    def command(self, event: Json, number: int, wait: float) -> Future[RuleCommand | Silence]:
        return self._submit(lambda link: link.command(event, number, wait), Silence.NOT_YET)

    def flush(self, seconds: float | None = None) -> Future[bool]:
        """By default it waits up to the deadline, and not at all while the breaker is open."""
        if seconds is None:
            seconds = 0 if self.link.breaker.is_open else self.settings.deadline_seconds
        return self._submit(lambda link: link.flush(seconds), False)

    def close(self) -> None:
        if self._background is not None:
            self._background.close()

    def _submit(self, work: Work[T], if_cut_short: T) -> Future[T]:
        """Another thread may close the client at any moment, and this one's step must go on."""
        while (future := self._started().submit(work, if_cut_short)) is None:
            pass
        return future

    def _started(self) -> Background:
        if self._background is None or not self._background.is_alive:
            with self._starting:
                if self._background is None or not self._background.is_alive:
                    self._background = Background(Link(self.settings, self._transport()))
                    weakref.finalize(self, self._background.close)
        return self._background
