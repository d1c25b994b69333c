"""What steps, runs and adapters use of a client: its settings, its clock, and its link's thread.

Sync code, and async code on any loop, therefore share one buffer and one breaker, and a deadline
holds for a whole request, name look-up included.
"""

import asyncio
import os
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from habitus.client.copies import Copies
from habitus.client.forks import is_forked
from habitus.client.guidance import Guidance
from habitus.client.link import Link, Silence
from habitus.client.outbox import Encoded
from habitus.client.settings import ClientSettings
from habitus.client.transport import Transport
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.times import format_time

T = TypeVar("T")
Work = Callable[[Link], Coroutine[Any, Any, T]]
_LINGER_SECONDS = 0.02  # for more verdicts to share a request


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
        self.misses_the_exit = is_forked() or not threading.main_thread().is_alive()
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

    def post(self, event: Encoded, linger: float) -> bool:
        """In order with whatever this thread submits next. False if it has just been closed."""
        loop, outbox = self._loop, self.link.outbox
        with self._handing:
            if self._open and outbox.post(event):
                loop.call_soon_threadsafe(loop.call_later, linger, outbox.collect)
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
        self.copies = Copies()
        self.was_unpickled = False
        self._background: Background | None = None
        self._starting = threading.Lock()

    @property
    def link(self) -> Link:
        return self._started().link

    @property
    def may_vanish(self) -> bool:
        """A forked child, or a pool's, tends to end with none of Python's exit handlers.

        A link that one of those handlers starts is closed by none.
        """
        if self.was_unpickled or self._started().misses_the_exit:
            return True
        processes = sys.modules.get("multiprocessing.process")
        return bool(processes and processes.parent_process())

    def stamped(self, event: Json) -> Json:
        """With the id and the time that it keeps, however late it is sent."""
        now = format_time(round(self.clock.now() * 1000))
        given = {name: value for name, value in event.items() if value is not None}
        return {"id": os.urandom(16).hex(), "time": now, **given}

    def publish(self, event: Json) -> None:
        self._post(self.link.encoded(event), 0)
        self.copies.note_published(event)  # only now, so that whoever sees it asks behind the event

    def encoded(self, event: Json) -> bytes:
        """As it is sent. It starts no link, so the link's own thread may call it."""
        assert self._background is not None
        return self._background.link.encoded(event).raw

    def report(self, event: Json, raw: bytes) -> None:
        """An event that has been decided here."""
        self._post(Encoded.of(event, raw), _LINGER_SECONDS)

    def decide_step(
        self, event: Json, seconds: float, if_away: Callable[[], bytes | None]
    ) -> Future[RuleCommand | Silence]:
        return self._submit(lambda link: link.decide_step(event, seconds, if_away), Silence.AWAY)

    def decide(self, event: Json, seconds: float) -> Future[RuleCommand | Silence]:
        return self._submit(lambda link: link.decide(event, seconds), Silence.AWAY)

    def command(self, event: Json, number: int, wait: float) -> Future[RuleCommand | Silence]:
        return self._submit(lambda link: link.command(event, number, wait), Silence.NOT_YET)

    def questions(self, user_id: str, seconds: float) -> Future[list[Json] | None]:
        return self._submit(lambda link: link.questions(user_id, seconds), None)

    def guidance(self, event: Json) -> Future[Guidance]:
        seconds = self.settings.deadline_seconds
        return self._submit(lambda link: link.guidance(event, seconds), Guidance())

    def flush(self, seconds: float | None = None) -> Future[bool]:
        if seconds is None:
            return self.catch_up(self.settings.deadline_seconds)
        return self._submit(lambda link: link.flush(seconds), False)

    def catch_up(self, seconds: float) -> Future[bool]:
        """A flush that does not wait while habitus is known to be away."""
        seconds = 0 if self.link.breaker.is_away else seconds
        return self._submit(lambda link: link.flush(seconds, is_routine=True), False)

    def close(self) -> None:
        if self._background is not None:
            self._background.close()

    def _post(self, event: Encoded, linger: float) -> None:
        while not self._started().post(event, linger):
            pass

    def _submit(self, work: Work[T], if_cut_short: T) -> Future[T]:
        """Another thread may close the client at any moment, and this one's step must go on."""
        while (future := self._started().submit(work, if_cut_short)) is None:
            pass
        return future

    def _started(self) -> Background:
        if self._background is None or not self._background.is_alive:
            with self._starting:
                if self._background is None or not self._background.is_alive:
                    link = Link(self.settings, self._transport(), self.copies)
                    self._background = Background(link)
                    weakref.finalize(self, self._background.close)
        return self._background
