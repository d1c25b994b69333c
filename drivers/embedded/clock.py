"""What a process does for its file by the wall clock: ticks, alarms, and trimming the log."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from habitus.drivers.embedded.thread import CallThread
from habitus.drivers.embedded.writer import Writer
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings
from habitus.schemas.times import SECOND

log = logging.getLogger("habitus.embedded")  # the client's process may not have set structlog up
_LOOK_MS = 250  # for the alarms of other processes, which may have ended since they set them
_GAP_SECONDS = 0.02  # between two looks, at least


class Clock:
    """Every process that has the file open rings its alarms. The first does the work."""

    def __init__(self, thread: CallThread, writer: Writer, settings: Settings) -> None:
        self._thread, self._writer, self._settings = thread, writer, settings
        self._task: asyncio.Task[None] | None = None
        self._woken, self._is_stopping = asyncio.Event(), False

    def start(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._keep_time())
            if self._settings.clock_enabled:
                self._writer.on_alarm = partial(_wake, asyncio.get_running_loop(), self._woken)

    async def stop(self) -> None:
        """A trim that has begun is finished, or a short-lived program would never get through."""
        if self._task is not None:
            self._is_stopping = True
            self._woken.set()
            await asyncio.wait([self._task])
            self._task, self._woken, self._is_stopping = None, asyncio.Event(), False

    async def keep_up(self) -> None:
        with _put_off_on_failure():
            while await self._thread.call(self._writer.keep_up):
                pass

    async def _keep_time(self) -> None:
        while not self._is_stopping:
            await self.keep_up()
            next_tick = time.monotonic() + self._settings.tick_seconds
            while not self._is_stopping and (left := next_tick - time.monotonic()) > 0:
                self._woken.clear()
                pause = min(await self._ring(), left) if self._settings.clock_enabled else left
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), pause)
                    await asyncio.sleep(0 if self._is_stopping else _GAP_SECONDS)

    async def _ring(self) -> float:
        """Returns the seconds until it should be called again."""
        with _put_off_on_failure():
            left_ms = await self._thread.call(partial(self._writer.ring, _LOOK_MS))
            return left_ms / SECOND or _GAP_SECONDS
        return self._settings.tick_seconds


def _wake(loop: asyncio.AbstractEventLoop, woken: asyncio.Event) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(woken.set)


@contextmanager
def _put_off_on_failure() -> Iterator[None]:
    try:
        yield
    except HabitusError as error:
        log.warning("put off a tick: %s", error)
    except Exception:
        log.exception("a tick failed")
